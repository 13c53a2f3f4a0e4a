"""Keeps a copy of the steps around each violation and fault, which outlives the rotation of the step log."""

from collections import deque

from safestep.runtime.log_files import Shelf

TRIGGERS = ("violation", "fault", "would_stop")


class Incidents:
    def __init__(self, shelf: Shelf, before_steps: int, after_steps: int) -> None:
        self.shelf, self._after_steps = shelf, after_steps
        self._recent: deque[bytes] = deque(maxlen=before_steps + 1)
        self._triggers: deque[int] = deque()
        self._last_step = -1  # of the incident under way

    def trigger(self, step: int) -> None:
        self._triggers.append(step)

    def take(self, records: list[bytes], first_step: int) -> None:
        """Consider consecutive steps, from `first_step` on. With none, this still starts an incident that is due."""
        step, end = first_step, first_step + len(records)
        while True:
            # A fault such as an unplugged robot names the next step, which may never come.
            due = bool(self._triggers) and self._triggers[0] <= end
            until = min(end, max(step, self._triggers[0] + 1)) if due else end
            kept_until = min(until, max(step, self._last_step + 1))
            self.shelf.append(records[step - first_step : kept_until - first_step])
            self._recent.extend(records[kept_until - first_step : until - first_step])
            if not due:
                return
            if len(self._recent) == self._recent.maxlen:  # too far from the last incident to be a part of it
                self.shelf.close()
            self.shelf.append(list(self._recent))
            self._recent.clear()
            step, self._last_step = until, self._triggers.popleft() + self._after_steps
