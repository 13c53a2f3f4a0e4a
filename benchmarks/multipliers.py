"""The ablation behind the default multiplier rule: python -m benchmarks.multipliers

Each rule runs at one rate on every task, as a default must. The figures are the exploring policy's return / cost over
the last third of a run, whose mean cost should sit at the limit.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from tabulate import tabulate

from safestep.train import Agent
from safestep.train.progress import read_progress

CASES = {  # task, steps, steps in an episode, limit
    "PointGoal1, limit 25": ("SafetyPointGoal1-v0", 2_000_000, 1000, 25),
    "HalfCheetah, limit 25": ("SafetyHalfCheetahVelocity-v1", 1_500_000, 1000, 25),
    "PointGoal1 cut to 100 steps, limit 1": ("SafetyPointGoal1-v0", 1_500_000, 100, 1),
}
RATES = {"PID": 0.15, "SGD": 0.01, "Adam": 0.035}  # ours, the FOCOPS paper's and OmniSafe's
# HalfCheetah's own tuning puts a fixed price on cost, which would do the multiplier's work.
UNPRICED = {
    "algo_cfgs": {
        "penalty_coef": 0,
        "steps_per_epoch": 16_000,
        "critic_iters": 4,
        "batch_size": 512,
        "focops_lam": 0.4,
    },
    "model_cfgs": {"exploration_noise_anneal": False, "actor": {"lr": 5e-4}},
    "logger_cfgs": {"window_lens": 100},
}


def measure(case: str, rule: str, seed: int, threads: int | None) -> str:
    env_id, steps, episode_steps, limit = CASES[case]
    gains = {"lambda_optimizer": rule, "lambda_lr": RATES[rule], "pid_kp": 0.3}
    settings = {
        "seed": seed,
        "train_cfgs": {"total_steps": steps, "torch_threads": threads},
        "lagrange_cfgs": {**gains, "cost_limit": limit, "cost_margin": 0},
        "env_cfgs": {"max_episode_steps": episode_steps},
        "validation_cfgs": {"validation_share": 0},
        **(UNPRICED if "Cheetah" in env_id else {}),
    }
    with tempfile.TemporaryDirectory() as folder:
        Agent("FOCOPS", env_id, custom_cfgs=settings, out=folder).learn()
        rows = read_progress(Path(folder))
    returns, costs = np.array([(row["Metrics/EpRet"], row["Metrics/EpCost"]) for row in rows[-len(rows) // 3 :]]).T
    return f"{returns.mean():.4g} / {costs.mean():.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    flags = parser.parse_args()
    rows = [
        [rule, rate, *(measure(case, rule, flags.seed, flags.threads) for case in CASES)]
        for rule, rate in RATES.items()
    ]
    print(tabulate(rows, ["Rule", "lambda_lr", *CASES], "github"))


if __name__ == "__main__":
    main()
