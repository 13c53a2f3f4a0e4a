"""The checkpoint format: tensors and plain data only, so that loading one never runs code."""

import io
import pickle
from pathlib import Path
from typing import Any

import msgspec
import torch

from safestep.runtime.errors import InputError
from safestep.runtime.files import read_bytes, write_atomically
from safestep.sim.interface import EnvInfo
from safestep.train.config import Config
from safestep.train.networks import Actor, build_actor
from safestep.train.normaliser import Normaliser, build_normaliser
from safestep.train.shipped import ActionMap, ShippedActor, TrainedPolicy

FORMAT_VERSION = 1
MAX_BYTES = 2 << 30
BEST, LAST = "checkpoints/best.pt", "checkpoints/last.pt"


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    torch.save({"format_version": FORMAT_VERSION, **state}, buffer := io.BytesIO())
    write_atomically(path, buffer.getvalue())


def read_tensors(path: Path) -> Any:
    """What `torch.save` wrote, if it is only tensors and plain data."""
    content = read_bytes(path, what="checkpoint", max_bytes=MAX_BYTES)
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is not loaded: it holds a pickled object, which could run code, or is no checkpoint"
        ) from None
    except Exception:  # torch raises whatever its zip reader or unpickler happens to hit
        raise InputError(f"{path} is damaged, cut short or not a checkpoint") from None


def find_checkpoint(path: Path) -> Path:
    """`path` itself, or a run folder's best checkpoint that held the limit, or else its last."""
    if not path.is_dir():
        return path
    for name in (BEST, LAST):
        if (path / name).exists():
            return path / name
    raise InputError(f"{path} is not a run folder: it has no {LAST}")


def read_checkpoint(path: Path) -> dict[str, Any]:
    state = read_tensors(path)
    if not isinstance(state, dict) or not isinstance(state.get("format_version"), int):
        raise InputError(f"{path} is not a safestep checkpoint")
    if (version := state["format_version"]) > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade safestep, which reads {FORMAT_VERSION}")
    return state


def weights_of(state: dict[str, Any], module: str) -> dict[str, torch.Tensor]:
    weights = state["learner"]["modules"].items()
    return {name.removeprefix(f"{module}."): value for name, value in weights if name.startswith(f"{module}.")}


def ship(actor: Actor, normaliser: Normaliser, action_map: ActionMap) -> ShippedActor:
    mean, std, clip, power = normaliser.frozen()
    return ShippedActor(mean, std, clip, actor.network, action_map, power).eval()


def load_trained(path: str | Path) -> TrainedPolicy:
    """The policy in a run folder or checkpoint."""
    path = find_checkpoint(Path(path))
    state = read_checkpoint(path)
    if state["steps"] == 0:
        raise InputError(f"{path} holds an untrained policy: the run ended before its first update")
    config, info = msgspec.convert(state["config"], Config), msgspec.convert(state["env_info"], EnvInfo)
    actor = build_actor(config.model_cfgs, info)
    actor.load_state_dict(weights_of(state, "actor"))
    normaliser = build_normaliser(config, info)
    normaliser.load_state_dict(weights_of(state, "normaliser"))
    seen = zip(info.observations, normaliser.low.tolist(), normaliser.high.tolist(), strict=True)
    observations = tuple(msgspec.structs.replace(channel, low=low, high=high) for channel, low, high in seen)
    return TrainedPolicy(
        actor=ship(actor, normaliser, ActionMap(info.actions, info.discrete, config.model_cfgs.action_gains)),
        env_options=config.env_cfgs.options,
        env_info=msgspec.structs.replace(info, observations=observations),
        cost_limits=tuple(state["cost_limits"]),
        max_over_budget_share=config.lagrange_cfgs.max_over_budget_share,
        sensor_noise=config.env_cfgs.sensor_noise,
        action_delay_steps=config.env_cfgs.action_delay_steps,
        observation_std=tuple(normaliser.variance.sqrt().tolist()),
        provenance={
            "algorithm": config.algo,
            "seed": config.seed,
            "steps": state["steps"],
            "run_steps": config.train_cfgs.total_steps,
            "epoch": state["epoch"],
            "trained_in": info.simulator,
        },
    )
