"""Runs whole episodes of a deterministic policy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from safestep.sim.interface import BatchEnv


class Episodes(NamedTuple):
    returns: np.ndarray  # (episodes,)
    costs: np.ndarray  # (episodes, constraints)
    lengths: np.ndarray
    terminated: np.ndarray


def run_episodes(
    env: BatchEnv,
    act: Callable[[np.ndarray], np.ndarray],
    episodes: int,
    rng: np.random.Generator,
    on_progress: Callable[[float], object] = lambda share: None,
) -> Episodes:
    """Run `episodes` episodes; `on_progress` hears the share done, from 0 to 1.

    Each environment owes a fixed number. Taking the first to finish instead would favour short episodes.
    """
    # Environment i fills slots i, i + envs, ...; once past the end, it writes to a spare slot.
    slot = np.minimum(np.arange(env.num_envs), episodes)
    returns, costs = np.zeros(episodes + 1), np.zeros((episodes + 1, len(env.info.cost_names)))
    lengths, terminated = np.zeros(episodes + 1, np.int64), np.zeros(episodes + 1, bool)
    finished = 0
    observation = env.reset(rng)
    while finished < episodes:
        step = env.step(act(observation))
        observation = step.observation
        returns[slot] += step.reward
        costs[slot] += step.cost
        lengths[slot] += 1
        ended = (step.terminated | step.truncated) & (slot < episodes)
        terminated[slot[ended]] = step.terminated[ended]
        slot[ended] = np.minimum(slot[ended] + env.num_envs, episodes)
        finished += int(ended.sum())
        on_progress((finished + lengths[slot[slot < episodes]].sum() / env.info.horizon_steps) / episodes)
    return Episodes(returns[:-1], costs[:-1], lengths[:-1], terminated[:-1])
