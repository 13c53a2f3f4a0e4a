"""Closed-loop episodes of a policy file, through the robot's own inference code, and the figures they give."""

import math
import sys
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from safestep.export.bounds import mean_upper, share_upper
from safestep.runtime.errors import InputError
from safestep.runtime.manifest import Channel, Constraint, CostEvidence, Evidence, Manifest
from safestep.runtime.policy import Policy
from safestep.sim.disturbance import Disturbed
from safestep.sim.episodes import Episodes, run_episodes
from safestep.sim.interface import BatchEnv, EnvInfo, EnvOptions
from safestep.sim.registry import make_env, resolve_simulator

RISK = 0.05

# Fixed, so that the episodes do not depend on the number of cores.
_BATCHED_ENVS, _OTHER_ENVS = 250, 20


class Disturbance(NamedTuple):
    sensor_noise: float = 0.0
    action_delay_steps: tuple[int, int] = (0, 0)


CLEAN = Disturbance()


class Trial(NamedTuple):
    simulator: str
    disturbance: Disturbance
    episodes: Episodes


class Testbed(NamedTuple):
    """The environment that judges a policy."""

    env_id: str
    options: EnvOptions

    def open(self, manifest: Manifest, num_envs: int, disturbance: Disturbance) -> BatchEnv:
        env = make_env(self.env_id, num_envs, self.options)
        try:
            check_fit(env.info, manifest.observations, manifest.actions, manifest.discrete)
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
            return Trial(env.info.simulator, disturbance, played)


def check_fit(info: EnvInfo, observations: tuple[Channel, ...], actions: tuple[Channel, ...], discrete: bool) -> None:
    def shape(inputs: int, outputs: int, is_discrete: bool) -> str:
        return f"{inputs} observations and {'a discrete action' if is_discrete else f'{outputs} actions'}"

    ours = shape(len(observations), len(actions), discrete)
    if ours != (theirs := shape(len(info.observations), len(info.actions), info.discrete)):
        raise InputError(f"the policy has {ours}, but {info.env_id} has {theirs}")
    for action, actuator in zip(actions, info.actions, strict=True):
        if np.float32(action.low) < np.float32(actuator.low) or np.float32(action.high) > np.float32(actuator.high):
            raise InputError(
                f"the policy's {action.name} goes from {action.low:g} to {action.high:g}, "
                f"but {info.env_id} takes only {actuator.low:g} to {actuator.high:g}"
            )


def summarise(trial: Trial, manifest: Manifest, risk: float = RISK) -> Evidence:
    episodes, constraints = trial.episodes, manifest.constraints
    stops = (episodes.costs > [constraint.stop_limit for constraint in constraints]).any(axis=1).sum()
    return Evidence(
        simulator=trial.simulator,
        episodes=len(episodes.returns),
        confidence=1 - risk,
        return_mean=float(episodes.returns.mean()),
        length_mean=float(episodes.lengths.mean()),
        terminated_share=float(episodes.terminated.mean()),
        stops_per_hour=float(3600 * stops / (episodes.lengths.sum() * manifest.control_period_s)),
        costs=tuple(_cost_evidence(*pair, risk) for pair in zip(episodes.costs.T, constraints, strict=True)),
        sensor_noise=trial.disturbance.sensor_noise,
        action_delay_steps=trial.disturbance.action_delay_steps,
    )


def _cost_evidence(costs: np.ndarray, constraint: Constraint, risk: float) -> CostEvidence:
    over_budget, upper = int((costs > constraint.limit).sum()), None
    if constraint.max_step_cost is not None:
        largest = constraint.max_step_cost * constraint.horizon_steps
        if costs.max() > largest * (1 + 1e-6):
            raise InputError(
                f"an episode's {constraint.name} came to {costs.max():g}, more than {constraint.horizon_steps} steps "
                f"at the declared {constraint.max_step_cost:g} allow: raise --max-step-cost"
            )
        upper = mean_upper(costs, largest, risk)
    return CostEvidence(
        name=constraint.name,
        cost_mean=float(costs.mean()),
        cost_upper=upper,
        cost_p99=float(np.quantile(costs, 0.99, method="higher")),
        worst_tenth_mean=float(np.sort(costs)[-math.ceil(len(costs) / 10) :].mean()),
        over_budget_share=over_budget / len(costs),
        over_budget_upper=share_upper(over_budget, len(costs), risk),
    )


def _check_costs(info: EnvInfo, constraints: tuple[Constraint, ...]) -> None:
    if info.cost_names != (names := tuple(constraint.name for constraint in constraints)):
        raise InputError(f"the policy limits {', '.join(names)}, but {info.env_id} has {', '.join(info.cost_names)}")


def _progress_bar(label: str, episodes: int) -> "tqdm[None]":
    return tqdm(desc=label, total=episodes, unit=" episodes", mininterval=0.2 if sys.stderr.isatty() else 10)
