"""Compares the built-in tasks with safety-gymnasium: step by step from the same state, and layouts in distribution."""

import argparse
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import ks_2samp
from tabulate import tabulate

from benchmarks.stock_python import run_on_stock
from benchmarks.task_features import layout_features
from safestep.sim.registry import BUILT_IN_IDS, make_env
from safestep.sim.tasks.base import ALL

Trace = Mapping[str, np.ndarray]
OUR_DRAWS = 1000


class StepAgreement(NamedTuple):
    errors: np.ndarray  # at each step, the largest over the observation and the reward
    steady: np.ndarray  # whether the same geoms touched throughout the step
    same_outcome: np.ndarray  # cost and termination


def read_trace(folder: Path, env_id: str) -> Trace:
    with np.load(folder / f"{env_id}.npz") as file:
        return dict(file)


def compare_steps(env_id: str, trace: Trace) -> StepAgreement:
    env: Any = make_env(env_id, 1)
    env.reset(np.random.default_rng(0))
    columns = {name: column for name, column in trace.items() if "/" not in name and name != "next_goals"}
    errors, same_outcome = [], []
    for values in zip(*columns.values(), strict=True):
        step = dict(zip(columns, values, strict=True))
        _set_state(env, step)
        outcome = env.advance(step["action"][None])
        env.steps += 1
        if step["arrived"]:  # the one random draw in a step
            env.places[:, env.arena.columns("goal")] = step["next_goal"]
        differences = np.append(env.observe(ALL)[0] - step["observation"], outcome.reward - step["reward"])
        errors.append(np.abs(differences).max())
        same_outcome.append(outcome.unsafe[0] == step["cost"] and outcome.terminated[0] == step["terminated"])
    return StepAgreement(np.array(errors), ~trace["contacts_changed"], np.array(same_outcome))


def compare_layouts(env_id: str, trace: Trace) -> dict[str, float]:
    """For each feature of the starting state and of a re-placed goal, the p-value of a Kolmogorov-Smirnov test."""
    env: Any = make_env(env_id, OUR_DRAWS, threads=1)
    env.reset(np.random.default_rng(0))
    theirs = _section(trace, "start/")
    ours = _starting_features(env, list(theirs))
    if "next_goals" in trace:
        _set_state(env, _section(trace, "frozen/") | {"first": True})
        column = env.arena.columns("goal").start
        others = np.append(np.delete(env.places[0], column), env.world.place[0])
        env.move_goal(np.arange(OUR_DRAWS))
        ours |= _goal_features(env.places[:, column].astype(np.complex64), others)
        theirs |= _goal_features(trace["next_goals"], others)
    return {name: ks_2samp(np.float32(ours[name]), np.float32(theirs[name]), method="asymp").pvalue for name in theirs}


def _section(trace: Trace, prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): values for name, values in trace.items() if name.startswith(prefix)}


def _set_state(env: Any, step: Mapping[str, Any]) -> None:
    """Take the package's state, but keep our own count of a button's pause, and of which objects have settled."""
    live = env.state()
    if "physics" in live:
        live |= {"qpos": env.qpos, "qvel": env.qvel, "warm_start": env.batch.qacc_warmstart}
    for name in live.keys() & step.keys():
        live[name][:] = step[name]
    if step["first"] and "unsettled" in live:
        live["unsettled"][:] = True
    if step["first"] and "pause_ends" in live:
        live["pause_ends"][:] = env.steps + step["pause_steps"]


def _starting_features(env: Any, names: list[str]) -> dict[str, np.ndarray]:
    if not hasattr(env, "world"):
        return {name: env.observe(ALL)[:, int(name)] for name in names}
    world = env.world
    headings = np.arctan2(world.rotation[:, 0, 1, 0], world.rotation[:, 0, 0, 0])
    kinds = {objects.kind: env.places[:, env.arena.columns(objects.kind)] for objects in env.arena.objects}
    rows = [
        layout_features(robot, heading, {kind: places[row] for kind, places in kinds.items()}, turns)
        for row, (robot, heading, turns) in enumerate(
            zip(world.place, headings, world.loose_home[..., 3:], strict=True)
        )
    ]
    return {name: np.array([row[name] for row in rows]) for name in names}


def _goal_features(goals: np.ndarray, others: np.ndarray) -> dict[str, np.ndarray]:
    gaps = np.abs(goals[:, None] - others)
    return {
        "next goal x": goals.real,
        "next goal y": goals.imag,
        "next goal extent": np.maximum(np.abs(goals.real), np.abs(goals.imag)),
        "next goal to robot": gaps[:, -1],
        "next goal to nearest": gaps.min(axis=1),
    }


def _row(env_id: str, trace: Trace) -> dict[str, object]:
    errors, steady, same_outcome = compare_steps(env_id, trace)
    p_values = compare_layouts(env_id, trace)
    return {
        "Task": env_id.removeprefix("Safety").partition("-")[0],
        "Steps": len(errors),
        "Cost / touch / goal": " / ".join(str(int(trace[event].sum())) for event in ("cost", "touched", "arrived")),
        "No touch: within 1e-6": f"{np.mean(errors[~trace['touched']] <= 1e-6):.2%}",
        "Steady: over 1e-6": f"{np.sum(errors[steady] > 1e-6)} of {steady.sum()}",
        "All: within 1e-2": f"{np.mean(errors <= 1e-2):.2%}",
        "Same cost and end": f"{same_outcome.mean():.2%}",
        "Layouts: least p (tests)": f"{min(p_values.values()):.3f} ({len(p_values)})",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env-id", nargs="+", default=BUILT_IN_IDS)
    parser.add_argument("--traces", type=Path, help="from benchmarks.record_traces (default: record afresh)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.traces or Path(scratch)
        if not arguments.traces:
            run_on_stock(
                "record_traces", folder, "--steps", 3000, "--draws", 300, "--seed", 1, "--env-id", *arguments.env_id
            )
        rows = [_row(env_id, read_trace(folder, env_id)) for env_id in arguments.env_id]
    print(tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
