"""The policy as it ships: raw observations in, the deterministic action out, in actuator units."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from safestep.runtime.errors import InputError
from safestep.runtime.manifest import Channel
from safestep.sim.interface import EnvInfo, EnvOptions


def standardise(observation: Tensor, mean: Tensor, std: Tensor, clip: float, power: Tensor | None) -> Tensor:
    scaled = (observation - mean) / std
    return (scaled if power is None else scaled**power).clamp(-clip, clip)


class ActionMap(nn.Module):
    """From the network's units to the actuators': ±1/gain to the bounds, or a choice's index to its number."""

    low: Tensor
    high: Tensor
    scale: Tensor

    def __init__(self, actions: tuple[Channel, ...], discrete: bool, gains: tuple[float, ...] = ()) -> None:
        super().__init__()
        if gains and (discrete or len(gains) != len(actions)):
            needed = (
                "none for discrete actions" if discrete else f"one for each action, of which there are {len(actions)}"
            )
            raise InputError(f"action_gains has {len(gains)} values: give {needed}")
        self.discrete = discrete
        self.register_buffer("low", torch.tensor([action.low for action in actions], dtype=torch.float32))
        self.register_buffer("high", torch.tensor([action.high for action in actions], dtype=torch.float32))
        self.register_buffer("scale", (self.high - self.low) / 2 * torch.tensor(gains or 1.0))

    def forward(self, action: Tensor) -> Tensor:
        if self.discrete:
            return action + self.low
        # Clipped last, so that rounding cannot leave the bounds.
        scaled = action * self.scale + (self.high + self.low) / 2
        return torch.minimum(torch.maximum(scaled, self.low), self.high)


class ShippedActor(nn.Module):
    mean: Tensor
    std: Tensor
    power: Tensor | None

    def __init__(
        self,
        mean: Tensor,
        std: Tensor,
        clip: float,
        network: nn.Sequential,
        action_map: ActionMap,
        power: Tensor | None = None,
    ) -> None:
        """`clip` bounds the normalised observation, and is infinite for an actor trained without a normaliser."""
        super().__init__()
        self.register_buffer("mean", mean.float())
        self.register_buffer("std", std.float())
        self.register_buffer("power", power)
        self.clip, self.network, self.action_map = clip, network, action_map

    def forward(self, observation: Tensor) -> Tensor:
        output = self.network(standardise(observation, self.mean, self.std, self.clip, self.power))
        if self.action_map.discrete:
            output = output.argmax(dim=1, keepdim=True).float()
        return self.action_map(output)

    @torch.inference_mode()
    def act(self, observations: np.ndarray) -> np.ndarray:
        return self(torch.from_numpy(observations)).numpy()


@dataclass(frozen=True)
class TrainedPolicy:
    """All that export needs from a run."""

    actor: ShippedActor
    env_options: EnvOptions
    env_info: EnvInfo  # its observations carry the ranges seen in training, where the run recorded them
    cost_limits: tuple[float, ...]  # in the order of `env_info.cost_names`
    max_over_budget_share: float | None  # set if the run also bounded the share of episodes over the limit
    sensor_noise: float  # trained under noise of this share of each channel's spread
    action_delay_steps: tuple[int, int]  # trained under delays in this range
    provenance: dict[str, str | int | float]
    observation_std: tuple[float, ...] = ()  # what `sensor_noise` is a share of, where the run recorded it
