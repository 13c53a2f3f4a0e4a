"""A scripted robot under the real daemon, and ways to look at a log.

python -m tests.runtime.rigs POLICY LOG_DIR WITNESS PERIOD_S runs that daemon until it is ended.
"""

import os
import select
import struct
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from safestep.report.reader import Log
from safestep.runtime import Controller
from safestep.runtime.config import read_config, resolve_limits
from safestep.runtime.daemon import Daemon, Plan
from safestep.runtime.events import RunInfo
from safestep.runtime.monitor import Monitor
from safestep.runtime.robot import Connected, Reading, Robot

PATIENCE_S = 60
BURST_STEPS, CYCLE_STEPS = 3, 50
CONNECTED = Connected(measures=(True,), marks_episodes=False, lockstep=True)
BAD_OBSERVATIONS = [  # for a policy with four, each with a word of its message
    (np.zeros(3, np.float32), r"shape .3,."),
    (np.zeros(1), r"shape .1,."),
    (np.zeros((1, 4)), r"shape .1, 4."),
    (0.0, "shape"),
    (np.array([0, np.nan, 0, 0], np.float32), "obs_1. is NaN"),
    ([0, 0, -np.inf, 0], "obs_2. is infinite"),
    (np.array([0, 0, 0, 1e39]), "too large for float32"),
    (np.zeros(4, complex), "real numbers"),
    (["1", "2", "3", "4"], "real numbers"),
    (None, "real numbers"),
]
WITNESS = struct.Struct("<q?")  # how many actions the robot has had, and whether it is safe
FSYNC_SPY = """
import os, time
def fsync(descriptor, real=os.fsync):
    path, size = os.readlink(f"/proc/self/fd/{descriptor}"), os.fstat(descriptor).st_size
    real(descriptor)
    with open(os.path.dirname(__file__) + "/synced", "a") as file:
        print(time.time(), size, os.path.basename(path), file=file)
os.fsync = fsync
"""


class WitnessedRobot(Robot):
    """Costs 1 in the first steps of each cycle, and keeps its own account of what it was told in a file."""

    def __init__(self, witness, period_s):
        self._witness, self._period_s, self._actions = os.open(witness, os.O_WRONLY | os.O_CREAT), period_s, 0

    def wait(self, timeout_s, wake_fd=None):
        if select.select([wake_fd], [], [], self._period_s)[0]:
            return None
        cost = float(self._actions % CYCLE_STEPS < BURST_STEPS)
        return Reading(np.full(4, self._actions % 100 / 100, np.float32), [cost], None, 1, time.monotonic())

    def arm(self):
        pass

    def act(self, action):
        self._actions += 1
        os.pwrite(self._witness, WITNESS.pack(self._actions, False), 0)

    def make_safe(self):
        os.pwrite(self._witness, WITNESS.pack(self._actions, True), 0)


@contextmanager
def witnessed_daemon(policy, log_dir, period_s=0.001, **options):
    """Yields the process, once the robot has had an action, and a function that gives the robot's account."""
    witness = log_dir.with_suffix(".witness")
    witness.write_bytes(WITNESS.pack(0, True))
    command = [sys.executable, "-m", "tests.runtime.rigs", policy, log_dir, witness, str(period_s)]
    options = {"stderr": subprocess.DEVNULL, "cwd": Path(__file__).parents[2], "start_new_session": True} | options
    with subprocess.Popen(command, **options) as process:
        try:
            until(lambda: WITNESS.unpack(witness.read_bytes())[0])
            yield process, lambda: WITNESS.unpack(witness.read_bytes())
        finally:
            process.kill()


def monitor_for(manifest, config=None, marks_episodes=False, ledger=None):
    """A monitor with no recorder, and the list that its events go to."""
    config, events = read_config(config), []
    info = RunInfo(
        manifest=manifest,
        config=config,
        limits=resolve_limits(manifest, config, marks_episodes),
        marks_episodes=marks_episodes,
        simulated=False,
        state="disarmed",
        ledger=ledger or {},
    )
    return Monitor(info, lambda *event, **_: events.append(event), lambda charge: None), events


def until(condition):
    """The first true value of `condition()`."""
    deadline_s = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "gave up waiting"
        time.sleep(0.005)
    return value


def events(log_dir, kind):
    return [event for event in Log(log_dir).events() if event.kind == kind]


def steps(log_dir):
    return np.concatenate([chunk.records for chunk in Log(log_dir).steps()])


def spy_on_fsync(folder):
    """With `folder` as PYTHONPATH, a recorder notes each fsync. Returns a reader of (time, size, file name)."""
    (folder / "sitecustomize.py").write_text(FSYNC_SPY)
    (folder / "synced").touch()
    lines = lambda: map(str.split, (folder / "synced").read_text().split("\n")[:-1])  # noqa: E731
    return lambda: [(float(when), int(size), name) for when, size, name in lines()]


if __name__ == "__main__":
    with Controller(sys.argv[1], sys.argv[2]) as controller:
        controller.reset_budgets()
        Daemon(controller, WitnessedRobot(sys.argv[3], float(sys.argv[4])), CONNECTED, Plan(arm=True)).run()
