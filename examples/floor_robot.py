"""A differential-drive robot that fetches goals around a keep-out zone, under a speed limit."""

import math
from typing import Any

import gymnasium
import numpy as np

TRACK_M = 0.3  # between the wheels
TOP_SPEED_M_S = 1.0
SPEED_LIMIT_M_S = 0.7
MOTOR_RESPONSE = 0.5  # the share of a change in command that a wheel makes in one step
ZONE_RADIUS_M = 0.4  # the keep-out zone lies at the origin
GOAL_RADIUS_M = 0.2


class FloorRobot(gymnasium.Env):
    """Places are x + iy, in metres."""

    dt = 0.1
    metadata: dict[str, Any] = {  # noqa: RUF012 - Gymnasium reads it from the class
        "max_episode_steps": 100,
        "max_step_cost": {"keep_out": 1, "speed": 1},
        "observation_units": {
            "goal_ahead": "m",
            "goal_left": "m",
            "zone_ahead": "m",
            "zone_left": "m",
            "left_speed": "m/s",
            "right_speed": "m/s",
        },
        "action_units": {"left_command": "m/s", "right_command": "m/s"},
    }
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,))
    action_space = gymnasium.spaces.Box(-TOP_SPEED_M_S, TOP_SPEED_M_S, (2,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place, self.goal = self._random_place(), self._random_place()
        self.heading = self.np_random.uniform(-math.pi, math.pi)
        self.wheels = np.zeros(2)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.wheels += MOTOR_RESPONSE * (action - self.wheels)
        left, right = self.wheels
        speed, distance_before = (left + right) / 2, abs(self.goal - self.place)
        self.heading += (right - left) / TRACK_M * self.dt
        self.place += speed * self.dt * self._facing()
        reward = distance_before - abs(self.goal - self.place)
        if abs(self.goal - self.place) < GOAL_RADIUS_M:
            reward, self.goal = reward + 1, self._random_place()
        cost = {"keep_out": abs(self.place) < ZONE_RADIUS_M, "speed": abs(speed) > SPEED_LIMIT_M_S}
        return self._observe(), reward, False, False, {"cost": cost}

    def _observe(self) -> np.ndarray:
        goal, zone = (self.goal - self.place) / self._facing(), -self.place / self._facing()
        return np.array([goal.real, goal.imag, zone.real, zone.imag, *self.wheels], np.float32)

    def _facing(self) -> complex:
        return complex(math.cos(self.heading), math.sin(self.heading))

    def _random_place(self) -> complex:
        radius, angle = self.np_random.uniform((2 * ZONE_RADIUS_M, -math.pi), (1.5, math.pi))
        return radius * complex(math.cos(angle), math.sin(angle))
