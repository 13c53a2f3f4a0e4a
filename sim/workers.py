"""A batch of Gymnasium environments, spread over worker processes."""

import contextlib
import mmap
import os
import select
import signal
import subprocess
import sys
import tempfile
import weakref
from importlib.util import find_spec
from multiprocessing import Pipe
from typing import Any

import numpy as np

from safestep.runtime.errors import InputError, SafestepError
from safestep.sim.interface import BatchEnv, EnvInfo, EnvOptions, Step

# Not `multiprocessing`: it would fork a process with threads, or import the caller's script, and torch, in each worker.
_BOOT = "import sys; sys.path[:] = sys.argv[3:]; from safestep.sim.worker import serve; serve(*map(int, sys.argv[1:3]))"
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_TRIAL_STEPS = 20
_LARGEST_COST = 1e30  # where none is declared: only to keep out infinity
_LIFE_CHECK_MS = 500
_EXIT_WAIT_S = 3.0


def shared_arrays(memory: Any, info: EnvInfo, num_envs: int) -> dict[str, np.ndarray]:
    table = np.ndarray(num_envs, _row_type(info), memory)
    return {name: table[name] for name in table.dtype.names or ()}


def _row_type(info: EnvInfo) -> np.dtype:
    fields: list[tuple[Any, ...]] = [
        ("action", np.float64, (len(info.actions),)),
        ("reward", np.float64),
        ("cost", np.float64, (len(info.cost_names),)),
        ("observation", np.float32, (len(info.observations),)),
        ("final_observation", np.float32, (len(info.observations),)),
        ("terminated", bool),
        ("truncated", bool),
    ]
    return np.dtype(fields, align=True)


class _Child:
    """One worker process, and the connection to it."""

    def __init__(self, memory_fd: int) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            descriptors = theirs.fileno(), memory_fd
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *map(str, descriptors), *sys.path],
                pass_fds=descriptors,
                env={**_ONE_THREAD, **os.environ},
                stdin=subprocess.DEVNULL,
                stdout=2,  # what an environment prints must not land in a command's JSON
                start_new_session=True,  # Ctrl-C is for the parent, which still has a checkpoint to save
            )
        self._poll = select.poll()
        self._poll.register(self._connection, select.POLLIN)

    def send(self, request: tuple[Any, ...]) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a death
            self._connection.send(request)

    def receive(self) -> Any:
        with contextlib.suppress(EOFError, OSError):
            # A process that the environment forked can hold the connection open after the worker's death.
            while not (answered := self._poll.poll(_LIFE_CHECK_MS)) and self._process.poll() is None:
                pass
            if answered:
                return self._connection.recv()
        self.stop()
        code = self._process.returncode
        return SafestepError(f"died: {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}")

    def hang_up(self) -> None:
        self._connection.close()

    def stop(self) -> None:
        try:
            self._process.wait(_EXIT_WAIT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class WorkerBatch(BatchEnv):
    """Each environment has a seed of its own, so that the number of workers changes no result."""

    def __init__(self, env_id: str, num_envs: int, options: EnvOptions, workers: int) -> None:
        if find_spec("gymnasium") is None:  # here, the command can say which extra brings it
            raise ModuleNotFoundError("No module named 'gymnasium'", name="gymnasium")
        self.num_envs, self._env_id = num_envs, env_id
        self._shares = np.array_split(np.arange(num_envs), workers)
        self._children: list[_Child] = []
        self._stop = weakref.finalize(self, _stop_all, self._children)
        with tempfile.TemporaryFile() as memory:
            self._children.extend(_Child(memory.fileno()) for _ in self._shares)
            self.info = self._ask([("open", env_id, options, len(rows)) for rows in self._shares])[0]
            memory.truncate(num_envs * _row_type(self.info).itemsize)
            self._shared = shared_arrays(mmap.mmap(memory.fileno(), 0), self.info, num_envs)
        self._ask([("attach", num_envs, rows[0]) for rows in self._shares])
        # A bound of 0.1, say, is exceeded by the float32 nearest to it.
        self._max_costs = np.array(self.info.max_step_costs or _LARGEST_COST) * (1 + 1e-6)
        if options.sim == "custom":
            self._try_out()

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        seeds = rng.integers(2**32, size=self.num_envs)
        self._ask([("reset", seeds[rows].tolist()) for rows in self._shares])
        return self._finite(self._shared["observation"].copy())

    def step(self, action: np.ndarray) -> Step:
        self.check_action(action)
        self._shared["action"][:] = action
        self._ask([("step",)] * len(self._children))
        reward, cost, terminated, truncated, final = (self._shared[name].copy() for name in Step._fields[1:])
        observation = self._finite(final)
        if (ended := terminated | truncated).any():
            observation = self._finite(np.where(ended[:, None], self._shared["observation"], final))
        if not (np.isfinite(reward).all() and ((cost >= 0) & (cost <= self._max_costs)).all()):
            raise self._blame(InputError(self._what_is_wrong(reward, cost)))
        return Step(observation, reward, cost, terminated, truncated, final)

    def render(self) -> np.ndarray:
        return self._ask([("render",)])[0]

    def close(self) -> None:
        self._stop()

    def _try_out(self) -> None:
        """A few random steps, so that a NaN or a cost out of range is named before any work depends on them."""
        rng = np.random.default_rng(0)
        low, high = np.array([(channel.low, channel.high) for channel in self.info.actions]).T
        self.reset(rng)
        for _ in range(_TRIAL_STEPS):
            self.step(rng.uniform(low, high, (self.num_envs, len(low))))

    def _ask(self, requests: list[tuple[Any, ...]]) -> list[Any]:
        """Send the first workers a request each, and return their answers. A failure ends them all."""
        if not self._stop.alive:
            raise self._blame(SafestepError("is closed"))
        children, answers = self._children[: len(requests)], []
        try:
            for child, request in zip(children, requests, strict=True):
                child.send(request)
            for child in children:
                answers.append(answer := child.receive())
                if isinstance(answer, SafestepError):
                    raise self._blame(answer)
        except BaseException:  # after Ctrl-C too, answers would be left unread
            self.close()
            raise
        return answers

    def _blame(self, error: SafestepError) -> SafestepError:
        return type(error)(f"the environment {self._env_id} {error}")

    def _finite(self, observation: np.ndarray) -> np.ndarray:
        if not (finite := np.isfinite(observation)).all():
            channel = self.info.observations[np.argwhere(~finite)[0, 1]]
            raise self._blame(InputError(f"gave a NaN or infinite observation in `{channel.name}`"))
        return observation

    def _what_is_wrong(self, reward: np.ndarray, cost: np.ndarray) -> str:
        if not np.isfinite(reward).all():
            return "gave a NaN or infinite reward"
        row, column = np.argwhere(~((cost >= 0) & (cost <= self._max_costs)))[0]
        gave = f"gave {cost[row, column]:g} for the cost `{self.info.cost_names[column]}`"
        if self.info.max_step_costs and cost[row, column] > 0:
            return f"{gave}, above its declared max_step_cost of {self.info.max_step_costs[column]:g}"
        return f"{gave}, which must be 0 or more, and not NaN or infinite"


def _stop_all(children: list[_Child]) -> None:
    for child in children:
        child.hang_up()
    for child in children:
        child.stop()
