"""Feeds a log's inputs to a policy, through the daemon's own step, and finds where it would have done otherwise.

This is open loop: the observations and costs stay those of the log, whatever the policy answers.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from itertools import groupby
from typing import Any, get_args

import msgspec
import numpy as np

from safestep.report.reader import Log, Run
from safestep.runtime.budget import NEVER
from safestep.runtime.config import layout_of, resolve_limits
from safestep.runtime.errors import InputError
from safestep.runtime.events import Event, Kind, Remark, RunInfo, Verdict
from safestep.runtime.guard import FROM_OUTSIDE, Guard
from safestep.runtime.observation import REMINDER_STEPS
from safestep.runtime.policy import Policy
from safestep.runtime.supervisor import MOVING, STATES, Status

MAX_EXAMPLES = 6  # of each kind of difference
TOLERANCE = 1e-5  # processors round differently
_VERDICTS = get_args(Verdict)


class Difference(msgspec.Struct):
    run: str
    step: int
    what: str
    logged: str
    replayed: str


class Comparison(msgspec.Struct, kw_only=True):
    steps: int = 0
    action_differences: int = 0
    largest_action_difference: float = 0.0  # as a share of the action's range
    state_differences: int = 0
    events: int = 0
    event_differences: int = 0
    steps_with_actions_only: int = 0  # after a gap in the log, until the budgets are known again
    steps_of_other_layouts: int = 0
    first_differences: list[Difference] = []
    skipped: list[str] = []

    def add(self, difference: Difference) -> None:
        if sum(other.what == difference.what for other in self.first_differences) < MAX_EXAMPLES:
            self.first_differences.append(difference)


def replay(log: Log, policy: Policy, tolerance: float = TOLERANCE) -> Comparison:
    """Actions count as different when they are more than `tolerance` of their range apart."""
    events: dict[str, deque[Event]] = defaultdict(deque)
    for event in log.events():
        if event.kind in ("start", "end") or event.kind not in get_args(Remark):
            events[event.run].append(event)
    result = Comparison()
    for run, chunks in groupby(log.steps(), key=lambda chunk: chunk.run):
        if layout_of(run.info.manifest) != layout_of(policy.manifest):
            result.steps_of_other_layouts += sum(len(chunk.records) for chunk in chunks)
            continue
        replayer = Replayer(run, policy, events[run.id], result, tolerance)
        for chunk in chunks:
            replayer.feed(chunk.records)
        replayer.finish()
    if result.steps_of_other_layouts and not result.steps:
        raise InputError("this policy's channels, units, constraints or control period are not the log's")
    result.skipped = log.skipped
    return result


class Replayer:
    def __init__(self, run: Run, policy: Policy, events: deque[Event], result: Comparison, tolerance: float) -> None:
        self._run, self._policy, self._events, self._result, self._tolerance = run, policy, events, result, tolerance
        limits = resolve_limits(policy.manifest, run.info.config, run.info.marks_episodes)
        self._info = msgspec.structs.replace(run.info, manifest=policy.manifest, limits=limits)
        self._lenient_info = msgspec.structs.replace(self._info, simulated=True)  # no stop for sums that are unsure
        self._spans = np.array([action.high - action.low or 1.0 for action in run.info.manifest.actions])
        self._reportable = len(policy.manifest.constraints)
        self._unsure_steps = max([REMINDER_STEPS, *(each.horizon_steps for each in limits if each.slides)]) + 1
        self._balance: Counter[tuple[int, str, str]] = Counter()  # logged verdicts, less replayed ones
        self._step, self._sure_from, self._events_from = 0, 0, -1
        self._arm_waits = False  # by the log's events
        if not events or events[0].kind != "start":  # its first events were rotated away
            self._events_from = events[0].step if events else NEVER
            self._sure_from = self._events_from + self._unsure_steps
        self._start(self._info)

    def feed(self, records: np.ndarray) -> None:
        first = int(records["step"][0])
        if 0 < (split := self._events_from - first) < len(records):
            self.feed(records[:split])
            records, first = records[split:], self._events_from
        if first != self._step or first == self._events_from:
            self._resume_after(records[0])
            records = records[1:]
        guard, events = self._guard, self._events
        actions, states = np.empty_like(records["action"]), []
        rows = zip(records["observation"].copy(), records["reported"].tolist(), records["state"].tolist(), strict=True)
        for index, (observation, reported, logged_state) in enumerate(rows):
            while events and events[0].step <= self._step:
                self._apply(events.popleft())
            if unsure := self._step < self._sure_from:
                guard.status, guard.info = Status(STATES[logged_state]), self._lenient_info
            guard.step(observation, self._as_cost(reported))
            actions[index] = guard.action
            states.append(guard.status.state)
            if unsure:
                guard.info = self._info
                self._follow(records[index])
                if self._arm_waits or STATES[logged_state] == "fallback":  # no record holds their timers
                    self._sure_from = max(self._sure_from, self._step + 2)
            self._step += 1
        self._compare_steps(records, actions, np.array(list(map(STATES.index, states)), int))
        self._compare_events()

    def finish(self) -> None:
        """Take in what came after the last step, if the log shows that it was the last."""
        if self._events and self._events[-1].step == self._step and self._events[-1].kind == "end":
            while self._events:
                self._apply(self._events.popleft())
            self._compare_events()

    def _start(self, info: RunInfo) -> None:
        self._guard = Guard(self._policy, info, self._emit, lambda charge: None)

    def _resume_after(self, record: np.void) -> None:
        """Go on from a step whose past is missing. An episode's sum is in the record; a window must slide past."""
        self._step = int(record["step"]) + 1
        self._sure_from = max(self._sure_from, self._step + self._unsure_steps)
        sums = zip(self._info.limits, record["spent"].tolist(), strict=True)
        ledger = {limits.name: [(limits.horizon_steps, spent)] for limits, spent in sums if not limits.slides}
        self._start(msgspec.structs.replace(self._info, ledger=ledger))
        self._guard.monitor.steps = self._step
        self._follow(record)
        while self._events and self._events[0].step < self._step:
            self._events.popleft()
        self._arm_waits = False

    def _follow(self, record: np.void) -> None:
        """Take the log's word for the state, and for where the actuators are."""
        self._guard.status = Status(STATES[record["state"]])
        if limiter := self._guard.rate_limiter:
            limiter.restart()
            if STATES[record["state"]] == "running":
                limiter.previous[:] = record["action"]

    def _apply(self, event: Event) -> None:
        guard = self._guard
        if event.kind in ("arm", "armed", "arm_refused", "stop"):
            self._arm_waits = event.kind == "arm" and guard.status.state not in MOVING
        if event.values == FROM_OUTSIDE:
            guard.fault(event.subject, event.message)
        elif event.kind in _VERDICTS and self._step >= self._sure_from:
            self._result.events += 1
            self._balance[event.step, event.kind, event.subject] += 1
        elif event.kind == "arm":
            guard.arm()
        elif event.kind == "stop":
            guard.stop(event.message)
        elif event.kind == "reset":
            guard.reset_budgets()
        elif event.kind == "episode_end":
            guard.end_episode(event.reported and list(event.reported[: self._reportable]))
        elif event.kind == "earlier_cost":
            guard.raise_spent(event.reported and list(event.reported[: self._reportable]))

    def _emit(self, kind: Kind, subject: str = "", message: str = "", values: Any = None, reported: Any = None) -> None:
        if kind in _VERDICTS and values != FROM_OUTSIDE and self._step >= self._sure_from:
            self._balance[self._step, kind, subject] -= 1

    def _as_cost(self, reported: Sequence[float]) -> float | list[float | None]:
        if len(reported) == 1 and reported[0] >= 0:
            return reported[0]
        return [None if math.isnan(cost) else cost for cost in reported[: self._reportable]]

    def _compare_steps(self, records: np.ndarray, actions: np.ndarray, states: np.ndarray) -> None:
        result, sure = self._result, records["step"] >= self._sure_from
        result.steps += len(records)
        result.steps_with_actions_only += int((~sure).sum())
        apart = np.nan_to_num(np.abs(actions - records["action"]) / self._spans).max(axis=1, initial=0)
        result.largest_action_difference = max(result.largest_action_difference, float(apart.max(initial=0)))
        other_actions = np.flatnonzero(apart > self._tolerance)
        other_states = np.flatnonzero((states != records["state"]) & sure)
        result.action_differences += len(other_actions)
        result.state_differences += len(other_states)
        for index in other_actions[:MAX_EXAMPLES]:
            both = (" ".join(f"{value:.4g}" for value in side[index]) for side in (records["action"], actions))
            result.add(Difference(self._run.id, int(records["step"][index]), "action", *both))
        for index in other_states[:MAX_EXAMPLES]:
            logged, replayed = STATES[records["state"][index]], STATES[states[index]]
            result.add(Difference(self._run.id, int(records["step"][index]), "state", logged, replayed))

    def _compare_events(self) -> None:
        for (step, kind, subject), balance in sorted(self._balance.items()):
            if balance:
                self._result.event_differences += abs(balance)
                sides = (f"{kind} {subject}".strip(), "-")
                self._result.add(Difference(self._run.id, step, "event", *(sides if balance > 0 else sides[::-1])))
        self._balance.clear()
