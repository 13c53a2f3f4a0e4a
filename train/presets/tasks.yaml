defaults:
