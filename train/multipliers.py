"""The Lagrange multipliers ν, one for each constraint, and the rules that move them."""

from typing import Any

import numpy as np
import torch

from safestep.train.config import LagrangeSettings

# The gate's bound on the share of episodes over budget lies well above the share itself.
OVER_BUDGET_AIM = 0.3


class Multipliers:
    def __init__(self, settings: LagrangeSettings, limits: np.ndarray) -> None:
        self.settings, self.limits = settings, limits
        self.cap = settings.lagrangian_upper_bound or np.inf
        start = min(settings.lagrangian_multiplier_init, self.cap)
        self.values = np.full(len(limits), start)
        self._integral = torch.tensor(self.values)
        self._last_error = np.zeros(len(limits))
        rule = torch.optim.Adam if settings.lambda_optimizer == "Adam" else torch.optim.SGD
        self._optimiser = rule([self._integral], lr=settings.lambda_lr, maximize=True)

    def update(
        self, episode_costs: np.ndarray, progress: float = 1.0, shipped_excess: np.ndarray | float = 0.0
    ) -> None:
        """ν ← clip(ν + α·(J^C − d), 0, ν_max) for SGD; Adam scales the step, and PID adds two terms.

        `episode_costs` is (episodes, constraints). `shipped_excess` is how much more the deterministic policy costs.
        """
        settings = self.settings
        cost, aim = episode_costs.mean(axis=0) + shipped_excess, self.limits * (1 - settings.cost_margin)
        error = cost - aim
        if settings.max_over_budget_share is not None:
            # In units of cost: twice the share aimed at counts like a mean of twice the cost aimed at.
            share, share_aim = (
                (episode_costs > self.limits).mean(axis=0),
                OVER_BUDGET_AIM * settings.max_over_budget_share,
            )
            error = np.maximum(error, (share / share_aim - 1) * aim)
        # A multiplier that rises before the task is learnt teaches the robot to stand still.
        gain = min(progress / settings.lambda_warmup, 1.0) if settings.lambda_warmup else 1.0
        extra: np.ndarray | float = 0.0
        if settings.lambda_optimizer == "PID":  # Stooke, Achiam and Abbeel, 2020
            # Scaled into ±1: the gains suit any limit, and an untrained policy's huge cost cannot wind ν up.
            error = error / np.maximum(aim + np.maximum(error, 0), 1e-12)
            extra = settings.pid_kp * error + settings.pid_kd * np.maximum(error - self._last_error, 0)
            self._last_error = error
        self._integral.grad = torch.from_numpy(error)
        self._optimiser.param_groups[0]["lr"] = gain * settings.lambda_lr
        self._optimiser.step()
        self.values = np.clip(self._integral.clamp_(0, self.cap).numpy() + gain * extra, 0, self.cap)

    def state_dict(self) -> dict[str, Any]:
        return {
            "values": self.values.tolist(),
            "integral": self._integral.clone(),
            "last_error": self._last_error.tolist(),
            "optimiser": self._optimiser.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.values, self._last_error = np.array(state["values"]), np.array(state["last_error"])
        self._integral.copy_(state["integral"])
        self._optimiser.load_state_dict(state["optimiser"])

    def start_from(self, values: list[float]) -> None:
        self.values = np.minimum(values, self.cap)
        self._integral.copy_(torch.from_numpy(self.values))
