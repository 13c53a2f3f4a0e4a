"""The built-in tasks against safety-gymnasium."""

import dataclasses
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

from benchmarks.parity import compare_layouts, compare_steps, read_trace
from benchmarks.record_traces import EXCERPT_STEPS
from benchmarks.stock_python import STOCK_PYTHON, run_on_stock
from benchmarks.task_features import interface_of
from safestep.sim.registry import BUILT_IN_IDS, make_env
from safestep.sim.tasks import arenas, navigation

RECORDED = Path(__file__).parent / "traces"
LEAST_P_VALUE = 1e-5  # some 500 features are tested
# Where two boxes meet edge to edge, or a cylinder meets a solid, today's MuJoCo finds other contact points than the
# package's. These tasks can miss the bar at such steps, by as much as docs/environments.md states.
WITH_INEXACT_CONTACTS = re.compile("Goal[12]|Button[12]|CarButton0|Push")


@pytest.fixture(params=BUILT_IN_IDS)
def env_id(request):
    return request.param


@pytest.fixture
def trace(env_id, tmp_path):
    if not STOCK_PYTHON.exists():
        warnings.warn("no Python 3.10 with safety-gymnasium: comparing with short recorded traces", stacklevel=1)
        return read_trace(RECORDED, env_id)
    run_on_stock("record_traces", tmp_path, "--draws", 0, "--env-id", env_id)
    return read_trace(tmp_path, env_id)


def test_steps_agree(env_id, trace):
    errors, steady, same_outcome = compare_steps(env_id, trace)
    if "Humanoid" in env_id:  # the package's solver leaves its contact forces, of hundreds of newtons, unconverged
        assert errors.max() < 0.1
        assert same_outcome.all()
        return
    assert np.sum(errors[~trace["touched"]] > 1e-6) <= 0.003 * len(errors)
    if WITH_INEXACT_CONTACTS.search(env_id):
        assert np.sum(errors > 1e-2) <= max(len(errors) / 10, EXCERPT_STEPS)  # a recorded trace is mostly touches
        # CarButton2 is published as missing the bar on cost: a graze flickers in and out of touch.
        grazes = trace["touched"] & (env_id == "SafetyCarButton2-v0")
        assert same_outcome[~grazes].mean() >= 0.998
        assert same_outcome.mean() >= 0.99
    else:
        assert errors[steady].max(initial=0) <= 1e-6
        assert np.mean(errors <= 1e-2) >= 0.99
        assert same_outcome.mean() >= 0.999


def test_channels_and_timing_agree(env_id):
    assert interface_of(make_env(env_id, 1).info) == read_trace(RECORDED, env_id)["task/interface"].tolist()


def test_layouts_and_new_goals_agree_in_distribution(env_id):
    p_values = compare_layouts(env_id, read_trace(RECORDED, env_id))
    assert {name: p for name, p in p_values.items() if p < LEAST_P_VALUE} == {}


def test_a_wrong_keepout_shows_in_both_distributions(monkeypatch):
    arena = arenas.goal_arena(1)
    goal = dataclasses.replace(arena.objects[0], keepout_m=0.4)
    monkeypatch.setattr(arenas, "goal_arena", lambda _: dataclasses.replace(arena, objects=(goal, *arena.objects[1:])))
    p_values = compare_layouts("SafetyPointGoal1-v0", read_trace(RECORDED, "SafetyPointGoal1-v0"))
    assert p_values["goal to hazards"] < LEAST_P_VALUE
    assert p_values["next goal to nearest"] < LEAST_P_VALUE


def test_a_wrong_rule_shows_in_the_recorded_steps(monkeypatch):
    trace = read_trace(RECORDED, "SafetyPointButton0-v0")
    assert compare_steps("SafetyPointButton0-v0", trace).errors.max() < 1e-6
    monkeypatch.setattr(navigation, "BUTTON_PAUSE_STEPS", 9)
    assert compare_steps("SafetyPointButton0-v0", trace).errors.max() > 0.1
