"""Keeps the budgets on disk, so that no restart refills them.

The file is either right or says that it may not be: it is marked in doubt while cost is coming in, and is exact again
soon after. A budget in doubt, like a file that cannot be read, counts as spent.
"""

import contextlib
import math
import os
import time
from collections import deque
from pathlib import Path

import msgspec

from safestep.runtime.config import Limits
from safestep.runtime.events import FORMAT_VERSION, Charge, Ledger
from safestep.runtime.log_format import LEDGER, seal, unseal

SETTLE_S = 0.5
_RESERVED_BYTES = 4096  # written in place, so a disk that fills later still has room for it


class _Saved(msgspec.Struct):
    format_version: int
    in_doubt: set[str]
    ledger: Ledger


def read_ledger(folder: Path, limits: tuple[Limits, ...]) -> tuple[Ledger, list[str]]:
    """The ledger to start from, and the budgets that it counts as spent for want of knowledge."""
    try:
        saved = msgspec.json.decode(unseal((folder / LEDGER).read_bytes()) or b"", type=_Saved)
    except FileNotFoundError:
        return {}, []
    except (OSError, msgspec.DecodeError):
        saved = _Saved(FORMAT_VERSION, {constraint.name for constraint in limits}, {})
    unknown = [constraint for constraint in limits if constraint.name in saved.in_doubt]
    for constraint in unknown:
        saved.ledger.setdefault(constraint.name, []).append((constraint.horizon_steps, constraint.stop_limit + 1))
    return saved.ledger, [constraint.name for constraint in unknown]


class LedgerFile:
    """The recorder's copy of the loop's budgets."""

    def __init__(self, folder: Path, ledger: Ledger) -> None:
        self._path = folder / LEDGER
        self._entries = {name: deque(entries) for name, entries in ledger.items()}
        self._clocks: dict[str, int] = {}
        self._in_doubt: set[str] = set()
        self._doubt_is_saved = True
        self._lost_track = False
        self._settle_at = 0.0

    def apply(self, charge: Charge) -> None:
        entries = self._entries.setdefault(charge.name, deque())
        self._clocks[charge.name] = charge.clock
        self._settle_at = min(self._settle_at, time.monotonic() + SETTLE_S)
        if charge.cost:
            entries.append((charge.expiry, charge.cost))
            self._doubt_is_saved &= charge.name in self._in_doubt
            self._in_doubt.add(charge.name)
            self._settle_at = time.monotonic() + SETTLE_S
        while len(entries) > charge.kept:
            entries.popleft()

    def lose_track(self) -> None:
        self._lost_track, self._settle_at = True, 0.0

    def save(self, *, final: bool = False) -> None:
        """Write the file if that is due."""
        if final or time.monotonic() >= self._settle_at:
            self._in_doubt = set(self._entries) if self._lost_track else set()
            self._settle_at = math.inf
        elif self._doubt_is_saved:
            return
        self._doubt_is_saved = True
        ledger = {
            name: [(expiry - self._clocks.get(name, 0), cost) for expiry, cost in entries]
            for name, entries in self._entries.items()
        }
        try:
            self._write(seal(_Saved(FORMAT_VERSION, self._in_doubt, ledger)))
        except OSError:
            self._settle_at = time.monotonic() + SETTLE_S
            with contextlib.suppress(OSError):
                os.truncate(self._path, 0)  # better unreadable than out of date

    def _write(self, content: bytes) -> None:
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(content.ljust(max(_RESERVED_BYTES, os.fstat(file.fileno()).st_size)))
            file.flush()
            os.fsync(file.fileno())
