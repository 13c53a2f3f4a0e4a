"""The daemon's step, for a loop of your own: checks, monitor, supervisor, policy and recorder in one call."""

import atexit
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from safestep.runtime.config import ConfigSource, layout_of, read_config, resolve_limits
from safestep.runtime.errors import InputError, SafetyError
from safestep.runtime.events import Ledger, Remark, RunInfo
from safestep.runtime.guard import Guard
from safestep.runtime.ledger import read_ledger
from safestep.runtime.log_folder import locked
from safestep.runtime.manifest import Manifest
from safestep.runtime.monitor import Cost
from safestep.runtime.policy import Policy
from safestep.runtime.recorder import Recorder
from safestep.runtime.supervisor import MOVING, State, Status

OPERATOR_STOP = "stopped by the operator"

PolicySource = Policy | str | os.PathLike[str]


class Controller:
    """Starts disarmed. Any thread, and a signal handler, may call its methods."""

    def __init__(
        self,
        policy: PolicySource,
        log_dir: str | os.PathLike[str],
        *,
        config: ConfigSource = None,
        allow_unverified: bool = False,
        marks_episodes: bool = False,
        simulated: bool = False,
    ) -> None:
        """With `marks_episodes`, only `end_episode` refills a budget; without, cost also leaves a sliding window.

        `simulated` logs where a robot would have stopped and goes on, and leaves a robot's saved budgets alone.
        """
        self.config = read_config(config)
        self._allow_unverified, self._marks_episodes, self._simulated = allow_unverified, marks_episodes, simulated
        self._lock, self._busy, self._closed, self._pid = threading.RLock(), False, False, os.getpid()
        self._commands: deque[Callable[[], object]] = deque()
        self._carried_costs: list[float] = []  # charged between steps, and recorded with the next
        self.latency_us = 0.0  # of the latest step
        self.policy = self._admit(policy)
        self.log_dir = Path(log_dir).absolute()
        self._open_log()
        atexit.register(self.close)

    @property
    def state(self) -> State:
        """One of disarmed, running, fallback and stopped."""
        return self._guard.status.state

    @property
    def reason(self) -> str | None:
        """Why the policy is not in control; None while it is."""
        return self._guard.status.reason

    def step(self, observation: ArrayLike, cost: Cost = None, *, received_s: float | None = None) -> np.ndarray | None:
        """The action for `observation`, or None: put the robot in its safe state.

        `cost` is all the cost since the step before: a number, or one per constraint, in order or by name.
        `received_s` is when the observation came, by time.monotonic(), if the logged latency is to count from then.
        """
        began_ns = time.monotonic_ns() if received_s is None else int(received_s * 1e9)
        with self._lock:
            if self._closed:
                return None
            self._busy = True
            try:
                action = self._step(observation, cost, began_ns)
            finally:
                self._busy = False
            if not self._commands:
                return action
            self._run_commands()
            return action if self.state in MOVING else None

    def arm(self) -> None:
        """Hand control to the policy at the next valid step, unless a fault holds then."""
        self._command(lambda: self._guard.arm())

    def stop(self, reason: str = OPERATOR_STOP) -> None:
        self._command(lambda: self._guard.stop(reason))

    def fault(self, name: str, message: str) -> None:
        """Stop for a fault that your own code found, and keep the steps around it as an incident."""
        self._command(lambda: self._guard.fault(name, message))

    def end_episode(self, cost: Cost = None) -> None:
        """Start the next episode's budgets. `cost` is what the last action cost, if no step has reported it."""
        self._command(lambda: self._carry(self._guard.end_episode(cost)))

    def reset_budgets(self) -> None:
        """Refill every budget. This is logged, and clears no fault."""
        self._command(lambda: self._guard.reset_budgets())

    def raise_spent(self, at_least: Cost) -> None:
        """Count cost that the episode under way had before this controller began."""
        self._command(lambda: self._guard.raise_spent(at_least))

    def note(self, subject: str, message: str, values: dict[str, float] | None = None, kind: Remark = "notice") -> None:
        """Add a line to the log, with those of `values` that are finite."""
        finite = {str(name): float(value) for name, value in (values or {}).items() if math.isfinite(value)}
        self._command(lambda: self._recorder.event(kind, subject, message, finite))

    def load(self, policy: PolicySource, accept: Callable[[Manifest], object] = lambda manifest: None) -> None:
        """Swap in another policy while the robot is at rest. If this raises, as `accept` may, the old one stays."""
        self._require_rest()
        candidate = self._admit(policy)
        if layout_of(candidate.manifest) != layout_of(self.policy.manifest):
            raise InputError("the new policy's channels, units, constraints or control period differ from the old's")
        with self._lock:
            self._require_rest()
            guard = self._next_guard(candidate)
            accept(candidate.manifest)
            self._recorder.event("end", message="another policy takes over")
            self._begin(candidate, guard)

    def status(self) -> dict[str, Any]:
        """What `safestep ctl status` shows."""
        with self._lock:
            guard = self._guard
            return {
                "state": self.state,
                "reason": self.reason,
                "arming": guard.status.arm_steps_left > 0,
                "steps": self._recorder.steps,
                "policy": self.policy.manifest.digest,
                "env_id": self.policy.manifest.env_id,
                "log_dir": str(self.log_dir),
                "budgets": {
                    limits.name: {"spent": spent, "limit": limits.limit, "stop_limit": limits.stop_limit}
                    for limits, spent in zip(guard.info.limits, guard.monitor.budgets.spent, strict=True)
                },
                "expected_stops": guard.describe_stops(),
                "dropped_records": self._recorder.count_dropped(),
                "recorder_pid": self._recorder.pid,
            }

    def close(self) -> None:
        """Stop, and wait until the log and the budgets are on disk."""
        if os.getpid() == self._pid:  # a forked child must leave its parent's log alone
            self._command(self._close)

    def __enter__(self) -> "Controller":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _step(self, observation: ArrayLike, cost: Cost, began_ns: int) -> np.ndarray | None:
        if self._recorder.is_down():
            self._recover_recorder()
        guard = self._guard
        action = guard.action.copy() if guard.step(observation, cost) else None
        monitor = guard.monitor
        costs = monitor.costs
        if self._carried_costs:
            costs, self._carried_costs = list(map(sum, zip(costs, self._carried_costs, strict=True))), []
        self.latency_us = (time.monotonic_ns() - began_ns) / 1000
        costs = monitor.reported + costs + monitor.budgets.spent
        self._recorder.step(began_ns, self.latency_us, guard.status.state, costs, self._vectors)
        return action

    def _command(self, command: Callable[[], object]) -> None:
        with self._lock:
            self._commands.append(command)
            if not self._busy:  # else a signal handler has cut into a step, which will see to this as it ends
                self._run_commands()

    def _run_commands(self) -> None:
        while self._commands:
            self._busy = True
            try:
                command = self._commands.popleft()
                if not self._closed:
                    command()
            finally:
                self._busy = False

    def _carry(self, costs: list[float]) -> None:
        self._carried_costs = list(map(sum, zip(costs, self._carried_costs or [0.0] * len(costs), strict=True)))

    def _admit(self, source: PolicySource) -> Policy:
        policy = source if isinstance(source, Policy) else Policy.load(source, self.config.provider)
        if not (self._allow_unverified or self._simulated):
            require_pass(policy.manifest)
        return policy

    def _require_rest(self) -> None:
        if self.state in MOVING or self._closed:
            raise SafetyError("a policy can be loaded only while the robot is disarmed: stop it first")

    def _open_log(self) -> None:
        limits = resolve_limits(self.policy.manifest, self.config, self._marks_episodes)
        with locked(self.log_dir) as lock_fd:
            ledger, unknown = ({}, []) if self._simulated else read_ledger(self.log_dir, limits)
            self._recorder = Recorder(self.log_dir)
            try:
                self._begin(self.policy, self._make_guard(self.policy, Status(), ledger))
                self._recorder.launch(lock_fd)
                self._recorder.wait_until_ready()
            except BaseException:
                self._recorder.release(wait_s=0)
                raise
        for name in unknown:
            message = f"the saved budget of {name} is damaged, or was cut off while cost was coming in"
            self.note("budget_unknown", f"{message}: it counts as spent for one horizon, or until a reset")

    def _make_guard(self, policy: Policy, status: Status, ledger: Ledger) -> Guard:
        info = RunInfo(
            manifest=msgspec.structs.replace(policy.manifest, golden=()),
            config=self.config,
            limits=resolve_limits(policy.manifest, self.config, self._marks_episodes),
            marks_episodes=self._marks_episodes,
            simulated=self._simulated,
            state=status.state,
            ledger=ledger,
        )
        guard = Guard(policy, info, self._recorder.event, self._recorder.charge)
        guard.status = Status(status.state, status.reason)
        return guard

    def _next_guard(self, policy: Policy) -> Guard:
        return self._make_guard(policy, self._guard.status, self._guard.monitor.budgets.settle())

    def _begin(self, policy: Policy, guard: Guard) -> None:
        self.policy, self._guard = policy, guard
        self._vectors = (guard.monitor.observation.values.data, guard.action.data)
        manifest = policy.manifest
        about = f"{manifest.env_id}, {manifest.precision} on {policy.provider}, gate verdict: {manifest.verdict}"
        self._recorder.start_run(guard.info, about)

    def _recover_recorder(self) -> None:
        if self._recorder.pid is None:
            self._recorder.relaunch()  # not in the step that found it dead, which must first make the robot safe
        else:
            guard = self._next_guard(self.policy)
            self._recorder.replace_pipes()
            self._begin(self.policy, guard)
        if self._recorder.is_down():
            self._guard.fault("recorder_died", "the recorder's process died, so steps went unrecorded")

    def _close(self) -> None:
        atexit.unregister(self.close)
        if self._recorder.is_down():
            self._recover_recorder()
        self._closed = True
        self._guard.monitor.budgets.settle()
        self._recorder.event("end", message=f"{self.state} at the end" + (f": {self.reason}" if self.reason else ""))
        self._guard.status = Status("stopped", "the controller is closed")
        self._recorder.close()


def require_pass(manifest: Manifest) -> None:
    if manifest.verdict != "pass":
        raise SafetyError(
            f"this policy has not passed the release gate (its verdict is: {manifest.verdict}). To drive a robot "
            "with it all the same, give --allow-unverified, or allow_unverified=True"
        )
