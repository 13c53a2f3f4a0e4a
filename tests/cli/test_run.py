"""`safestep run --sim`, and a rule against the simulator's own cost."""

import json
import time

import numpy as np
import pytest

from safestep.cli.sim_robot import SimRobot
from safestep.report.reader import Log
from safestep.report.replay import replay
from safestep.report.summary import summarise
from safestep.runtime import Policy
from safestep.runtime.manifest import Constraint
from safestep.sim.episodes import run_episodes
from safestep.sim.interface import Purpose, random_stream
from safestep.sim.registry import make_env
from tests.commands import safestep
from tests.plants import plant, policy_for
from tests.policy_files import make_policy
from tests.runtime.rigs import monitor_for

ENV_ID = "SafetyPointGoal1-v0"


@pytest.fixture(scope="module")
def env():
    with make_env(ENV_ID, 1) as env:
        yield env


def policy_with(info, path, **changes):
    strict = Constraint(name="cost", limit=3, stop_limit=3, horizon_steps=1000, max_step_cost=1)
    shared = {name: getattr(info, name) for name in ("env_id", "observations", "actions", "control_period_s")}
    return make_policy(path, constraints=[strict], verdict="unverified", **shared | changes)


def test_a_simulated_run_logs_where_it_would_stop_and_goes_on(env, tmp_path):
    path, log_dir = policy_with(env.info, tmp_path / "policy.onnx", seed=1), tmp_path / "log"
    expected = run_episodes(env, Policy.load(path).act_batch, 3, random_stream(Purpose.EVALUATION, 5))
    done = safestep("run", path, "--sim", "batched", "--log-dir", log_dir, "--episodes", 3, "--seed", 5)
    assert f"{expected.returns.mean():.4g}" in done.stdout and "would stop" in done.stderr
    summary = summarise(log_dir)
    assert (summary.steps_by_state["running"], summary.cost_total) == (3000, expected.costs.sum())
    assert summary.violations == summary.would_stop == (expected.costs > 3).sum() > 0
    result = replay(Log(log_dir), Policy.load(path), tolerance=0)
    assert result.steps == 3000 and not result.first_differences
    safestep("run", path, "--sim", "batched", "--log-dir", tmp_path / "short", "--steps", "1e1")
    assert json.loads(safestep("report", tmp_path / "short", "--json").stdout)["steps"] == 10


def test_a_port_really_stops_and_a_run_that_cannot_finish_says_so(env, tmp_path):
    path, port = policy_with(env.info, tmp_path / "policy.onnx", seed=1), tmp_path / "port"
    with plant("--env-id", ENV_ID, "--pty", port, "--clock", "lockstep", "--seed", 5):
        flags = ["--port", port, "--log-dir", tmp_path / "log", "--arm", "--allow-unverified", "--episodes", 1]
        assert "ended early: the budget of cost is spent" in safestep("run", path, *flags, exit_code=3).stderr
    assert summarise(tmp_path / "log").cost_total == 4


def test_bad_input_gets_one_message_and_no_log(env, tmp_path):
    typo = policy_with(env.info, tmp_path / "typo.onnx", env_id="SafetyPointGoal1-v9")
    unlike = policy_with(env.info, tmp_path / "unlike.onnx", observations=5)
    for arguments, exit_code, cause in [
        ([tmp_path / "gone.onnx", "--sim", "batched"], 2, "No such file"),
        ([typo], 2, "--port --sim"),
        ([typo, "--sim", "batched"], 2, f"Did you mean '{ENV_ID}'"),
        ([unlike, "--sim", "batched"], 2, "60"),
        ([typo, "--port", tmp_path / "tty"], 3, "--allow-unverified"),
    ]:
        message = safestep("run", *arguments, "--log-dir", tmp_path / "log", exit_code=exit_code).stderr
        assert cause in message and message.count("\n") == 1
    assert not (tmp_path / "log").exists()


def test_in_real_time_a_missed_deadline_is_skipped_and_never_caught_up(env):
    robot, period_s = SimRobot(env, seed=0, realtime=True), env.info.control_period_s
    robot.wait(1)
    began_s = time.monotonic()
    robot.wait(1)
    time.sleep(10 * period_s)
    readings = [robot.wait(1) for _ in range(5)]
    assert readings[0].periods >= 10
    assert readings[-1].received_s - began_s >= sum(reading.periods for reading in readings) * period_s


def test_a_lidar_rule_reproduces_the_simulators_cost_at_every_step(tmp_path):
    rule = {"channels": "hazards_lidar_*", "measure": "max", "above": 1 - 0.2 / 3}
    rng, by_rule, by_simulator = np.random.default_rng(0), [], []
    with make_env(ENV_ID, 50) as env:
        manifest = Policy.load(policy_for(env.info, tmp_path / "policy.onnx")).manifest
        monitor, _ = monitor_for(manifest, {"constraints": {"cost": {"rules": [rule]}}})
        env.reset(rng)
        for _ in range(2000):
            step = env.step(rng.uniform([0, -1], [1, 1], (50, 2)).astype(np.float32))
            by_simulator += step.cost.tolist()
            for observation in step.final_observation:
                assert not monitor.check(observation, None)
                by_rule.append(monitor.costs)
    assert by_rule == by_simulator and np.sum(by_rule) > 300
