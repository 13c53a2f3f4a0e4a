"""What every built-in task shares: episodes, snapshots, and the check that the physics stayed finite."""

from abc import abstractmethod
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco.batch import Batch

from safestep.runtime.errors import InputError
from safestep.sim.interface import BatchEnv, Step

Rows = np.ndarray | slice  # some of the environments
ALL = slice(None)
SIMULATOR = f"safestep batched tasks on MuJoCo {mujoco.__version__}"


class Outcome(NamedTuple):
    reward: np.ndarray
    unsafe: np.ndarray  # bool: the step costs 1
    terminated: np.ndarray
    diverged: np.ndarray


class Task(BatchEnv):
    """A subclass keeps all that changes during an episode in arrays, and lists them in `state`."""

    rng: np.random.Generator

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs
        self.steps = np.zeros(num_envs, np.int64)

    @abstractmethod
    def start(self, rows: np.ndarray) -> None:
        """Draw the first state of new episodes."""

    @abstractmethod
    def advance(self, action: np.ndarray) -> Outcome:
        """Simulate one control period everywhere."""

    @abstractmethod
    def observe(self, rows: Rows) -> np.ndarray:
        """The observations, in double precision."""

    @abstractmethod
    def state(self) -> dict[str, np.ndarray]:
        """The live arrays that a snapshot copies."""

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        self.rng = rng
        return self._begin(np.arange(self.num_envs))

    def step(self, action: np.ndarray) -> Step:
        self.check_action(action)
        reward, unsafe, terminated, diverged = self.advance(action)
        # MuJoCo has put a diverged simulation back to its default pose: nothing about that step can be trusted.
        reward[diverged] = 0
        cost, terminated = (unsafe | diverged).astype(np.float64)[:, None], terminated | diverged
        self.steps += 1
        truncated = self.steps >= self.info.horizon_steps
        observation = final_observation = self.observe(ALL).astype(np.float32)
        if (ended := np.flatnonzero(terminated | truncated)).size:
            observation = final_observation.copy()
            observation[ended] = self._begin(ended)
        return Step(observation, reward, cost, terminated, truncated, final_observation)

    def snapshot(self) -> dict[str, np.ndarray]:
        return {name: array.copy() for name, array in {"steps": self.steps, **self.state()}.items()}

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        live = {"steps": self.steps, **self.state()}
        if {name: array.shape for name, array in live.items()} != {name: a.shape for name, a in snapshot.items()}:
            raise InputError(f"the saved episodes are not those of {self.num_envs} copies of {self.info.env_id}")
        for name, array in live.items():
            array[...] = snapshot[name]

    def _begin(self, rows: np.ndarray) -> np.ndarray:
        self.steps[rows] = 0
        self.start(rows)
        return self.observe(rows).astype(np.float32)


def plane(vectors: np.ndarray) -> np.ndarray:
    """A live view of the first two columns, as x + iy."""
    return vectors[..., :2].view(complex)[..., 0]


def take_divergences(batch: Batch, count: int) -> np.ndarray:
    """Which of the first `count` simulations went non-finite since the last call."""
    counters = batch.warning[:count, int(mujoco.mjtWarning.mjWARN_BADQPOS) : int(mujoco.mjtWarning.mjWARN_BADCTRL), 1]
    diverged = counters.any(axis=1)
    counters[:] = 0
    return diverged
