"""Core time that training adds to each step of a Gymnasium environment: python -m benchmarks.overhead

It is the difference between a long `safestep train` and a short one, workers included, less the environment's steps.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
from tabulate import tabulate

from benchmarks.stock_python import ROOT, STOCK_PYTHON, run_on_stock
from safestep.sim import own_code

EXAMPLE = f"{ROOT}/examples/floor_robot.py:FloorRobot"
STOCK_TASK = "SafetyHalfCheetahVelocity-v1"
SHORT, LONG = 32_000, 288_000


def own_us(env, steps=30_000):
    space = env.action_space
    actions = np.random.default_rng(0).uniform(space.low, space.high, (steps, *space.shape)).astype(space.dtype)
    env.reset(seed=0)
    started = time.process_time()
    for action in actions:
        if any(env.step(action)[-3:-1]):
            env.reset()
    return (time.process_time() - started) / steps * 1e6


def training_core_s(python, env_id, steps):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--env-id={env_id}", f"--out={folder}", f"--total-steps={steps}", "--validation-share=0"]
        subprocess.run([python, "-m", "safestep.cli", "train", *flags], check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main():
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
        short_s, long_s = (training_core_s(python, env_id, steps) for steps in (SHORT, LONG))
        total = (long_s - short_s) / (LONG - SHORT) * 1e6
        rows.append([name, own, total, total - own])
    print(tabulate(rows, ["Core µs a step", "Environment", "Training", "Added"], "github", floatfmt=".0f"))


if __name__ == "__main__":
    main()
