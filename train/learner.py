"""One update of the actor and critics from an epoch's steps."""

import copy
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import kl_divergence

from safestep.runtime.errors import SafestepError
from safestep.sim.interface import EnvInfo
from safestep.train.advantages import Returns, advantage_and_target, policy_gradient_weight
from safestep.train.config import Config
from safestep.train.losses import combine_advantages, focops_loss, policy_gradient_loss
from safestep.train.networks import Actor, GaussianActor, build_actor, build_critic
from safestep.train.normaliser import Normaliser, build_normaliser
from safestep.train.rollout import Rollout
from safestep.train.shipped import standardise
from safestep.train.team import Team

KL_STATES = 4096  # enough to know the mean KL to a few percent
FORWARD_ROWS = 2048  # keeps a whole-epoch forward pass inside the CPU's cache


class Diverged(SafestepError):
    """A loss or weight is no longer finite."""


class Learner:
    def __init__(self, config: Config, info: EnvInfo, team: Team, device: torch.device, threads: int) -> None:
        self.config, self.algo, self.team, self.device = config, config.algo_cfgs, team, device
        model = config.model_cfgs
        costs = len(info.cost_names) if config.constrained else 0
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(config.seed)  # alike on every rank, so that the weights start alike
            self.actor = build_actor(model, info).to(device)
            self.critics = [build_critic(model, info).to(device) for _ in range(1 + costs)]
        self.normaliser = build_normaliser(config, info)
        self._signal_scale = Normaliser(1 + costs)
        self.modules = nn.ModuleDict(
            {
                "actor": self.actor,
                "critics": nn.ModuleList(self.critics),
                "normaliser": self.normaliser,
                "signals": self._signal_scale,
            }
        )
        weight_decay = 2 * self.algo.critic_norm_coef * self.algo.use_critic_norm  # the gradient of coef·‖w‖²
        self._rates = [model.actor.lr] + [model.critic.lr] * len(self.critics)
        self._optimisers = [torch.optim.Adam(self.actor.parameters(), fused=True)] + [
            torch.optim.Adam(critic.parameters(), weight_decay=weight_decay, fused=True) for critic in self.critics
        ]
        # These networks are too small to split well, so each gets a thread of its own. Ranks must reduce
        # their gradients in one order, so they take the networks in turn.
        self._workers = min(threads, len(self._optimisers)) if team.size == 1 else 1
        self._threads_each = threads // self._workers

    def update(self, rollout: Rollout, multipliers: np.ndarray, progress: float, seed: int) -> dict[str, float]:
        """`progress` is the share of the run that was done before this epoch; `seed` orders the minibatches."""
        for optimiser, rate in zip(self._optimisers, self._rates, strict=True):
            optimiser.param_groups[0]["lr"] = rate * (1 - progress * self.config.model_cfgs.linear_lr_decay)
        self.normaliser.update(_rows(rollout.observation[:-1]), self.team)
        action = self._tensor(_rows(rollout.action))
        observation = self._standardise(_rows(rollout.observation))
        with ThreadPoolExecutor(
            self._workers, initializer=torch.set_num_threads, initargs=(self._threads_each,)
        ) as pool:
            everywhere = torch.cat([observation, self._standardise(rollout.final_observation)])
            values = torch.stack(list(pool.map(partial(_predict, rows=everywhere), self.critics)), dim=1)
            advantages, targets = self.estimate(rollout, values.cpu().numpy())
            advantage = self._tensor(combine_advantages(advantages, multipliers[: len(self.critics) - 1]))
            observation = observation[: len(action)]
            actor_fit = pool.submit(self._fit_actor, observation, action, advantage, seed)
            critic_losses = list(
                pool.map(partial(self._fit_critic, observation, targets, seed), range(len(self.critics)))
            )
        statistics = {**actor_fit.result(), "Loss/Loss_reward_critic": critic_losses[0]}
        if len(critic_losses) > 1:
            statistics["Loss/Loss_cost_critic"] = float(np.mean(critic_losses[1:]))
        if (
            not all(value.isfinite().all() for value in self.modules.parameters())
            or not np.isfinite(list(statistics.values())).all()
        ):
            raise Diverged("training diverged: a loss became NaN or infinite (try lower learning rates)")
        return statistics

    def explorer(self, progress: float) -> Actor:
        """The policy to collect the next epoch with, on the CPU."""
        model = self.config.model_cfgs
        if model.exploration_noise_anneal and isinstance(self.actor, GaussianActor):
            self.actor.log_std.requires_grad_(False).fill_(np.log(np.interp(progress, (0, 1), model.std_range)))
        return copy.deepcopy(self.actor).cpu()

    def state_dict(self) -> dict[str, Any]:
        return {"modules": self.modules.state_dict(), "optimisers": [each.state_dict() for each in self._optimisers]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.modules.load_state_dict(state["modules"])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)

    def estimate(self, rollout: Rollout, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advantages and critic targets: a row for each step, a column for each critic."""
        algo, costs = self.algo, len(self.critics) - 1
        values, final_values = np.split(values, [len(values) - len(rollout.final_observation)])
        signals = rollout.signals[..., : 1 + costs].copy()
        signals[..., 0] -= algo.penalty_coef * rollout.signals[..., 1:].sum(axis=-1)
        self._signal_scale.update(_rows(signals), self.team)
        scale = np.where([algo.reward_normalize] + [algo.cost_normalize] * costs, self._signal_scale.frozen()[1], 1)
        returns = Returns.estimate(
            signals / scale,
            values.reshape(len(rollout.observation), -1, 1 + costs),
            final_values,
            rollout.terminated,
            rollout.timed_out,
            gamma=np.array([algo.gamma] + [algo.cost_gamma] * costs),
            lam=np.array([algo.lam] + [algo.lam_c] * costs),
        )
        advantages, targets = advantage_and_target(returns, algo.adv_estimation_method)
        if self.config.algo == "PolicyGradient":
            advantages = policy_gradient_weight(algo.weighting, returns, advantages, rollout.earlier_reward / scale)
        advantages = _rows(advantages)
        mean, variance = self.team.moments(advantages)
        advantages = advantages - mean * ([algo.standardized_rew_adv] + [algo.standardized_cost_adv] * costs)
        if algo.standardized_rew_adv:
            advantages[:, 0] /= np.sqrt(variance[0]) + 1e-8
        return advantages, _rows(targets)

    def _fit_actor(self, observation: Tensor, action: Tensor, advantage: Tensor, seed: int) -> dict[str, float]:
        actor, algo = self.actor, self.algo
        policy_loss = focops_loss if self.config.algo == "FOCOPS" else policy_gradient_loss
        old = _predict(actor, observation)
        probes = torch.randperm(len(old), generator=torch.Generator().manual_seed(seed))[:KL_STATES]

        def loss(observation: Tensor, old: Tensor, action: Tensor, advantage: Tensor) -> Tensor:
            return policy_loss(actor.distribution(actor(observation)), actor.distribution(old), action, advantage, algo)

        statistics = {"Train/Entropy": actor.distribution(old).entropy().mean().item()}
        passes = self._passes(self._optimisers[0], loss, (observation, old, action, advantage), seed)
        for done, mean_loss in zip(range(1, algo.update_iters + 1), passes, strict=False):
            new = _predict(actor, observation[probes])
            kl = self._team_mean(kl_divergence(actor.distribution(new), actor.distribution(old[probes])))
            statistics |= {"Train/KL": kl, "Train/StopIter": done, "Loss/Loss_pi": mean_loss}
            if algo.kl_early_stop and kl > algo.target_kl:
                break
        return statistics

    def _fit_critic(self, observation: Tensor, targets: np.ndarray, seed: int, index: int) -> float:
        critic, target = self.critics[index], targets[:, index]
        mean, variance = self.team.moments(target)
        critic.adapt_units(float(mean), float(np.sqrt(variance)))
        passes = self._passes(self._optimisers[1 + index], critic.loss, (observation, self._tensor(target)), seed)
        return [next(passes) for _ in range(self.algo.critic_iters or self.algo.update_iters)][-1]

    def _passes(
        self, optimiser: torch.optim.Optimizer, loss_of: Callable[..., Tensor], columns: tuple[Tensor, ...], seed: int
    ) -> Iterator[float]:
        """Descend through shuffled minibatches, yielding the mean loss after each pass."""
        generator, steps = torch.Generator().manual_seed(seed), len(columns[0])
        batches = min(max(round(steps * self.team.size / self.algo.batch_size), 1), steps)
        parameters = [parameter for parameter in optimiser.param_groups[0]["params"] if parameter.requires_grad]
        # With networks this small, time goes by the number of calls: one vector is averaged and clipped in a few.
        gradient = nn.utils.parameters_to_vector(parameters).detach()
        for parameter, part in zip(parameters, gradient.split([each.numel() for each in parameters]), strict=True):
            parameter.grad = part.view_as(parameter)
        while True:
            losses = []
            for rows in torch.randperm(steps, generator=generator).to(self.device).tensor_split(batches):
                loss = loss_of(*(column.index_select(0, rows) for column in columns))
                torch.cat([part.ravel() for part in torch.autograd.grad(loss, parameters)], out=gradient)
                self.team.average_in_place(gradient)
                if self.algo.use_max_grad_norm and (length := gradient.norm().item()) > self.algo.max_grad_norm:
                    gradient *= self.algo.max_grad_norm / length
                optimiser.step()
                losses.append(loss.detach())
            yield self._team_mean(torch.stack(losses))

    def _team_mean(self, values: Tensor) -> float:
        return float(self.team.mean(np.array(values.mean().item())))

    def _standardise(self, observation: np.ndarray) -> Tensor:
        return standardise(torch.from_numpy(observation), *self.normaliser.frozen()).to(self.device)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)


@torch.no_grad()
def _predict(network: nn.Module, rows: Tensor) -> Tensor:
    return torch.cat([network(part) for part in rows.split(FORWARD_ROWS)])


def _rows(array: np.ndarray) -> np.ndarray:
    """(steps, envs, n) as (steps · envs, n)"""
    return array.reshape(-1, array.shape[-1])
