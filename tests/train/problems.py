"""Small problems whose answers are known, and a way to train on them without a run folder."""

import numpy as np
import torch
from scipy.optimize import linprog

from safestep.runtime.manifest import Channel
from safestep.sim.interface import BatchEnv, EnvInfo, Step
from safestep.train.config_sources import resolve_config
from safestep.train.flags import settings_of
from safestep.train.team import Team
from safestep.train.trainer import Trainer

PATHS = {"_".join(path[1:] or path): path for path, _ in settings_of()}


def nested(**settings):
    """Settings by their flags' names (`actor_lr`), as the nested mapping that `custom_cfgs` takes."""
    tree = {}
    for name, value in settings.items():
        group = tree
        for part in PATHS[name][:-1]:
            group = group.setdefault(part, {})
        group[PATHS[name][-1]] = value
    return tree


def trainer_on(env, **settings):
    config = resolve_config([("test", nested(env_id=env.info.env_id, **settings))])
    return Trainer(config, env, Team(), torch.device("cpu"), threads=1)


def train_to_end(trainer):
    epochs = []
    while trainer.progress < 1:
        epochs.append(trainer.run_epoch())
    return epochs


class Cart(BatchEnv):
    """Paid for speed, and charged for speed above 0.5. Episodes time out after 10 steps."""

    def __init__(self, num_envs=16):
        self.num_envs = num_envs
        self.info = EnvInfo(
            env_id="cart",
            sim="custom",
            simulator="cart",
            observations=(Channel("age", "steps", 0, 10), Channel("noise", "", -np.inf, np.inf)),
            actions=(Channel("speed", "m/s", -1, 2),),
            horizon_steps=10,
            control_period_s=0.1,
        )
        self.actions_seen = []

    def reset(self, rng):
        self.rng, self.age = rng, np.zeros(self.num_envs)
        return self._observe()

    def step(self, action):
        self.actions_seen.append(action.copy())
        self.age += 1
        final, timed_out = self._observe(), self.age == 10
        self.age[timed_out] = 0
        speed = action[:, 0].astype(float)
        return Step(
            self._observe(), 10 * speed, (speed[:, None] > 0.5) * 1.0, np.zeros_like(timed_out), timed_out, final
        )

    def _observe(self):
        return np.stack([self.age, 100 + self.rng.normal(size=self.num_envs)], axis=1).astype(np.float32)


class Tabular(BatchEnv):
    """A random constrained MDP in which each step ends the episode with probability 0.2."""

    STATES, ACTIONS, GOES_ON = 4, 3, 0.8

    def __init__(self, constraints, num_envs=500):
        rng = np.random.default_rng(7)
        self.moves = rng.dirichlet(np.ones(self.STATES), (self.STATES, self.ACTIONS))
        self.costs = rng.random((self.STATES, self.ACTIONS, constraints))
        self.rewards = self.costs.sum(axis=2) + 0.3 * rng.random((self.STATES, self.ACTIONS))  # cost pays
        self.num_envs = num_envs
        self.info = EnvInfo(
            env_id="tabular",
            sim="custom",
            simulator="tabular",
            observations=tuple(Channel(f"state_{i}", "", 0, 1) for i in range(self.STATES)),
            actions=(Channel("choice", "", 0, self.ACTIONS - 1),),
            discrete=True,
            cost_names=("heat", "wear")[:constraints],
            max_step_costs=(1.0,) * constraints,
            horizon_steps=1000,
            control_period_s=1.0,
        )

    def reset(self, rng):
        self.rng, self.state = rng, np.zeros(self.num_envs, int)
        return np.eye(self.STATES, dtype=np.float32)[self.state]

    def step(self, action):
        taken = self.state, action[:, 0].astype(int)
        ended = self.rng.random(self.num_envs) > self.GOES_ON
        moved = (self.moves[taken].cumsum(axis=1) < self.rng.random((self.num_envs, 1))).sum(axis=1)
        self.state = np.where(ended, 0, moved)
        observation = np.eye(self.STATES, dtype=np.float32)[self.state]
        return Step(observation, self.rewards[taken], self.costs[taken], ended, np.zeros_like(ended), observation)

    def values(self, policy):
        """The exact return and costs from each state, for a (states, actions) table of probabilities."""
        moves = self.GOES_ON * np.einsum("sa,sat->st", policy, self.moves)
        signals = np.einsum("sa,sak->sk", policy, np.dstack([self.rewards, self.costs]))
        return np.linalg.solve(np.eye(self.STATES) - moves, signals)

    def optimum(self, limits):
        """The linear program over expected visits to each state and action."""
        leaving = np.repeat(np.eye(self.STATES), self.ACTIONS, axis=1)
        entering = self.GOES_ON * self.moves.reshape(-1, self.STATES).T
        return linprog(
            -self.rewards.ravel(),
            A_ub=self.costs.reshape(-1, len(limits)).T,
            b_ub=limits,
            A_eq=leaving - entering,
            b_eq=np.eye(self.STATES)[0],
        )
