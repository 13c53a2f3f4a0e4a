"""Takes in an observation, and checks it before the policy sees it."""

import numpy as np
from numpy.typing import ArrayLike

from safestep.runtime.errors import InputError
from safestep.runtime.events import Emit
from safestep.runtime.manifest import Channel
from safestep.runtime.policy import as_float32, checked_observations

REMINDER_STEPS = 1000  # a channel that stays out of range is named once in this many steps
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MIN_WIDTH = 1e-3  # for a channel that never changed in training


class ObservationCheck:
    def __init__(self, channels: tuple[Channel, ...], margin: float, emit: Emit) -> None:
        self._channels, self._emit = channels, emit
        self.values = np.zeros(len(channels), np.float32)  # the latest observation; all NaN if it had no such shape
        low, high = np.array([(channel.low, channel.high) for channel in channels], np.float64).T
        slack = margin * np.maximum(high - low, _MIN_WIDTH)
        # Rounded to float32, so that a value and its logged copy get the same verdict.
        self._usual_bounds = np.clip([low - slack, high + slack], -_FLOAT32_MAX, _FLOAT32_MAX).astype(np.float32)
        self._bounds = self._usual_bounds.astype(np.float64)
        self._low, self._high = self._bounds
        self._wide = np.zeros(len(channels))  # float64, which nothing overflows on the way in
        self._inside = bytearray(2 * len(channels))
        self._above_low, self._below_high = np.frombuffer(self._inside, bool).reshape(2, -1)

    def take(self, observation: ArrayLike) -> str | None:
        """Copy `observation` to `values`, and say what makes it unusable, if anything does."""
        wide = self._wide
        if type(observation) is np.ndarray and observation.shape == wide.shape and observation.dtype.char in "fd":
            wide[:] = observation
            # NaN and infinity fail these too, so two comparisons clear the usual step.
            np.less_equal(self._low, wide, self._above_low)
            np.less_equal(wide, self._high, self._below_high)
            if 0 not in self._inside:
                self.values[:] = wide
                return None
        return self._take_unusual(observation)

    def remind(self) -> None:
        """Let the channels that were named already be named again."""
        self._bounds[:] = self._usual_bounds

    def _take_unusual(self, observation: ArrayLike) -> str | None:
        self.values[:] = np.nan
        try:
            array = as_float32(observation)
            if array.shape == self.values.shape:
                self.values[:] = array
            checked_observations(array, self._channels, dimensions=1)
        except InputError as error:
            return str(error)
        if (outside := np.flatnonzero((self.values < self._low) | (self.values > self._high))).size:
            self._report(outside.tolist())
            self._low[outside], self._high[outside] = -_FLOAT32_MAX, _FLOAT32_MAX
        return None

    def _report(self, indices: list[int]) -> None:
        values = {self._channels[index].name: float(self.values[index]) for index in indices}
        first = self._channels[indices[0]]
        message = f"{first.name} is {values[first.name]:.4g}, far outside its training range"
        message += f" of {first.low:.4g} to {first.high:.4g} {first.unit}".rstrip()
        if others := list(values)[1:]:
            message += f"; so are {', '.join(others[:8])}{', ...' if others[8:] else ''}"
        self._emit("out_of_range", first.name, message, values)
