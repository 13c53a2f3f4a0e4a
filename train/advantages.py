"""Advantages and critic targets for the reward and every cost at once, and the policy gradient's weightings."""

from dataclasses import dataclass

import numpy as np

from safestep.train.config import Estimator, Weighting


@dataclass(frozen=True)
class Returns:
    """Arrays are (steps, envs, signals); `gamma` and `lam` hold a value for each signal."""

    value: np.ndarray  # V(s_t)
    residual: np.ndarray  # δ_t = r_t + γ·V(s_{t+1}) − V(s_t)
    continues: np.ndarray  # whether step t + 1 is in the same episode
    gamma: np.ndarray
    lam: np.ndarray

    @classmethod
    def estimate(
        cls,
        signals: np.ndarray,
        values: np.ndarray,
        final_values: np.ndarray,
        terminated: np.ndarray,
        timed_out: np.ndarray,
        gamma: np.ndarray,
        lam: np.ndarray,
    ) -> "Returns":
        """`values` has one more row than `signals`; `final_values` has a row for each time-out."""
        next_value = values[1:].copy()
        next_value[terminated] = 0
        next_value[timed_out] = final_values  # the episode could have gone on, but not from the reset's observation
        residual = signals + gamma * next_value - values[:-1]
        return cls(values[:-1], residual, ~(terminated | timed_out)[..., None], gamma, lam)

    def gae(self) -> np.ndarray:
        """A_t = Σ_k (γλ)^k · δ_{t+k}"""
        return self._sum_residuals(self.gamma * self.lam)

    def to_go(self) -> np.ndarray:
        """The discounted sum from t on, with V standing in for what follows a time-out or the epoch's end."""
        return self.value + self._sum_residuals(self.gamma)

    def _sum_residuals(self, decay: np.ndarray) -> np.ndarray:
        total, carried = self.residual.copy(), decay * self.continues
        for t in reversed(range(len(total) - 1)):
            total[t] += carried[t] * total[t + 1]
        return total


def advantage_and_target(returns: Returns, method: Estimator) -> tuple[np.ndarray, np.ndarray]:
    if method == "gae":
        advantage = returns.gae()
        return advantage, returns.value + advantage
    to_go = returns.to_go()
    if method == "vtrace":  # the steps come from the policy itself, so every importance weight is 1
        return to_go - returns.value, to_go
    return returns.gae() if method == "gae-rtg" else returns.residual, to_go


def policy_gradient_weight(
    weighting: Weighting, returns: Returns, advantage: np.ndarray, earlier_reward: np.ndarray
) -> np.ndarray:
    """Ψ_t in ∇J = E[Σ_t ∇ log π(a_t|s_t) · Ψ_t], for a reward that is the only signal."""
    return {
        "total_reward": lambda: earlier_reward[..., None] + returns.to_go(),
        "reward_to_go": returns.to_go,
        "baseline": lambda: returns.to_go() - returns.value,
        "q": lambda: returns.value + advantage,
        "advantage": lambda: advantage,
        "td_residual": lambda: returns.residual,
    }[weighting]()
