"""What the log says besides its steps."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import msgspec

from safestep.runtime.config import Limits, RunConfig
from safestep.runtime.manifest import Manifest
from safestep.runtime.supervisor import Signal, State

FORMAT_VERSION = 1

Input = Literal["arm", "stop", "reset", "episode_end", "earlier_cost"]
Verdict = Literal["armed", "arm_refused", "cost", "budget_low", "violation", "fault", "would_stop", "out_of_range"]
Remark = Literal["start", "end", "connected", "notice", "dropped"]  # which replay has no part in
Kind = Literal[Input, Verdict, Remark]

# For each constraint, the costs that still count, oldest first, each as (steps until it leaves a window, cost).
Ledger = dict[str, list[tuple[int, float]]]


class RunInfo(msgspec.Struct, frozen=True, kw_only=True):
    """All it takes to decode a run's steps and to replay them."""

    format_version: int = FORMAT_VERSION
    manifest: Manifest
    config: RunConfig
    limits: tuple[Limits, ...]
    marks_episodes: bool
    simulated: bool  # a spent budget or a hard limit is logged, and the run goes on
    state: State
    ledger: Ledger

    @property
    def incident_steps(self) -> tuple[int, int]:
        """How many steps before and after its event an incident holds."""
        log, period_s = self.config.log, self.manifest.control_period_s
        return round(log.incident_before_s / period_s), round(log.incident_after_s / period_s)


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: Kind
    subject: str = ""  # the constraint, or the name of the fault or notice
    message: str = ""
    values: dict[str, float] = msgspec.field(default_factory=dict)
    reported: Sequence[float | None] | None = None  # the robot's costs, where they came outside a step
    step: int  # the step under way, or else the next one
    time: float  # by the wall clock, for people; nothing is timed by it
    elapsed_s: float
    run: str
    policy: str  # its digest
    info: RunInfo | None = None  # in a start event


class Charge(NamedTuple):
    """A change to one constraint's part of the ledger: add `cost` unless it is 0, then keep the last `kept` costs."""

    name: str
    clock: int
    expiry: int
    cost: float
    kept: int


class Finding(NamedTuple):
    """A fault, and how the supervisor is to take it."""

    signal: Signal
    name: str
    message: str


class Emit(Protocol):
    def __call__(
        self,
        kind: Kind,
        subject: str = "",
        message: str = "",
        values: dict[str, float] | None = None,
        reported: Sequence[float | None] | None = None,
    ) -> None: ...


OnCharge = Callable[[Charge], object]
