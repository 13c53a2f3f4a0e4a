"""The loop of `safestep run`: a reading in, an action or the safe state out."""

import contextlib
import gc
import os
import signal
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from safestep.runtime.config import Realtime
from safestep.runtime.control_socket import Request, serving
from safestep.runtime.controller import OPERATOR_STOP, Controller
from safestep.runtime.errors import SafetyError
from safestep.runtime.robot import Connected, Fault, Notice, Reading, Robot
from safestep.runtime.supervisor import MOVING
from safestep.runtime.system import ServiceManager, enter_realtime

WAIT_S = 0.25
ARM_WAIT_S = 1.5
DEADLINE_WINDOW_PERIODS = 100
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Plan(NamedTuple):
    arm: bool  # once, at the first reading
    steps: int | None = None
    episodes: int | None = None
    end_on_fault: bool = False


class Daemon:
    def __init__(self, controller: Controller, robot: Robot, connected: Connected, plan: Plan) -> None:
        self._controller, self._robot, self._connected, self._plan = controller, robot, connected, plan
        self._period_s = controller.policy.manifest.control_period_s
        self.steps = self.episodes = 0
        self._robot_is_armed = self._ending = False
        self._periods = self._missed = 0
        self._recent_misses: deque[int] = deque(maxlen=controller.config.max_missed_deadlines + 1)
        self._latencies_us: deque[float] = deque(maxlen=500)
        self._wake_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def run(self) -> str | None:
        """Serve the robot until a signal comes or the plan ends, and leave it safe. Returns the fault, if one holds."""
        service = ServiceManager()
        with serving(self._controller.log_dir, self._answer), self._ending_on_signals():
            try:
                self._prepare()
                service.notify("READY=1")
                while not self._ending and self.steps != self._plan.steps:
                    item = self._robot.wait(WAIT_S, self._wake_fd)
                    if isinstance(item, Reading):
                        self._step(item)
                    else:
                        self._attend(item)
                    service.keep_alive()
            finally:
                self._robot.make_safe()
                service.notify("STOPPING=1")
            self._controller.note("counters", _listed(self._counters()), dict(self._counters()))
            fault = self._fault()
            self._controller.close()
        return fault

    def end(self) -> None:
        self._ending = True
        os.eventfd_write(self._wake_fd, 1)

    def _fault(self) -> str | None:
        return None if self._controller.reason == OPERATOR_STOP else self._controller.reason

    def _step(self, reading: Reading) -> None:
        controller = self._controller
        if reading.closing_cost is not None:
            controller.end_episode(reading.closing_cost)
            self.episodes += 1
            if self.episodes == self._plan.episodes:
                self.end()
                return
        if self._plan.arm and not self.steps:
            controller.arm()
        if reading.fault:
            controller.fault("robot", reading.fault)
        action = controller.step(reading.observation, reading.cost, received_s=reading.received_s)
        was_armed, self._robot_is_armed = self._robot_is_armed, action is not None
        if action is None:
            self._robot.make_safe()
            self._ending |= self._plan.end_on_fault and self._fault() is not None
        else:
            if not was_armed:
                self._robot.arm()
            self._robot.act(action)
        self.steps += 1
        self._periods += reading.periods
        self._latencies_us.append(controller.latency_us)
        if was_armed and not self._connected.lockstep:
            # A late answer that made the robot skip a reading is one miss, not two.
            late = self._period_s < time.monotonic() - reading.received_s < 2 * self._period_s
            if missed := reading.periods - 1 + late:
                self._count_misses(missed)

    def _count_misses(self, missed: int) -> None:
        self._missed += missed
        misses, allowed = self._recent_misses, self._controller.config.max_missed_deadlines
        misses.extend([self._periods] * min(missed, allowed + 1))
        if len(misses) > allowed and self._periods - misses[0] < DEADLINE_WINDOW_PERIODS:
            misses.clear()
            message = f"more than {allowed} deadlines were missed in {DEADLINE_WINDOW_PERIODS} control periods"
            self._attend(Fault("missed_deadlines", message))

    def _attend(self, item: Connected | Fault | Notice | None) -> None:
        if isinstance(item, Fault):
            self._controller.fault(item.name, item.message)
        elif isinstance(item, Notice):
            self._controller.note(item.name, item.message)
        elif isinstance(item, Connected):
            self._connected = item
            self._controller.note("", item.message, kind="connected")
            if item.episode_cost is not None:
                self._controller.raise_spent(item.episode_cost)
        else:
            with contextlib.suppress(BlockingIOError):
                os.eventfd_read(self._wake_fd)
        if self._controller.state not in MOVING:
            self._robot_is_armed = False
            self._robot.make_safe()

    def _prepare(self) -> None:
        self._attend(self._connected)
        gc.freeze()  # so that no collection walks the imported modules in the middle of a step
        wanted = self._controller.config.realtime
        if self._connected.lockstep:  # it has no deadlines, and a loop that never sleeps would starve its core
            wanted = Realtime(priority=0, cpu=wanted.cpu, lock_memory=False)
        granted = enter_realtime(wanted)
        outcomes = _listed({name: "in effect" if done else "refused" for name, done in granted.items()})
        self._controller.note("realtime", f"real-time settings: {outcomes or 'none asked for'}", dict(granted))

    @contextlib.contextmanager
    def _ending_on_signals(self) -> Iterator[None]:
        # A signal that was ignored stays so, which is how nohup asks a program to outlive its terminal.
        heeded = [number for number in STOP_SIGNALS if number != signal.SIGHUP or not signal.getsignal(number)]
        before = {number: signal.signal(number, lambda *_: self.end()) for number in heeded}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _answer(self, request: Request) -> dict[str, Any]:
        """Runs in the control socket's threads, so it leaves all talk with the robot to the loop."""
        if request.command == "arm":
            self._arm()
        elif request.command == "stop":
            self._controller.stop()
            os.eventfd_write(self._wake_fd, 1)
        elif request.command == "reset":
            self._controller.reset_budgets()
        elif request.command == "load":
            self._controller.load(request.file, self._robot.adopt)
        ordered = sorted(self._latencies_us.copy()) or [0.0]
        latency_us = {"p50": ordered[len(ordered) // 2], "p99": ordered[len(ordered) * 99 // 100], "max": ordered[-1]}
        own = {"steps": self.steps, "pid": os.getpid(), "latency_us": latency_us, "counters": self._counters()}
        return self._controller.status() | own

    def _arm(self) -> None:
        controller = self._controller
        controller.arm()
        deadline_s = time.monotonic() + ARM_WAIT_S + 3 * self._period_s
        while controller.status()["arming"]:
            if time.monotonic() > deadline_s:  # left waiting, it would start the robot at some later time
                controller.fault("no_observation", "no valid observation came in time to arm")
            time.sleep(0.005)
        if controller.state != "running":
            spent = any(each["spent"] > each["stop_limit"] for each in controller.status()["budgets"].values())
            advice = ". Wait for its window to pass or its episode to end, or give `safestep ctl reset`"
            raise SafetyError(f"not armed: {controller.reason}{advice * spent}")

    def _counters(self) -> dict[str, int]:
        return {"missed_deadlines": self._missed, **self._robot.counters()}


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in values.items())
