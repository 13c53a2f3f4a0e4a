"""Small environments, sound and broken, for the workers to load."""

import os
import signal
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Cart(gymnasium.Env):
    """Observes its step count and a random number; the reward echoes the action."""

    dt = 0.05
    metadata = {"max_episode_steps": 30, "max_step_cost": 1.0, "render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = spaces.Box(-100.0, 100.0, (2,))
    action_space = spaces.Box(-2.0, 2.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        return self.observe(), self.reward(action), False, False, {"cost": self.cost()}

    def observe(self):
        return np.array([self.count, self.np_random.random()])

    def reward(self, action):
        return action

    def cost(self):
        return 0.5

    def render(self):
        return np.full((4, 6, 3), self.count, np.uint8)


class SixValues(Cart):
    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        print("chatter")
        return observation, reward, info["cost"], self.count == 2, truncated, {}


def variant(**members):
    return type("Variant", (Cart,), members)


def late(mishap):
    """A cart that passes the check before training, and meets `mishap` at its 25th step."""
    return variant(cost=lambda self: mishap() if self.count == 25 else 0.0)


def _fork_and_die():
    if os.fork() == 0:
        time.sleep(5)
    os._exit(7)


Dicts = variant(
    observation_space=spaces.Dict(gear=spaces.Discrete(2, start=1), pose=spaces.Box(-9.0, 9.0, (2, 1))),
    action_space=spaces.Dict(brake=spaces.Box(0.0, 1.0, (1,)), wheels=spaces.Box(-1.0, 1.0, (2,))),
    observe=lambda self: {"pose": [[self.count], [7]], "gear": 2},
    reward=lambda self, action: action["wheels"][1],
    cost=lambda self: {"heat": 0.25, "tilt": True} if self.count % 2 else {"tilt": 0, "heat": np.float32(1)},
)
Choices = variant(
    observation_space=spaces.Discrete(3), action_space=spaces.Discrete(3, start=-1), observe=lambda self: self.count % 3
)
NoCost = variant(cost=lambda self: None)
NanObservation = variant(observe=lambda self: np.array([0, np.nan]))
NanReward = variant(reward=lambda self, action: np.nan)
WrongShape = variant(observe=lambda self: np.zeros(1))
Unbounded = variant(action_space=spaces.Box(-np.inf, np.inf, (1,)))
Nested = variant(observation_space=spaces.Dict(arm=spaces.Dict(angle=spaces.Discrete(2))))
Buttons = variant(action_space=spaces.MultiBinary(2))
Undeclared = variant(dt=None, metadata={})
OldReset = variant(reset=lambda self, seed=None: np.zeros(2))
OldStep = variant(step=lambda self, action: (self.observe(), 0.0, False, {}))
WrongUnits = variant(metadata={**Cart.metadata, "action_units": {"left": "V", "right": "V"}})
CostVector = variant(cost=lambda self: [0.0, 1.0])
Raises = late(lambda: 1 / 0)
Killed = late(lambda: os.kill(os.getpid(), signal.SIGKILL))
ForksAndDies = late(_fork_and_die)
NanCost = late(lambda: np.nan)
NegativeCost = late(lambda: -1.0)
TooCostly = late(lambda: 1.5)
RenamedCost = late(lambda: {"heat": 0.0})


def limited():
    return gymnasium.wrappers.TimeLimit(Undeclared(), 7)


gymnasium.register("SixValues-v0", entry_point=SixValues, max_episode_steps=9)
