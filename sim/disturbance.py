"""What a real robot adds to a simulated one: sensor noise and late actions."""

import numpy as np

from safestep.sim.interface import BatchEnv, Step


class Disturbed(BatchEnv):
    """`env` with Gaussian noise on each observation, and actions that arrive whole steps late.

    Each episode draws its delay from `delay_steps`, both ends included. Until its first action arrives, the
    actuators get the value nearest to zero.
    """

    def __init__(self, env: BatchEnv, noise_std: np.ndarray, delay_steps: tuple[int, int]) -> None:
        self.env, self.info, self.num_envs = env, env.info, env.num_envs
        self.noise_std = noise_std  # per channel, in sensor units
        self._delay_range = delay_steps
        self._idle = np.array([np.clip(0, action.low, action.high) for action in env.info.actions], np.float32)
        self._recent_actions = np.empty((delay_steps[1] + 1, env.num_envs, len(self._idle)), np.float32)
        self._delay = np.zeros(env.num_envs, np.int64)

    def reset(self, rng: np.random.Generator) -> np.ndarray:
        self._rng = rng
        observation = self.env.reset(rng)
        self._start_episodes(np.ones(self.num_envs, bool))
        return observation + self._noise()

    def step(self, action: np.ndarray) -> Step:
        self._recent_actions[1:] = self._recent_actions[:-1]
        self._recent_actions[0] = action
        step = self.env.step(self._recent_actions[self._delay, np.arange(self.num_envs)])
        self._start_episodes(step.terminated | step.truncated)
        noise = self._noise()
        return step._replace(observation=step.observation + noise, final_observation=step.final_observation + noise)

    def snapshot(self) -> dict[str, np.ndarray] | None:
        inner = self.env.snapshot()
        return inner and {**inner, "recent_actions": self._recent_actions.copy(), "delay": self._delay.copy()}

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        inner = dict(snapshot)
        self._recent_actions[:], self._delay[:] = inner.pop("recent_actions"), inner.pop("delay")
        self.env.restore(inner)

    def close(self) -> None:
        self.env.close()

    def _start_episodes(self, starting: np.ndarray) -> None:
        if starting.any():
            self._recent_actions[:, starting] = self._idle
            self._delay[starting] = self._rng.integers(*self._delay_range, size=starting.sum(), endpoint=True)

    def _noise(self) -> np.ndarray:
        unit_noise = self._rng.standard_normal((self.num_envs, len(self.noise_std)), np.float32)
        return unit_noise * self.noise_std.astype(np.float32)
