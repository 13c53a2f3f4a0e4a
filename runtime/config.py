"""The operator's settings for a run, and how they combine with a policy's manifest."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from safestep.runtime import settings
from safestep.runtime.errors import InputError, suggest
from safestep.runtime.manifest import Constraint, Manifest
from safestep.runtime.settings import NonNegative, Positive, Settings, Share

PerAction = float | tuple[float, ...] | dict[str, float]  # one for all, one each in order, or one each by name
Mebibytes = Annotated[float, msgspec.Meta(ge=0.25, le=1e9)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=600)]


class Condition(Settings, frozen=True):
    """Holds when the measure of the channels is above `above` or below `below`."""

    channels: str | tuple[str, ...]  # names, in which * stands for any text
    measure: Literal["any", "abs", "max", "min", "norm"] = "any"
    above: float | None = None
    below: float | None = None

    def __post_init__(self) -> None:
        if not self.channels or (self.above is None and self.below is None):
            raise ValueError("a rule needs `channels`, and `above` or `below`")
        if self.above is not None and self.below is not None and self.below > self.above:
            raise ValueError("with `below` greater than `above`, a rule would always hold")


class Rule(Condition, frozen=True):
    cost: Annotated[float, msgspec.Meta(gt=0, le=1e30)] = 1.0


class ConstraintConfig(Settings, frozen=True):
    limit: NonNegative | None = None
    stop_limit: NonNegative | None = None
    horizon_steps: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] | None = None
    over: Literal["auto", "episode", "window"] = "auto"
    rules: tuple[Rule, ...] = ()
    robot_must_report: bool = False  # without rules, it always must


class Fallback(Settings, frozen=True):
    action: PerAction
    duration_s: Annotated[float, msgspec.Meta(gt=0, le=600)]


class RateLimit(Settings, frozen=True):
    per_s: PerAction
    start: PerAction  # where the safe state leaves the actuators; no default, as zero would throw a position servo


class Realtime(Settings, frozen=True):
    priority: Annotated[int, msgspec.Meta(ge=0, le=99)] = 40  # below the kernel's interrupt threads; 0 is off
    cpu: Annotated[int, msgspec.Meta(ge=0, le=4095)] | None = None
    lock_memory: bool = True


class LogConfig(Settings, frozen=True):
    steps_mib: Mebibytes = 1024
    incidents_mib: Mebibytes = 256
    events_mib: Mebibytes = 64
    incident_before_s: Seconds = 5
    incident_after_s: Seconds = 2


class RunConfig(Settings, frozen=True):
    constraints: dict[str, ConstraintConfig] = msgspec.field(default_factory=dict)
    hard_limits: tuple[Condition, ...] = ()
    warning_share: Share = 0.8  # of the stop limit
    range_margin: Positive = 1.0  # training ranges are widened on each side by this share of their width
    fallback: Fallback | None = None
    rate_limit: RateLimit | None = None
    max_missed_deadlines: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 10  # in 100 control periods
    provider: Literal["cpu", "cuda", "tensorrt"] = "cpu"
    realtime: Realtime = Realtime()
    log: LogConfig = LogConfig()


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """A constraint as it is enforced."""

    name: str
    limit: float
    stop_limit: float
    horizon_steps: int
    slides: bool  # cost leaves the sum after `horizon_steps`
    ends_with_episode: bool
    rules: tuple[Rule, ...]
    robot_must_report: bool


ConfigSource = RunConfig | Mapping[str, Any] | str | os.PathLike[str] | None


def read_config(source: ConfigSource) -> RunConfig:
    if isinstance(source, str | os.PathLike):
        return settings.load(RunConfig, os.fspath(source))
    return source if isinstance(source, RunConfig) else settings.build(RunConfig, source or {}, "config")


def resolve_limits(manifest: Manifest, config: RunConfig, marks_episodes: bool) -> tuple[Limits, ...]:
    """The policy's constraints in its own order, then those that only the config has."""
    constraints = {constraint.name: constraint for constraint in manifest.constraints}
    for name, chosen in config.constraints.items():
        if name in constraints:
            continue
        if chosen.limit is None or not chosen.rules or chosen.robot_must_report:
            raise InputError(
                f"the policy has no constraint {name!r}, and a new one takes a `limit` and `rules` as its only "
                f"source.{suggest(name, constraints)}"
            )
        horizon = max((constraint.horizon_steps for constraint in manifest.constraints), default=1000)
        constraints[name] = Constraint(name=name, limit=chosen.limit, stop_limit=chosen.limit, horizon_steps=horizon)
    return tuple(
        _limits(constraint, config.constraints.get(name, ConstraintConfig()), manifest.verdict, marks_episodes)
        for name, constraint in constraints.items()
    )


def layout_of(manifest: Manifest) -> tuple[object, ...]:
    """What two policies must share for one to stand in for the other."""
    channels = [[(each.name, each.unit) for each in side] for side in (manifest.observations, manifest.actions)]
    return channels, [each.name for each in manifest.constraints], manifest.control_period_s, manifest.discrete


def _limits(constraint: Constraint, chosen: ConstraintConfig, verdict: str, marks_episodes: bool) -> Limits:
    limit = constraint.limit if chosen.limit is None else chosen.limit
    usual_stop_limit = max(limit, constraint.stop_limit) if verdict == "pass" else limit
    return Limits(
        name=constraint.name,
        limit=limit,
        stop_limit=usual_stop_limit if chosen.stop_limit is None else chosen.stop_limit,
        horizon_steps=chosen.horizon_steps or constraint.horizon_steps,
        slides=chosen.over == "window" or (chosen.over == "auto" and not marks_episodes),
        ends_with_episode=chosen.over != "window",
        rules=chosen.rules,
        robot_must_report=chosen.robot_must_report or not chosen.rules,
    )
