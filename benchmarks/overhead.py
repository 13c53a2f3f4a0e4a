"""Core time that training adds to each step of a Gymnasium environment: python -m benchmarks.overhead

It is the difference between a long `safestep train` and a short one, workers included, less the environment's steps.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from benchmarks.floor_variants import EXAMPLE
from benchmarks.stock_python import STOCK_PYTHON, run_on_stock
from safestep.sim import own_code
from safestep.train.progress import read_progress

STOCK_TASK = "SafetyHalfCheetahVelocity-v1"
SHORT, LONG = 32_000, 288_000


def own_us(env: Any, steps: int = 30_000) -> float:
    space = env.action_space
    actions = np.random.default_rng(0).uniform(space.low, space.high, (steps, *space.shape)).astype(space.dtype)
    env.reset(seed=0)
    started = time.process_time()
    for action in actions:
        if any(env.step(action)[-3:-1]):
            env.reset()
    return (time.process_time() - started) / steps * 1e6


def train(python: str | Path, env_id: str, steps: int, *more_flags: str) -> tuple[float, list[dict]]:
    """The run's core seconds, and its progress."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--env-id={env_id}", f"--out={folder}", f"--total-steps={steps}", "--validation-share=0", *more_flags]
        subprocess.run([python, "-m", "safestep.cli", "train", *flags], check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, read_progress(Path(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--package-only", action="store_true", help="print only the package's µs (Python 3.10)")
    if parser.parse_args().package_only:
        import safety_gymnasium

        print(own_us(safety_gymnasium.make(STOCK_TASK)))
        return
    cases = [
        ("examples/floor_robot.py", sys.executable, EXAMPLE, own_us(own_code.load(EXAMPLE))),
        (f"{STOCK_TASK}, stock", STOCK_PYTHON, STOCK_TASK, float(run_on_stock("overhead", "--package-only"))),
    ]
    rows = []
    for name, python, env_id, own in cases:
        short_s, long_s = (train(python, env_id, steps)[0] for steps in (SHORT, LONG))
        total = (long_s - short_s) / (LONG - SHORT) * 1e6
        epochs = train(python, env_id, 3 * SHORT, "--torch-threads=1")[1]  # on one thread, wall time is core time
        steps = epochs[-1]["TotalEnvSteps"] - epochs[0]["TotalEnvSteps"]
        rollout, update = (sum(epoch[f"Time/{part}"] for epoch in epochs[1:]) / steps for part in ("Rollout", "Update"))
        rows.append([name, own, total, total - own, rollout * 1e6 - own, update * 1e6])
    headers = ["Core µs a step", "Environment", "Training", "Added", "On one thread: collecting", "updating"]
    print(tabulate(rows, headers, "github", floatfmt=".0f"))


if __name__ == "__main__":
    main()
