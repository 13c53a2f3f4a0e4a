"""Each built-in task's steps per second, beside bare `mujoco.batch` and safety-gymnasium."""

import argparse
import time
from typing import Any

import numpy as np
from tabulate import tabulate

from benchmarks.stock_python import run_on_stock
from safestep.sim.registry import BUILT_IN_IDS, make_env, suited_num_envs

ACTION_HOLD_STEPS = 10  # so that robots get somewhere, and run into things


def task_and_bare_rates(env_id: str, num_envs: int) -> tuple[float, float]:
    """Over an episode's length, resets included. The bare scene holds every object, and steps from the same states."""
    env: Any = make_env(env_id, num_envs)
    rng, bound = np.random.default_rng(0), env.info.actions[0].high
    env.reset(rng)
    step_bare = _bare_navigation(env) if hasattr(env, "world") else _bare_velocity(env)
    task_s, bare_s = [], []
    for step in range(env.info.horizon_steps):
        if step % ACTION_HOLD_STEPS == 0:
            action = rng.uniform(-bound, bound, (num_envs, len(env.info.actions)))
        if step % 7 == 0:
            bare_s.append(step_bare(action))
        task_s.append(_seconds(env.step, action))
    return num_envs / np.mean(task_s), num_envs / np.mean(bare_s)


def _bare_velocity(env: Any) -> Any:
    batch = type(env.batch)(env.model, env.num_envs)

    def step(action: np.ndarray) -> float:
        batch.state[:], batch.ctrl = env.batch.state, action
        return _seconds(batch.step, None, env.walker.substeps)

    return step


def _bare_navigation(env: Any) -> Any:
    import mujoco

    from safestep.sim.tasks.world import SUBSTEPS

    def step(action: np.ndarray) -> float:
        scene = env.world.whole_scene()
        scene.ctrl = action
        return _seconds(scene.step, None, SUBSTEPS, mujoco.mjtStage.mjSTAGE_ACC)

    return step


def package_rate(env_id: str) -> float:
    """One process of the package as it is published, over 1,000 steps with their resets."""
    import safety_gymnasium

    env = safety_gymnasium.make(env_id)
    env.action_space.seed(0)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(1000 // ACTION_HOLD_STEPS)]
    start = time.perf_counter()
    for action in np.repeat(actions, ACTION_HOLD_STEPS, axis=0):
        if any(env.step(action)[3:5]):
            env.reset()
    return 1000 / (time.perf_counter() - start)


def _seconds(function: Any, *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env-id", nargs="+", default=BUILT_IN_IDS)
    parser.add_argument("--num-envs", type=int, help="default: as many as training uses")
    parser.add_argument("--package-only", action="store_true", help="print only the package's rates (Python 3.10)")
    arguments = parser.parse_args()
    if arguments.package_only:
        print(*map(package_rate, arguments.env_id))
        return
    package_rates = map(float, run_on_stock("stepping", "--package-only", "--env-id", *arguments.env_id).split())
    rows = []
    for env_id, package in zip(arguments.env_id, package_rates, strict=True):
        task, bare = task_and_bare_rates(env_id, arguments.num_envs or suited_num_envs(env_id))
        rows.append([env_id, task, bare, task / bare, package, task / package])
    headers = ["Task", "Steps/s", "Bare scene", "Share of bare", "Package, one process", "Times the package"]
    print(tabulate(rows, headers, tablefmt="github", floatfmt=["", ",.0f", ",.0f", ".0%", ",.0f", ".0f"]))


if __name__ == "__main__":
    main()
