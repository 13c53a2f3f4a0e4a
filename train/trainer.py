"""The epoch loop of one process: collect, move the multipliers, update, validate."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from safestep.runtime.errors import InputError, suggest
from safestep.sim.disturbance import Disturbed
from safestep.sim.interface import BatchEnv, EnvInfo, Purpose, random_stream
from safestep.sim.registry import make_env, suited_num_envs
from safestep.train.checkpoint import ship
from safestep.train.config import Config
from safestep.train.learner import Learner
from safestep.train.multipliers import Multipliers
from safestep.train.progress import Epoch
from safestep.train.rollout import Collector
from safestep.train.shipped import ActionMap
from safestep.train.team import Team
from safestep.train.validation import Validator


class Trainer:
    """Every rank has one and makes the same calls on it; only the leader writes down what comes back."""

    def __init__(self, config: Config, env: BatchEnv, team: Team, device: torch.device, threads: int) -> None:
        self.config, self.info, self.team = config, env.info, team
        if config.env_cfgs.sensor_noise or any(config.env_cfgs.action_delay_steps):
            env = Disturbed(env, np.zeros(len(env.info.observations)), config.env_cfgs.action_delay_steps)
        self.env = env
        self.limits = _cost_limits(config.lagrange_cfgs.cost_limit, env.info)
        self.learner = Learner(config, env.info, team, device, threads)
        self.multipliers = Multipliers(config.lagrange_cfgs, self.limits)
        action_map = ActionMap(env.info.actions, env.info.discrete, config.model_cfgs.action_gains)
        self.collector = Collector(env, action_map, random_stream(Purpose.TRAINING, config.seed, team.rank))
        self.validator = Validator(config, env, self.limits, team)
        self.epoch = self.steps = 0
        self._recent_episodes = np.empty((0, len(self.limits) + 2))

    @property
    def progress(self) -> float:
        return self.steps / self.config.train_cfgs.total_steps

    def run_epoch(self) -> Epoch:
        started, progress, learner = time.perf_counter(), self.progress, self.learner
        if isinstance(self.env, Disturbed):
            self.env.noise_std = self.config.env_cfgs.sensor_noise * learner.normaliser.variance.sqrt().numpy()
        envs = self.env.num_envs * self.team.size
        length = self._epoch_length(envs)
        rollout = self.collector.collect(learner.explorer(progress), learner.normaliser, length)
        collected = time.perf_counter()

        episodes = self.team.concatenate(rollout.episodes)
        window = max(self.config.logger_cfgs.window_lens, len(episodes))
        self._recent_episodes = np.concatenate([self._recent_episodes, episodes])[-window:]
        if self.config.constrained and len(episodes):  # without news, the old error would be counted again
            self.multipliers.update(self._recent_episodes[:, 1:-1], progress, self.validator.shipped_excess)
        statistics = learner.update(rollout, self.multipliers.values, progress, seed=self.config.seed + self.epoch)
        self.epoch, self.steps = self.epoch + 1, self.steps + length * envs
        statistics |= {"Time/Rollout": collected - started, "Time/Update": time.perf_counter() - collected}

        means = self.recent_means()
        validation = None
        if self.validator.is_due(progress, self.progress):
            under_way = self.collector.state_dict()
            actor = ship(learner.explorer(progress), learner.normaliser, self.collector.action_map)
            validation = self.validator.validate(actor, self.epoch, means[1:-1])
            self.collector.load_state_dict(under_way)
        multipliers = self.multipliers.values * self.config.constrained
        return Epoch(self.epoch, self.steps, means[0], means[1:-1], means[-1], multipliers, validation, statistics)

    def recent_means(self) -> np.ndarray:
        """Return, each cost, and length of the latest episodes; NaN before the first has ended."""
        recent = self._recent_episodes
        return recent.mean(axis=0) if len(recent) else np.full(recent.shape[1], np.nan)

    def state_dict(self) -> dict[str, Any]:
        return {
            "config": msgspec.to_builtins(self.config),
            "env_info": msgspec.to_builtins(self.info),
            "cost_limits": self.limits.tolist(),
            "epoch": self.epoch,
            "steps": self.steps,
            "learner": self.learner.state_dict(),
            "multipliers": self.multipliers.state_dict(),
            "validator": self.validator.state_dict(),
            "recent_episodes": torch.tensor(self._recent_episodes),
            "collectors": self.team.gather(self.collector.state_dict()),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch, self.steps, self._recent_episodes = state["epoch"], state["steps"], state["recent_episodes"].numpy()
        self.learner.load_state_dict(state["learner"])
        self.multipliers.load_state_dict(state["multipliers"])
        self.validator.load_state_dict(state["validator"])
        self.collector.load_state_dict(state["collectors"][self.team.rank])

    def warm_start(self, state: dict[str, Any]) -> None:
        """Take over another run's networks, normaliser and multipliers."""
        own, other = self.learner.modules.state_dict(), state["learner"]["modules"]
        source = self.config.train_cfgs.warm_start
        for name, weights in own.items():
            # Critics beyond the other run's keep their first weights, so that an unconstrained run can seed this one.
            if name.startswith(("actor.", "normaliser.")) and (name not in other or other[name].shape != weights.shape):
                raise InputError(f"cannot warm start from {source}: its channels or actor's layers differ ({name})")
        for name in ("action_gains", "proximity_channels"):  # they give the weights their meaning
            if (theirs := list(state["config"]["model_cfgs"][name])) != list(getattr(self.config.model_cfgs, name)):
                raise InputError(f"cannot warm start from {source} unless {name} is {theirs}, as it was there")
        fitting = {name: weights for name, weights in other.items() if name in own and own[name].shape == weights.shape}
        self.learner.modules.load_state_dict(fitting, strict=False)
        if tuple(state["env_info"]["cost_names"]) == self.info.cost_names:
            self.multipliers.start_from(state["multipliers"]["values"])

    def _epoch_length(self, envs: int) -> int:
        """Steps for each environment, spread evenly so that the last epoch is no stub."""
        remaining = math.ceil((self.config.train_cfgs.total_steps - self.steps) / envs)
        epochs = math.ceil(remaining / math.ceil(self.config.algo_cfgs.steps_per_epoch / envs))
        return math.ceil(remaining / epochs)


@contextmanager
def open_trainer(config: Config, team: Team) -> Iterator[Trainer]:
    """A trainer on its environment, with what `config` left to suit the environment filled in."""
    train, options = config.train_cfgs, config.env_cfgs.options
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = max(min(train.torch_threads or cores, cores // team.local_size), 1)
    device = _device(train.device, team)
    num_envs = train.vector_env_nums or math.ceil(suited_num_envs(config.env_id, options) / team.size)
    threads_before = torch.get_num_threads()
    torch.set_num_threads(1)  # between steps, torch's idle threads would spin on the simulator's cores
    try:
        with make_env(config.env_id, num_envs, options, threads=threads) as env:
            config = replace(
                config,
                env_id=env.info.env_id,
                train_cfgs=replace(train, vector_env_nums=num_envs, parallel=team.size),
                env_cfgs=replace(config.env_cfgs, sim=env.info.sim),
            )
            yield Trainer(config, env, team, device, threads)
    finally:
        torch.set_num_threads(threads_before)


def _device(name: str, team: Team) -> torch.device:
    kind, colon, number = name.lower().partition(":")
    if kind not in ("cpu", "cuda") or (colon and not number.isdecimal()):
        raise InputError(f"device must be cpu, cuda or cuda:N, not {name!r}")
    if kind == "cpu":
        return torch.device("cpu")
    gpus = torch.cuda.device_count()
    if int(number or 0) >= gpus:
        raise InputError(f"device {name} is not available: torch {torch.__version__} sees {gpus} GPUs")
    return torch.device("cuda", (int(number or 0) + team.local_rank) % gpus)


def _cost_limits(limit: float | dict[str, float], info: EnvInfo) -> np.ndarray:
    if not isinstance(limit, dict):
        return np.full(len(info.cost_names), limit)
    for name in limit:
        if name not in info.cost_names:
            raise InputError(
                f"cost_limit names {name!r}, which is no cost of this task.{suggest(name, info.cost_names)}"
            )
    if missing := [name for name in info.cost_names if name not in limit]:
        raise InputError(f"cost_limit gives no limit for {', '.join(missing)}")
    return np.array([limit[name] for name in info.cost_names])
