"""Reads a log folder in bounded memory: every intact record, and a note of all that had to be skipped."""

import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from safestep.runtime.errors import InputError
from safestep.runtime.events import FORMAT_VERSION, Event, RunInfo
from safestep.runtime.log_format import (
    CHECKSUM_RESIDUE,
    EVENTS,
    INCIDENTS,
    MARKER_BYTES,
    OLDER_EVENTS,
    STEPS,
    marker,
    numbered_files,
    unseal,
)

MAX_LINE_BYTES = 64 << 20
MAX_STEP_FILE_BYTES = 64 << 20  # the recorder's are 16 MiB at most
MAX_NOTES = 100
_CHUNK_BYTES = 1 << 20
_BEFORE_EVENT = re.compile(rb'(?=\{"kind":")')  # cannot occur inside a JSON string
_decode_event = msgspec.json.Decoder(Event).decode


class Run(NamedTuple):
    """One policy under one config, from a start or a `ctl load` to the next."""

    id: str
    time: float
    info: RunInfo


class Chunk(NamedTuple):
    run: Run
    records: np.ndarray  # consecutive steps, as `step_dtype` lays them out


def step_dtype(info: RunInfo) -> np.dtype:
    head = [("marker", f"V{MARKER_BYTES}"), ("step", "<i8"), ("elapsed_ns", "<i8"), ("latency_us", "<f4")]
    costs = [(name, "<f8", (len(info.limits),)) for name in ("reported", "cost", "spent")]
    observation = ("observation", "<f4", (len(info.manifest.observations),))
    action = ("action", "<f4", (len(info.manifest.actions),))
    return np.dtype([*head, ("state", "<u4"), *costs, observation, action, ("crc", "<u4")])


class Log:
    """A log folder, or a single file of steps such as an incident."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path = Path(path)
        if not path.exists():
            raise InputError(f"there is no log at {path}")
        self.step_files = numbered_files(path / STEPS) if path.is_dir() else [path]
        self.incident_files = numbered_files(path / INCIDENTS)
        self.event_files = [path / name for name in (OLDER_EVENTS, EVENTS) if (path / name).is_file()]
        self._skipped: dict[tuple[Path, int], int] = {}
        self._more_skipped = False
        starts = [event for file in self.incident_files + self.step_files for event in self._header(file)]
        starts += self.events(only=b'{"kind":"start"')
        self.runs = {start.run: Run(start.run, start.time, start.info) for start in starts if start.info}
        if not (self.runs or (path.is_dir() and (self.step_files or self.event_files))):
            raise InputError(f"{path} holds no safestep log; give the folder that was the run's --log-dir")

    @property
    def skipped(self) -> list[str]:
        """What could not be read in the files that were gone through so far."""
        notes = [
            f"{file.relative_to(self.path.parent)}: {size} bytes from byte {offset} are damaged or cut short"
            for (file, offset), size in self._skipped.items()
        ]
        return notes + ["and more"] * self._more_skipped

    def events(self, only: bytes = b"") -> Iterator[Event]:
        """Oldest first; or, far sooner, only those in lines that contain `only`."""
        for path in self.event_files:
            with path.open("rb") as file:
                offset = 0
                while line := file.readline(MAX_LINE_BYTES):
                    if only in line:
                        yield from self._events_in(line, path, offset)
                    offset += len(line)

    def steps(self, files: list[Path] | None = None) -> Iterator[Chunk]:
        for path in self.step_files if files is None else files:
            content = _read_steps(path)
            header = next(self._header(path), None)
            run = self.runs.get(header.run) if header else self._run_by_marker(content)
            start = len(unseal(content) or b"") + 1 if header else 0
            if run:
                yield from self._chunks(run, content, start, path)
            else:
                self._skip(path, 0, len(content))

    def _header(self, path: Path) -> Iterator[Event]:
        try:
            with path.open("rb") as file:
                intact = unseal(file.readline(MAX_LINE_BYTES))
        except FileNotFoundError:
            return
        if intact:
            yield _decoded(intact, path)

    def _run_by_marker(self, content: bytes) -> Run | None:
        by_marker = {marker(run.id): run for run in self.runs.values()}
        candidates = re.finditer(b"(?=(%s.{6}))" % marker(""), content, re.DOTALL)
        return next((by_marker[found[1]] for found in candidates if found[1] in by_marker), None)

    def _events_in(self, line: bytes, path: Path, offset: int) -> Iterator[Event]:
        intact = unseal(line)
        # A damaged line break joins two events, of which both may be whole.
        for piece in [line] if intact else _BEFORE_EVENT.split(line):
            if event := intact or unseal(piece):
                yield _decoded(event, path)
            if rest := piece[len(event or b"") :].strip(b"\r\n"):
                self._skip(path, offset + len(event or b""), len(rest))
            offset += len(piece)

    def _chunks(self, run: Run, content: bytes, offset: int, path: Path) -> Iterator[Chunk]:
        dtype, sync, view = step_dtype(run.info), marker(run.id), memoryview(content)
        size = dtype.itemsize
        while offset < len(content):
            end, last_start = offset, min(len(content) - size, offset + _CHUNK_BYTES)
            while end <= last_start and zlib.crc32(view[end : end + size]) == CHECKSUM_RESIDUE:
                end += size
            if end > offset:
                records = np.frombuffer(content, dtype, (end - offset) // size, offset)
                for part in np.split(records, np.flatnonzero(np.diff(records["step"]) != 1) + 1):
                    yield Chunk(run, part)
            else:
                end = found if (found := content.find(sync, offset + 1)) > 0 else len(content)
                self._skip(path, offset, end - offset)
            offset = end

    def _skip(self, path: Path, offset: int, size: int) -> None:
        if len(self._skipped) >= MAX_NOTES:
            self._more_skipped |= (path, offset) not in self._skipped
        elif size:
            self._skipped[path, offset] = size


def _read_steps(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > MAX_STEP_FILE_BYTES:
                raise InputError(f"{path} is larger than any file of steps that safestep writes")
            return file.read(size)
    except FileNotFoundError:  # a running daemon has rotated it away
        return b""


def _decoded(line: bytes, path: Path) -> Event:
    try:
        event = _decode_event(line)
        if not event.info or event.info.format_version <= FORMAT_VERSION:
            return event
    except msgspec.DecodeError:
        pass
    raise InputError(f"{path} is not in a log format that this safestep reads: if a newer one wrote it, upgrade")
