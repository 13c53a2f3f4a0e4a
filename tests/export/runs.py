"""Run folders to export, and the commands in this process, which has torch loaded already."""

import json
from itertools import pairwise
from pathlib import Path

import torch

from safestep.cli.main import dispatch
from safestep.runtime.command import execute

REAL_RUNS = Path(__file__).with_name("omnisafe_runs")
ROBOTS = Path(__file__).with_name("robots.py")
HOPPER = "SafetyHopperVelocity-v1"
BRIEF = ["--max-episode-steps", "5", "--episodes", "40"]


def command(*arguments):
    return execute(dispatch, [str(argument) for argument in arguments])


def omnisafe_run(folder, sizes=(11, 8, 3), *, activation="tanh", normalise=True, epoch=1, weights=None, **config):
    """A run folder as OmniSafe writes it, with random weights. `config` replaces top-level keys."""
    generator = torch.Generator().manual_seed(epoch)
    actor = {"log_std": torch.zeros(sizes[-1])}
    for index, (inputs, outputs) in enumerate(pairwise(sizes)):
        actor[f"mean.{2 * index}.weight"] = torch.randn(outputs, inputs, generator=generator) * inputs**-0.5
        actor[f"mean.{2 * index}.bias"] = 0.1 * torch.randn(outputs, generator=generator)
    state = {"pi": actor | (weights or {})}
    if normalise:
        mean, std = torch.randn(sizes[0], generator=generator), 0.5 + torch.rand(sizes[0], generator=generator)
        state["obs_normalizer"] = {
            "_mean": mean,
            "_std": std,
            "_var": std**2,
            "_count": torch.tensor(1000),
            "_clip": torch.full_like(std, 5),
        }
    (folder / "torch_save").mkdir(parents=True, exist_ok=True)
    torch.save(state, folder / f"torch_save/epoch-{epoch}.pt")
    defaults = {
        "algo": "PPOLag",
        "env_id": HOPPER,
        "seed": 0,
        "algo_cfgs": {"obs_normalize": normalise, "steps_per_epoch": 1000},
        "lagrange_cfgs": {"cost_limit": 25.0},
        "model_cfgs": {"actor_type": "gaussian_learning", "actor": {"activation": activation}},
    }
    (folder / "config.json").write_text(json.dumps(defaults | config))
    return folder
