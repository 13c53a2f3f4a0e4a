"""The networks that training fits."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

from safestep.runtime.errors import InputError
from safestep.sim.interface import EnvInfo
from safestep.train.config import ModelSettings

UNIT_ADAPTATION_RATE = 0.2
# Critics fit twice as fast in bfloat16 on a CPU that has it, and its rounding is far below the noise of their targets.
FAST_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "identity": nn.Identity,
    "relu": nn.ReLU,
    "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus,
    "tanh": nn.Tanh,
}

INITIALISERS: dict[str, Callable[[Tensor], Tensor]] = {
    "kaiming_uniform": lambda weight: nn.init.kaiming_uniform_(weight, a=math.sqrt(5)),
    "xavier_normal": nn.init.xavier_normal_,
    "glorot": nn.init.xavier_uniform_,
    "xavier_uniform": nn.init.xavier_uniform_,
    "orthogonal": lambda weight: nn.init.orthogonal_(weight, gain=math.sqrt(2)),
}


def mlp(sizes: Sequence[int], activation: str, initialiser: str = "kaiming_uniform") -> nn.Sequential:
    """Linear layers at the even indices, with the activation between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        linear = nn.Linear(inputs, outputs)
        INITIALISERS[initialiser](linear.weight)
        layers += [linear, ACTIVATIONS[activation]()]
    return nn.Sequential(*layers[:-1])


class GaussianActor(nn.Module):
    """π(a|s) with a mean from the network and one learned deviation for each action; the bounds are ±1."""

    def __init__(self, network: nn.Sequential, actions: int, std: float) -> None:
        super().__init__()
        self.network = network
        self.log_std = nn.Parameter(torch.full((actions,), math.log(std)))

    def forward(self, observation: Tensor) -> Tensor:
        """The distribution's parameters, a row for each state: the means, then the log deviations."""
        mean = self.network(observation)
        return torch.cat([mean, self.log_std.expand_as(mean)], dim=1)

    def sample(self, observation: Tensor, generator: torch.Generator) -> Tensor:
        return torch.normal(self.network(observation), self.log_std.exp(), generator=generator)

    @staticmethod
    def distribution(parameters: Tensor) -> Distribution:
        mean, log_std = parameters.chunk(2, dim=1)
        return Independent(Normal(mean, log_std.exp(), validate_args=False), 1, validate_args=False)


class CategoricalActor(nn.Module):
    """π(a|s) over a discrete set of actions."""

    def __init__(self, network: nn.Sequential) -> None:
        super().__init__()
        self.network = network

    def forward(self, observation: Tensor) -> Tensor:
        return self.network(observation)

    def sample(self, observation: Tensor, generator: torch.Generator) -> Tensor:
        return torch.multinomial(self.network(observation).softmax(dim=1), 1, generator=generator).float()

    @staticmethod
    def distribution(parameters: Tensor) -> Distribution:
        return Independent(Categorical(logits=parameters[:, None], validate_args=False), 1, validate_args=False)


Actor = GaussianActor | CategoricalActor


class Critic(nn.Module):
    """V(s). The network works in units of the targets' mean and deviation, so one learning rate suits any scale."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Sequential) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("std", torch.ones(()))

    def forward(self, observation: Tensor) -> Tensor:
        return self.network(observation)[:, 0] * self.std + self.mean

    @torch.no_grad()
    def adapt_units(self, mean: float, std: float) -> None:
        """Move the units towards these without changing any value (PopArt: van Hasselt et al., 2016)."""
        new_mean = torch.lerp(self.mean, self.mean.new_tensor(mean), UNIT_ADAPTATION_RATE)
        new_std = torch.lerp(self.std, self.std.new_tensor(max(std, 1e-4)), UNIT_ADAPTATION_RATE)
        weight, bias = self.network[-1].parameters()
        weight.mul_(self.std / new_std)
        bias.copy_((bias * self.std + self.mean - new_mean) / new_std)
        self.mean, self.std = new_mean, new_std

    def loss(self, observation: Tensor, target: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=FAST_BFLOAT16):
            value = self.network(observation)[:, 0]
        return nn.functional.mse_loss(value.float(), (target - self.mean) / self.std)


def build_actor(model: ModelSettings, info: EnvInfo) -> Actor:
    suited = "discrete" if info.discrete else "gaussian_learning"
    if model.actor_type not in (None, suited):
        raise InputError(f"actor_type {model.actor_type} does not suit the actions of {info.env_id}: use {suited}")
    outputs = int(info.actions[0].high - info.actions[0].low) + 1 if info.discrete else len(info.actions)
    sizes = [len(info.observations), *model.actor.hidden_sizes, outputs]
    network = mlp(sizes, model.actor.activation, model.weight_initialization_mode)
    return CategoricalActor(network) if info.discrete else GaussianActor(network, outputs, model.std_init)


def build_critic(model: ModelSettings, info: EnvInfo) -> Critic:
    sizes = [len(info.observations), *model.critic.hidden_sizes, 1]
    return Critic(mlp(sizes, model.critic.activation, model.weight_initialization_mode))
