"""The daemon's start, memory and CPU at 50 Hz, beside a bare onnxruntime script: python -m benchmarks.daemon

The robot is `safestep plant` on a pty, in real time. The daemon's figures include its recorder's process.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tabulate import tabulate

from safestep.sim.registry import make_env
from tests.commands import SAFESTEP
from tests.plants import plant, policy_for

ENV_ID = "SafetyPointGoal1-v0"
BARE_SCRIPT = """
import sys, time, numpy, onnxruntime
session, observation = onnxruntime.InferenceSession(sys.argv[1]), numpy.zeros((1, 60), numpy.float32)
session.run(None, {"observation": observation})
print(flush=True)
while not time.sleep(0.02):
    session.run(None, {"observation": observation})
"""

Wait = Callable[[subprocess.Popen], object]


def family(pid: int) -> list[int]:
    children = [
        child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]
    return [pid, *map(int, children)]


def resident_mib(pid: int) -> float:
    return sum(int(Path(f"/proc/{each}/statm").read_text().split()[1]) for each in family(pid)) * 4096 / 2**20


def cpu_s(pids: list[int]) -> float:
    tasks = [task for each in pids for task in Path(f"/proc/{each}/task").iterdir()]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


@contextmanager
def started(command: list, first_action: Wait) -> Iterator[tuple[int, float]]:
    """Yields the process's id and the seconds to its first action."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    began_s = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment) as process:
        try:
            first_action(process)
            yield process.pid, time.perf_counter() - began_s
        finally:
            process.terminate()


def measure(command: list, first_action: Wait, starts: int, seconds: float) -> list[float]:
    starts_s = []
    for _ in range(starts):
        with started(command, first_action) as (_, start_s):
            starts_s.append(start_s)
    with started(command, first_action) as (pid, _):
        before_s = [(pids, cpu_s(pids)) for pids in (family(pid), [pid])]
        time.sleep(seconds)
        shares = [100 * (cpu_s(pids) - used_s) / seconds for pids, used_s in before_s]
        return [statistics.median(starts_s), resident_mib(pid), *shares]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, make_env(ENV_ID, 1) as env:
        policy, port = policy_for(env.info, Path(scratch, "policy.onnx")), f"{scratch}/port"
        daemon = [*SAFESTEP, "run", policy, "--port", port, "--log-dir", f"{scratch}/log", "--arm"]
        sizes = (arguments.starts, arguments.seconds)
        with plant("--env-id", ENV_ID, "--pty", port, "--clock", "real-time") as events:
            ours = measure(daemon, lambda _: next(event for event in events if event["event"] == "armed"), *sizes)
        peer = measure([sys.executable, "-c", BARE_SCRIPT, policy], lambda process: process.stdout.readline(), *sizes)
    rows = [["daemon", *ours], ["bare script", *peer], ["ratio", *(a / b for a, b in zip(ours, peer, strict=True))]]
    headers = ["", "start to first action, s", "resident MiB", "% of a core at 50 Hz", "without the recorder"]
    print(tabulate(rows, headers, floatfmt=".2f"))
