"""Closed-loop episodes of a policy file, through the robot's own inference code, and the figures they give."""

import argparse
import math
import sys
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from safestep.export.bounds import mean_upper, share_upper
from safestep.export.origins import recall_environment
from safestep.runtime.errors import InputError
from safestep.runtime.manifest import Constraint, CostEvidence, Evidence, Manifest
from safestep.runtime.policy import Policy
from safestep.sim.disturbance import Disturbed
from safestep.sim.episodes import Episodes, run_episodes
from safestep.sim.interface import BatchEnv, EnvInfo, EnvOptions
from safestep.sim.registry import env_options, make_env, resolve_simulator, trusted_env_id

RISK = 0.05

# Fixed, so that the episodes do not depend on the number of cores.
_BATCHED_ENVS, _OTHER_ENVS = 250, 20


class Disturbance(NamedTuple):
    sensor_noise: float = 0.0
    action_delay_steps: tuple[int, int] = (0, 0)


CLEAN = Disturbance()


class Trial(NamedTuple):
    info: EnvInfo
    disturbance: Disturbance
    episodes: Episodes


class Testbed(NamedTuple):
    """The environment that judges a policy."""

    env_id: str
    options: EnvOptions

    def open(self, manifest: Manifest, num_envs: int, disturbance: Disturbance) -> BatchEnv:
        env = make_env(self.env_id, num_envs, self.options)
        try:
            check_fit(env.info, manifest)
            _check_costs(env.info, manifest.constraints)
        except InputError:
            env.close()
            raise
        if disturbance == CLEAN:
            return env
        noise_std = disturbance.sensor_noise * np.array(manifest.observation_std)
        return Disturbed(env, noise_std, disturbance.action_delay_steps)

    def run(
        self, policy: Policy, episodes: int, rng: np.random.Generator, disturbance: Disturbance, label: str
    ) -> Trial:
        most = _BATCHED_ENVS if resolve_simulator(self.env_id, self.options) == "batched" else _OTHER_ENVS
        num_envs = math.ceil(episodes / math.ceil(episodes / most))  # even rounds, so that none idles in the last
        with self.open(policy.manifest, num_envs, disturbance) as env, _progress_bar(label, episodes) as bar:
            played = run_episodes(
                env, policy.act_batch, episodes, rng, lambda share: bar.update(round(share * episodes) - bar.n)
            )
            return Trial(env.info, disturbance, played)


def testbed_for(manifest: Manifest, flags: argparse.Namespace) -> Testbed:
    """The environment of a policy file, as changed by `--env-id` and the flags of `add_env_arguments`."""
    step_costs = {each.name: each.max_step_cost for each in manifest.constraints if each.max_step_cost is not None}
    saved = EnvOptions(
        max_step_cost=step_costs or None,
        control_period_s=manifest.control_period_s,
        max_episode_steps=manifest.constraints[0].horizon_steps,
    )
    env_id = trusted_env_id(flags.env_id or recall_environment(manifest), manifest.env_id)
    return Testbed(env_id, env_options(flags, saved))


def check_shape(info: EnvInfo, inputs: int, outputs: int, discrete: bool) -> None:
    shapes = [(inputs, outputs, discrete), (len(info.observations), len(info.actions), info.discrete)]
    ours, theirs = (f"{n} observations and {'one choice' if choice else f'{m} actions'}" for n, m, choice in shapes)
    if ours != theirs:
        raise InputError(f"the policy has {ours}, but {info.env_id} has {theirs}")


def check_fit(info: EnvInfo, policy: Manifest | EnvInfo) -> None:
    """Refuse an environment that cannot take the policy's actions."""
    check_shape(info, len(policy.observations), len(policy.actions), policy.discrete)
    for action, actuator in zip(policy.actions, info.actions, strict=True):
        if np.float32(action.low) < np.float32(actuator.low) or np.float32(action.high) > np.float32(actuator.high):
            raise InputError(
                f"the policy's {action.name} goes from {action.low:g} to {action.high:g}, "
                f"but {info.env_id} takes only {actuator.low:g} to {actuator.high:g}"
            )


def summarise(trial: Trial, manifest: Manifest, risk: float = RISK) -> Evidence:
    info, episodes, constraints = trial.info, trial.episodes, manifest.constraints
    largest = [cost and cost * info.horizon_steps for cost in info.max_step_costs or [None] * len(constraints)]
    stops = (episodes.costs > [constraint.stop_limit for constraint in constraints]).any(axis=1).sum()
    return Evidence(
        simulator=info.simulator,
        episodes=len(episodes.returns),
        confidence=1 - risk,
        return_mean=float(episodes.returns.mean()),
        length_mean=float(episodes.lengths.mean()),
        terminated_share=float(episodes.terminated.mean()),
        stops_per_hour=float(3600 * stops / (episodes.lengths.sum() * info.control_period_s)),
        costs=tuple(_cost_evidence(*each, risk) for each in zip(episodes.costs.T, constraints, largest, strict=True)),
        sensor_noise=trial.disturbance.sensor_noise,
        action_delay_steps=trial.disturbance.action_delay_steps,
    )


def _cost_evidence(costs: np.ndarray, constraint: Constraint, largest: float | None, risk: float) -> CostEvidence:
    over_budget = int((costs > constraint.limit).sum())
    return CostEvidence(
        name=constraint.name,
        cost_mean=float(costs.mean()),
        cost_upper=None if largest is None else mean_upper(costs, largest, risk),
        cost_p99=float(np.quantile(costs, 0.99, method="higher")),
        worst_tenth_mean=float(np.sort(costs)[-math.ceil(len(costs) / 10) :].mean()),
        over_budget_share=over_budget / len(costs),
        over_budget_upper=share_upper(over_budget, len(costs), risk),
    )


def _check_costs(info: EnvInfo, constraints: tuple[Constraint, ...]) -> None:
    if info.cost_names != (names := tuple(constraint.name for constraint in constraints)):
        raise InputError(f"the policy limits {', '.join(names)}, but {info.env_id} has {', '.join(info.cost_names)}")


def _progress_bar(label: str, episodes: int) -> tqdm:
    return tqdm(desc=label, total=episodes, unit=" episodes", mininterval=0.2 if sys.stderr.isatty() else 10)
