"""What a log adds up to."""

import os
from collections import Counter, deque
from datetime import datetime, timezone

import msgspec
import numpy as np

from safestep.report.reader import Chunk, Log, Run
from safestep.runtime.events import Event
from safestep.runtime.manifest import CostEvidence, Verdict
from safestep.runtime.supervisor import STATES

MAX_NOTABLE_EVENTS = 200
NOTABLE = ("violation", "fault")
LATENCY_EDGES_US = np.logspace(0, 8, 801)  # each 2.3% above the last

_RUNNING = STATES.index("running")


class FieldCost(msgspec.Struct, kw_only=True):
    """One constraint under one policy, beside what the gate measured for it."""

    name: str
    policy: str
    env_id: str
    verdict: Verdict
    simulated: bool
    limit: float
    stop_limit: float
    horizon_steps: int
    gate: CostEvidence | None
    running_steps: int = 0
    cost_total: float = 0.0
    violations: int = 0
    episodes: int = 0
    cost_mean: float | None = None  # per episode; where none was marked, per horizon of running steps
    over_budget_share: float | None = None


class Latency(msgspec.Struct):
    p50: float
    p99: float
    max: float


class Summary(msgspec.Struct, kw_only=True):
    steps: int
    cost_total: float
    cost_events: int
    violations: int
    faults: dict[str, int]
    would_stop: int
    episodes: int
    runs: int
    duration_s: float  # steps, in control periods
    steps_by_state: dict[str, int]
    steps_missing: int  # taken, but rotated away, dropped or damaged
    older_events_missing: bool  # rotated away or damaged, so the counts of events are too low
    dropped_records: int
    missed_deadlines: int
    out_of_range: list[str]
    latency_us: Latency | None
    constraints: list[FieldCost]
    notable_events: list[Event]  # the latest violations and faults
    skipped: list[str]


def summarise(log: Log | str | os.PathLike[str]) -> Summary:
    return Tally(log if isinstance(log, Log) else Log(log)).summary()


def utc(time: float) -> str:
    return f"{datetime.fromtimestamp(time, timezone.utc):%Y-%m-%d %H:%M:%S}"


class Tally:
    """One pass over the steps, and one over the events."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.latency_counts = np.zeros(len(LATENCY_EDGES_US) - 1, np.int64)
        self._worst_latency_us = self._duration_s = 0.0
        self._states = np.zeros(len(STATES), np.int64)
        self._cost_events = 0
        self._fields: dict[tuple[object, ...], FieldCost] = {}
        self._fields_of = {run.id: self._fields_for(run) for run in log.runs.values()}
        self._next_step: dict[str, int] = {}  # after the last that was read
        self._steps_taken: Counter[str] = Counter()
        self._kinds: Counter[str] = Counter()
        self._faults: Counter[str] = Counter()
        self._totals: Counter[str] = Counter()
        self._out_of_range: dict[str, float] = {}
        self._notable: deque[Event] = deque(maxlen=MAX_NOTABLE_EVENTS)
        for chunk in log.steps():
            self._add_steps(chunk)
        for event in log.events():
            self._add_event(event)

    def summary(self) -> Summary:
        steps = int(self._states.sum())
        return Summary(
            steps=steps,
            cost_total=round(sum(field.cost_total for field in self._fields.values()), 9),
            cost_events=self._cost_events,
            violations=self._kinds["violation"],
            faults=dict(self._faults),
            would_stop=self._kinds["would_stop"],
            episodes=self._kinds["episode_end"],
            runs=len(self._log.runs),
            duration_s=round(self._duration_s, 6),
            steps_by_state=dict(zip(STATES, self._states.tolist(), strict=True)),
            steps_missing=max(0, self._steps_taken.total() - steps),
            older_events_missing=self._kinds["start"] < len(self._log.runs),
            dropped_records=self._totals["dropped"],
            missed_deadlines=self._totals["missed_deadlines"],
            out_of_range=list(self._out_of_range),
            latency_us=Latency(*map(self._latency_quantile, (0.5, 0.99, 1))) if steps else None,
            constraints=self._finished_fields(),
            notable_events=list(self._notable),
            skipped=self._log.skipped,
        )

    def _fields_for(self, run: Run) -> dict[str, FieldCost]:
        manifest, fields = run.info.manifest, {}
        gate = {cost.name: cost for cost in manifest.evidence.costs} if manifest.evidence else {}
        for limits in run.info.limits:
            field = FieldCost(
                name=limits.name,
                policy=manifest.digest,
                env_id=manifest.env_id,
                verdict=manifest.verdict,
                simulated=run.info.simulated,
                limit=limits.limit,
                stop_limit=limits.stop_limit,
                horizon_steps=limits.horizon_steps,
                gate=gate.get(limits.name),
            )
            fields[limits.name] = self._fields.setdefault((manifest.digest, run.info.simulated, limits), field)
        return fields

    def _add_steps(self, chunk: Chunk) -> None:
        run, records = chunk
        states = np.bincount(records["state"], minlength=len(STATES))
        self._states += states
        self._duration_s += len(records) * run.info.manifest.control_period_s
        self._steps_taken[run.id] = self._next_step[run.id] = int(records["step"][-1]) + 1
        self._cost_events += int(records["cost"].any(axis=1).sum())
        for field, cost in zip(self._fields_of[run.id].values(), records["cost"].sum(axis=0).tolist(), strict=True):
            field.cost_total += cost
            field.running_steps += int(states[_RUNNING])
        latency = records["latency_us"]
        self.latency_counts += np.histogram(latency.clip(*LATENCY_EDGES_US[[0, -1]]), LATENCY_EDGES_US)[0]
        self._worst_latency_us = max(self._worst_latency_us, float(latency.max()))

    def _add_event(self, event: Event) -> None:
        self._kinds[event.kind] += 1
        self._steps_taken[event.run] = max(self._steps_taken[event.run], event.step)
        fields = self._fields_of.get(event.run, {})
        if event.kind in NOTABLE:
            self._notable.append(event)
        if event.kind == "violation" and event.subject in fields:
            fields[event.subject].violations += 1
        elif event.kind == "fault":
            self._faults[event.subject] += 1
        elif event.kind == "episode_end":
            self._add_episode(event, fields)
        elif event.kind == "out_of_range":
            self._out_of_range |= event.values
        elif event.kind == "dropped":
            self._totals["dropped"] += int(sum(event.values.values()))
        elif event.subject == "counters":
            self._totals["missed_deadlines"] += int(event.values.get("missed_deadlines", 0))

    def _add_episode(self, event: Event, fields: dict[str, FieldCost]) -> None:
        for name, field in fields.items():
            field.episodes += 1
            cost, mean, share = event.values[name], field.cost_mean or 0.0, field.over_budget_share or 0.0
            field.cost_mean = mean + (cost - mean) / field.episodes
            field.over_budget_share = share + ((cost > field.limit) - share) / field.episodes
        if event.reported and event.step == self._next_step.get(event.run):  # no later step has carried its last cost
            costs = [max(0.0, cost or 0.0) for cost in event.reported]
            self._cost_events += any(costs)
            for field, cost in zip(fields.values(), costs, strict=True):
                field.cost_total += cost

    def _finished_fields(self) -> list[FieldCost]:
        for field in self._fields.values():
            if not field.episodes and field.running_steps:
                field.cost_mean = field.cost_total * min(1, field.horizon_steps / field.running_steps)
        return list(self._fields.values())

    def _latency_quantile(self, share: float) -> float:
        cumulative = self.latency_counts.cumsum()
        upper_edge = LATENCY_EDGES_US[1 + cumulative.searchsorted(share * cumulative[-1])]
        return round(min(float(upper_edge), self._worst_latency_us), 1)
