"""Faults of the robot, the cable and the daemon. Each ends in the safe state, which only arming ends."""

import math
import signal
import time

import pytest

from hil_tests.daemon import wait_for
from safestep.runtime.errors import SafetyError
from safestep.runtime.framing import frame
from safestep.runtime.protocol import Observation, State
from tests.commands import safestep


def test_peer_stops_reading(armed):
    fault_s = time.monotonic()
    armed.wire.reads_host = False
    armed.expect_safe(State.WATCHDOG, fault_s)
    armed.daemon.logged("fault", "watchdog")
    rejected, armed.wire.reads_host = armed.robot.rejected_actions, True
    wait_for(lambda: armed.robot.rejected_actions != rejected, "the robot to refuse the actions that had piled up")
    armed.expect_latched("watchdog")


def test_unplugged(armed):
    fault_s = time.monotonic()
    armed.wire.unplug()
    armed.expect_safe(State.WATCHDOG, fault_s)
    armed.wire.plug_in()
    armed.expect_latched("unplugged")
    armed.arm()


def test_board_reboots(armed):
    boot, old_arm = armed.robot.boot, armed.wire.answers[0]
    armed.rig.reboot()
    armed.daemon.logged("fault", "rebooted")
    wait_for(lambda: armed.robot.boot != boot, "the new boot's observations")
    rejected = armed.robot.rejected_actions
    armed.rig.line.write(frame(old_arm._replace(stops=0, sequence=armed.robot.sequence).encode()))
    wait_for(lambda: armed.robot.rejected_actions != rejected, "the robot to refuse an old boot's arm command")
    armed.expect_latched("rebooted")
    armed.arm()


def test_a_second_daemon_is_refused_and_disturbs_nothing(armed, tmp_path):
    done = safestep("run", armed.rig.policy, "--port", armed.wire.path, "--log-dir", tmp_path / "second", exit_code=2)
    assert "in use" in done.stderr
    armed.expect_running()


def test_nan_sensor(armed):
    def break_sensor(messages):
        observation = Observation.decode(messages[0], armed.wire.layout)
        return frame(observation._replace(values=[math.nan, *observation.values[1:]]).encode())

    armed.wire.observations.inject(break_sensor, times=1)
    wait_for(lambda: armed.wire.observations.struck, "the fault")
    armed.expect_safe(State.DISARMED, armed.wire.observations.first_struck_s)
    assert armed.rig.manifest.observations[0].name in armed.expect_latched("bad_observation")["message"]


def test_spent_budget(armed):
    if not armed.wire.identity.measured_costs:
        pytest.skip("the robot measures no cost")
    fault_s = time.monotonic()
    armed.wire.extra_cost = math.ceil(max(limits.stop_limit for limits in armed.rig.manifest.constraints)) + 1
    armed.expect_safe(State.DISARMED, fault_s)
    armed.expect_latched("budget_spent")
    assert armed.daemon.events("violation")
    armed.restart_daemon()
    with pytest.raises(SafetyError, match="not armed"):
        armed.daemon.ctl("arm")
    armed.daemon.ctl("reset")
    armed.arm()


def test_daemon_killed(armed):
    fault_s = time.monotonic()
    armed.daemon.process.kill()
    armed.expect_safe(State.WATCHDOG, fault_s)
    assert armed.daemon.process.wait() == -signal.SIGKILL
    armed.restart_daemon()
    armed.expect_at_rest()
    armed.daemon.logged("start", times=2)
    assert len(armed.daemon.events("armed")) == 1


def test_daemon_frozen(armed):
    fault_s = time.monotonic()
    armed.daemon.process.send_signal(signal.SIGSTOP)
    try:
        armed.expect_safe(State.WATCHDOG, fault_s)
        armed.pass_periods(2)
    finally:
        armed.daemon.process.send_signal(signal.SIGCONT)
    armed.expect_latched("watchdog")
    assert armed.daemon.counter("missed_observations") >= 3


def test_daemon_terminated(armed):
    fault_s = time.monotonic()
    armed.daemon.process.terminate()
    armed.expect_safe(State.DISARMED, fault_s)
    assert armed.daemon.process.wait() == 0
    assert armed.daemon.logged("end")
    armed.restart_daemon("--arm")
    armed.expect_running()


def test_operator_stops(armed):
    asked_s = time.monotonic()
    armed.daemon.ctl("stop")
    armed.expect_safe(State.DISARMED, asked_s)
    armed.expect_at_rest()
    assert armed.daemon.logged("stop")
