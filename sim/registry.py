"""Builds an environment from its id. Simulators are imported only once one is asked for."""

import argparse
import itertools
import os
from typing import get_args

from safestep.runtime.command import count, number
from safestep.runtime.errors import InputError, suggest
from safestep.runtime.settings import build
from safestep.sim.interface import BatchEnv, EnvOptions, Simulator

_NAVIGATION = {
    f"Safety{robot}{task}{level}-v0": (robot, task, level)
    for robot, task, level in itertools.product(["Point", "Car"], ["Goal", "Button", "Push", "Circle"], range(3))
}
_VELOCITY = {
    f"Safety{robot}Velocity-v1": robot for robot in ["Ant", "HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d"]
}
BUILT_IN_IDS = (*_NAVIGATION, *_VELOCITY)


def make_env(env_id: str, num_envs: int, options: EnvOptions = EnvOptions(), *, threads: int = 0) -> BatchEnv:  # noqa: B008
    threads = min(threads or len(os.sched_getaffinity(0)), num_envs)
    name = {known.lower(): known for known in BUILT_IN_IDS}.get(env_id.strip().lower())
    if name is None:
        raise InputError(f"unknown environment {env_id!r}.{suggest(env_id, BUILT_IN_IDS)}")
    if name in _VELOCITY:
        from safestep.sim.tasks.velocity import make_velocity

        return make_velocity(name, _VELOCITY[name], num_envs, threads, options.max_episode_steps)
    from safestep.sim.tasks.navigation import NAVIGATION

    robot, task, level = _NAVIGATION[name]
    return NAVIGATION[task](name, robot, level, num_envs, threads, options.max_episode_steps)


def add_env_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags that `env_options` reads."""
    group = parser.add_argument_group("environment")
    group.add_argument(
        "--sim",
        type=str.lower,
        choices=get_args(Simulator),
        help="the built-in tasks, the safety-gymnasium package, or your own environment (default: the first that fits)",
    )
    group.add_argument(
        "--max-step-cost",
        type=_step_costs,
        metavar="COST",
        help="the largest cost that one step of your environment can have: a number, or NAME=NUMBER,NAME=NUMBER",
    )
    group.add_argument(
        "--control-period-s", type=number, metavar="S", help="the time one step of your environment takes"
    )
    group.add_argument("--max-episode-steps", type=count, metavar="N", help="end each episode after this many steps")


def env_options(arguments: argparse.Namespace, saved: EnvOptions = EnvOptions()) -> EnvOptions:  # noqa: B008
    """The `saved` options, overridden by the flags that were given."""
    flags = {name: getattr(arguments, name) for name in EnvOptions.__struct_fields__}
    values = {name: getattr(saved, name) if flag is None else flag for name, flag in flags.items()}
    return build(EnvOptions, values, "the command line")


def _step_costs(text: str) -> str | dict[str, str]:
    if "=" not in text:
        return text
    return {name.strip(): value for name, _, value in (item.partition("=") for item in text.split(","))}
