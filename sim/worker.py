"""A process that steps its share of a batch of Gymnasium environments, through memory shared with the parent."""

import mmap
import random
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from safestep.runtime.errors import InputError, SafestepError
from safestep.sim import gym, own_code, stock
from safestep.sim.adapter import Adapter, cost_row, to_number
from safestep.sim.interface import EnvInfo, EnvOptions
from safestep.sim.workers import shared_arrays


class Worker:
    """Each public method is a request that the parent can make."""

    def __init__(self, memory_fd: int) -> None:
        self._memory_fd = memory_fd
        self._envs: list[Adapter] = []

    def open(self, env_id: str, options: EnvOptions, count: int) -> EnvInfo:
        is_stock = options.sim == "stock"
        self._envs = [Adapter(_build(env_id, options)) for _ in range(count)]
        first = self._envs[0]
        if len({id(adapter.env) for adapter in self._envs}) < count:
            raise InputError("comes from a factory that returns the same object each time: build a new one")
        if is_stock:
            options = msgspec.structs.replace(options, control_period_s=stock.control_period_s(first.env))
        info = first.describe(env_id, options)
        self._info = stock.describe_task(first.env, info) if is_stock else info
        return self._info

    def attach(self, num_envs: int, first_row: int) -> None:
        arrays = shared_arrays(mmap.mmap(self._memory_fd, 0), self._info, num_envs)
        self._shared = {name: array[first_row : first_row + len(self._envs)] for name, array in arrays.items()}

    def reset(self, seeds: list[int]) -> None:
        self._steps = [0] * len(self._envs)
        random.seed(seeds[0])  # for environments that draw from the global generators
        np.random.seed(seeds[0])
        for row, (env, seed) in enumerate(zip(self._envs, seeds, strict=True)):
            self._shared["observation"][row] = env.reset(seed)

    def step(self) -> None:
        shared, names, horizon_steps = self._shared, self._info.cost_names, self._info.horizon_steps
        final_observations, outcomes = shared["final_observation"], []
        for row, (env, action) in enumerate(zip(self._envs, shared["action"], strict=True)):
            # Copied at once, as an environment may reuse its array.
            final_observations[row], reward, cost, terminated, truncated = env.step(action)
            self._steps[row] += 1
            truncated = bool(truncated or self._steps[row] >= horizon_steps)
            outcomes.append((to_number(reward), cost_row(cost, names), bool(terminated), truncated))
            if terminated or truncated:
                self._steps[row] = 0
                shared["observation"][row] = env.reset()
        for name, column in zip(
            ("reward", "cost", "terminated", "truncated"), zip(*outcomes, strict=True), strict=True
        ):
            shared[name][:] = column

    def render(self) -> np.ndarray:
        return self._envs[0].render()

    def close(self) -> None:
        sys.unraisablehook = lambda _: None  # at exit, Gymnasium 0.28 frees its renderer after OpenGL is gone
        for adapter in self._envs:
            adapter.env.close()


def serve(socket_fd: int, memory_fd: int) -> None:
    """Answer each request with its result or a SafestepError, until the parent closes its end or dies."""
    parent, worker = Connection(socket_fd), Worker(memory_fd)
    try:
        while True:
            request, *arguments = parent.recv()
            parent.send(_answer(worker, request, arguments))
    except (EOFError, OSError):
        _answer(worker, "close", [])


def _answer(worker: Worker, request: str, arguments: list[Any]) -> Any:
    try:
        return getattr(worker, request)(*arguments)
    except InputError as error:
        return InputError(str(error))
    except Exception as error:  # the user's code can raise anything
        # Before any step is asked for, a failure is bad input; after, it ends work under way.
        return (InputError if request == "open" else SafestepError)(_explain(error))


def _explain(error: Exception) -> str:
    """The error, with the calls that led to it outside this package."""
    frames = [
        f"\n  at {frame.filename}:{frame.lineno}, in {frame.name}: {frame.line}"
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).parent != Path(__file__).parent and "importlib" not in frame.filename
    ]
    return f"raised {type(error).__name__}: {error}{''.join(frames[-8:])}"


def _build(env_id: str, options: EnvOptions) -> Any:
    if options.sim == "stock":
        return stock.open_task(env_id, options.max_episode_steps)
    return own_code.load(env_id) if own_code.names_code(env_id) else gym.make_registered(env_id)
