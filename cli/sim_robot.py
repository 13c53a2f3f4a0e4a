"""A simulator in the daemon's own process, standing in for a robot."""

import select
import time

import numpy as np

from safestep.runtime.robot import Connected, Costs, Reading, Robot
from safestep.sim.interface import BatchEnv, Purpose, random_stream


class SimRobot(Robot):
    """Steps once for each action. Without one it stands still, and shows the same observation each control period."""

    def __init__(self, env: BatchEnv, seed: int, *, realtime: bool) -> None:
        self._env, self._realtime, self._period_s = env, realtime, env.info.control_period_s
        self._no_cost = [0.0] * len(env.info.cost_names)
        self._observation = env.reset(random_stream(Purpose.EVALUATION, seed))[0]
        self._action: np.ndarray | None = None
        self._due_s: float | None = None
        self._connected = False
        self.returns = [0.0]  # of each episode; the last is under way

    def wait(self, timeout_s: float, wake_fd: int | None = None) -> Reading | Connected | None:
        if not self._connected:
            self._connected = True
            measures = (True,) * len(self._no_cost)
            return Connected(measures, True, lockstep=not self._realtime, message=self._env.info.simulator)
        periods = 1
        if self._realtime or self._action is None:
            if not (periods := self._pace(timeout_s, wake_fd)):
                return None
        else:
            self._due_s = None
        cost, closing_cost = (self._no_cost, None) if self._action is None else self._step(self._action)
        return Reading(self._observation, cost, closing_cost, periods, time.monotonic())

    def arm(self) -> None:
        """A simulator has no arming of its own: it moves when it gets an action."""

    def act(self, action: np.ndarray) -> None:
        self._action = action

    def make_safe(self) -> None:
        self._action = None

    def _pace(self, timeout_s: float, wake_fd: int | None) -> int:
        """Wait for the next deadline, and return how many have passed since the last; 0 if woken before it."""
        if self._due_s is None:
            self._due_s = time.monotonic()
        if (early_s := self._due_s - time.monotonic()) > 0:
            select.select([] if wake_fd is None else [wake_fd], [], [], min(early_s, timeout_s))
        periods = max(0, int((time.monotonic() - self._due_s) // self._period_s) + 1)
        self._due_s += periods * self._period_s  # those that were missed are skipped, never caught up
        return periods

    def _step(self, action: np.ndarray) -> tuple[Costs, Costs | None]:
        step, self._action = self._env.step(action[None]), None
        self._observation = step.observation[0]
        self.returns[-1] += float(step.reward[0])
        cost = step.cost[0].tolist()
        if not (step.terminated[0] or step.truncated[0]):
            return cost, None
        self.returns.append(0.0)
        return self._no_cost, cost
