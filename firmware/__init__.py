"""The microcontroller's end of the link, in C. It is a Python package only so that the wheel carries it."""
