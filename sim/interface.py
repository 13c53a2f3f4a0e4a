"""The one interface that training, the gate and the plant use to step environments."""

import enum
import os
import sys
from abc import ABC, abstractmethod
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np

from safestep.runtime.errors import InputError, SafestepError
from safestep.runtime.manifest import Channel
from safestep.runtime.settings import Count, Positive, Settings

Simulator = Literal["batched", "stock", "custom"]

EnvT = TypeVar("EnvT", bound="BatchEnv")


class EnvOptions(Settings, frozen=True):
    """With an id, all it takes to build the same environment in another process."""

    sim: Annotated[
        Simulator | None,
        msgspec.Meta(description="built-in tasks, the safety-gymnasium package, or your own; default: as the id needs"),
    ] = None
    max_step_cost: Annotated[
        Positive | dict[str, Positive] | None,
        msgspec.Meta(description="the largest cost that a step of your environment can have; one for each named cost"),
    ] = None
    control_period_s: Annotated[
        Positive | None, msgspec.Meta(description="the time that a step of your environment takes; default: its `dt`")
    ] = None
    max_episode_steps: Annotated[
        Count | None, msgspec.Meta(description="end each episode after this many steps; default: the task's own limit")
    ] = None


class EnvInfo(msgspec.Struct, frozen=True, kw_only=True):
    env_id: str
    sim: Simulator
    simulator: str  # with versions, for the record of who judged
    observations: tuple[Channel, ...]  # bounds are infinite where unknown
    actions: tuple[Channel, ...]
    discrete: bool = False  # one action channel, which takes the whole numbers from low to high
    cost_names: tuple[str, ...] = ("cost",)
    max_step_costs: tuple[float, ...] | None = (1.0,)
    horizon_steps: int
    control_period_s: float


class Step(NamedTuple):
    """One step of every environment. The caller owns the arrays."""

    observation: np.ndarray  # float32 (envs, n); where an episode ended, the first of the next
    reward: np.ndarray  # float64 (envs,)
    cost: np.ndarray  # float64 (envs, constraints)
    terminated: np.ndarray  # bool (envs,)
    truncated: np.ndarray  # bool (envs,)
    final_observation: np.ndarray  # as `observation`, but before any reset; the same array if none ended


class Purpose(enum.IntEnum):
    """Keeps random streams apart: no seed that a user picks gives training the gate's episodes."""

    TRAINING = 1
    VALIDATION = 2
    EVALUATION = 3
    GATE = 4


def random_stream(purpose: Purpose, seed: int = 0, rank: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, rank)))


def is_headless() -> bool:
    """Whether MuJoCo must draw in software: there is no display, and the user has chosen no other way."""
    return sys.platform == "linux" and not {"MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()


class BatchEnv(ABC):
    """`num_envs` copies of an environment, each of which starts a new episode as soon as one ends."""

    info: EnvInfo
    num_envs: int

    @abstractmethod
    def reset(self, rng: np.random.Generator) -> np.ndarray:
        """Start new episodes everywhere and return their observations. All later chance comes from `rng`."""

    @abstractmethod
    def step(self, action: np.ndarray) -> Step:
        """Apply `action`: (envs, m), in actuator units and inside the bounds."""

    def render(self) -> np.ndarray:
        """A picture of the first environment: uint8 (height, width, 3)."""
        raise InputError(f"{self.info.env_id} cannot be drawn")

    def check_action(self, action: np.ndarray) -> None:
        """Refuse what a simulator would silently broadcast, or replace with zero."""
        if action.shape != (expected := (self.num_envs, len(self.info.actions))):
            raise InputError(f"{self.info.env_id} takes actions of shape {expected}, not {action.shape}")
        if not np.isfinite(action).all():
            raise SafestepError(f"an action for {self.info.env_id} is NaN or infinite")

    def snapshot(self) -> dict[str, np.ndarray] | None:
        """The state of the episodes under way, apart from the generator's; None if it cannot be saved."""
        return None

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        """Continue from `snapshot`, after a `reset`. Any two environments restored from it then step alike."""
        raise NotImplementedError(f"{type(self).__name__} has no snapshots")

    def close(self) -> None:  # noqa: B027 - only environments with worker processes have anything to release
        """Release the environment."""

    def __enter__(self: EnvT) -> EnvT:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
