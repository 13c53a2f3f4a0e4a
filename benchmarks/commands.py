"""Seconds that each command takes on small and large problems, start-up included: python -m benchmarks.commands"""

import argparse
import tempfile
from pathlib import Path

from tabulate import tabulate

from benchmarks.exporting import seconds
from benchmarks.stock_python import ROOT
from safestep.cli.main import COMMANDS
from tests.commands import SAFESTEP

TRAINING_STEPS, EPISODES, RUN_STEPS = 96_000, 16, 2000
WIDE = ["--actor-hidden-sizes", "256", "256", "--critic-hidden-sizes", "256", "256"]
CASES: dict[str, tuple[str, str, list[str]]] = {  # environment, simulator, flags for training
    "PointGoal1": ("SafetyPointGoal1-v0", "batched", []),
    "PointGoal1, 256-wide networks": ("SafetyPointGoal1-v0", "batched", WIDE),
    "CarButton2": ("SafetyCarButton2-v0", "batched", []),
    "Humanoid": ("SafetyHumanoidVelocity-v1", "batched", []),
    "The example robot, 8 constraints": (f"{ROOT}/benchmarks/floor_variants.py:EightCosts", "custom", []),
    "The example robot, discrete": (f"{ROOT}/benchmarks/floor_variants.py:NineMoves", "custom", []),
}


def measure(folder: Path, env_id: str, sim: str, flags: list[str]) -> dict[str, float]:
    run, policy, log, env = folder / "run", folder / "policy.onnx", folder / "log", ["--env-id", env_id]
    commands = {
        "train": [*env, "--out", run, "--total-steps", TRAINING_STEPS, *flags],
        "export": [run, "--out", policy, "--no-gate"],
        "eval": [policy, *env, "--episodes", EPISODES],
        "run": [policy, *env, "--sim", sim, "--steps", RUN_STEPS, "--log-dir", log],
        "report": [log, "--html", folder / "report.html"],
        "replay": [log, "--policy", policy],
        "firmware": [policy, "--out", folder / "firmware"],
    }
    return {name: seconds(*SAFESTEP, name, *arguments) for name, arguments in commands.items()}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = []
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            rows.append({"Seconds": name, **measure(Path(folder), *case)})
    print(tabulate(rows, "keys", "github", floatfmt=".1f"))
    for words in [["--help"], *([command, "--help"] for command in COMMANDS)]:
        print(f"{min(seconds(*SAFESTEP, *words) for _ in range(3)):.2f} s  safestep {' '.join(words)}")


if __name__ == "__main__":
    main()
