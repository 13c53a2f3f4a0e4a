"""FOCOPS training."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from safestep.train.agent import Agent

__all__ = ["Agent"]


def __getattr__(name: str) -> Any:
    # On demand, so that `safestep train --help` does not wait for torch.
    if name != "Agent":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from safestep.train.agent import Agent

    return Agent
