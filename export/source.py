"""From a run on disk and the user's flags to an actor, a draft of its manifest, and observations to check it on."""

import math
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import torch

from safestep.export.evaluation import Testbed, check_fit
from safestep.export.labels import relabel
from safestep.export.omnisafe_run import import_omnisafe, is_omnisafe
from safestep.export.options import ExportOptions
from safestep.export.policy_file import shortest
from safestep.runtime.errors import InputError, suggest
from safestep.runtime.manifest import Channel, Constraint, Manifest
from safestep.sim.interface import BatchEnv, EnvInfo, Purpose, random_stream
from safestep.sim.own_code import public_id
from safestep.sim.registry import make_env
from safestep.train.checkpoint import load_trained
from safestep.train.shipped import ShippedActor, TrainedPolicy

_ROLLOUT_ENVS, _ROLLOUT_STEPS = 8, 500


class Source(NamedTuple):
    actor: ShippedActor
    manifest: Manifest
    testbed: Testbed
    observations: np.ndarray


def load_source(run: Path, options: ExportOptions) -> Source:
    trained = _load(run, options)
    if not all(values.isfinite().all() for values in trained.actor.state_dict().values()):
        raise InputError("the actor holds NaN or infinity, so its training diverged: export an earlier checkpoint")
    flags = {name: value for name, value in msgspec.structs.asdict(options.env).items() if value is not None}
    testbed = Testbed(options.env_id or trained.env_info.env_id, msgspec.structs.replace(trained.env_options, **flags))
    info, observations = _sample(trained, testbed, options.needs_simulator or bool(flags or options.env_id))
    if options.gate and info.max_step_costs is None:
        raise InputError("the gate's bound needs the largest cost that one step can have: give it with --max-step-cost")
    testbed = testbed._replace(env_id=info.env_id)  # in its exact spelling
    if options.channels:
        info = relabel(info, options.channels)
    return Source(trained.actor, _draft(trained, info, observations, options), testbed, observations)


def _load(run: Path, options: ExportOptions) -> TrainedPolicy:
    if not run.exists():
        raise InputError(f"there is no run folder or checkpoint at {run}")
    if is_omnisafe(run):
        return import_omnisafe(run, options)
    if inner := sorted(run.glob("*/torch_save")):
        raise InputError(f"{run} holds {len(inner)} OmniSafe runs: name one, such as {inner[-1].parent}")
    if options.action_bounds:
        raise InputError("--action-bounds is for OmniSafe runs; a safestep run keeps the bounds it was trained with")
    return load_trained(run)


def _sample(trained: TrainedPolicy, testbed: Testbed, needs_simulator: bool) -> tuple[EnvInfo, np.ndarray]:
    """The environment as it is today, with the run's channels, and observations that the actor meets there."""
    saved, rng = trained.env_info, random_stream(Purpose.VALIDATION)
    try:
        env = make_env(testbed.env_id, _ROLLOUT_ENVS, testbed.options) if saved.simulator else None
    except InputError:
        if needs_simulator:
            raise
        env = None
    if env is None:
        print(f"{public_id(saved.env_id)} cannot be run here, so observations are drawn from the normaliser.\n")
        draws = rng.standard_normal((_ROLLOUT_ENVS * _ROLLOUT_STEPS, len(saved.observations)), np.float32)
        low, high = np.array([(channel.low, channel.high) for channel in saved.observations], np.float32).T
        return saved, (trained.actor.mean.numpy() + trained.actor.std.numpy() * draws).clip(low, high)
    with env:
        check_fit(env.info, saved)
        info = msgspec.structs.replace(env.info, observations=saved.observations, actions=saved.actions)
        return info, _roll_out(trained.actor, env, rng)


def _roll_out(actor: ShippedActor, env: BatchEnv, rng: np.random.Generator) -> np.ndarray:
    seen = [env.reset(rng)]
    for _ in range(_ROLLOUT_STEPS - 1):
        seen.append(env.step(actor.act(seen[-1])).observation)
    return np.concatenate(seen)


def _draft(trained: TrainedPolicy, info: EnvInfo, observations: np.ndarray, options: ExportOptions) -> Manifest:
    actor, share = trained.actor, options.max_over_budget_share
    normalised = math.isfinite(actor.clip)
    mean, std = (actor.mean.numpy(), actor.std.numpy()) if normalised else (observations.mean(0), observations.std(0))
    limits = _cost_limits(dict(zip(trained.env_info.cost_names, trained.cost_limits, strict=True)), options)
    largest = dict(zip(info.cost_names, info.max_step_costs or (), strict=False))
    return Manifest(
        env_id=public_id(info.env_id),
        control_period_s=info.control_period_s,
        observations=_with_ranges(info.observations, np.vstack([observations, mean - 3 * std, mean + 3 * std])),
        observation_std=shortest(np.array(trained.observation_std or std)),
        actions=info.actions,
        discrete=info.discrete,
        constraints=tuple(
            Constraint(
                name=name,
                limit=limit,
                stop_limit=limit,
                horizon_steps=info.horizon_steps,
                max_step_cost=largest.get(name),
            )
            for name, limit in limits.items()
        ),
        sensor_noise=trained.sensor_noise,
        action_delay_steps=trained.action_delay_steps,
        precision="fp32",
        provenance=trained.provenance | {"exported_by": f"safestep {version('safestep')}, torch {torch.__version__}"},
        golden=(),
        golden_tolerance=0,
        min_return=options.min_return,
        max_over_budget_share=trained.max_over_budget_share if share is None else share,
    )


def _with_ranges(channels: tuple[Channel, ...], seen: np.ndarray) -> tuple[Channel, ...]:
    """Where the run recorded no range, what was `seen` stands in for it."""
    ranges = np.array([(channel.low, channel.high) for channel in channels])
    ranges = np.where(np.isfinite(ranges), ranges, np.stack([seen.min(axis=0), seen.max(axis=0)], axis=1))
    return tuple(Channel(each.name, each.unit, *shortest(ends)) for each, ends in zip(channels, ranges, strict=True))


def _cost_limits(saved: dict[str, float], options: ExportOptions) -> dict[str, float]:
    given, limits = options.cost_limit, dict(saved)
    if given is not None and not isinstance(given, dict):
        if len(saved) > 1:
            raise InputError(f"say which limit you mean: --cost-limit {','.join(f'{name}=D' for name in saved)}")
        given = dict.fromkeys(saved, given)
    names = {name.lower(): name for name in saved}
    for name, limit in (given or {}).items():
        if name.lower() not in names:
            raise InputError(f"--cost-limit: the policy has no constraint {name!r}.{suggest(name, saved)}")
        limits[names[name.lower()]] = limit
    if missing := [name for name, limit in limits.items() if math.isnan(limit)]:
        raise InputError(f"neither the run nor its task has a limit for {', '.join(missing)}: give --cost-limit")
    return limits
