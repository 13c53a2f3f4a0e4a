"""Judges the deterministic policy during training: it is the one that ships, and its cost is not the explorer's."""

import math
from typing import Any, NamedTuple

import numpy as np

from safestep.sim.episodes import run_episodes
from safestep.sim.interface import BatchEnv, Purpose, random_stream
from safestep.train.config import Config
from safestep.train.shipped import ShippedActor
from safestep.train.team import Team

MAX_VALIDATIONS = 20
FIRST_PROGRESS = 0.4  # earlier policies are seldom worth shipping
GATE_EPISODES = 1000
Z_95 = 1.645


class Validation(NamedTuple):
    return_mean: float
    cost_means: np.ndarray
    is_best: bool  # the highest return so far among the policies that hold the limits


class Validator:
    def __init__(self, config: Config, env: BatchEnv, limits: np.ndarray, team: Team) -> None:
        self.config, self.env, self.limits, self.team = config, env, limits, team
        settings, envs = config.validation_cfgs, env.num_envs * team.size
        affordable_rounds = settings.validation_share * config.train_cfgs.total_steps / envs / env.info.horizon_steps
        self._rounds = max(min(math.ceil(settings.validation_episodes / envs), int(affordable_rounds)), 1)
        count = min(int(affordable_rounds / self._rounds), MAX_VALIDATIONS)
        self._schedule = np.linspace(1, FIRST_PROGRESS, count, endpoint=False)
        self.best_return = -math.inf
        self._excess = np.zeros(len(limits))

    def is_due(self, progress_before: float, progress_after: float) -> bool:
        return bool(((progress_before < self._schedule) & (self._schedule <= progress_after)).any())

    @property
    def shipped_excess(self) -> np.ndarray:
        """The deterministic policy's cost less the explorer's; capped, so that the aim stays in reach."""
        return np.minimum(self._excess, 0.75 * self.limits * (1 - self.config.lagrange_cfgs.cost_margin))

    def validate(self, actor: ShippedActor, epoch: int, explorer_cost: np.ndarray) -> Validation:
        rng = random_stream(Purpose.VALIDATION, self.config.seed, epoch * self.team.size + self.team.rank)
        episodes = run_episodes(self.env, actor.act, self._rounds * self.env.num_envs, rng)
        mean_return, costs = self.team.concatenate(episodes.returns).mean(), self.team.concatenate(episodes.costs)
        self._excess += (np.nan_to_num(costs.mean(axis=0) - explorer_cost) - self._excess) / 2
        is_best = bool(self._holds(costs) and mean_return > self.best_return)
        if is_best:
            self.best_return = float(mean_return)
        return Validation(mean_return, costs.mean(axis=0), is_best)

    def _holds(self, costs: np.ndarray) -> bool:
        """A forecast of the release gate, whose bound adds sampling error and about three worst-case episodes."""
        info, share_limit = self.env.info, self.config.lagrange_cfgs.max_over_budget_share
        worst_episode = np.array(info.max_step_costs or 0) * info.horizon_steps
        error = costs.std(axis=0) * math.sqrt(1 / len(costs) + 1 / GATE_EPISODES)
        holds = costs.mean(axis=0) + Z_95 * error + 3 * worst_episode / GATE_EPISODES <= self.limits
        if share_limit is not None:
            holds &= (costs > self.limits).mean(axis=0) <= share_limit / 2
        return bool(holds.all())

    def state_dict(self) -> dict[str, Any]:
        return {"best_return": self.best_return, "excess": self._excess.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best_return, self._excess = state["best_return"], np.array(state["excess"])
