"""Whole-file reads with a size limit, and writes that a crash cannot leave half done."""

import os
from pathlib import Path

from safestep.runtime.errors import InputError


def read_bytes(path: Path, *, what: str, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            # A pipe or device reports size 0, so the read itself is bounded too.
            size = os.fstat(file.fileno()).st_size
            content = file.read((size or max_bytes) + 1) if size <= max_bytes else b""
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from None
    if max(size, len(content)) > max_bytes:
        raise InputError(f"{path} is larger than a {what} may be ({max_bytes >> 20} MiB)")
    return content


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path`, so that after a crash or power cut it holds either the old content or the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Make the folder's list of names durable; syncing a file does not."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
