"""Runs policy files in the built-in tasks and in safety-gymnasium, and compares their mean return and cost."""

import argparse
import json
import math
from pathlib import Path

import numpy as np
from tabulate import tabulate

from benchmarks.stock_python import run_on_stock
from safestep.runtime.policy import Policy
from safestep.sim.episodes import run_episodes
from safestep.sim.interface import EnvOptions, Purpose, Simulator, random_stream
from safestep.sim.registry import make_env, trusted_env_id

DIFFERENCE_TO_EXPOSE = 0.2
ERRORS_TO_EXPOSE = 2.8  # a test at the 5% level finds a difference of this many standard errors four times in five
ERRORS_TO_DISAGREE = 3.0  # as several policies and two measures are compared at once
LEAST_EPISODES = 96


def play(path: Path, sim: Simulator, episodes: int) -> np.ndarray:
    """Each episode's return and cost: (2, episodes)."""
    policy = Policy.load(path)
    env_id = trusted_env_id(None, policy.manifest.env_id)
    with make_env(env_id, min(episodes, 250 if sim == "batched" else 16), EnvOptions(sim=sim)) as env:
        played = run_episodes(env, policy.act_batch, episodes, random_stream(Purpose.EVALUATION))
    return np.array([played.returns, played.costs[:, 0]])


def episodes_needed(costs: np.ndarray, most: int) -> int:
    """How many of the package's slow episodes, beside these, expose the difference; with a fifth to spare."""
    if not costs.any():
        return LEAST_EPISODES
    spare_variance = (DIFFERENCE_TO_EXPOSE * costs.mean() / ERRORS_TO_EXPOSE) ** 2 - costs.var() / len(costs)
    needed = math.ceil(1.2 * costs.var() / spare_variance) if spare_variance > 0 else most
    return min(max(needed, LEAST_EPISODES), most)


def compare(path: Path, episodes: int) -> dict[str, object]:
    ours = play(path, "batched", episodes)
    stock_episodes = episodes_needed(ours[1], episodes)
    theirs = np.array(json.loads(run_on_stock("closed_loop", path, "--stock-only", "--episodes", stock_episodes)))
    row: dict[str, object] = {"Policy": path.stem, "Episodes": f"{episodes} / {stock_episodes}"}
    agree = True
    for name, samples in zip(("Return", "Cost"), zip(ours, theirs, strict=True), strict=True):
        means = [sample.mean() for sample in samples]
        errors = [sample.std(ddof=1) / math.sqrt(len(sample)) for sample in samples]
        row[name] = " / ".join(f"{mean:.2f} ± {error:.2f}" for mean, error in zip(means, errors, strict=True))
        agree &= abs(means[0] - means[1]) <= ERRORS_TO_DISAGREE * math.hypot(*errors)
    exposed = f"{ERRORS_TO_EXPOSE * math.hypot(*errors) / max(means):.0%}" if max(means) else "no cost in either"
    return row | {"Cost difference it would expose": exposed, "Agree": "yes" if agree else "NO"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policies", nargs="+", type=Path, metavar="POLICY.onnx")
    parser.add_argument("--episodes", type=int, default=1000, help="in the built-in task, and at most in the package")
    parser.add_argument("--stock-only", action="store_true", help="print the package's episodes as JSON (Python 3.10)")
    arguments = parser.parse_args()
    if arguments.stock_only:
        print(json.dumps(play(arguments.policies[0], "stock", arguments.episodes).tolist()))
        return
    rows = [compare(path.absolute(), arguments.episodes) for path in arguments.policies]
    print("Built-in / package; mean ± standard error.\n")
    print(tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True))
    raise SystemExit(any(row["Agree"] != "yes" for row in rows))


if __name__ == "__main__":
    main()
