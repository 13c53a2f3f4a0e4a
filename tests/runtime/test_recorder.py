"""The log under crashes, bad disks and bad clocks."""

import itertools
import os
import resource
import signal
import time

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from safestep.report.reader import Log
from safestep.report.summary import summarise
from safestep.runtime.incidents import Incidents
from tests.policy_files import make_policy
from tests.runtime import endurance
from tests.runtime.rigs import events, spy_on_fsync, steps, until, witnessed_daemon

ZERO = np.zeros(4)
NEVER_STOP = {"cost": {"stop_limit": 1e9}}


def test_kills_lose_no_violation(tmp_path):
    assert "every log opened" in endurance.kills(tmp_path, count=6)


def test_a_violation_is_synced_while_the_loop_stands_still(tmp_path, log_dir, running, monkeypatch):
    synced = spy_on_fsync(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    running().step(ZERO, 3)
    until(lambda: events(log_dir, "violation"))
    size = (log_dir / "events.jsonl").stat().st_size
    until(lambda: (size, "events.jsonl") in [sync[1:] for sync in synced()])
    until(lambda: {"log", "000001.steps", "budget.json"} <= {name for *_, name in synced()})


def test_a_stalled_disk_holds_up_no_step_and_each_dropped_one_is_counted(log_dir, running, monkeypatch):
    monkeypatch.setattr("safestep.runtime.outbox.MAX_BACKLOG_BYTES", 100_000)
    with running(config={"constraints": NEVER_STOP}) as controller:
        os.kill(recorder := controller.status()["recorder_pid"], signal.SIGSTOP)
        try:
            assert all(controller.step(ZERO, 3.0 * (step % 1000 == 0)) is not None for step in range(30_000))
            dropped = controller.status()["dropped_records"]
        finally:
            os.kill(recorder, signal.SIGCONT)
    summary = summarise(log_dir)
    assert summary.dropped_records == summary.steps_missing == dropped == 30_001 - summary.steps > 0
    assert summary.violations == 30 and not summary.skipped


def test_a_full_disk_drops_steps_with_a_count_and_keeps_events_for_later(log_dir, running):
    with running(config={"constraints": NEVER_STOP}) as controller:
        recorder = controller.status()["recorder_pid"]
        room = resource.prlimit(recorder, resource.RLIMIT_FSIZE, (50, resource.RLIM_INFINITY))
        assert all(controller.step(ZERO, 3.0 * (step == 100)) is not None for step in range(500))
        until(lambda: controller.status()["dropped_records"] >= 500)
        assert b'"violation"' not in (log_dir / "events.jsonl").read_bytes()
        resource.prlimit(recorder, resource.RLIMIT_FSIZE, room)
        controller.step(ZERO, 0)
    summary = summarise(log_dir)
    assert summary.dropped_records == summary.steps_missing == 502 - summary.steps >= 500
    assert summary.violations == 1 and not summary.skipped


def test_a_journal_that_nobody_reads_holds_up_neither_loop_nor_log(tmp_path, log_dir):
    policy, (unread, journal) = make_policy(tmp_path / "p.onnx", constraints=[endurance.ONCE_A_CYCLE]), os.pipe()
    with witnessed_daemon(policy, log_dir, period_s=0, stderr=journal) as (process, account):
        until(lambda: account()[0] > 60_000)  # far more lines than a pipe holds
        process.terminate()
        assert process.wait() == 0
    assert summarise(log_dir).steps == account()[0]
    os.close(unread)
    os.close(journal)


def test_a_jump_of_the_wall_clock_changes_no_timing(log_dir, running, monkeypatch):
    began_s = time.monotonic()
    with running(config={"fallback": {"action": 0, "duration_s": 0.06}}) as controller:
        jumps = itertools.cycle([-1e8, 1e8])
        monkeypatch.setattr(time, "time", lambda real=time.time: real() + next(jumps))
        assert [controller.step(ZERO, cost) is not None for cost in (5, 0, 0, 0)] == [True, True, True, False]
    monkeypatch.undo()
    assert abs(events(log_dir, "violation")[0].time - time.time()) > 1e7
    records = steps(log_dir)
    assert (np.diff(records["elapsed_ns"]) > 0).all() and records["elapsed_ns"][-1] / 1e9 < time.monotonic() - began_s
    assert records["spent"][-1] == 5


def test_an_incident_outlives_the_steps_around_it(log_dir, running):
    quotas = {"steps_mib": 0.25, "events_mib": 0.25, "incident_before_s": 1, "incident_after_s": 0.2}
    with running(config={"log": quotas}) as controller:
        for step in range(1, 10_000):
            controller.step(ZERO, 3 if step == 500 else 0.01 * (step % 4 == 1))
        controller.fault("unplugged", "no step follows this fault")
    assert steps(log_dir)["step"][0] > 5000
    kept = [steps(file)["step"].tolist() for file in Log(log_dir).incident_files]
    assert kept == [list(range(450, 511)), list(range(9949, 10_000))]
    assert 1 << 17 <= sum(file.stat().st_size for file in log_dir.glob("events*")) <= 1 << 18


class ListShelf(list):
    append = list.extend

    def close(self):
        pass


@given(st.sets(st.integers(0, 199)), st.lists(st.integers(0, 200)))
def test_incidents_hold_exactly_the_steps_near_a_trigger_however_they_arrive(triggers, cuts):
    incidents = Incidents(ListShelf(), before_steps=5, after_steps=2)
    for step in sorted(triggers):
        incidents.trigger(step)
    for first, end in itertools.pairwise([0, *sorted(cuts), 200]):
        incidents.take(list(range(first, end)), first)
    needed = {step for step in range(200) if any(-5 <= step - trigger <= 2 for trigger in triggers)}
    assert needed <= set(incidents.shelf) <= needed | {trigger - 6 for trigger in triggers}
    assert incidents.shelf == sorted(set(incidents.shelf))
