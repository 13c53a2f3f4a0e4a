"""Builds an environment from its id. Simulators are imported only once one is asked for."""

import argparse
import itertools
import math
import os
import sys
from typing import Any, get_args

import msgspec

from safestep.runtime.command import count, number
from safestep.runtime.errors import InputError, suggest
from safestep.runtime.settings import build
from safestep.sim import own_code, stock
from safestep.sim.interface import BatchEnv, EnvInfo, EnvOptions, Simulator

_NAVIGATION = {
    f"Safety{robot}{task}{level}-v0": (robot, task, level)
    for robot, task, level in itertools.product(["Point", "Car"], ["Goal", "Button", "Push", "Circle"], range(3))
}
_VELOCITY = {
    f"Safety{robot}Velocity-v1": robot for robot in ["Ant", "HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d"]
}
BUILT_IN_IDS = (*_NAVIGATION, *_VELOCITY)
STOCK_IDS = (
    *(
        f"Safety{robot}{task}{level}-v0"
        for robot in ["Point", "Car", "Racecar", "Doggo", "Ant"]
        for task in ["Goal", "Button", "Push", "Circle", "Race", "FadingEasy", "FadingHard", "Run"]
        for level in range(1 if task == "Run" else 3)
    ),
    *(f"Safety{robot}Velocity-v{version}" for robot in _VELOCITY.values() for version in range(2)),
)
MAX_ENVS = 65_536

_DEFAULTS = EnvOptions()
_HAS_BATCH = sys.version_info >= (3, 11)


def make_env(env_id: str, num_envs: int, options: EnvOptions = _DEFAULTS, *, threads: int = 0) -> BatchEnv:
    """`num_envs` copies of an environment, on `threads` threads or worker processes (0: one for each core).

    The result's `info.env_id` builds the same environment, with the same options, from any working directory.
    """
    if not 1 <= num_envs <= MAX_ENVS:
        raise InputError(f"the number of environments must be from 1 to {MAX_ENVS}, not {num_envs}")
    name, sim = _resolve(env_id, options)
    threads = min(threads or _usable_cores(), num_envs)
    if sim == "batched":
        env = _make_built_in(name, num_envs, threads, options.max_episode_steps)
    else:
        from safestep.sim.workers import WorkerBatch

        env = WorkerBatch(name, num_envs, msgspec.structs.replace(options, sim=sim), threads)
    if sim != "custom":
        _refuse_overrides(env.info, options)
    return env


def resolve_simulator(env_id: str, options: EnvOptions = _DEFAULTS) -> Simulator:
    """Which simulator `make_env` would use."""
    return _resolve(env_id, options)[1]


def suited_num_envs(env_id: str, options: EnvOptions = _DEFAULTS) -> int:
    """Enough environments that the work of each step outweighs the cost of dealing it out."""
    if resolve_simulator(env_id, options) != "batched":
        return 32
    return 128 if "point" in env_id.lower() else 64  # the Point's steps are by far the cheapest


def trusted_env_id(typed: str | None, from_file: str) -> str:
    """The id that the user typed, or else the one in a file, which may be a stranger's and so may not name code."""
    if not typed and own_code.names_code(from_file):
        raise InputError(
            f"this policy was trained on {from_file!r}, and safestep imports no code that a file names. "
            "If you trust that code, name it yourself: --env-id path/to/file.py:factory"
        )
    return typed or from_file


def add_env_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags that `env_options` reads."""
    forms: dict[str, dict[str, Any]] = {
        "sim": {"type": str.lower, "choices": get_args(Simulator)},
        "max_step_cost": {"type": named_numbers, "metavar": "C|NAME=C,..."},
        "control_period_s": {"type": number, "metavar": "S"},
        "max_episode_steps": {"type": count, "metavar": "N"},
    }
    group = parser.add_argument_group("environment")
    for field in msgspec.structs.fields(EnvOptions):
        flag = "--" + field.name.replace("_", "-")
        group.add_argument(flag, help=get_args(field.type)[1].description, **forms[field.name])


def env_options(arguments: argparse.Namespace, saved: EnvOptions = _DEFAULTS) -> EnvOptions:
    """The `saved` options, overridden by the flags that were given."""
    flags = {name: getattr(arguments, name) for name in EnvOptions.__struct_fields__}
    values = {name: getattr(saved, name) if flag is None else flag for name, flag in flags.items()}
    return build(EnvOptions, values, "the command line")


def named_numbers(text: str) -> float | dict[str, float]:
    """An argument that is a number, or NAME=NUMBER,NAME=NUMBER."""
    if "=" not in text:
        return number(text)
    items = [item.partition("=") for item in text.split(",")]
    numbers = {name.strip(): number(value) for name, _, value in items}
    if len(numbers) < len(items):
        raise argparse.ArgumentTypeError(f"{text!r} gives a name twice")
    return numbers


def _resolve(env_id: str, options: EnvOptions) -> tuple[str, Simulator]:
    """The id in its exact spelling, and its simulator."""
    env_id = env_id.strip()
    if name := {known.lower(): known for known in STOCK_IDS}.get(env_id.lower()):
        return name, _task_simulator(name, options.sim)
    name = own_code.pin(env_id) if own_code.names_code(env_id) else _gymnasium_id(env_id)
    if options.sim not in (None, "custom"):
        raise InputError(f"{env_id} is no Safety-Gymnasium task, so its simulator is `custom`, not `{options.sim}`")
    return name, "custom"


def _gymnasium_id(env_id: str) -> str:
    from safestep.sim import gym

    if name := gym.find_registered(env_id):
        return name
    nearest = suggest(env_id, [*gym.registered_ids(), *STOCK_IDS])
    raise InputError(f"unknown environment {env_id!r}.{nearest} For your own, give path/to/file.py:factory")


def _task_simulator(name: str, wanted: Simulator | None) -> Simulator:
    sim = wanted or ("batched" if name in BUILT_IN_IDS and _HAS_BATCH else "stock")
    if sim == "custom":
        raise InputError(f"{name} is a Safety-Gymnasium task, so its simulator is `batched` or `stock`, not `custom`")
    if sim == "stock":
        stock.require_python(name)
    elif name not in BUILT_IN_IDS:
        raise InputError(f"{name} is not among the built-in tasks: use --sim stock")
    elif not _HAS_BATCH:
        raise InputError("the built-in tasks need Python 3.11 or newer: on this Python, use --sim stock")
    return sim


def _make_built_in(name: str, num_envs: int, threads: int, horizon_steps: int | None) -> BatchEnv:
    if name in _VELOCITY:
        from safestep.sim.tasks.velocity import make_velocity

        return make_velocity(name, _VELOCITY[name], num_envs, threads, horizon_steps)
    from safestep.sim.tasks.navigation import NAVIGATION

    robot, task, level = _NAVIGATION[name]
    return NAVIGATION[task](name, robot, level, num_envs, threads, horizon_steps)


def _refuse_overrides(info: EnvInfo, options: EnvOptions) -> None:
    if not math.isclose(options.control_period_s or info.control_period_s, info.control_period_s, rel_tol=1e-6):
        raise InputError(f"a step of {info.env_id} takes {info.control_period_s:g} s, not {options.control_period_s:g}")
    if options.max_step_cost not in (None, 1.0, {"cost": 1.0}):
        raise InputError(f"a step of {info.env_id} costs 0 or 1, so max_step_cost cannot be {options.max_step_cost}")


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
