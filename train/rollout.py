"""Collects an epoch's steps with the stochastic policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from safestep.sim.interface import BatchEnv
from safestep.train.networks import Actor
from safestep.train.normaliser import Normaliser
from safestep.train.shipped import ActionMap, standardise


@dataclass(frozen=True)
class Rollout:
    """Arrays are (steps, envs, ...). A *signal* is the reward (column 0) or one of the costs (the others)."""

    observation: np.ndarray  # raw, with one more row: the observation after the last step
    action: np.ndarray  # as sampled, before clipping and scaling
    signals: np.ndarray
    earlier_reward: np.ndarray  # earned in the episode before this step
    terminated: np.ndarray
    timed_out: np.ndarray
    final_observation: np.ndarray  # one row for each time-out, in their order
    episodes: np.ndarray  # one row for each that ended: the sum of each signal, then the length


class Collector:
    """Steps `env`, carrying unfinished episodes from one epoch into the next."""

    def __init__(self, env: BatchEnv, action_map: ActionMap, rng: np.random.Generator) -> None:
        self.env, self.action_map, self._rng = env, action_map, rng
        self._generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        self._observation = env.reset(rng)
        self._episode = np.zeros((env.num_envs, len(env.info.cost_names) + 2))

    @torch.inference_mode()
    def collect(self, actor: Actor, normaliser: Normaliser, steps: int) -> Rollout:
        info, shape = self.env.info, (steps, self.env.num_envs)
        observation = np.empty((steps + 1, *self._observation.shape), np.float32)
        action = np.empty((*shape, len(info.actions)), np.float32)
        signals, earlier_reward = np.empty((*shape, 1 + len(info.cost_names))), np.empty(shape)
        terminated, timed_out = np.zeros(shape, bool), np.zeros(shape, bool)
        final_observations, episodes = [observation[0, :0]], [self._episode[:0]]
        units = normaliser.frozen()

        observation[0] = self._observation
        for t in range(steps):
            sample = actor.sample(standardise(torch.from_numpy(observation[t]), *units), self._generator)
            step = self.env.step(self.action_map.forward(sample).numpy())
            action[t], observation[t + 1] = sample.numpy(), step.observation
            signals[t, :, 0], signals[t, :, 1:], earlier_reward[t] = step.reward, step.cost, self._episode[:, 0]
            self._episode[:, :-1] += signals[t]
            self._episode[:, -1] += 1
            if (ended := step.terminated | step.truncated).any():
                terminated[t], timed_out[t] = step.terminated, step.truncated & ~step.terminated
                final_observations.append(step.final_observation[timed_out[t]])
                episodes.append(self._episode[ended])
                self._episode[ended] = 0
        self._observation = observation[-1].copy()
        return Rollout(
            observation,
            action,
            signals,
            earlier_reward,
            terminated,
            timed_out,
            np.concatenate(final_observations),
            np.concatenate(episodes),
        )

    def state_dict(self) -> dict[str, Any]:
        snapshot = self.env.snapshot()
        if snapshot is not None:
            # A restore drops the simulator's caches. Doing so now too makes a resumed run equal an unbroken one.
            self.env.restore(snapshot)
        return {
            "rng": self._rng.bit_generator.state,
            "generator": self._generator.get_state(),
            "observation": torch.tensor(self._observation),
            "episode": torch.tensor(self._episode),
            "env": {name: torch.tensor(array) for name, array in (snapshot or {}).items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Where the environment has no snapshots, new episodes start in place of those that were under way."""
        self._generator.set_state(state["generator"])
        self._rng.bit_generator.state = state["rng"]
        self._observation, self._episode = self.env.reset(self._rng), np.zeros_like(self._episode)
        if state["env"]:
            self.env.restore({name: tensor.numpy() for name, tensor in state["env"].items()})
            self._observation, self._episode = state["observation"].numpy(), state["episode"].numpy().copy()
            self._rng.bit_generator.state = state["rng"]
