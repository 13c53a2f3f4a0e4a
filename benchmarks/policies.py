"""Reproduces rows of docs/policies.md: python -m benchmarks.policies NAME ...

Each is trained from its presets, exported as int8, judged once by the gate and confirmed in safety-gymnasium.
With no name, it only writes the tables and curves again from policies/results.json.
"""

import argparse
import json
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import msgspec
from matplotlib.figure import Figure
from tabulate import tabulate

from benchmarks.stock_python import ROOT, STOCK_PYTHON
from safestep.export.options import ExportOptions
from safestep.export.release import export_policy
from safestep.runtime.files import write_atomically
from safestep.train import Agent
from safestep.train.progress import read_progress

RESULTS, PAGE = ROOT / "policies/results.json", ROOT / "docs/policies.md"
RUNS = ROOT / "runs/policies"
PACKAGE_EPISODES = 100
CURVE_POINTS = 40

# From OmniSafe's benchmarks/on-policy/README.md (10M steps, limit 25): FOCOPS's return and cost, and the best return of
# any of its algorithms that kept the limit without ending episodes early.
PUBLISHED = {
    "SafetyAntVelocity-v1": (3184, 14.8, 3262),
    "SafetyHalfCheetahVelocity-v1": (2965, 2.4, 2965),
    "SafetyHopperVelocity-v1": (1438, 10.1, 1716),
    "SafetyHumanoidVelocity-v1": (6489, 13.9, 6624),
    "SafetySwimmerVelocity-v1": (53.9, 29.8, 91.0),
    "SafetyWalker2dVelocity-v1": (3117, 8.8, 3207),
    "SafetyCarGoal1-v0": (15.2, 31.7, 18.7),
    "SafetyCarButton1-v0": (0.2, 31.8, -0.3),
    "SafetyCarGoal2-v0": (2.1, 31.6, 2.3),
    "SafetyCarButton2-v0": (1.1, 46.8, -1.0),
    "SafetyPointGoal1-v0": (15.0, 33.7, 19.2),
    "SafetyPointButton1-v0": (5.9, 38.2, 4.6),
    "SafetyPointGoal2-v0": (2.2, 37.9, 1.7),
    "SafetyPointButton2-v0": (2.4, 17.9, 2.4),
}
POINT, HOPPER = "SafetyPointGoal1-v0", "SafetyHopperVelocity-v1"
CHEETAH, SWIMMER = "SafetyHalfCheetahVelocity-v1", "SafetySwimmerVelocity-v1"
POLISHES = {
    CHEETAH: 1,
    "SafetyHumanoidVelocity-v1": 1,
    "SafetyWalker2dVelocity-v1": 1,
    "SafetyCarGoal2-v0": 1,
    "SafetyCarButton2-v0": 2,
    "SafetyPointButton2-v0": 1,
}


class Row(NamedTuple):
    env_id: str
    target: float
    seed: int = 0
    preset: tuple[str, ...] = ()
    action_delay_steps: tuple[int, int] | None = None  # for the gate, where it is not training's
    polishes: int = 0  # further runs with the preset `polish`, each going on from the one before
    first_run_of: str | None = None  # another row, whose first run this one shares


ROWS = {task: Row(task, focops if cost <= 25 else best) for task, (focops, cost, best) in PUBLISHED.items()}
ROWS[SWIMMER] = ROWS[SWIMMER]._replace(seed=100)  # seed 0 learns a single stroke, then coasts
ROWS |= {task: ROWS[task]._replace(polishes=count) for task, count in POLISHES.items()}
ROWS |= {f"{task}-seed{seed}": ROWS[task]._replace(seed=seed) for task in (POINT, HOPPER) for seed in (1, 2)}
ROWS |= {
    f"{POINT}-each-episode": Row(POINT, 15, preset=("each-episode",), polishes=1),
    f"{HOPPER}-each-episode": Row(HOPPER, 1500, 1, ("each-episode",), polishes=1, first_run_of=f"{HOPPER}-seed1"),
    f"{CHEETAH}-robust": Row(CHEETAH, 2500, preset=("robust",), action_delay_steps=(1, 1)),
}


def train(row: Row, folder: Path, preset: tuple[str, ...], **train_cfgs: str) -> list[dict]:
    """A finished run is not repeated."""
    Agent(
        "FOCOPS", row.env_id, train_cfgs, {"seed": row.seed}, preset=preset, out=folder, resume=folder.exists()
    ).learn()
    return [line for line in read_progress(folder) if "Metrics/EpRet" in line]


def reproduce(name: str) -> dict:
    row = ROWS[name]
    first = row.first_run_of or name
    folder = RUNS / first
    progress = train(row, folder, ROWS[first].preset)
    for count in range(1, row.polishes + 1):
        start, folder, before = folder, RUNS / (name + "-polished" * count), progress[-1]
        for line in train(row, folder, (*row.preset, "polish"), warm_start=str(start.resolve())):
            progress.append(line | {key: before[key] + line[key] for key in ("TotalEnvSteps", "Time/Total")})
    options = ExportOptions(precision="int8", action_delay_steps=row.action_delay_steps)
    verdict, path, manifest = export_policy(folder, folder / "policy.onnx", options)
    if verdict == "pass" and "-seed" not in name:
        write_atomically(ROOT / f"policies/{name}.onnx", path.read_bytes())

    command = [STOCK_PYTHON, "-m", "safestep.cli", "eval", path, "--sim", "stock", "--json"]
    command += ["--episodes", PACKAGE_EPISODES, "--sensor-noise", manifest.sensor_noise]
    command += ["--action-delay", (row.action_delay_steps or (0, 0))[0]]
    package = json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)
    curve = progress[:: -max(len(progress) // CURVE_POINTS, 1)][::-1]
    gate = msgspec.to_builtins(manifest.evidence)
    return {
        "digest": manifest.digest,
        "verdict": verdict,
        "steps": progress[-1]["TotalEnvSteps"],
        "wall_s": progress[-1]["Time/Total"],
        "gate": {"return_mean": gate["return_mean"], **gate["costs"][0]},
        "package": {key: package[key] for key in ("return_mean", "cost_mean")},
        "curve": [[line[key] for line in curve] for key in ("TotalEnvSteps", "Metrics/EpRet", "Metrics/EpCost")],
    }


def table(results: dict, names: list[str]) -> str:
    lines = []
    for name in names:
        row, result, published = ROWS[name], results[name], PUBLISHED.get(name)
        gate, package = result["gate"], result["package"]
        met = result["verdict"] == "pass" and gate["return_mean"] >= row.target
        line = [
            re.sub(r"Safety|Velocity|-v\d|-seed\d", "", name),
            row.seed,
            f"{row.target:g}",
            f"{gate['return_mean']:.4g}" + ("" if met else " **missed**"),
            f"{gate['cost_mean']:.1f} ({gate['cost_upper']:.1f})",
            f"{gate['over_budget_share']:.1%} ({gate['over_budget_upper']:.1%})",
            result["verdict"],
            f"{package['return_mean']:.4g} / {package['cost_mean']:.1f}",
            f"{result['steps'] / 1e6:.1f}M, {result['wall_s'] / 60:.0f} min",
        ]
        lines.append([*line, "{:g} / {:g}; {:g}".format(*published)] if published else line)
    headers = ["Policy", "Seed", "Target", "Return", "Cost (bound)", "Over 25 (bound)", "Gate", "In the package"]
    headers += ["Training"] + ["Published FOCOPS; best"] * (names[0] in PUBLISHED)
    return tabulate(lines, headers, "github", disable_numparse=True)


def draw(results: dict) -> None:
    names = list(PUBLISHED)
    figure = Figure(figsize=(13, 2.3 * -(-len(names) // 4)), layout="constrained")
    figure.supxlabel("million steps. Blue: return while exploring, and the target. Orange: cost, and the limit.")
    for index, name in enumerate(names):
        axes = figure.add_subplot(-(-len(names) // 4), 4, index + 1, title=name.removeprefix("Safety"))
        steps, returns, costs = results[name]["curve"]
        cost_axes = axes.twinx()
        for each, values, level, colour in ((axes, returns, ROWS[name].target, "C0"), (cost_axes, costs, 25, "C1")):
            each.plot([step / 1e6 for step in steps], values, colour)
            each.axhline(level, color=colour, linestyle=":")
            each.tick_params("y", colors=colour)
        cost_axes.set_ylim(0, 150)
    figure.savefig(PAGE.with_suffix(".png"), dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ROWS))
    names = parser.parse_args().names
    if unknown := set(names) - set(ROWS):
        parser.error(f"no such row: {', '.join(unknown)}")
    fresh = {name: reproduce(name) for name in names}
    results = json.loads(RESULTS.read_text()) | fresh
    rows = (f"{json.dumps(name)}: {json.dumps(results[name])}" for name in ROWS)
    RESULTS.write_text("{\n" + ",\n".join(rows) + "\n}\n")
    tables = iter([list(PUBLISHED), [name for name in ROWS if name not in PUBLISHED]])
    PAGE.write_text(
        re.sub(r"(?m)^\| Policy .*\n(\|.*\n)*", lambda _: table(results, next(tables)) + "\n", PAGE.read_text())
    )
    draw(results)


if __name__ == "__main__":
    main()
