"""The networks that training fits."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor, nn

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
