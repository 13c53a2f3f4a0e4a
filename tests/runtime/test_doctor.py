"""Each failure names its fix. hil_tests has doctor against a robot."""

import os

import pytest

from safestep.runtime.diagnosis import check_onnxruntime, check_rivals, check_system
from safestep.runtime.manifest import fill_digest
from tests.commands import safestep
from tests.policy_files import make_policy

ACM0 = os.makedev(166, 0)


def test_a_sound_device_passes(tmp_path):
    done = safestep("doctor", make_policy(tmp_path / "policy.onnx", control_period_s=1, verdict="fail"))
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["ok", "ok", "ok", "note", "ok"]


def test_every_failure_is_shown_in_one_run(tmp_path):
    policy = make_policy(tmp_path / "policy.onnx", control_period_s=1e-6)
    done = safestep("doctor", policy, "--port", tmp_path / "ttyUSB0", exit_code=3)
    assert "checks that failed: inference, port" in done.stderr
    assert all(advice in done.stdout for advice in ("--precision int8", "no such port", "/dev/serial/by-id"))


def test_golden_vectors_that_fail_are_a_failed_check(tmp_path):
    policy = make_policy(tmp_path / "policy.onnx")
    policy.write_bytes(fill_digest(policy.read_bytes().replace(b"Tanh", b"Relu")))
    assert "FAIL  golden vectors" in safestep("doctor", policy, exit_code=3).stdout


def test_a_32_bit_system_is_named():
    assert check_system(32).result == "FAIL" and "64-bit OS" in check_system(32).detail


@pytest.mark.parametrize(
    ("source", "cause"), [("import os; os.kill(os.getpid(), 9)", "Killed"), ("import numpy.gone", "numpy.gone")]
)
def test_an_onnxruntime_that_dies_on_import_does_not_take_the_doctor_with_it(source, cause, tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    finding = check_onnxruntime()
    assert finding.result == "FAIL" and cause in finding.detail and "pip install" in finding.detail


@pytest.mark.parametrize(
    ("tty", "files", "rivals"),
    [
        ("ttyAMA0", {"proc/consoles": "ttyAMA0   -W- (EC p a)  204:64\n"}, ["console"]),
        ("ttyTHS1", {"proc/7/cmdline": "/sbin/getty\0-L\000115200\0ttyTHS1\0"}, ["console"]),
        ("ttyAMA1", {"proc/7/cmdline": "/sbin/agetty\0ttyAMA10\0", "proc/consoles": "ttyAMA10 -W-"}, []),
        ("ttyACM0", {"proc/7/cmdline": "/usr/sbin/ModemManager\0", "proc/8/cmdline": ""}, ["ModemManager"]),
        ("ttyACM0", {"proc/7/cmdline": "ModemManager", "run/udev/data/c166:0": "E:ID_MM_DEVICE_IGNORE=1\n"}, []),
    ],
)
def test_other_programs_on_the_port_are_found(tty, files, rivals, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [finding.check for finding in check_rivals(tty, ACM0, tmp_path)] == rivals
