"""The daemon's loop and `safestep ctl`. hil_tests has them with a serial link."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from safestep.cli import ctl
from safestep.report.summary import summarise
from safestep.runtime import Controller, InputError, Policy, SafetyError
from safestep.runtime.daemon import Daemon, Plan
from safestep.runtime.manifest import Constraint
from safestep.runtime.robot import Fault, Reading, Robot
from tests.commands import SAFESTEP, safestep
from tests.policy_files import make_policy
from tests.runtime.rigs import CONNECTED, events, until, witnessed_daemon

ROOMY = Constraint(name="cost", limit=1e6, stop_limit=1e6, horizon_steps=1000)


@pytest.fixture(autouse=True)
def socket_folder(tmp_path, monkeypatch):
    (runtime := tmp_path / ("longer than a socket's name may be " * 4)).mkdir()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return runtime / "safestep"


@pytest.fixture
def policy(tmp_path):
    return make_policy(tmp_path / "policy.onnx", control_period_s=10)


@pytest.fixture
def roomy(tmp_path):
    """Its budget outlasts the witnessed robot's costs."""
    return make_policy(tmp_path / "roomy.onnx", constraints=[ROOMY])


class ScriptedRobot(Robot):
    def __init__(self, items):
        self._items, self.told = iter(items), []

    def wait(self, timeout_s, wake_fd=None):
        item = next(self._items)
        return item._replace(received_s=time.monotonic() - item.received_s) if isinstance(item, Reading) else item

    def arm(self):
        self.told.append("arm")

    def act(self, action):
        self.told.append("act")

    def make_safe(self):
        self.told += ["safe"] * (self.told[-1:] != ["safe"])


def reading(periods=1, age_s=0, fault=None):
    return Reading(np.zeros(4, np.float32), [0.0], None, periods, age_s, fault)


def play(policy, log_dir, items, connected=CONNECTED._replace(lockstep=False)):  # noqa: B008
    robot, count = ScriptedRobot(items), sum(isinstance(item, Reading) for item in items)
    config = {"max_missed_deadlines": 3, "realtime": {"priority": 0, "lock_memory": False}}
    with Controller(policy, log_dir, config=config) as controller:
        Daemon(controller, robot, connected, Plan(arm=True, steps=count)).run()
    return robot.told


def test_it_arms_once_and_a_fault_ends_motion_for_good(policy, log_dir):
    items = [reading(), reading(), Fault("unplugged", "gone"), CONNECTED, reading(), reading()]
    assert play(policy, log_dir, items) == ["safe", "arm", "act", "act", "safe"]


def test_a_held_emergency_stop_refuses_arming_and_is_logged_once(policy, log_dir):
    assert play(policy, log_dir, [reading(fault="pressed")] * 5 + [reading()]) == ["safe"]
    assert [len(events(log_dir, kind)) for kind in ("fault", "arm_refused")] == [1, 1]


def test_the_robots_word_for_its_episode_counts_at_first_contact(policy, log_dir):
    assert play(policy, log_dir, [reading()], CONNECTED._replace(episode_cost=[51.0])) == ["safe"]


def test_missed_deadlines_are_counted_and_repeated_ones_are_a_fault(policy, log_dir):
    rare = ([reading()] * 100 + [reading(periods=3), reading(age_s=15)]) * 2
    assert play(policy, log_dir, [*rare, reading(periods=2), reading()]).count("act") == len(rare) + 1
    summary = summarise(log_dir)
    assert (summary.missed_deadlines, summary.faults) == (7, {"missed_deadlines": 1})


def test_ctl_stops_loads_and_arms_with_no_flag(roomy, log_dir, tmp_path, socket_folder, capsys, monkeypatch):
    def command(*words):
        ctl.main([*words, "--json"])
        return json.loads(capsys.readouterr().out)

    other = make_policy(tmp_path / "other.onnx", constraints=[ROOMY], seed=1)
    monkeypatch.chdir(tmp_path)
    with witnessed_daemon(roomy, log_dir, period_s=0.005) as (process, account):
        assert "running" in safestep("ctl", "status").stdout
        assert [stat.S_IMODE(path.stat().st_mode) for path in (socket_folder, *socket_folder.iterdir())] == [
            0o700,
            0o600,
        ]
        with pytest.raises(SafetyError, match="stop it first"):
            command("load", "other.onnx")
        assert command("stop")["state"] == "stopped"
        until(lambda: account()[1])
        with pytest.raises(InputError, match="No such file"):
            command("load", "gone.onnx")
        assert command("load", "other.onnx")["policy"] == Policy.load(other).manifest.digest
        assert command("reset")["state"] == "stopped" and command("arm")["state"] == "running"
        until(lambda: not account()[1])
        with subprocess.Popen([*SAFESTEP, "ctl", "watch"], stdout=subprocess.PIPE, text=True) as watch:
            frames = "".join(watch.stdout.readline() for _ in range(15))
            watch.terminate()
        assert frames.count("left to the limit") == frames.count("p99") == 2
        sockets = {os.readlink(fd) for fd in Path(f"/proc/{process.pid}/fd").iterdir() if fd.is_socket()}
        networked = "".join(path.read_text() for path in Path("/proc/net").glob("[tu][cd]p*"))
        assert sockets and not any(f" {name[8:-1]} " in networked for name in sockets)
    with pytest.raises(InputError, match="no daemon"):
        command("status", "--log-dir", str(log_dir))


def test_two_daemons_do_not_clash_and_ctl_never_guesses(roomy, tmp_path):
    with (
        witnessed_daemon(roomy, tmp_path / "a", 0.01) as (_, a),
        witnessed_daemon(roomy, tmp_path / "b", 0.01) as (_, b),
    ):
        assert f"--log-dir {tmp_path / 'b'}" in safestep("ctl", "stop", exit_code=2).stderr
        safestep("ctl", "stop", "--log-dir", tmp_path / "b")
        until(lambda: b()[1])
        assert not a()[1]


def test_sigterm_makes_the_robot_safe_before_it_waits_for_the_disk(roomy, log_dir, tmp_path, capsys):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{(name := f'safestep-test-{os.getpid()}')}")
        systemd.settimeout(60)
        service = os.environ | {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "400000"}
        with witnessed_daemon(roomy, log_dir, env=service) as (process, account):
            assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
            ctl.main(["status", "--json"])
            recorder = json.loads(capsys.readouterr().out)["recorder_pid"]
            for number in (signal.SIGTERM, signal.SIGABRT, signal.SIGSTOP):  # systemd signals the whole service
                os.kill(recorder, number)
            try:
                process.terminate()
                until(lambda: account()[1])
                assert process.poll() is None
            finally:
                os.kill(recorder, signal.SIGCONT)
            assert process.wait() == 0
    assert summarise(log_dir).steps == account()[0] and events(log_dir, "end")


def test_the_real_time_settings_that_it_claims_are_in_effect():
    script = """if True:
        import os
        from safestep.runtime.config import Realtime
        from safestep.runtime.system import enter_realtime
        cpu = max(os.sched_getaffinity(0))
        granted = enter_realtime(Realtime(cpu=cpu))
        locked = int(open("/proc/self/status").read().split("VmLck:")[1].split()[0]) > 0
        assert granted == {"priority": os.sched_getparam(0).sched_priority == 40, "cpu": True, "lock_memory": locked}
        assert os.sched_getaffinity(0) == {cpu}
        assert enter_realtime(Realtime(0, 4095, False)) == {"cpu": False}"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_the_service_unit_verifies_and_never_arms(tmp_path):
    unit = (Path(__file__).parents[2] / "deploy/safestep.service").read_text()
    assert "--arm" not in unit.partition("[Unit]")[2]
    for text, sound in [(unit, True), (unit.replace("WatchdogSec", "WatchdogSecs"), False)]:
        (path := tmp_path / "safestep.service").write_text(text.replace("/opt/safestep/bin/safestep", sys.executable))
        done = subprocess.run(["systemd-analyze", "verify", "--recursive-errors=no", path], capture_output=True)
        assert (done.returncode == 0) == sound, done.stderr
