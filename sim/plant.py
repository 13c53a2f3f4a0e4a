"""A simulator that stands in for a robot. Its safe state is to stand still: it moves only while armed."""

import os
import select
import time
import tty
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NoReturn

import numpy as np

from safestep.runtime.errors import InputError
from safestep.runtime.port import Line, check_baud
from safestep.runtime.protocol import State
from safestep.sim.interface import BatchEnv
from safestep.sim.plant_link import PlantLink

# real-time never waits for the host. lockstep waits for each action. paced does too, but is no faster than real time.
Clock = Literal["real-time", "paced", "lockstep"]


class Pty(Line):
    """A new pseudo-terminal, whose other end is at `link`."""

    def __init__(self, link: Path) -> None:
        if link.exists():
            raise InputError(f"{link} exists already: choose another name, or end the plant that is using it")
        master, self._slave = os.openpty()
        super().__init__(master)
        os.set_blocking(master, False)
        tty.setraw(self._slave)
        self._link = link
        link.unlink(missing_ok=True)
        try:
            # Not to /dev/pts/N: if we are killed, that name passes to some terminal, and the daemon would reopen it.
            link.symlink_to(f"/proc/{os.getpid()}/fd/{self._slave}")
        except OSError as error:
            raise InputError(f"cannot create {link}: {error.strerror}") from None

    def close(self) -> None:
        self._link.unlink(missing_ok=True)
        os.close(self._slave)
        super().close()


class Plant:
    """Serves the one environment in `env` on `line`, and tells `report` of each change of state and each episode."""

    def __init__(
        self,
        env: BatchEnv,
        rng: np.random.Generator,
        line: Line,
        clock: Clock,
        report: Callable[[dict[str, Any]], object],
    ) -> None:
        self._env, self._line, self._clock, self._report = env, line, clock, report
        lockstep = clock != "real-time"
        self._link = PlantLink(env.info, line.write, self._report_state, lockstep=lockstep, baud=line.uart_baud)
        check_baud(self._link.layout, line.uart_baud)
        self._observation = env.reset(rng)[0]
        self._start_episode()

    def serve(self) -> NoReturn:
        link, period_s = self._link, self._link.layout.period_s
        tick_s = time.monotonic()
        while True:
            wait_s = min(self._due_s(tick_s), link.watchdog_due_s) - time.monotonic()
            readable = select.select([self._line.fd], (), (), max(0.0, wait_s))[0]
            link.poll(self._line.read() if readable else b"", now_s := time.monotonic())
            if now_s < self._due_s(tick_s):
                continue
            if link.state == State.ARMED and (self._clock == "real-time" or not link.awaiting_action):
                self._step()
            elif self._clock == "real-time":
                link.count_period([0.0] * link.layout.constraints, episode_ended=False)
            link.publish(self._observation, now_s := time.monotonic())
            tick_s += ((now_s - tick_s) // period_s + 1) * period_s  # missed periods are skipped, not caught up

    def _due_s(self, tick_s: float) -> float:
        """When the next observation goes out. A plant that is waiting repeats its last one at each tick."""
        answered = self._link.state == State.ARMED and not self._link.awaiting_action
        return 0.0 if answered and self._clock == "lockstep" else tick_s

    def _step(self) -> None:
        step = self._env.step(self._link.action[None])
        ended = bool(step.terminated[0] or step.truncated[0])
        self._observation = step.observation[0]
        self._link.count_period(step.cost[0].tolist(), ended)
        self._steps += 1
        self._return += float(step.reward[0])
        self._cost += step.cost[0]
        if ended:
            costs = dict(zip(self._env.info.cost_names, self._cost.tolist(), strict=True))
            self._report({"event": "episode", "steps": self._steps, "return": self._return, "cost": costs})
            self._start_episode()

    def _start_episode(self) -> None:
        self._steps, self._return, self._cost = 0, 0.0, np.zeros(len(self._env.info.cost_names))

    def _report_state(self, state: State) -> None:
        self._report({"event": "armed"} if state == State.ARMED else {"event": "safe", "reason": state.name.lower()})
