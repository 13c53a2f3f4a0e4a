"""Runs `safestep` as a user does: in a process of its own."""

import subprocess
import sys

SAFESTEP = [sys.executable, "-m", "safestep.cli"]


def safestep(*arguments, exit_code=0, **options):
    """Run a command, check its exit code and that it printed no traceback, and return the finished process."""
    done = subprocess.run([*SAFESTEP, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == exit_code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done
