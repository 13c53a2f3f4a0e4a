"""The bench as an environment, for the plant. Its channels are those of the rigs' policy."""

import gymnasium
import numpy as np


class Bench(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (4,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(4, np.float32), {}

    def step(self, action):
        return np.zeros(4, np.float32), 0.0, False, False, {"cost": {"impact": 0.0, "heat": 0.0}}
