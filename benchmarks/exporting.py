"""Seconds that export, its gate and inspect take, each beside the least that the job needs."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

from safestep.export.evaluation import CLEAN, Testbed
from safestep.runtime import Policy
from safestep.sim.interface import EnvOptions
from safestep.sim.registry import make_env
from tests.commands import SAFESTEP
from tests.export.runs import REAL_RUNS, omnisafe_run

# What people do by hand: torch's exporter, then onnxruntime's quantizer. It checks nothing.
USUAL_EXPORT = """
import sys, torch
from itertools import pairwise
from onnxruntime.quantization import quantize_dynamic
sizes = list(map(int, sys.argv[2:]))
actor = torch.nn.Sequential(*(part for pair in pairwise(sizes) for part in (torch.nn.Linear(*pair), torch.nn.Tanh())))
torch.onnx.export(actor, (torch.zeros(1, sizes[0]),), sys.argv[1], dynamo=False)
quantize_dynamic(sys.argv[1], sys.argv[1])
"""
BARE_LOAD = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"
SMALL, LARGE = (60, 64, 64, 2), (376, 512, 256, 128, 17)

Row = tuple[str, float, str, float]


def seconds(*command: object, exit_codes: tuple[int, ...] = (0,)) -> float:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode not in exit_codes:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start


def without_gate(run: Path, sizes: tuple[int, ...], out: Path) -> list[Row]:
    shape, python = "-".join(map(str, sizes)), [sys.executable, "-c"]
    usual_s = seconds(*python, USUAL_EXPORT, out, *sizes)
    export_s = seconds(*SAFESTEP, "export", run, "--out", out, "--no-gate")
    inspect_s = min(seconds(*SAFESTEP, "inspect", out) for _ in range(5))
    bare_s = min(seconds(*python, BARE_LOAD, out) for _ in range(5))
    return [
        (f"export --no-gate, {shape}", export_s, "torch.onnx.export and quantize_dynamic", usual_s),
        (f"inspect, {shape}", inspect_s, "loading the file in onnxruntime", bare_s),
    ]


def episodes_beside_stepping(path: Path) -> Row:
    """The simulator alone replays the policy's actions, so that both runs meet the same contacts."""
    policy, envs, actions = Policy.load(path), 250, []
    act_batch = policy.act_batch
    policy.act_batch = lambda rows: actions.append(act_batch(rows)) or actions[-1]
    start = time.perf_counter()
    Testbed(policy.manifest.env_id, EnvOptions()).run(policy, envs, np.random.default_rng(0), CLEAN, "episodes")
    middle = time.perf_counter()
    with make_env(policy.manifest.env_id, envs) as env:
        env.reset(np.random.default_rng(0))
        for action in actions:
            env.step(action)
    return f"{envs} of the gate's episodes", middle - start, "the simulator alone", time.perf_counter() - middle


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, point_goal = Path(name), REAL_RUNS / "point-goal1"
        humanoid = omnisafe_run(folder / "humanoid", LARGE, env_id="SafetyHumanoidVelocity-v1")
        rows = without_gate(point_goal, SMALL, folder / "small.onnx")
        rows += without_gate(humanoid, LARGE, folder / "large.onnx")
        rows.append(episodes_beside_stepping(folder / "small.onnx"))
        whole_s = seconds(*SAFESTEP, "export", point_goal, "--out", folder / "gated.onnx", exit_codes=(3,))
        rows.append(("export of PointGoal1 at its slowest: int8 fails, then fp32", whole_s, "the target", 90.0))
    table = [(*row, row[1] / row[3]) for row in rows]
    print(tabulate(table, ["safestep", "s", "Beside", "s", "Ratio"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
