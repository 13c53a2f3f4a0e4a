"""Cost as running totals, so that a lost frame loses none: the robot adds to them, and the host takes differences."""

import math
from collections.abc import Sequence

from safestep.runtime.protocol import COST_UNIT, MAX_STEP_COST, Observation
from safestep.runtime.robot import Costs

_WRAP = 2**64


def add_costs(
    counters: Sequence[tuple[int, int, int]], costs: Sequence[float], episode_ended: bool
) -> list[tuple[int, int, int]]:
    """The robot's counters after one more step."""
    added = []
    for (total, at_episode_end, invalid), cost in zip(counters, costs, strict=True):
        if 0 <= cost < MAX_STEP_COST:
            total = (total + math.ceil(cost / COST_UNIT)) % _WRAP
        else:
            invalid = (invalid + 1) % 2**16
        added.append((total, total if episode_ended else at_episode_end, invalid))
    return added


class CostReader:
    """Hands out each unit of a robot's cost exactly once."""

    def __init__(self, measures: Sequence[bool], since: Observation | None) -> None:
        """Count from the observation `since`, or from the robot's boot."""
        self._measured = [index for index, measured in enumerate(measures) if measured]
        self._episodes = since.episodes if since else 0
        self._totals = [total for total, _, _ in since.costs] if since else [0] * len(measures)
        self._invalid = [invalid for _, _, invalid in since.costs] if since else [0] * len(measures)

    def read(self, observation: Observation) -> tuple[Costs, Costs | None]:
        """The new cost of the episode under way, and that of the one that ended, if any did."""
        cost: list[float | None] = [None] * len(self._totals)
        closing = None
        if observation.episodes != self._episodes:
            self._episodes, closing = observation.episodes, cost.copy()
        for index in self._measured:
            total, at_episode_end, invalid = observation.costs[index]
            if closing is not None:
                closing[index] = self._advance(index, at_episode_end)
            # After an invalid cost, the valid ones around it wait for the next reading.
            cost[index] = self._advance(index, total) if invalid == self._invalid[index] else math.nan
            self._invalid[index] = invalid
        return cost, closing

    def episode_cost(self, observation: Observation) -> Costs:
        """All that the episode under way has cost."""
        return [
            _difference(total, at_episode_end) if index in self._measured else None
            for index, (total, at_episode_end, _) in enumerate(observation.costs)
        ]

    def _advance(self, index: int, total: int) -> float:
        before, self._totals[index] = self._totals[index], total
        return _difference(total, before)


def _difference(total: int, before: int) -> float:
    units = (total - before) % _WRAP
    return units * COST_UNIT if units < _WRAP // 2 else math.nan  # a total never falls
