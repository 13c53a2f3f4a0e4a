"""The daemon over a pty at 1 kHz, beside an empty loop at the same priority: python -m benchmarks.link

This process is the robot for both, half a period apart, so that both meet the same noise. It times from its write of
an observation to its read of the answer, which includes the pty both ways. Real-time priority needs root.
"""

import argparse
import contextlib
import gc
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from tabulate import tabulate

from safestep.report.summary import summarise
from safestep.runtime.config import Realtime
from safestep.runtime.framing import Deframer, frame
from safestep.runtime.policy import Policy
from safestep.runtime.protocol import Command, Hello, Identity, Layout, Observation, State, policy_layout
from safestep.runtime.system import enter_realtime
from safestep.sim.plant import Pty
from tests.commands import SAFESTEP
from tests.policy_files import make_policy

PERIOD_S = 0.001
WARM_UP_PERIODS = 1000
NETWORKS = {"small": (60, (64, 64), 2), "large": (376, (512, 256, 128), 17)}
EMPTY_LOOP = """
import os, select, sys
from safestep.runtime.config import Realtime
from safestep.runtime.system import enter_realtime
port = os.open(sys.argv[1], os.O_RDWR | os.O_NOCTTY)
enter_realtime(Realtime())
while select.select([port], (), ()):
    os.write(port, os.read(port, 4096))
"""

Arrivals = list[tuple[float, bytes]]


@contextlib.contextmanager
def running(*command: object) -> Iterator[None]:
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def answer_hello(line: Pty, layout: Layout) -> bool:
    deframer = Deframer(64)
    while select.select([line.fd], [], [], 30)[0]:
        if messages := deframer.feed(line.read()):
            return line.write(
                frame(Identity(Hello.decode(messages[-1]).session, 1, layout, 1, 0, True, False).encode())
            )
    sys.exit("the daemon did not start")


def observation_frames(layout: Layout, periods: int) -> list[bytes]:
    """From a robot with no watchdog, so that a miss is counted and does not end the run."""
    values = np.random.default_rng(0).uniform(-1, 1, (1000, layout.observations))
    first = Observation(1, 0, 0, State.ARMED, False, 0, 0, 0, [(0, 0, 0)], values[0])
    return [frame(first._replace(sequence=k, values=values[k % len(values)]).encode()) for k in range(periods)]


def exchange(lines: list[Pty], frames: list[bytes]) -> Iterable[tuple[list[float], Arrivals]]:
    """For each line, when each frame was sent, and what arrived when."""
    sent_s, arrivals = [[] for _ in lines], {line.fd: [] for line in lines}
    due_s = time.monotonic()
    for data in frames:
        for line, times_s in zip(lines, sent_s, strict=True):
            times_s.append(time.monotonic())
            line.write(data)
            due_s = max(due_s, times_s[-1] - PERIOD_S / 10) + PERIOD_S / len(lines)  # no burst after a stall of ours
            while readable := select.select(arrivals, (), (), max(0, due_s - time.monotonic()))[0]:
                for fd in readable:
                    received = os.read(fd, 4096)
                    arrivals[fd].append((time.monotonic(), received))
    return zip(sent_s, arrivals.values(), strict=True)


def round_trips_us(sent_s: list[float], arrivals: Arrivals, layout: Layout) -> np.ndarray:
    """An observation that was skipped counts until the answer to a later one."""
    answered_s, deframer = np.full(len(sent_s), np.inf), Deframer(layout.observation_bytes)
    for arrived_s, received in arrivals:
        for message in deframer.feed(received):
            if answer := Command.decode(message, layout) or Observation.decode(message, layout):
                answered_s[answer.sequence] = arrived_s
    return (np.minimum.accumulate(answered_s[::-1])[::-1] - sent_s)[WARM_UP_PERIODS:-1] * 1e6


def measure(folder: Path, network: str, seconds: float) -> tuple[bool, list[np.ndarray]]:
    observations, hidden, actions = NETWORKS[network]
    policy = make_policy(
        folder / "policy.onnx", observations=observations, hidden=hidden, actions=actions, control_period_s=PERIOD_S
    )
    layout = policy_layout(Policy.load(policy).manifest)
    frames = observation_frames(layout, WARM_UP_PERIODS + round(seconds / PERIOD_S) + 1)
    (config := folder / "config.yaml").write_text("max_missed_deadlines: 10000")
    options = ["--port", folder / "daemon", "--log-dir", folder / "log", "--config", config, "--arm"]
    with contextlib.ExitStack() as stack:
        lines = [stack.enter_context(contextlib.closing(Pty(folder / name))) for name in ("daemon", "empty")]
        stack.enter_context(running(sys.executable, "-c", EMPTY_LOOP, folder / "empty"))
        stack.enter_context(running(*SAFESTEP, "run", policy, *options))
        answer_hello(lines[0], layout)
        gc.disable()
        granted = enter_realtime(Realtime(priority=50))["priority"]
        records = exchange(lines, frames)
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return granted, [round_trips_us(*record, layout) for record in records]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--network", choices=NETWORKS, default="small")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        realtime, trips_us = measure(Path(scratch), arguments.network, arguments.seconds)
        own_us = summarise(Path(scratch, "log")).latency_us
    rows = [[*np.percentile(us, [50, 99, 99.9], method="higher"), (us > PERIOD_S * 1e6).sum()] for us in trips_us]
    with np.errstate(divide="ignore", invalid="ignore"):
        rows.append(np.divide(*rows))
    print(f"{len(trips_us[0])} periods of 1 ms, {'with' if realtime else 'WITHOUT'} real-time priority")
    headers = ["p50 µs", "p99 µs", "p99.9 µs", "missed deadlines"]
    print(tabulate(rows, headers, floatfmt=".1f", showindex=["daemon", "empty loop", "ratio"]))
    print(f"By the daemon's log, from its read to the action: p50 {own_us.p50:.0f} µs, p99 {own_us.p99:.0f} µs")
