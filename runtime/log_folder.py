"""Keeps a log folder, and so its budgets, to one loop at a time."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from safestep.runtime.errors import InputError

LOCK_WAIT_S = 3.0  # the recorder of a run that has just ended may still be writing


@contextlib.contextmanager
def locked(folder: Path, wait_s: float | None = None) -> Iterator[int]:
    """Create the folder and hold it. A process that inherits the descriptor keeps holding it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot use {folder} as the log folder: {error.strerror}") from None
    try:
        if not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"cannot use {folder} as the log folder: it is not writable")
        deadline_s = time.monotonic() + (LOCK_WAIT_S if wait_s is None else wait_s)
        while not _try_lock(descriptor):
            if time.monotonic() >= deadline_s:
                raise InputError(f"another run is logging to {folder}; stop it, or give this one a folder of its own")
            time.sleep(0.02)
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
