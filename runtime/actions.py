"""What the config says about actions: the fallback action, and how fast actions may change."""

from typing import Any

import numpy as np

from safestep.runtime.config import PerAction, RateLimit
from safestep.runtime.errors import InputError
from safestep.runtime.manifest import Manifest


class RateLimiter:
    def __init__(self, limit: RateLimit, manifest: Manifest) -> None:
        if manifest.discrete:
            raise InputError("`rate_limit` has no meaning for a policy with discrete actions")
        max_changes = _per_action(limit.per_s, manifest, "rate_limit.per_s") * manifest.control_period_s
        if not (max_changes > 0).all():
            raise InputError("`rate_limit.per_s` must be above 0")
        self._max_changes = list(enumerate(max_changes.tolist()))
        self._start = valid_action(limit.start, manifest, "rate_limit.start")
        self.previous = self._start.copy()
        self._previous_values: Any = self.previous.data

    def restart(self) -> None:
        self.previous[:] = self._start

    def apply(self, action: Any) -> None:
        """Limit a memoryview of float32 in place. For a robot's few actions, a loop is sooner done than numpy."""
        previous = self._previous_values
        for index, max_change in self._max_changes:
            if (wanted := action[index]) > (highest := previous[index] + max_change):
                action[index] = highest
            elif wanted < (lowest := previous[index] - max_change):
                action[index] = lowest
        previous[:] = action


def valid_action(setting: PerAction, manifest: Manifest, key: str) -> np.ndarray:
    action = _per_action(setting, manifest, key)
    for value, channel in zip(action, manifest.actions, strict=True):
        if not np.float32(channel.low) <= value <= np.float32(channel.high) or (manifest.discrete and value % 1):
            kind = "whole numbers" if manifest.discrete else "values"
            raise InputError(
                f"`{key}` gives {channel.name} {value:g}, but it takes {kind} from {channel.low:g} to {channel.high:g}"
            )
    return action


def _per_action(setting: PerAction, manifest: Manifest, key: str) -> np.ndarray:
    names = [channel.name for channel in manifest.actions]
    if isinstance(setting, dict):
        values = [setting[name] for name in names] if setting.keys() == set(names) else []
    else:
        values = list(setting) if isinstance(setting, tuple) else [setting] * len(names)
    if len(values) != len(names):
        raise InputError(f"`{key}` needs one number, or one for each of: {', '.join(names)}")
    return np.clip(values, -1e38, 1e38).astype(np.float32)
