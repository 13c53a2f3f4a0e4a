"""The policy's loss: FOCOPS (Zhang, Vuong and Ross, 2020), and the plain policy gradient.

Every per-state term has shape (B,): a stray (B, 1) would broadcast to (B, B) and hand masked states a gradient.
"""

import numpy as np
from torch import Tensor
from torch.distributions import Distribution, kl_divergence

from safestep.train.config import AlgoSettings


def combine_advantages(advantages: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
    """(A^R − Σ ν_i·A^C_i) / (1 + Σ ν_i), from columns A^R, A^C_1, A^C_2, ..."""
    return (advantages[:, 0] - (advantages[:, 1:] * multipliers).sum(axis=1)) / (1 + multipliers.sum())


def focops_loss(new: Distribution, old: Distribution, action: Tensor, advantage: Tensor, algo: AlgoSettings) -> Tensor:
    """The mean of [KL(π_θ ‖ π_k)(s) − (1/λ) · π_θ(a|s)/π_k(a|s) · A] · 1[KL(s) ≤ η]"""
    kl = kl_divergence(new, old)
    per_state = kl - _ratio(new, old, action) * advantage / algo.focops_lam
    return (per_state * (kl.detach() <= algo.focops_eta)).mean() - _entropy_bonus(new, algo)


def policy_gradient_loss(
    new: Distribution, old: Distribution, action: Tensor, weight: Tensor, algo: AlgoSettings
) -> Tensor:
    """At θ = θ_k its gradient is −E[∇ log π(a|s) · Ψ]; the ratio corrects later passes for the drift."""
    return -(_ratio(new, old, action) * weight).mean() - _entropy_bonus(new, algo)


def _ratio(new: Distribution, old: Distribution, action: Tensor) -> Tensor:
    return (new.log_prob(action) - old.log_prob(action)).exp()


def _entropy_bonus(new: Distribution, algo: AlgoSettings) -> Tensor | float:
    return algo.entropy_coef and algo.entropy_coef * new.entropy().mean()
