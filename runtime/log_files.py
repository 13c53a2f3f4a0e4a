"""Files that grow under a quota. A write that fails returns False and leaves no part of itself behind."""

import contextlib
import os
from collections import deque
from pathlib import Path

from safestep.runtime.files import sync_folder
from safestep.runtime.log_format import EVENTS, OLDER_EVENTS, numbered_files

MIB = 1 << 20


class GrowingFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self.size = os.fstat(self._descriptor).st_size
        self._synced_size: int | None = None

    def append(self, content: bytes) -> bool:
        with contextlib.suppress(OSError):
            if os.write(self._descriptor, content) == len(content):
                self.size += len(content)
                return True
            os.ftruncate(self._descriptor, self.size)
        return False

    def sync(self) -> None:
        with contextlib.suppress(OSError):  # tried again next time
            if self._synced_size != self.size:
                os.fsync(self._descriptor)
            if self._synced_size is None:
                sync_folder(self.path.parent)
            self._synced_size = self.size

    def close(self) -> None:
        self.sync()
        with contextlib.suppress(OSError):
            os.close(self._descriptor)

    def is_deleted(self) -> bool:
        return os.fstat(self._descriptor).st_nlink == 0


class Rotating:
    """A series of files, of which at most one is open."""

    _file: GrowingFile | None = None

    def sync(self) -> None:
        if self._file:
            self._file.sync()

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


class EventFile(Rotating):
    """The newest events in one file, and the ones before them in another."""

    def __init__(self, folder: Path, quota_bytes: int) -> None:
        self._folder, self._quota_bytes = folder, quota_bytes

    def append(self, line: bytes) -> bool:
        path = self._folder / EVENTS
        try:
            if self._file and self._file.is_deleted():
                self.close()
            if self._file is None:
                self._file = GrowingFile(path)
                if self._file.size and not _ends_with_newline(path):  # cut short by a power loss
                    self._file.append(b"\n")
            if self._file.size and self._file.size + len(line) > self._quota_bytes // 2:
                self.close()
                path.replace(self._folder / OLDER_EVENTS)
                self._file = GrowingFile(path)
        except OSError:
            return False
        return self._file.append(line)


class Shelf(Rotating):
    """Numbered files of step records, each starting with `header`. The oldest make way for the newest."""

    def __init__(self, folder: Path, quota_bytes: int, header: bytes) -> None:
        self._folder, self._quota_bytes, self._header = folder, quota_bytes, header
        self._file_bytes = min(quota_bytes // 8, 16 * MIB)
        self._closed: deque[tuple[Path, int]] = deque()
        with contextlib.suppress(OSError):
            self._closed.extend((path, path.stat().st_size) for path in numbered_files(folder))
        self._closed_bytes = sum(size for _, size in self._closed)
        self._number = int(self._closed[-1][0].stem) if self._closed else 0

    def append(self, records: list[bytes]) -> int:
        """Write records of one size, and return how many could not be written."""
        if not records:
            return 0
        count = max(1, self._file_bytes // 4 // len(records[0]))
        batches = (records[start : start + count] for start in range(0, len(records), count))
        return sum(len(batch) for batch in batches if not self._append(b"".join(batch)))

    def close(self) -> None:
        """End the present file; the next record starts another."""
        if self._file:
            self._closed.append((self._file.path, self._file.size))
            self._closed_bytes += self._file.size
        super().close()

    def _append(self, content: bytes) -> bool:
        try:
            if self._file and (self._file.size + len(content) > self._file_bytes or self._file.is_deleted()):
                self.close()
            if not (self._file and self._file.size):
                content = self._header + content
            self._folder.mkdir(parents=True, exist_ok=True)
            if not self._make_room(len(content)):
                return False
            if self._file is None:
                self._number += 1
                self._file = GrowingFile(self._folder / f"{self._number:06d}.steps")
        except OSError:
            return False
        return self._file.append(content)

    def _make_room(self, size: int) -> bool:
        present = self._file.size if self._file else 0
        while self._closed and self._closed_bytes + present + size > self._quota_bytes:
            self._closed[0][0].unlink(missing_ok=True)
            self._closed_bytes -= self._closed.popleft()[1]
        disk = os.statvfs(self._folder)  # steps leave the last of the disk to events
        return disk.f_bavail * disk.f_frsize - size >= min(16 * MIB, disk.f_blocks * disk.f_frsize // 16)


def _ends_with_newline(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() == b"\n"
