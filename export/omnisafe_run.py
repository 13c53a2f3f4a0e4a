"""Reads the policy of an OmniSafe 0.5 run, without OmniSafe."""

import math
import re
from pathlib import Path
from typing import Any

import msgspec
import torch

from safestep.export.evaluation import check_shape
from safestep.export.options import ExportOptions
from safestep.runtime.errors import InputError
from safestep.runtime.manifest import Channel
from safestep.runtime.settings import read_yaml
from safestep.sim.interface import EnvInfo, EnvOptions
from safestep.sim.registry import make_env, trusted_env_id
from safestep.train.checkpoint import read_tensors
from safestep.train.networks import ACTIVATIONS, mlp
from safestep.train.shipped import ActionMap, ShippedActor, TrainedPolicy

SAFETY_GYMNASIUM_LIMIT = 25.0

_EPOCH_FILE = re.compile(r"epoch-(\d+)\.pt")
_DRAWING_OPTIONS = {"render_mode", "width", "height", "camera_id", "camera_name"}


class _Network(msgspec.Struct):
    activation: str


class _Models(msgspec.Struct):
    actor_type: str = "none"
    actor: _Network | None = None


class _Limit(msgspec.Struct):
    cost_limit: float | None = None


class _Algorithm(_Limit):
    obs_normalize: bool = False
    steps_per_epoch: int = 0


class _Config(msgspec.Struct):
    """The part of config.json that decides what the policy does."""

    algo: str
    env_id: str
    seed: int
    algo_cfgs: _Algorithm
    model_cfgs: _Models = msgspec.field(default_factory=_Models)
    lagrange_cfgs: _Limit = msgspec.field(default_factory=_Limit)
    env_cfgs: dict[str, Any] | None = None


def is_omnisafe(path: Path) -> bool:
    if path.is_dir():
        return path.name == "torch_save" or any((path / name).exists() for name in ("torch_save", "config.json"))
    state = read_tensors(path)
    return isinstance(state, dict) and "format_version" not in state and ("pi" in state or "torch_save" in path.parts)


def import_omnisafe(path: Path, options: ExportOptions) -> TrainedPolicy:
    checkpoint = _latest_epoch(path) if path.is_dir() else path
    state = read_tensors(checkpoint)
    config = _read_config(checkpoint)
    epoch = int(match[1]) if (match := _EPOCH_FILE.fullmatch(checkpoint.name)) else None
    if epoch == 0:
        raise InputError(f"{checkpoint} is the untrained policy that OmniSafe saves first: export a later epoch")
    try:
        network = _network(state["pi"], config)
        sizes = network[0].in_features, network[-1].out_features
        normaliser = _normaliser(state, config, sizes[0], checkpoint)
        spread = state["obs_normalizer"]["_var"].sqrt().tolist() if "obs_normalizer" in state else []
    except (KeyError, IndexError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"{checkpoint} does not hold the Gaussian actor that its config describes: {error}") from None
    info = _with_bounds(_environment(config, options, *sizes), options.action_bounds)
    limit = _cost_limit(config)
    provenance: dict[str, str | int | float] = {"algorithm": config.algo, "seed": config.seed, "trainer": "OmniSafe"}
    return TrainedPolicy(
        actor=ShippedActor(*normaliser, network, ActionMap(info.actions, discrete=False)).eval(),
        env_options=EnvOptions(),
        env_info=info,
        cost_limits=(limit if len(info.cost_names) == 1 else math.nan,) * len(info.cost_names),
        max_over_budget_share=None,
        observation_std=tuple(spread),
        sensor_noise=0.0,
        action_delay_steps=(0, 0),
        provenance=provenance | ({"epoch": epoch, "steps": epoch * config.algo_cfgs.steps_per_epoch} if epoch else {}),
    )


def _latest_epoch(run: Path) -> Path:
    files = [*run.glob("torch_save/epoch-*.pt"), *run.glob("epoch-*.pt")]
    epochs = {int(match[1]): file for file in files if (match := _EPOCH_FILE.fullmatch(file.name))}
    if not epochs:
        raise InputError(f"{run} looks like an OmniSafe run, but has no torch_save/epoch-N.pt")
    return epochs[max(epochs)]


def _read_config(checkpoint: Path) -> _Config:
    folder = checkpoint.absolute().parent
    if not (path := (folder.parent if folder.name == "torch_save" else folder) / "config.json").exists():
        raise InputError(f"{checkpoint} does not say its activation or task: put its run's config.json beside it")
    try:
        config = msgspec.convert(read_yaml(path), _Config, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not an OmniSafe run's config: {error}") from None
    if "Saute" in config.algo or "Simmer" in config.algo:
        raise InputError(
            f"{config.algo} adds a safety state to each observation, which safestep cannot reproduce on a robot"
        )
    if config.model_cfgs.actor_type != "gaussian_learning":
        raise InputError(
            f"this {config.algo} run has actor type {config.model_cfgs.actor_type!r}; "
            "safestep imports only 'gaussian_learning', the actor of OmniSafe's on-policy algorithms"
        )
    if config.model_cfgs.actor is None or config.model_cfgs.actor.activation not in ACTIVATIONS:
        raise InputError(f"{path}: model_cfgs.actor.activation must be one of {', '.join(ACTIVATIONS)}")
    return config


def _network(actor: dict[str, torch.Tensor], config: _Config) -> Any:
    weights = {name.removeprefix("mean."): values for name, values in actor.items() if name != "log_std"}
    shapes = [weights[f"{index}.weight"].shape for index in range(0, len(weights), 2)]
    assert config.model_cfgs.actor
    network = mlp([shapes[0][1], *(shape[0] for shape in shapes)], config.model_cfgs.actor.activation)
    network.load_state_dict(weights)
    return network


def _normaliser(state: Any, config: _Config, inputs: int, path: Path) -> tuple[torch.Tensor, torch.Tensor, float]:
    if not config.algo_cfgs.obs_normalize and "obs_normalizer" not in state:
        return torch.zeros(inputs), torch.ones(inputs), math.inf
    saved = state["obs_normalizer"]
    if saved["_count"] <= 1:
        raise InputError(f"{path} is untrained, like OmniSafe's epoch 0: its normaliser has seen no observations")
    if len(saved["_clip"].unique()) > 1:
        raise InputError(f"{path} clips each observation differently, which safestep cannot reproduce")
    return saved["_mean"].reshape(inputs), saved["_std"].reshape(inputs), float(saved["_clip"].max())


def _environment(config: _Config, options: ExportOptions, inputs: int, outputs: int) -> EnvInfo:
    """From the task where it can be built here, and else from the flags."""
    try:
        if options.env_id is None and (changed := sorted(set(config.env_cfgs or ()) - _DRAWING_OPTIONS)):
            raise InputError(f"the run changes its task with env_cfgs ({', '.join(changed)}), which safestep cannot")
        with make_env(trusted_env_id(options.env_id, config.env_id), 1, options.env) as env:
            info = env.info
    except InputError as error:
        period_s, horizon = options.env.control_period_s, options.env.max_episode_steps
        if options.needs_simulator or options.env_id or not (period_s and horizon and options.action_bounds):
            raise InputError(
                f"{error}\nName an environment for this run with --env-id, or export without one: "
                "--no-gate --action-bounds=LOW,HIGH --control-period-s S --max-episode-steps N"
            ) from None
        return EnvInfo(
            env_id=config.env_id,
            sim="custom",
            simulator="",
            observations=tuple(Channel(f"observation_{i}", "", -math.inf, math.inf) for i in range(inputs)),
            actions=tuple(Channel(f"action_{i}", "", -math.inf, math.inf) for i in range(outputs)),
            max_step_costs=None,
            horizon_steps=horizon,
            control_period_s=period_s,
        )
    check_shape(info, inputs, outputs, discrete=False)
    return info


def _with_bounds(info: EnvInfo, bounds: tuple[float, ...] | None) -> EnvInfo:
    if bounds is None:
        return info
    bounds = bounds * len(info.actions) if len(bounds) == 2 else bounds
    pairs = list(zip(bounds[::2], bounds[1::2], strict=False))
    if len(bounds) != 2 * len(info.actions) or any(low >= high for low, high in pairs):
        raise InputError(f"--action-bounds takes LOW,HIGH with LOW < HIGH, once or {len(info.actions)} times")
    actions = (Channel(action.name, action.unit, *pair) for action, pair in zip(info.actions, pairs, strict=True))
    return msgspec.structs.replace(info, actions=tuple(actions))


def _cost_limit(config: _Config) -> float:
    """The run's, or else the task's; NaN if neither has one. IPO has both fields, and reads the first."""
    of_task = SAFETY_GYMNASIUM_LIMIT if config.env_id.startswith("Safety") else math.nan
    limits = (config.algo_cfgs.cost_limit, config.lagrange_cfgs.cost_limit, of_task)
    return next(limit for limit in limits if limit is not None)
