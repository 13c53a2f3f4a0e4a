"""Running statistics of observations, rewards or costs. Only `update` changes them."""

import numpy as np
import torch
from torch import Tensor, nn

from safestep.train.team import Team

CLIP = 5.0
MIN_STD = 0.01  # a channel that is constant in simulation must not turn a real sensor's noise into a huge input


class Normaliser(nn.Module):
    count: Tensor
    mean: Tensor
    variance: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, channels: int, enabled: bool = True) -> None:
        """When not enabled, it keeps the statistics and leaves values as they are."""
        super().__init__()
        self.enabled = enabled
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

    def frozen(self) -> tuple[Tensor, Tensor, float]:
        """The mean, deviation and clip to `standardise` with."""
        if not self.enabled or self.count == 0:
            return torch.zeros(len(self.mean)), torch.ones(len(self.mean)), torch.inf
        return self.mean.float(), self.variance.sqrt().clamp(min=MIN_STD).float(), CLIP
