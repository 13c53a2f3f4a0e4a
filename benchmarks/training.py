"""Training steps per second beside OmniSafe and the simulator alone: python -m benchmarks.training

Ours is a task's default preset, cut short, and timed as a whole command: start-up, validation and checkpoints included.
OmniSafe's is the rate that it logs itself, which leaves start-up out, at the best of the settings given.
"""

import argparse
import csv
import json
import os
import subprocess
import tempfile
from pathlib import Path

from tabulate import tabulate

from benchmarks.exporting import seconds
from benchmarks.policies import POINT, PUBLISHED
from benchmarks.stepping import task_and_bare_rates
from benchmarks.stock_python import ROOT
from safestep.sim.registry import suited_num_envs
from tests.commands import SAFESTEP

PUBLISHED_STEPS = 10_000_000
OMNISAFE_PYTHON = os.environ.get("SAFESTEP_OMNISAFE_PYTHON", ROOT / ".venv-omnisafe/bin/python")
OMNISAFE = (
    "import json, sys, omnisafe; omnisafe.Agent('FOCOPS', sys.argv[1], custom_cfgs=json.loads(sys.argv[2])).learn()"
)
TASKS = {  # our steps, and OmniSafe's
    POINT: (2_000_000, 20_000),
    "SafetyHopperVelocity-v1": (1_000_000, 200_000),
    "SafetyHalfCheetahVelocity-v1": (1_000_000, 200_000),
}


def our_rate(env_id: str, steps: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return steps / seconds(*SAFESTEP, "train", "--env-id", env_id, "--out", folder, "--total-steps", steps)


def time_to_published_return(peer_rate: float) -> str:
    """The demo's preset. Its export fails, and so ends the benchmark, unless the gate passes it at that return."""
    target, peer_s = PUBLISHED[POINT][0], PUBLISHED_STEPS / peer_rate
    with tempfile.TemporaryDirectory() as folder:
        train_s = seconds(*SAFESTEP, "train", "--env-id", POINT, "--out", folder, "--preset", "demo")
        gate_s = seconds(*SAFESTEP, "export", folder, "--out", f"{folder}/policy.onnx", "--min-return", target)
    return (
        f"To a return of {target:g} within the limit on {POINT}: {train_s:.0f} s, and {gate_s:.0f} s to export and "
        f"prove it. OmniSafe's 10M steps would take {peer_s:,.0f} s: {peer_s / train_s:.0f} times our training."
    )


def omnisafe_rate(env_id: str, steps: int, setting: str) -> float:
    envs, threads = map(int, setting.split("x"))
    with tempfile.TemporaryDirectory() as folder:
        train = {"total_steps": steps, "vector_env_nums": envs, "torch_threads": threads}
        settings = json.dumps({"train_cfgs": train, "logger_cfgs": {"log_dir": folder}})
        subprocess.run([OMNISAFE_PYTHON, "-c", OMNISAFE, env_id, settings], check=True, capture_output=True)
        with next(Path(folder).rglob("progress.csv")).open() as progress:
            return steps / sum(float(row["Time/Epoch"]) for row in csv.DictReader(progress))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env-id", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--omnisafe", nargs="+", default=["2x1", "4x1", "4x2"], metavar="ENVSxTHREADS")
    flags = parser.parse_args()
    rows = []
    for env_id in flags.env_id:
        steps, peer_steps = TASKS[env_id]
        ours = our_rate(env_id, steps)
        peer, setting = max((omnisafe_rate(env_id, peer_steps, setting), setting) for setting in flags.omnisafe)
        task, bare = task_and_bare_rates(env_id, suited_num_envs(env_id))
        rows.append([env_id, ours, peer, setting, ours / peer, task, bare, ours / bare])
        if env_id == POINT:
            print(time_to_published_return(peer), flush=True)
    headers = ["Task", "Steps/s", "OmniSafe", "at", "Times OmniSafe", "Task alone", "Bare physics", "Share of bare"]
    print(tabulate(rows, headers, "github", floatfmt=["", ",.0f", ",.0f", "", ".0f", ",.0f", ",.0f", ".0%"]))


if __name__ == "__main__":
    main()
