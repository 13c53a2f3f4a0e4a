"""Shrinks any number of steps to the few hundred points that a chart can show, and loses no peak."""

import numpy as np

from safestep.report.reader import Chunk, Run
from safestep.runtime.events import Event

TIMELINE_BUCKETS = 1024
WINDOW_BUCKETS = 70


class Timeline:
    """For one constraint, the highest sum, limit and stop limit in each stretch of control time."""

    def __init__(self, bucket_s: float) -> None:
        self.bucket_s = bucket_s
        self.peaks = np.full((TIMELINE_BUCKETS, 3), np.nan)

    def add(self, times_s: np.ndarray, spent: np.ndarray, limit: float, stop_limit: float) -> None:
        while times_s[-1] >= self.bucket_s * TIMELINE_BUCKETS:
            halved = np.fmax(self.peaks[::2], self.peaks[1::2])
            self.peaks, self.bucket_s = np.concatenate([halved, np.full_like(halved, np.nan)]), 2 * self.bucket_s
        buckets, starts = np.unique((times_s // self.bucket_s).astype(int), return_index=True)
        peaks = np.column_stack(np.broadcast_arrays(np.maximum.reduceat(spent, starts), limit, stop_limit))
        self.peaks[buckets] = np.fmax(self.peaks[buckets], peaks)


class Window:
    """The lowest and highest value of every signal, in each stretch of the steps around an event."""

    def __init__(self, event: Event, run: Run) -> None:
        self.event, self.run = event, run
        before_steps, after_steps = run.info.incident_steps
        self.first = max(0, event.step - before_steps)
        self.steps = event.step + after_steps + 1 - self.first
        self.bounds: dict[str, np.ndarray] = {}  # by the record's field: (low and high, buckets, columns)

    def add(self, chunk: Chunk) -> None:
        offset = self.first - int(chunk.records["step"][0])
        records = chunk.records[max(0, offset) : max(0, offset + self.steps)]
        if not len(records):
            return
        buckets, starts = np.unique((records["step"] - self.first) * WINDOW_BUCKETS // self.steps, return_index=True)
        for field in ("spent", "cost", "action", "observation"):
            shape = (2, WINDOW_BUCKETS, records[field].shape[1])
            low, high = self.bounds.setdefault(field, np.full(shape, np.nan, np.float32))
            low[buckets] = np.fmin(low[buckets], np.fmin.reduceat(records[field], starts))
            high[buckets] = np.fmax(high[buckets], np.fmax.reduceat(records[field], starts))
