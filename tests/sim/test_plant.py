import json
import os
import time
from contextlib import closing

import numpy as np
import pytest

from safestep.runtime.errors import InputError
from safestep.runtime.link import SerialRobot
from safestep.runtime.policy import Policy
from safestep.runtime.robot import Reading
from safestep.sim.plant import Pty
from safestep.sim.registry import make_env
from tests.commands import safestep
from tests.plants import check_link_changes_nothing, plant, policy_for

GEARBOX = """
import gymnasium, numpy as np

class Gearbox(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (3,))
    action_space = gymnasium.spaces.Discrete(4, start=-1)
    metadata, dt = {"max_episode_steps": 50}, 0.01

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(size=3), {}

    def step(self, gear):
        state = self.np_random.normal(size=3)
        return state, gear * state[0], state[1] > 1.7, False, {"cost": {"wear": abs(gear) / 4, "noise": state[2] > 0}}
"""


def test_a_built_in_task_gives_the_same_episodes_over_the_link(tmp_path):
    with make_env("SafetyPointButton2-v0", 1) as env:
        check_link_changes_nothing(env, tmp_path, 2)


def test_so_do_discrete_actions_with_several_constraints_and_early_ends(tmp_path):
    (tmp_path / "gearbox.py").write_text(GEARBOX)
    with make_env(f"{tmp_path}/gearbox.py:Gearbox", 1) as env:
        check_link_changes_nothing(env, tmp_path, 10)


@pytest.fixture
def point_policy(tmp_path):
    with make_env("SafetyPointGoal1-v0", 1) as env:
        return policy_for(env.info, tmp_path / "policy.onnx")


def test_by_default_it_moves_only_when_armed_and_no_faster_than_real_time(point_policy, tmp_path):
    run = ["run", point_policy, "--port", tmp_path / "port", "--log-dir", tmp_path / "log", "--steps"]
    with plant("--env-id", "SafetyPointGoal1-v0", "--pty", tmp_path / "port", "--max-episode-steps", 2) as events:
        safestep(*run, 5)
        safestep(*run, 30, "--arm")
        assert [next(events)["event"] for _ in range(3)] == ["armed", "episode", "episode"]
    assert not os.path.lexists(tmp_path / "port")
    logged = map(json.loads, (tmp_path / "log/events.jsonl").read_text().splitlines())
    ends_s = [event["elapsed_s"] for event in logged if event["kind"] == "episode_end"]
    assert len(ends_s) == 14 and ends_s[-1] - ends_s[0] > 20 * 0.02


def test_a_lockstep_plant_waits_for_a_slow_host_but_not_for_a_dead_one(point_policy, tmp_path):
    with plant("--env-id", "SafetyPointGoal1-v0", "--pty", tmp_path / "port") as events:
        with closing(SerialRobot(tmp_path / "port", Policy.load(point_policy).manifest)) as robot:
            assert robot.wait(10).lockstep
            first = robot.wait(10).observation
            time.sleep(0.2)
            robot.arm()
            robot.act(np.float32([1, 1]))
            second = robot.wait(10)
            assert second.periods == 1 and (second.observation != first).any()
            while isinstance(repeat := robot.wait(10), Reading):
                assert (repeat.observation == second.observation).all()
            assert repeat.name == "watchdog"
        assert [next(events), next(events)] == [{"event": "armed"}, {"event": "safe", "reason": "watchdog"}]


def test_a_pty_replaces_only_a_dead_link(tmp_path):
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "port").symlink_to(tmp_path / "gone")
    with closing(Pty(tmp_path / "port")):
        for taken in ("port", "notes"):
            with pytest.raises(InputError, match="exists already"):
                Pty(tmp_path / taken)
    assert (tmp_path / "notes").read_text() == "mine"
