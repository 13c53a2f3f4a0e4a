"""Prints events on standard error, which is the journal under systemd. A stalled reader holds up nothing else."""

import contextlib
import os
import queue
import threading

from safestep.runtime.events import Event

# By syslog's numbers. What is not here is too frequent, or is said by the event that follows it.
_PRIORITIES = {
    **dict.fromkeys(["fault", "dropped"], 3),
    **dict.fromkeys(["violation", "would_stop", "budget_low", "out_of_range", "arm_refused", "notice"], 4),
    **dict.fromkeys(["start", "end", "connected", "armed", "stop", "reset", "earlier_cost"], 6),
}


class Journal:
    def __init__(self) -> None:
        self._lines: queue.Queue[str | None] = queue.Queue(2000)
        self._skipped = 0
        self._under_systemd = _stderr_is_the_journal()
        self._thread = threading.Thread(target=self._print, daemon=True)
        self._thread.start()

    def add(self, event: Event) -> None:
        if event.kind not in _PRIORITIES:
            return
        line = f"[{event.policy[:8]} step {event.step}] {event.kind.replace('_', ' ')}: {printable(event.message)}"
        if self._skipped:
            line += f" ({self._skipped} lines before this one are in events.jsonl only)"
        try:
            self._lines.put_nowait(f"<{_PRIORITIES[event.kind]}>{line}" if self._under_systemd else line)
            self._skipped = 0
        except queue.Full:
            self._skipped += 1

    def close(self) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put(None, timeout=0.5)
        self._thread.join(0.5)

    def _print(self) -> None:
        while (line := self._lines.get()) is not None:
            with contextlib.suppress(OSError):
                os.write(2, f"{line}\n".encode())


def printable(text: str) -> str:
    """`text` with nothing in it that a terminal would obey."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _stderr_is_the_journal() -> bool:
    with contextlib.suppress(OSError):
        stream = os.fstat(2)
        return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    return False
