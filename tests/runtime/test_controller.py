import math
import os
import re
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from safestep.report.summary import summarise
from safestep.runtime import Controller, InputError, Policy, SafetyError
from safestep.runtime.manifest import Channel, Constraint
from tests.policy_files import make_policy
from tests.runtime.rigs import BAD_OBSERVATIONS, events, steps

ZERO = np.zeros(4, np.float32)
TWO = [Constraint(name=name, limit=2, stop_limit=4, horizon_steps=20) for name in ("impact", "heat")]


def acts(controller, *costs):
    return [controller.step(ZERO, cost) is not None for cost in costs]


def test_it_starts_disarmed_and_arms_at_the_next_valid_step(policy, log_dir, capfd):
    with Controller(policy, log_dir=log_dir) as controller:
        assert controller.step(ZERO, cost=0) is None and controller.state == "disarmed"
        controller.arm()
        assert controller.step([math.nan] * 4, cost=0) is None and controller.state == "disarmed"
        first, second = (controller.step(ZERO + shift, cost=0) for shift in (0, 0.5))
        assert (controller.state, controller.reason) == ("running", None)
    assert controller.step(ZERO, cost=0) is None
    np.testing.assert_array_equal([first, second], [Policy.load(policy).act(ZERO + shift) for shift in (0, 0.5)])
    np.testing.assert_array_equal(steps(log_dir)["action"], [[math.nan] * 2] * 2 + [first, second])
    assert "expect 1.8 stops per hour" in capfd.readouterr().err
    assert {event.policy for event in events(log_dir, "armed")} == {Policy.load(policy).manifest.digest}


def test_a_request_to_arm_never_starts_the_robot_later(running):
    controller = running()
    controller.arm()  # while running
    assert acts(controller, None, 0) == [False, False]
    controller.arm()
    controller.stop()
    assert acts(controller, 0) == [False]
    controller.arm()
    assert not any(acts(controller, *[None] * 50, 0))  # a second without a cost
    acts(controller, 5)
    controller.arm()
    assert not any(acts(controller, *[0] * 30))  # the budget was spent, and has refilled since


@pytest.mark.filterwarnings("error")
def test_each_bad_input_latches_a_fault(running, log_dir):
    controller = running()
    cases = [(observation, 0, cause) for observation, cause in BAD_OBSERVATIONS] + [(ZERO, None, "missing")]
    bad_costs = (-1, math.nan, math.inf, 10**400, "0", [0, 0], [], {"cots": 0}, np.zeros((1, 1)), 1j, np.float32("nan"))
    cases += [(ZERO, cost, "finite number") for cost in bad_costs]
    for observation, cost, cause in cases:
        assert controller.step(observation, cost) is None and re.search(cause, controller.reason), cost
        controller.end_episode()
        assert acts(controller, 0) == [False] and controller.state == "stopped"
        controller.arm()
        assert acts(controller, 0) == [True]
    controller.close()
    assert len(events(log_dir, "fault")) == len(cases)


def test_a_cost_may_come_in_any_usual_form(running):
    controller = running(marks_episodes=True, config={"constraints": {"cost": {"stop_limit": 99}}})
    assert all(acts(controller, 1, True, np.float32(1), np.ones(1), np.array(1.0), [1], {"cost": 1}))
    assert controller.status()["budgets"]["cost"]["spent"] == 7


def test_a_violation_is_logged_and_the_stop_comes_past_the_stop_limit(running, log_dir):
    with running() as controller:
        assert acts(controller, 1, 1, 1, 0, 1, 1) == [True] * 5 + [False]
    logged = {
        kind: [event.step for event in events(log_dir, kind)] for kind in ("cost", "violation", "budget_low", "fault")
    }
    assert logged == {"cost": [1, 5], "violation": [3], "budget_low": [5], "fault": [6]}
    summary = summarise(log_dir)
    assert (summary.steps, summary.cost_total, summary.cost_events, summary.violations) == (7, 5, 5, 1)


def test_an_episodes_last_cost_counts_and_its_end_clears_no_fault(running, log_dir):
    with running() as controller:
        controller.end_episode(4)
        assert acts(controller, 4) == [True]
        controller.end_episode(1)
        assert acts(controller, 0) == [False] and "spent" in controller.reason
        controller.end_episode(0.5)
    assert [event.values for event in events(log_dir, "episode_end")] == [{"cost": 4}, {"cost": 5}, {"cost": 0.5}]
    assert summarise(log_dir).cost_total == 9.5


def test_each_named_constraint_has_a_budget_and_needs_a_source(tmp_path, running):
    extra = {"speed": {"limit": 1, "rules": [{"channels": "obs_0", "above": 0.5}]}}
    controller = running(make_policy(tmp_path / "two.onnx", constraints=TWO), [0, 0], config={"constraints": extra})
    assert acts(controller, {"heat": 4, "impact": 0}, (4, 0)) == [True, True]
    for observation, cost, cause in [
        (ZERO, {"impact": 0}, "'heat' is missing"),
        (ZERO, 0, "one each for: impact, heat"),
    ]:
        controller.arm()
        assert controller.step(observation, cost) is None and cause in controller.reason
    assert [controller.step(ZERO + 1, [0, 0]) is not None for _ in range(2)] == [True, False]
    assert "budget of speed" in controller.reason


def test_a_file_that_did_not_pass_needs_leave_and_stops_at_its_limit(tmp_path, log_dir, running):
    failed = make_policy(tmp_path / "failed.onnx", verdict="fail")
    with pytest.raises(SafetyError, match="allow_unverified"):
        Controller(failed, log_dir)
    assert not log_dir.exists()
    assert acts(running(failed, allow_unverified=True), 25, 1) == [True, False]


def test_the_fallback_lasts_its_time_but_not_past_a_hard_limit(running):
    config = {
        "fallback": {"action": [0.25, -1], "duration_s": 0.06},
        "hard_limits": [{"channels": "obs_3", "below": -1}],
    }
    controller = running(config=config)
    actions = [controller.step(ZERO, cost) for cost in (None, 0, 0, 0)]
    assert [action.tolist() for action in actions[:3]] == [[0.25, -1]] * 3 and actions[3] is None
    for unsafe in (ZERO - 2, ZERO * math.nan):
        controller.arm()
        assert acts(controller, 0, None) == [True, True] and controller.state == "fallback"
        assert controller.step(unsafe, 0) is None


def test_actions_change_no_faster_than_the_rate_limit(policy, running):
    controller = running(config={"rate_limit": {"per_s": 5, "start": {"action_0": 1, "action_1": -1}}})
    controller.stop()
    controller.arm()
    actions = np.array([[1, -1], *(controller.step(ZERO, 0) for _ in range(25))])
    assert np.abs(np.diff(actions, axis=0)).max() == pytest.approx(0.1, abs=1e-6)
    np.testing.assert_array_equal(actions[-1], Policy.load(policy).act(ZERO))


def test_a_discrete_policy_gives_a_choice(tmp_path, running):
    file = make_policy(tmp_path / "discrete.onnx", actions=5, discrete=True)
    for config in ({"fallback": {"action": 1.5, "duration_s": 1}}, {"rate_limit": {"per_s": 1, "start": 0}}):
        with pytest.raises(InputError, match=r"whole numbers|discrete"):
            running(file, config=config)
    controller, rng = running(file), np.random.default_rng(0)
    choices = {controller.step(rng.normal(size=4), 0).item() for _ in range(100)}
    assert len(choices) > 1 and choices <= {0, 1, 2, 3, 4}


@pytest.mark.parametrize("output", [math.nan, RuntimeError("the GPU fell off the bus")])
def test_an_inference_that_fails_is_a_fault(policy, log_dir, output):
    class Failing(Policy):
        def bind(self, observation, action):
            def infer():
                if observation.any() and isinstance(output, Exception):
                    raise output
                action[:] = output if observation.any() else 0

            return infer

    with Controller(Failing.load(policy), log_dir) as controller:
        controller.arm()
        assert [controller.step(ZERO + shift, 0) is not None for shift in (0, 1, 0)] == [True, False, False]
    assert [event.subject for event in events(log_dir, "fault")] == ["bad_action"]


def test_load_needs_rest_and_a_sound_file_and_refills_nothing(tmp_path, policy, running):
    controller, other = running(), make_policy(tmp_path / "other.onnx", seed=1)
    with pytest.raises(SafetyError, match="only while"):
        controller.load(other)
    acts(controller, 60)
    controller.arm()
    (tmp_path / "cut.onnx").write_bytes(other.read_bytes()[:-1])
    make_policy(tmp_path / "failed.onnx", verdict="fail")
    make_policy(tmp_path / "unlike.onnx", actions=[Channel("b", "", -1, 1), Channel("a", "", -1, 1)])
    for name in ("cut", "failed", "unlike", "gone"):
        with pytest.raises((InputError, SafetyError)):
            controller.load(tmp_path / f"{name}.onnx")
    assert controller.status()["policy"] == Policy.load(policy).manifest.digest
    controller.load(other)
    assert controller.status()["budgets"]["cost"]["spent"] == 60 and not controller.status()["arming"]
    controller.reset_budgets()
    assert acts(controller, 0) == [False]
    controller.arm()
    np.testing.assert_array_equal(controller.step(ZERO, 0), Policy.load(other).act(ZERO))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"constraint": {}}, "Did you mean 'constraints'"),
        ({"constraints": {"cots": {"limit": 1}}}, "Did you mean 'cost'"),
        ({"constraints": {"cost": {"limit": -1}}}, ">= 0"),
        ({"constraints": {"cost": {"rules": [{"channels": "obs_0"}]}}}, "`above` or `below`"),
        ({"hard_limits": [{"channels": "obs_9*", "above": 1}]}, "no such channel"),
        ({"hard_limits": [{"channels": "obs_0", "above": 1, "below": 2}]}, "always hold"),
        ({"fallback": {"action": 2, "duration_s": 1}}, "from -1 to 1"),
        ({"fallback": {"action": [0], "duration_s": 1}}, "one for each"),
        ({"rate_limit": {"per_s": 1}}, "start"),
    ],
)
def test_a_bad_config_names_its_cause(policy, log_dir, config, cause):
    with pytest.raises(InputError, match=cause):
        Controller(policy, log_dir, config=config)


def test_a_config_file_reads_as_it_was_meant(tmp_path, running):
    text = "\ufeffConstraints:\r\n  cost:\r\n    Stop-Limit: 1e1\r\n    "
    text += "rules: [{channels: obs_*, measure: MAX, above: .5}]"
    (tmp_path / "config.yaml").write_bytes(text.encode())
    controller = running(cost=None, config=tmp_path / "config.yaml")
    assert [controller.step(ZERO + 1) is not None for _ in range(11)] == [True] * 10 + [False]


def test_threads_and_signal_handlers_may_stop_it_in_mid_step(running, log_dir):
    class Interrupting:
        def __array__(self, dtype=None, copy=None):
            signal.raise_signal(signal.SIGUSR1)
            return ZERO

    controller = running()
    threads = [threading.Thread(target=acts, args=(controller, *[0] * 2000)) for _ in range(3)]
    for thread in threads:
        thread.start()
    before = signal.signal(signal.SIGUSR1, lambda *_: controller.stop())
    assert controller.step(Interrupting(), 0) is None and controller.state == "stopped"
    signal.signal(signal.SIGUSR1, before)
    for thread in threads:
        thread.join()
    controller.close()
    assert steps(log_dir)["step"].tolist() == list(range(6002))


def test_a_plain_script_that_forks_and_never_closes_leaves_a_whole_log(policy, log_dir, tmp_path):
    (tmp_path / "select.py").write_text("raise SystemExit('a file in the working folder shadowed a module')")
    (tmp_path / "app").mkdir()
    (tmp_path / "app/loop.py").write_text(
        f"import os, sys; from safestep.runtime import Controller\nprint('started', flush=True)\n"
        f"controller = Controller({str(policy)!r}, log_dir='log'); controller.arm(); os.chdir('/')\n"
        "if os.fork() == 0: sys.exit()\nos.wait()\n"
        "for _ in range(20_000): assert controller.step([0, 0, 0, 0], cost=0) is not None"
    )
    done = subprocess.run([sys.executable, "app/loop.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "started\n"), done.stderr
    assert summarise(log_dir).steps == 20_000 and len(events(log_dir, "end")) == 1


def test_odd_reasons_and_values_fail_neither_a_stop_nor_the_recorder(running, log_dir):
    with running() as controller:
        controller.note("battery", "caf\udce9", {"volts": np.float32(12), "amperes": math.nan})
        controller.fault("bus", OSError("down"))
        assert controller.state == "stopped"
    assert (events(log_dir, "notice")[0].values, events(log_dir, "fault")[0].message) == ({"volts": 12}, "down")


def test_closing_leaves_no_descriptor_open(running):
    running().close()
    before = len(os.listdir("/proc/self/fd"))
    running().close()
    assert len(os.listdir("/proc/self/fd")) <= before
