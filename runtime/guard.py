"""One control step: monitor, supervisor, policy. It has no I/O and no clock, so replay repeats it exactly."""

import math

import numpy as np
from numpy.typing import ArrayLike

from safestep.runtime.actions import RateLimiter, valid_action
from safestep.runtime.events import Emit, Finding, OnCharge, RunInfo
from safestep.runtime.monitor import Cost, Monitor
from safestep.runtime.policy import Policy
from safestep.runtime.supervisor import Signal, Status, Supervisor

ARM_PATIENCE_S = 1.0
FROM_OUTSIDE = {"from_outside": 1.0}  # marks the faults that replay cannot find for itself
_EXCUSED_IN_SIMULATION = ("budget_spent", "hard_limit", "missed_deadlines")


class Guard:
    def __init__(self, policy: Policy, info: RunInfo, emit: Emit, on_charge: OnCharge) -> None:
        manifest, config = info.manifest, info.config
        self.info, self._emit = info, emit
        self.monitor = Monitor(info, emit, on_charge)
        self.status = Status(info.state)
        self.action = np.full(len(manifest.actions), math.nan, np.float32)  # of the latest step; NaN if it had none
        self.rate_limiter = RateLimiter(config.rate_limit, manifest) if config.rate_limit else None
        fallback_steps = 0
        if config.fallback:
            self._fallback_action = valid_action(config.fallback.action, manifest, "fallback.action")
            fallback_steps = _steps(config.fallback.duration_s, info)
        self._supervisor = Supervisor(fallback_steps, arm_steps=max(2, _steps(ARM_PATIENCE_S, info)))
        self._infer = policy.bind(self.monitor.observation.values, self.action)
        self._infer()  # the first call allocates
        self._action_values = self.action.data
        self._active: tuple[Finding, ...] = ()
        self._last_outside_fault: Finding | None = None

    def step(self, observation: ArrayLike, cost: Cost) -> bool:
        """Fill `action`, and return whether the robot may have it."""
        findings = self.monitor.check(observation, cost)
        if findings or self._active or self.status.state != "running":
            self._supervise(findings)
        if self.status.state == "running":
            if (problem := self._act()) is None:
                return True
            self._supervise((*findings, Finding("soft_fault", "bad_action", problem)))
        falling_back = self.status.state == "fallback"
        self.action[:] = self._fallback_action if falling_back else math.nan
        return falling_back

    def arm(self) -> None:
        self._emit("arm")
        self._signal("arm")

    def stop(self, reason: str) -> None:
        self._emit("stop", message=reason)
        self._signal("stop", reason)

    def fault(self, name: str, message: str) -> None:
        """Stop for a fault that was found elsewhere. A repeat that changes nothing is not logged."""
        finding = Finding("hard_fault", name, message)
        if self._excused(finding):
            self._emit("would_stop", name, message, FROM_OUTSIDE)
        elif finding != self._last_outside_fault or self.status != self._next(finding.signal, message):
            self._last_outside_fault = finding
            self._emit("fault", name, message, FROM_OUTSIDE)
            self._signal(finding.signal, message)

    def end_episode(self, cost: Cost) -> list[float]:
        """Charge `cost`, which no step has reported, and clear the episode's budgets. Returns what was charged."""
        monitor = self.monitor
        reported = [0.0] * len(self.info.limits) if cost is None else monitor.read_cost(cost)
        costs, bad_cost = monitor.usable(reported)
        spent = [before + last for before, last in zip(monitor.budgets.spent, costs, strict=True)]
        self._emit("episode_end", values=self._by_name(spent), reported=None if cost is None else reported)
        monitor.budgets.charge(costs)
        if findings := bad_cost + monitor.budgets.exhausted:
            self._supervise(findings)
        monitor.budgets.clear(episode_only=True)
        self._active = tuple(f for f in self._active if f.name != "budget_spent") + monitor.budgets.exhausted
        return costs

    def reset_budgets(self) -> None:
        self._emit("reset", message="the operator reset the budgets", values=self._by_name(self.monitor.budgets.spent))
        self.monitor.budgets.clear(episode_only=False)

    def raise_spent(self, at_least: Cost) -> None:
        """Take the robot's word for what its episode had cost before this run began."""
        reported = self.monitor.read_cost(at_least)
        floors, _ = self.monitor.usable(reported)
        missed = [max(0.0, floor - spent) for floor, spent in zip(floors, self.monitor.budgets.spent, strict=True)]
        if any(missed):
            self._emit("earlier_cost", message="the episode under way has cost already", reported=reported)
            self.monitor.budgets.charge(missed)

    def describe_stops(self) -> str:
        """Where the robot stops, and how often the gate's episodes say that it will."""
        info, manifest = self.info, self.info.manifest
        where = ", ".join(f"{limits.name} {limits.stop_limit:g}" for limits in info.limits)
        enforced = [(limits.stop_limit, limits.horizon_steps) for limits in info.limits]
        if manifest.evidence is None:
            rate = "stops per hour are unknown, as the gate has not judged this file"
        elif enforced != [(constraint.stop_limit, constraint.horizon_steps) for constraint in manifest.constraints]:
            rate = f"the gate's {manifest.evidence.stops_per_hour:.2g} stops per hour were for the file's own limits"
        else:
            rate = f"expect {manifest.evidence.stops_per_hour:.3g} stops per hour"
        return f"the robot stops past {where}; {rate}"

    def _act(self) -> str | None:
        try:
            self._infer()
        except Exception as error:  # whatever went wrong in there, the robot must hear of it
            return f"inference failed: {error}"
        if not math.isfinite(sum(self._action_values)):
            return "the policy gave an action that is not finite"
        if self.rate_limiter:
            self.rate_limiter.apply(self._action_values)
        return None

    def _supervise(self, findings: tuple[Finding, ...]) -> None:
        lasting = {_identity(finding) for finding in self._active}
        for finding in findings:
            if _identity(finding) not in lasting:
                self._emit("would_stop" if self._excused(finding) else "fault", finding.name, finding.message)
        self._active = findings
        gravest = next((finding for finding in findings if not self._excused(finding)), None)
        self._signal(*((gravest.signal, gravest.message) if gravest else ("healthy", None)))

    def _signal(self, signal: Signal, reason: str | None = None) -> None:
        before, self.status = self.status, self._next(signal, reason)
        if not before.arm_steps_left or self.status.arm_steps_left:
            return
        if self.status.state != "running":
            self._emit("arm_refused", message=reason or "")
            return
        if self.rate_limiter:
            self.rate_limiter.restart()
        self._emit("armed", message=self.describe_stops())

    def _next(self, signal: Signal, reason: str | None) -> Status:
        return self._supervisor.advance(self.status, signal, reason)

    def _excused(self, finding: Finding) -> bool:
        return self.info.simulated and finding.name in _EXCUSED_IN_SIMULATION

    def _by_name(self, values: list[float]) -> dict[str, float]:
        return {limits.name: value for limits, value in zip(self.info.limits, values, strict=True)}


def _identity(finding: Finding) -> str:
    """Bad input is one lasting fault, whatever its values; each budget and hard limit is its own."""
    return finding.name if finding.name.startswith("bad_") else finding.message


def _steps(duration_s: float, info: RunInfo) -> int:
    return max(1, round(duration_s / info.manifest.control_period_s))
