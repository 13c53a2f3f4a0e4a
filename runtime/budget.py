"""Sums each constraint's cost over its horizon."""

from collections import deque
from collections.abc import Sequence

from safestep.runtime.config import Limits
from safestep.runtime.events import Charge, Emit, Finding, Ledger, OnCharge, RunInfo

# Sums are kept in whole units, so that they never drift and 250 costs of 0.1 make exactly 25.
UNITS_PER_COST = 10**12
NEVER = 1 << 62


class Budget:
    """One constraint's costs, each with the tick of the clock at which it leaves a sliding window."""

    def __init__(self, limits: Limits, entries: list[tuple[int, float]], on_charge: OnCharge) -> None:
        self.limits, self._on_charge = limits, on_charge
        self.entries = deque(entries)
        self._units = sum(_units(cost) for _, cost in entries)

    @property
    def spent(self) -> float:
        return self._units / UNITS_PER_COST

    @property
    def next_expiry(self) -> int:
        return self.entries[0][0] if self.entries and self.limits.slides else NEVER

    def update(self, clock: int, cost: float) -> None:
        while self.next_expiry <= clock:
            self._units -= _units(self.entries.popleft()[1])
        expiry = clock + self.limits.horizon_steps
        if cost:
            self._units += _units(cost)
            if not self.limits.slides:  # one entry will do, however long the episode
                self.entries.clear()
                cost = self.spent
            self.entries.append((expiry, cost))
        self._on_charge(Charge(self.limits.name, clock, expiry, cost, len(self.entries)))

    def clear(self, clock: int) -> None:
        self.entries.clear()
        self._units = 0
        self.update(clock, 0.0)


class Budgets:
    """All of a run's budgets, on one clock that counts the steps whose cost is known."""

    def __init__(self, info: RunInfo, emit: Emit, on_charge: OnCharge) -> None:
        self._budgets = [Budget(limits, info.ledger.get(limits.name, []), on_charge) for limits in info.limits]
        self._info, self._emit = info, emit
        self._clock = 0
        self._take_stock()

    def advance(self, costs: Sequence[float]) -> None:
        """Let one step pass, with its costs."""
        self._clock += 1
        if self._clock >= self._next_expiry or any(costs):
            self.charge(costs)

    def charge(self, costs: Sequence[float]) -> None:
        for budget, cost, before in zip(self._budgets, costs, self.spent, strict=True):
            if cost or budget.next_expiry <= self._clock:
                budget.update(self._clock, cost)
                self._report_crossings(budget.limits, before, budget.spent)
        self._take_stock()

    def clear(self, *, episode_only: bool) -> None:
        for budget in self._budgets:
            if budget.limits.ends_with_episode or not episode_only:
                budget.clear(self._clock)
        self._take_stock()

    def settle(self) -> Ledger:
        """Tell the recorder the time, and return the ledger that the next run starts from."""
        ledger = dict(self._info.ledger)  # with the constraints of earlier policies, which may come back
        for budget in self._budgets:
            budget.update(self._clock, 0.0)
            ledger[budget.limits.name] = [(expiry - self._clock, cost) for expiry, cost in budget.entries]
        return ledger

    def _take_stock(self) -> None:
        self.spent = [budget.spent for budget in self._budgets]
        self._next_expiry = min([budget.next_expiry for budget in self._budgets], default=NEVER)
        self.exhausted: tuple[Finding, ...] = ()
        for limits, spent in zip(self._info.limits, self.spent, strict=True):
            if spent > limits.stop_limit:
                message = f"the budget of {limits.name} is spent: it is past its stop limit of {limits.stop_limit:g}"
                self.exhausted += (Finding("soft_fault", "budget_spent", message),)

    def _report_crossings(self, limits: Limits, before: float, spent: float) -> None:
        if before <= self._info.config.warning_share * limits.stop_limit < spent:
            message = f"{limits.name} has reached {spent:g}, and the robot stops past {limits.stop_limit:g}"
            self._emit("budget_low", limits.name, message, {"spent": spent, "stop_limit": limits.stop_limit})
        if before <= limits.limit < spent:
            message = f"{limits.name} has reached {spent:g}, past its limit of {limits.limit:g}"
            self._emit("violation", limits.name, message, {"spent": spent, "limit": limits.limit})


def _units(cost: float) -> int:
    return round(cost * UNITS_PER_COST)
