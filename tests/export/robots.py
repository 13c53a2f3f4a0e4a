"""Tiny Gymnasium environments whose costs are known, for `--env-id FILE:NAME`."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

AIM = np.array([0.31, -0.173, 0.0571], np.float32)


class Robot(gymnasium.Env):
    """Sees three random numbers a step, for five steps."""

    metadata: ClassVar = {"max_episode_steps": 5, "max_step_cost": 1}
    dt = 0.1
    observation_space = spaces.Box(-1, 1, (3,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        cost = self.cost(action)
        return self._observe(), 1.0, False, False, {"cost": cost}

    def _observe(self):
        self.seen = self.np_random.uniform(-1, 1, 3).astype(np.float32)
        return self.seen


class Marksman(Robot):
    """Charged for any miss that is more than rounding, so only an exact copy of AIM keeps a limit."""

    def cost(self, action):
        return float(abs(action[0] - AIM @ self.seen) > 1e-6)


class Undeclared(Marksman):
    metadata: ClassVar = {"max_episode_steps": 5}


class Gearbox(Robot):
    """Three gears, and two constraints that no choice of gear changes."""

    action_space = spaces.Discrete(3, start=-1)

    def cost(self, action):
        assert action in self.action_space
        return {"heat": float(self.seen[0] > 0.8), "wear": 0.5}
