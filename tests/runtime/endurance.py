"""The recorder's long runs: python -m tests.runtime.endurance [kills] [disk] [soak]. The tests run short ones."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np

from safestep.report.reader import Log
from safestep.runtime import Controller
from safestep.runtime.log_folder import locked
from safestep.runtime.manifest import Constraint
from tests.commands import SAFESTEP
from tests.policy_files import make_policy
from tests.runtime.rigs import BURST_STEPS, CYCLE_STEPS, events, spy_on_fsync, witnessed_daemon

# The witnessed robot's last costly step of each cycle breaks this.
ONCE_A_CYCLE = Constraint(name="cost", limit=BURST_STEPS - 1, stop_limit=1000, horizon_steps=CYCLE_STEPS // 2)
PEAK_MEMORY = "import os, sys; print(os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)[2].ru_maxrss)"


def kills(folder, count=200):
    """kill -9 at random moments, of daemons at 1 kHz and flat out, ten to a log folder."""
    policy, rng = make_policy(folder / "policy.onnx", constraints=[ONCE_A_CYCLE]), random.Random(0)
    violations = most_lost_s = 0
    for index in range(count):
        log_dir = folder / f"log{index // 10}"
        with witnessed_daemon(policy, log_dir, period_s=0.001 * (index % 2)) as (process, account):
            began_s = time.monotonic()
            time.sleep(rng.uniform(0, 0.3))
            os.killpg(process.pid, signal.SIGKILL)
            lived_s = time.monotonic() - began_s
            assert process.wait() == -signal.SIGKILL
            actions = account()[0]
        with locked(log_dir, wait_s=60):  # once the recorder has finished
            log = Log(log_dir)
        run = events(log_dir, "start")[-1].run
        logged = {event.step for event in events(log_dir, "violation") if event.run == run}
        acted_on = set(range(BURST_STEPS - 1, actions, CYCLE_STEPS))
        assert acted_on <= logged, f"kill {index} lost the violations of steps {acted_on - logged}"
        kept = sum(len(chunk.records) for chunk in log.steps() if chunk.run.id == run)
        most_lost_s = max(most_lost_s, (actions - kept) / actions * lived_s)
        violations += len(acted_on)
        assert not log.skipped
    assert most_lost_s <= 1
    return (
        f"{count} kills: every log opened, all {violations} violations kept, at most {most_lost_s:.3f} s of steps lost"
    )


def disk(folder):
    """At 1 kHz: how soon violations are synced, then how long steps take while the recorder is frozen for 2 s."""
    policy, synced = make_policy(folder / "policy.onnx", constraints=[ONCE_A_CYCLE]), spy_on_fsync(folder)
    with mock.patch.dict(os.environ, PYTHONPATH=str(folder)), Controller(policy, folder / "log") as controller:
        controller.arm()
        healthy_us = _paced_steps_us(controller, 10_000)
        time.sleep(1)
        healthy = (folder / "log/events.jsonl").read_bytes().splitlines(keepends=True)
        os.kill(recorder := controller.status()["recorder_pid"], signal.SIGSTOP)
        stalled_us = _paced_steps_us(controller, 2000)
        os.kill(recorder, signal.SIGCONT)
    syncs, ends = (
        [(when, size) for when, size, name in synced() if name == "events.jsonl"],
        np.cumsum(list(map(len, healthy))),
    )
    delays_s = [
        next(when for when, size in syncs if size >= end) - event["time"]
        for end, event in zip(ends, map(json.loads, healthy), strict=True)
        if event["kind"] == "violation"
    ]
    assert max(delays_s) < 1 and sum(len(chunk.records) for chunk in Log(folder / "log").steps()) == 12_000
    return (
        f"{len(delays_s)} violations were synced within {max(delays_s):.2f} s; p99 of a step was "
        f"{np.percentile(healthy_us, 99):.0f} µs, and {np.percentile(stalled_us, 99):.0f} µs in a 2 s stall "
        f"(worst {max(stalled_us):.0f} µs), which lost none"
    )


def soak(folder, count=10_000_000, steps_mib=1024, incidents_mib=256):
    """Flat out, with a 60-64-64-2 policy, and then the report of that log."""
    quotas = {"steps": steps_mib, "incidents": incidents_mib}
    _, samples = write_long_log(folder, count, {"log": {f"{name}_mib": quota for name, quota in quotas.items()}})
    loop, recorder, *sizes = np.array(samples).T
    assert all(size.max() <= quota for size, quota in zip(sizes, quotas.values(), strict=True))
    half = len(samples) // 2  # by the least, as a busy disk fills the backlog for a while
    growth = [memory[half:].min() - memory[2:half].min() for memory in (loop, recorder)]
    assert max(growth) < 8, growth
    printed, seconds, peak_mib = measured("report", folder / "log", "--json", "--html", folder / "page.html")
    summary, page_mb = json.loads(printed), (folder / "page.html").stat().st_size / 1e6
    assert summary["steps"] + summary["steps_missing"] == count and not summary["skipped"]
    assert peak_mib < 300 and page_mb < 5
    return (
        f"{count} steps, {summary['dropped_records']} dropped, {summary['violations']} violations: the loop grew by "
        f"{growth[0]:.1f} MiB and the recorder by {growth[1]:.1f}; steps took at most {sizes[0].max():.0f} of "
        f"{steps_mib} MiB and incidents {sizes[1].max():.0f} of {incidents_mib}; the report of the {summary['steps']} "
        f"steps kept took {seconds:.0f} s and {peak_mib:.0f} MiB, for a page of {page_mb:.1f} MB"
    )


def write_long_log(folder, count, config):
    """Returns the policy, and samples of MiB: of the loop, the recorder, the step files and the incidents."""
    constraint = Constraint(name="cost", limit=25, stop_limit=1000, horizon_steps=1000)
    shape = {"observations": 60, "hidden": (64, 64), "control_period_s": 0.01}
    policy, rng = make_policy(folder / "policy.onnx", constraints=[constraint], **shape), np.random.default_rng(0)
    observations, samples = rng.uniform(-1, 1, (1000, 60)).astype(np.float32), []
    with Controller(policy, folder / "log", config=config, marks_episodes=True) as controller:
        controller.arm()
        for episode in range(count // 1000):
            costs = (rng.random(1000) < 0.02).astype(float).tolist()
            for observation, cost in zip(np.roll(observations, episode, axis=1), costs, strict=True):
                assert controller.step(observation, cost) is not None
            controller.end_episode()
            if episode % max(1, count // 100_000) == 0:
                memory = map(_resident_mib, (os.getpid(), controller.status()["recorder_pid"]))
                samples.append([*memory, *(_size_mib(folder / "log" / name) for name in ("steps", "incidents"))])
    return policy, samples


def measured(*arguments):
    """What a `safestep` command printed, its seconds, and its peak MiB, which a child of this process would inherit."""
    began_s = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", PEAK_MEMORY, *SAFESTEP, *map(str, arguments)], capture_output=True)
    *printed, peak_kib = done.stdout.decode().splitlines()
    assert printed and not done.stderr, done.stderr
    return "\n".join(printed), time.perf_counter() - began_s, int(peak_kib) / 1024


def _paced_steps_us(controller, count):
    times_us = []
    for step in range(count):
        time.sleep(0.001)
        began_s = time.perf_counter()
        assert controller.step(np.zeros(4), float(step % CYCLE_STEPS < BURST_STEPS)) is not None
        times_us.append((time.perf_counter() - began_s) * 1e6)
    return times_us


@contextmanager
def quiet():
    """Keeps thousands of violations off the terminal."""
    stderr = os.dup(2)
    with open(os.devnull, "w") as nothing:
        os.dup2(nothing.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _resident_mib(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def _size_mib(folder):
    total = 0
    for path in list(folder.glob("*")):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total / 2**20


if __name__ == "__main__":
    runs = {"kills": kills, "disk": disk, "soak": soak}
    for name in sys.argv[1:] or runs:
        with tempfile.TemporaryDirectory() as scratch, quiet():
            print(runs[name](Path(scratch)), flush=True)
