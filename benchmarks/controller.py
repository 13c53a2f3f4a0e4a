"""Controller.step beside a bare onnxruntime call and the usual hand-written step: python -m benchmarks.controller

The three take turns in blocks of steps, so that all meet the same noise. One step in 40 has a cost.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from tabulate import tabulate

from benchmarks.link import NETWORKS
from safestep.runtime import Controller
from safestep.runtime.manifest import Constraint
from safestep.runtime.policy import onnxruntime, open_session
from tests.policy_files import make_policy

BLOCK_STEPS = 1000
LIDAR_RULES = {
    "constraints": {"cost0": {"rules": [{"channels": "obs_1*", "measure": "max", "above": 0.995}]}},
    "hard_limits": [{"channels": ["obs_0", "obs_1"], "measure": "norm", "above": 5}],
    "rate_limit": {"per_s": 10, "start": 0},
}
CASES = {  # network, constraints, discrete, config
    "60-64-64-2": ("small", 1, False, None),
    "376-512-256-128-17": ("large", 1, False, None),
    "60-64-64-2, discrete": ("small", 1, True, None),
    "60-64-64-2, 8 constraints": ("small", 8, False, None),
    "60-64-64-2, rule, hard limit, rate limit": ("small", 1, False, LIDAR_RULES),
}

Step = Callable[[np.ndarray, Any], object]


def hand_written(path: Path, size: int, log: TextIO) -> Step:
    session, mean, std = onnxruntime.InferenceSession(str(path)), np.zeros(size), np.ones(size)

    def step(observation: np.ndarray, cost: Any) -> None:
        normalised = np.clip((observation - mean) / std, -5, 5).astype(np.float32)
        action = np.clip(session.run(None, {"observation": normalised[None]})[0][0], -1, 1)
        line = {"time": time.time(), "observation": observation.tolist(), "action": action.tolist(), "cost": cost}
        log.write(json.dumps(line) + "\n")

    return step


def bare(path: Path) -> Step:
    session = open_session(path.read_bytes(), str(path), "cpu")
    return lambda observation, cost: session.run(None, {"observation": observation[None]})


def time_block_us(step: Step, inputs: list[tuple[np.ndarray, Any]]) -> np.ndarray:
    times_ns = []
    for observation, cost in inputs:
        began_ns = time.perf_counter_ns()
        step(observation, cost)
        times_ns.append(time.perf_counter_ns() - began_ns)
    return np.array(times_ns) / 1000


def measure(
    folder: Path, network: str, constraints: int, discrete: bool, config: dict | None, blocks: int
) -> list[float]:
    size, hidden, actions = NETWORKS[network]
    limits = [Constraint(name=f"cost{i}", limit=50, stop_limit=1e6, horizon_steps=1000) for i in range(constraints)]
    shape = {"observations": size, "hidden": hidden, "actions": actions, "discrete": discrete}
    path = make_policy(folder / "policy.onnx", constraints=limits, **shape)
    rng = np.random.default_rng(0)
    costs = (rng.random((BLOCK_STEPS, constraints)) < 0.025 / constraints).astype(float).squeeze().tolist()
    inputs = list(zip(rng.uniform(-1, 1, (BLOCK_STEPS, size)).astype(np.float32), costs, strict=True))
    with Controller(path, folder / "log", config=config) as controller, (folder / "log.jsonl").open("w") as log:
        controller.arm()
        steps = (controller.step, bare(path), hand_written(path, size, log))
        times_us = []
        for _ in range(blocks):
            times_us.append([time_block_us(step, inputs) for step in steps])
            time.sleep(0.06)  # onnxruntime's default threads spin on after the hand-written block
        assert controller.state == "running" and not controller.status()["dropped_records"]
    (ours, plain, usual), (ours_p99, _, usual_p99) = np.percentile(times_us, [50, 99], axis=(0, 2))
    return [ours, ours_p99, plain, ours - plain, usual, usual_p99, ours / usual, ours_p99 / usual_p99]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=30, help=f"of {BLOCK_STEPS} steps")
    arguments = parser.parse_args()
    rows = []
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            rows.append([name, *measure(Path(scratch), *case, arguments.blocks)])
    headings = ["µs", "ours p50", "p99", "bare p50", "ours - bare", "by hand p50", "p99", "p50 ratio", "p99 ratio"]
    print(tabulate(rows, headings, floatfmt=["", *[".1f"] * 6, ".2f", ".2f"]))
