"""The example robot with many constraints, and with discrete actions."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from safestep.sim import own_code

EXAMPLE = f"{Path(__file__).parents[1]}/examples/floor_robot.py:FloorRobot"


class EightCosts(gymnasium.Wrapper):
    def __init__(self) -> None:
        super().__init__(own_code.load(EXAMPLE))
        self.metadata = self.env.metadata | {"max_step_cost": 1}

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        extremes = {f"extreme_{index}": abs(value) > 1.5 for index, value in enumerate(observation)}
        return observation, reward, terminated, truncated, {"cost": info["cost"] | extremes}


class NineMoves(gymnasium.ActionWrapper):
    def __init__(self) -> None:
        super().__init__(own_code.load(EXAMPLE))
        self.action_space = gymnasium.spaces.Discrete(9)
        self.metadata = self.env.metadata | {"action_units": {"move": ""}}

    def action(self, action: int) -> np.ndarray:
        return np.array(divmod(action, 3)) - 1.0
