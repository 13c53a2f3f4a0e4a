"""The bytes of a log folder. Each record carries its own checksum, so damage costs only the records that it hits."""

import re
import struct
import zlib
from pathlib import Path

import msgspec

from safestep.runtime.events import RunInfo

EVENTS, OLDER_EVENTS, LEDGER = "events.jsonl", "events.1.jsonl", "budget.json"
STEPS, INCIDENTS = "steps", "incidents"  # folders of numbered files: a run's start event, then its step records
MARKER_BYTES = 8
CHECKSUM = struct.Struct("<I")
CHECKSUM_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes followed by their own CRC-32

_SEALED = re.compile(rb'(\{.*),"crc":"([0-9a-f]{8})"\}')


def marker(run: str) -> bytes:
    """What each of a run's step records starts with."""
    return b"\xa5\x5a" + bytes.fromhex(run)


def step_head(info: RunInfo) -> struct.Struct:
    """Marker, step, elapsed ns, latency in µs, state; then per constraint the reported cost, the cost, and the sum."""
    return struct.Struct(f"<{MARKER_BYTES}sqqfI{3 * len(info.limits)}d")


def step_bytes(info: RunInfo) -> int:
    """The size of a head, an observation and an action. On disk, a checksum follows."""
    return step_head(info).size + 4 * (len(info.manifest.observations) + len(info.manifest.actions))


def seal(record: msgspec.Struct) -> bytes:
    """`record` as a line of JSON whose last field is the checksum of what comes before it."""
    body = msgspec.json.encode(record)[:-1]
    return b'%s,"crc":"%08x"}\n' % (body, zlib.crc32(body))


def unseal(line: bytes) -> bytes | None:
    """The JSON at the start of `line`, if it is intact."""
    found = _SEALED.match(line)
    return found[0] if found and zlib.crc32(found[1]) == int(found[2], 16) else None


def numbered_files(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted((path for path in folder.glob("*.steps") if path.stem.isdecimal()), key=lambda path: int(path.stem))
