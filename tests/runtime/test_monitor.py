import math
from fractions import Fraction

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safestep.runtime import InputError
from safestep.runtime.config import Condition
from safestep.runtime.manifest import Channel, Constraint, Manifest
from safestep.runtime.rules import compile_condition
from tests.runtime.rigs import monitor_for

NAMES = ["lidar_0", "lidar_1", "speed[x]", "speed[y]"]


def manifest_with(*constraints):
    channels = tuple(Channel(name, "", -1, 1) for name in NAMES)
    unused = {"env_id": "", "precision": "", "provenance": {}, "golden": (), "golden_tolerance": 0, "actions": ()}
    return Manifest(control_period_s=0.02, observations=channels, constraints=constraints, verdict="pass", **unused)


class NaiveBudget:
    """Keeps every cost, as an exact fraction, and adds up the ones that count each time it is asked."""

    def __init__(self, constraint, over, marks_episodes):
        self.constraint, self.over, self.history = constraint, over, [Fraction(0)]
        self.slides = over == "window" or (over == "auto" and not marks_episodes)

    def spent(self):
        return sum(self.history[-self.constraint.horizon_steps :] if self.slides else self.history)

    def step(self, cost, time_passes):
        before = self.spent()
        self.history += [Fraction(0)] * time_passes
        self.history[-1] += Fraction(str(cost))
        return before <= self.constraint.limit < self.spent()

    def end_episode(self):
        if self.over != "window":
            self.history = [Fraction(0)]


COSTS = st.sampled_from([0.0, 0.0, 0.0, 0.1, 0.2, 0.7, 1.0, 3.0, None, -1.0, math.nan, math.inf])
STEPS = st.tuples(st.sampled_from([0.0, 0.0, 0.5, 0.75, 2.0, math.nan]), COSTS, COSTS)
BUDGETS = st.tuples(
    st.integers(0, 3), st.integers(0, 3), st.integers(1, 6), st.sampled_from(["auto", "episode", "window"])
)


@settings(max_examples=400)
@given(
    BUDGETS, BUDGETS, st.booleans(), st.lists(st.one_of(STEPS, STEPS, st.sampled_from(["end", "restart"])), min_size=20)
)
def test_the_monitor_equals_a_naive_reference(first, second, marks_episodes, script):
    """The first constraint has the robot's word alone, the second a rule too."""
    references, chosen = [], {}
    for name, (limit, extra, horizon, over) in zip("ab", (first, second), strict=True):
        constraint = Constraint(name=name, limit=limit, stop_limit=limit + extra, horizon_steps=horizon)
        references.append(NaiveBudget(constraint, over, marks_episodes))
        chosen[name] = {"over": over}
    chosen["b"]["rules"] = [{"channels": "lidar_*", "above": 0.5, "cost": 0.7}]
    config = {"constraints": chosen, "hard_limits": [{"channels": "lidar_1", "above": 1}]}
    manifest = manifest_with(*(reference.constraint for reference in references))
    monitor, events = monitor_for(manifest, config, marks_episodes)
    for item in script:
        if item == "restart":
            monitor, events = monitor_for(manifest, config, marks_episodes, monitor.budgets.settle())
        elif item == "end":
            monitor.budgets.clear(episode_only=True)
            for reference in references:
                reference.end_episode()
        else:
            lidar, *reported = item
            events.clear()
            found = [finding.name for finding in monitor.check(np.array([0, lidar, 0, 0]), reported)]
            good = [cost is not None and 0 <= cost < math.inf for cost in reported]
            bad_cost = not good[0] or not (good[1] or reported[1] is None)
            a, b = (cost if usable else 0.0 for cost, usable in zip(reported, good, strict=True))
            costs, time_passes = [a, max(b, 0.7 * (lidar > 0.5))], not (bad_cost or math.isnan(lidar))
            violated = [
                r.constraint.name for r, cost in zip(references, costs, strict=True) if r.step(cost, time_passes)
            ]
            expected = ["bad_observation"] * math.isnan(lidar) + ["hard_limit"] * (lidar > 1) + ["bad_cost"] * bad_cost
            expected += ["budget_spent" for each in references if each.spent() > each.constraint.stop_limit]
            assert (found, monitor.costs) == (expected, costs)
            assert [subject for kind, subject, *_ in events if kind == "violation"] == violated
        assert monitor.budgets.spent == [float(reference.spent()) for reference in references]


@given(
    st.lists(st.integers(-8, 8), min_size=4, max_size=4),
    st.sampled_from([("lidar_*", [0, 1]), ("speed[x]", [2]), (("*[y]", "lidar_0"), [0, 3]), ("*", [0, 1, 2, 3])]),
    st.sampled_from(["any", "abs", "max", "min", "norm"]),
    st.sampled_from([(3, None), (None, 2), (5, -2)]),
)
def test_a_rule_equals_numpy(values, selection, measure, bounds):
    (channels, indices), (above, below) = selection, bounds
    chosen = np.array(values)[indices]
    measured = {"any": chosen, "abs": abs(chosen), "max": chosen.max(), "min": chosen.min()}.get(
        measure, np.linalg.norm(chosen)
    )
    expected = np.any(measured > (above or math.inf)) or np.any(measured < (below or -math.inf))
    assert compile_condition(Condition(channels, measure, above, below), NAMES)(values) == expected


def test_a_channel_far_out_of_range_is_named_once_in_a_while():
    monitor, events = monitor_for(manifest_with(Constraint(name="cost", limit=1, stop_limit=1, horizon_steps=9)))
    assert not monitor.check(np.array([0, 0, 2.9, 0]), 0.0) and not events
    for _ in range(1500):
        assert not monitor.check(np.array([0, 0, 57.3, 0]), 0.0)
    assert [event[:2] for event in events] == [("out_of_range", "speed[x]")] * 2
    assert monitor.check(np.array([0, 0, math.inf, 0]), 0.0)[0].name == "bad_observation"


def test_a_new_policy_with_a_shorter_horizon_refills_nothing():
    constraint = Constraint(name="cost", limit=1, stop_limit=1, horizon_steps=100)
    old, _ = monitor_for(manifest_with(constraint))
    old.check([0] * 4, 5.0)
    renamed, _ = monitor_for(
        manifest_with(msgspec.structs.replace(constraint, name="other")), ledger=old.budgets.settle()
    )
    new, _ = monitor_for(
        manifest_with(msgspec.structs.replace(constraint, horizon_steps=2)), ledger=renamed.budgets.settle()
    )
    assert [bool(new.check([0] * 4, 0.0)) for _ in range(100)] == [True] * 99 + [False]


def test_an_unknown_channel_suggests_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'lidar_1'"):
        compile_condition(Condition("lidr_1", above=1), NAMES)
