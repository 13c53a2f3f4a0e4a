"""Takes in an observation, and checks it before the policy sees it."""

import numpy as np
from numpy.typing import ArrayLike

from safestep.runtime.errors import InputError
from safestep.runtime.events import Emit
from safestep.runtime.manifest import Channel
from safestep.runtime.policy import as_float32, checked_observations

REMINDER_STEPS = 1000  # a channel that stays out of range is named once in this many steps
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MIN_WIDTH = 1e-3  # for a channel that never changed in training


class ObservationCheck:
    def __init__(self, channels: tuple[Channel, ...], margin: float, emit: Emit) -> None:
        self._channels, self._emit = channels, emit
        low, high = np.array([(channel.low, channel.high) for channel in channels], np.float64).T
        slack = margin * np.maximum(high - low, _MIN_WIDTH)
        # Rounded to float32, so that a value and its logged copy get the same verdict.
        self._usual_bounds = np.clip([low - slack, high + slack], -_FLOAT32_MAX, _FLOAT32_MAX).astype(np.float32)
        # Each call into numpy costs microseconds, so the values go in a row between their bounds, where one comparison
        # checks both. float64 has rows of its own, as it could overflow on the way into float32.
        self._rows = {kind: np.zeros((3, len(channels)), kind) for kind in (_FLOAT32, _FLOAT64)}
        self._views = {kind: (rows[1], rows[:2].ravel(), rows[1:].ravel()) for kind, rows in self._rows.items()}
        self.values = self._views[_FLOAT32][0]  # the latest observation; all NaN if it had no such shape
        self._shape = self.values.shape
        self._in_order = bytearray(2 * len(channels))
        self._in_order_array = np.frombuffer(self._in_order, bool)
        self.remind()

    def take(self, observation: ArrayLike) -> str | None:
        """Copy `observation` to `values`, and say what makes it unusable, if anything does."""
        if type(observation) is np.ndarray and observation.shape == self._shape and observation.dtype in self._views:
            middle, lesser, greater = self._views[observation.dtype]
            middle[...] = observation
            np.less_equal(lesser, greater, self._in_order_array)  # NaN and infinity fail this too
            if 0 not in self._in_order:
                if middle is not self.values:
                    self.values[...] = middle
                return None
        return self._take_unusual(observation)

    def remind(self) -> None:
        """Let the channels that were named already be named again."""
        for rows in self._rows.values():
            rows[::2] = self._usual_bounds

    def _take_unusual(self, observation: ArrayLike) -> str | None:
        self.values[:] = np.nan
        try:
            array = as_float32(observation)
            if array.shape == self.values.shape:
                self.values[:] = array
            checked_observations(array, self._channels, dimensions=1)
        except InputError as error:
            return str(error)
        low, values, high = self._rows[_FLOAT32]
        if (outside := np.flatnonzero((values < low) | (values > high))).size:
            self._report(outside.tolist())
            for rows in self._rows.values():
                rows[0, outside], rows[2, outside] = -_FLOAT32_MAX, _FLOAT32_MAX
        return None

    def _report(self, indices: list[int]) -> None:
        values = {self._channels[index].name: float(self.values[index]) for index in indices}
        first = self._channels[indices[0]]
        message = f"{first.name} is {values[first.name]:.4g}, far outside its training range"
        message += f" of {first.low:.4g} to {first.high:.4g} {first.unit}".rstrip()
        if others := list(values)[1:]:
            message += f"; so are {', '.join(others[:8])}{', ...' if others[8:] else ''}"
        self._emit("out_of_range", first.name, message, values)
