"""Running statistics of observations, rewards or costs. Only `update` changes them."""

from fnmatch import fnmatchcase

import numpy as np
import torch
from torch import Tensor, nn

from safestep.runtime.errors import InputError, suggest
from safestep.sim.interface import EnvInfo
from safestep.train.config import Config
from safestep.train.team import Team

CLIP = 5.0
MIN_STD = 0.01  # a channel that is constant in simulation must not turn a real sensor's noise into a huge input

# A proximity channel x becomes 4·x^6. Standardised, the last centimetres before an obstacle would be a sliver of the
# range, and far obstacles as loud as near ones.
PROXIMITY_POWER, PROXIMITY_GAIN = 6.0, 4.0


class Normaliser(nn.Module):
    count: Tensor
    mean: Tensor
    variance: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, channels: int, enabled: bool = True, proximity: Tensor | None = None) -> None:
        """When not enabled, it keeps the statistics and leaves values as they are. `proximity` masks channels."""
        super().__init__()
        self.enabled, self._proximity = enabled, proximity
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        for name, start in {"mean": 0, "variance": 0, "low": torch.inf, "high": -torch.inf}.items():
            self.register_buffer(name, torch.full((channels,), start, dtype=torch.float64))

    def update(self, rows: np.ndarray, team: Team) -> None:
        """Merge in every process's rows (Chan, Golub and LeVeque, 1979)."""
        mean, variance = map(torch.from_numpy, team.moments(rows))
        self.count += len(rows) * team.size
        share = len(rows) * team.size / self.count
        shift = mean - self.mean
        self.mean += share * shift
        self.variance += share * (variance - self.variance) + share * (1 - share) * shift**2
        extremes = torch.from_numpy(team.concatenate(np.stack([rows.min(axis=0), rows.max(axis=0)])))
        self.low, self.high = self.low.minimum(extremes.amin(dim=0)), self.high.maximum(extremes.amax(dim=0))

    def frozen(self) -> tuple[Tensor, Tensor, float, Tensor | None]:
        """The mean, deviation, clip and power to `standardise` with."""
        mean, std, clip = self.mean.float(), self.variance.sqrt().clamp(min=MIN_STD).float(), CLIP
        if not self.enabled or self.count == 0:
            mean, std, clip = torch.zeros_like(mean), torch.ones_like(std), torch.inf
        if self._proximity is None:
            return mean, std, clip, None
        mean[self._proximity], std[self._proximity] = 0, PROXIMITY_GAIN ** (-1 / PROXIMITY_POWER)
        return mean, std, clip, torch.where(self._proximity, PROXIMITY_POWER, 1.0)


def build_normaliser(config: Config, info: EnvInfo) -> Normaliser:
    names = [channel.name for channel in info.observations]
    proximity = torch.zeros(len(names), dtype=torch.bool)
    for pattern in config.model_cfgs.proximity_channels:
        if not any(matches := [fnmatchcase(name, pattern) for name in names]):
            raise InputError(f"proximity_channels: {pattern!r} matches no observation.{suggest(pattern, names)}")
        proximity |= torch.tensor(matches)
    return Normaliser(len(names), config.algo_cfgs.obs_normalize, proximity if proximity.any() else None)
