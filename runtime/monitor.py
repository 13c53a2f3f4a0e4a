"""Judges each step: is the input usable, what did it cost, and is any limit broken?"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from safestep.runtime.budget import Budgets
from safestep.runtime.events import Emit, Finding, OnCharge, RunInfo
from safestep.runtime.observation import REMINDER_STEPS, ObservationCheck
from safestep.runtime.rules import compile_condition, describe

Cost = float | Sequence[float | None] | Mapping[str, float] | np.ndarray | None

ABSENT = math.nan  # how a step record holds a cost that the robot did not give,
UNUSABLE = -1.0  # and one that was negative, NaN, infinite or no number
MAX_COST = 1e30
_NUMPY_TYPES, _SEQUENCE_TYPES = (np.ndarray, np.generic), (list, tuple)  # not built anew in every step


class Monitor:
    def __init__(self, info: RunInfo, emit: Emit, on_charge: OnCharge) -> None:
        manifest, config = info.manifest, info.config
        names = [channel.name for channel in manifest.observations]
        self.observation = ObservationCheck(manifest.observations, config.range_margin, emit)
        self.budgets = Budgets(info, emit, on_charge)
        self.steps = 0
        self.reported = self.costs = [0.0] * len(info.limits)  # of the latest step: the robot's word, and the verdict
        self._limits, self._emit = info.limits, emit
        self._reportable = [constraint.name for constraint in manifest.constraints]
        self._values = self.observation.values.data
        self._rules = [
            (index, compile_condition(rule, names), rule.cost)
            for index, limits in enumerate(info.limits)
            for rule in limits.rules
        ]
        self._hard_limits = [
            (compile_condition(limit, names), Finding("hard_fault", "hard_limit", f"hard limit: {describe(limit)}"))
            for limit in config.hard_limits
        ]

    def check(self, observation: ArrayLike, cost: Cost) -> tuple[Finding, ...]:
        """Account for one step, and return the faults that hold in it, gravest first."""
        if self.steps % REMINDER_STEPS == 0:
            self.observation.remind()
        self.steps += 1
        findings: tuple[Finding, ...] = ()
        if problem := self.observation.take(observation):
            # No fallback action while the hard limits cannot be watched.
            findings = (Finding("hard_fault" if self._hard_limits else "bad_input", "bad_observation", problem),)
        elif self._hard_limits:
            findings = tuple(finding for holds, finding in self._hard_limits if holds(self._values))
        self.reported = self.read_cost(cost)
        costs, bad_cost = self.usable(self.reported)
        if self._rules and not problem:
            costs = self._with_rules(costs)
        if any(costs):
            self._report_new_costs(costs)
        self.costs = costs
        if problem or bad_cost:  # unknown cost is not zero cost, so such a step moves no window
            self.budgets.charge(costs)
        else:
            self.budgets.advance(costs)
        return findings + bad_cost + self.budgets.exhausted

    def read_cost(self, cost: Any) -> list[float]:
        """For each constraint, what the robot reported: a cost, ABSENT or UNUSABLE."""
        count = len(self._reportable)
        if type(cost) is float and len(self._limits) == count == 1:
            return [cost if 0 <= cost <= MAX_COST else UNUSABLE]
        if isinstance(cost, _NUMPY_TYPES):
            cost = cost.tolist()
        values: Sequence[Any]
        if cost is None:
            values = [None] * count
        elif isinstance(cost, _SEQUENCE_TYPES):
            values = cost
        elif isinstance(cost, Mapping):
            values = [cost.get(name) for name in self._reportable] if cost.keys() <= set(self._reportable) else []
        else:
            values = [cost]
        reported = list(map(_read_one, values)) if len(values) == count else [UNUSABLE] * count
        return reported + [ABSENT] * (len(self._limits) - count)

    def usable(self, reported: list[float]) -> tuple[list[float], tuple[Finding, ...]]:
        """The costs that can be charged, and the fault if one that is needed cannot."""
        if sum(reported) >= 0 and UNUSABLE not in reported:
            return reported, ()
        costs = [value if value >= 0 else 0.0 for value in reported]
        for limits, value in zip(self._limits, reported, strict=True):
            if value == UNUSABLE:
                problem = f"is not a finite number of 0 or more (give one each for: {', '.join(self._reportable)})"
            elif math.isnan(value) and limits.robot_must_report:
                problem = "is missing: the robot must report it at every step, or the config needs a rule for it"
            else:
                continue
            return costs, (Finding("bad_input", "bad_cost", f"the cost for {limits.name!r} {problem}"),)
        return costs, ()

    def _with_rules(self, reported: list[float]) -> list[float]:
        by_rules = [0.0] * len(reported)
        for index, holds, cost in self._rules:
            if holds(self._values):
                by_rules[index] += cost
        # The robot and the rules watch the same constraint, so a sum would count what both see twice.
        return list(map(max, reported, by_rules))

    def _report_new_costs(self, costs: list[float]) -> None:
        for limits, cost, before in zip(self._limits, costs, self.costs, strict=True):
            if cost and not before:
                self._emit("cost", limits.name, values={"cost": cost})


def _read_one(value: Any) -> float:
    if type(value) is not float:
        if value is None:
            return ABSENT
        try:
            value = UNUSABLE if isinstance(value, str | bytes | np.complexfloating) else float(value)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            return UNUSABLE
    return value if 0 <= value <= MAX_COST else UNUSABLE
