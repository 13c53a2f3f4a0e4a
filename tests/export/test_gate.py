"""Verdicts and figures, from episodes whose costs are given."""

import msgspec
import numpy as np
import pytest

from safestep.export import evaluation
from safestep.export.evaluation import CLEAN, Disturbance, Trial, summarise
from safestep.export.gate import decide, judge
from safestep.runtime import Policy
from safestep.runtime.manifest import Constraint
from safestep.sim import registry
from safestep.sim.episodes import Episodes
from safestep.sim.interface import EnvInfo, EnvOptions, Purpose, random_stream
from tests.export.runs import HOPPER
from tests.policy_files import make_policy

COST = Constraint(name="cost", limit=25.0, stop_limit=25.0, horizon_steps=1000, max_step_cost=1.0)
NOISY = Disturbance(0.05, (1, 1))


@pytest.fixture
def manifest(tmp_path):
    return Policy.load(make_policy(tmp_path / "p.onnx", constraints=[COST], verdict="unverified")).manifest


def trial(*costs, disturbance=CLEAN):
    count = len(costs[0])
    episodes = Episodes(np.full(count, 7.0), np.array(costs, float).T, np.full(count, 500), np.arange(count) % 4 == 0)
    timing = {"horizon_steps": 1000, "control_period_s": 0.02, "max_step_costs": (1.0,) * len(costs)}
    info = EnvInfo(env_id="given", sim="custom", simulator="given", observations=(), actions=(), **timing)
    return Trial(info, disturbance, episodes)


def test_figures_match_hand_computed_values(manifest):
    evidence = summarise(trial(range(100)), manifest)
    assert (evidence.episodes, evidence.return_mean, evidence.length_mean) == (100, 7, 500)
    assert evidence.terminated_share == 0.25
    assert evidence.stops_per_hour == pytest.approx(74 / (100 * 500 * 0.02 / 3600))
    (cost,) = evidence.costs
    assert (cost.cost_mean, cost.cost_p99, cost.worst_tenth_mean, cost.over_budget_share) == (49.5, 99, 94.5, 0.74)
    assert cost.cost_mean < cost.cost_upper < 100
    assert cost.over_budget_upper == pytest.approx(0.811, abs=1e-3)


@pytest.mark.parametrize(
    ("costs", "asked", "verdict", "advice"),
    [
        ([20] * 1000, {}, "pass", None),
        ([26] * 1000, {}, "fail", "over the limit of 25. Train"),
        ([23] * 1000, {}, "not enough evidence", "--episodes 4000"),
        ([25] * 1000, {}, "not enough evidence", "lower cost limit."),
        ([0] * 50, {}, "not enough evidence", "--episodes 1000"),
        ([20] * 1000, {"min_return": 7.5}, "fail", "return is 7.00, below 7.5"),
        ([20] * 1000, {"min_return": 7.0}, "pass", None),
        ([0] * 970 + [30] * 30, {"max_over_budget_share": 0.05}, "pass", None),
        ([0] * 955 + [30] * 45, {"max_over_budget_share": 0.05}, "not enough evidence", "upper bound, 5.7%"),
        ([0] * 940 + [30] * 60, {"max_over_budget_share": 0.05}, "fail", "6.0% of episodes"),
    ],
)
def test_verdicts(manifest, costs, asked, verdict, advice):
    judged, objections, _ = decide(msgspec.structs.replace(manifest, **asked), [trial(costs)], 0.05)
    assert judged.verdict == verdict
    assert [advice in objection.text for objection in objections] == [True] * (verdict != "pass")


def test_only_a_pass_raises_the_stop_limit_to_the_99th_percentile(manifest):
    passed = decide(manifest, [trial([0] * 980 + [60] * 15 + [200] * 5)], 0.05).manifest
    assert (passed.verdict, passed.constraints[0].stop_limit) == ("pass", 60)
    assert passed.evidence.stops_per_hour == pytest.approx(5 / (1000 * 10 / 3600))
    assert decide(manifest, [trial([3] * 1000)], 0.05).manifest.constraints[0].stop_limit == 25
    assert decide(manifest, [trial([60] * 1000)], 0.05).manifest.constraints[0].stop_limit == 25


def test_every_constraint_must_hold(manifest):
    two = msgspec.structs.replace(manifest, constraints=(COST, msgspec.structs.replace(COST, name="wear", limit=10)))
    judged, objections, _ = decide(two, [trial([11] * 1000, [11] * 1000)], 0.05)
    assert judged.verdict == "fail"
    assert ["mean wear" in objection.text for objection in objections] == [True]


@pytest.mark.parametrize(("noisy", "clean", "verdict"), [(5, 5, "pass"), (30, 5, "fail"), (5, 30, "fail")])
def test_under_disturbance_the_clean_episodes_must_pass_too(manifest, noisy, clean, verdict):
    judged = decide(manifest, [trial([noisy] * 1000, disturbance=NOISY), trial([clean] * 1000)], 0.05).manifest
    assert judged.verdict == verdict
    assert (judged.evidence.sensor_noise, judged.evidence.action_delay_steps) == NOISY
    assert (judged.evidence.costs[0].cost_mean, judged.clean_evidence.costs[0].cost_mean) == (noisy, clean)


def test_the_gates_episodes_are_its_own_and_the_same_on_any_number_of_cores(tmp_path, monkeypatch):
    policy = Policy.load(make_policy(tmp_path / "p.onnx", observations=11, actions=3, constraints=[COST]))
    testbed, returns = evaluation.Testbed(HOPPER, EnvOptions(max_episode_steps=8)), []
    for cores in (1, 3):
        monkeypatch.setattr(registry, "_usable_cores", lambda cores=cores: cores)
        returns.append(judge(policy, testbed, 300, NOISY).trial.episodes.returns)
    assert returns[0].tolist() == returns[1].tolist()
    assert len(set(returns[0])) == 300
    for purpose in set(Purpose) - {Purpose.GATE}:
        assert not set(returns[0]) & set(testbed.run(policy, 300, random_stream(purpose), NOISY, "").episodes.returns)
