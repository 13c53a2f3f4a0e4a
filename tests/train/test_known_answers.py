"""Training against problems that can be solved exactly."""

import typing

import numpy as np
import pytest
import torch
from pytest import approx

from safestep.train.advantages import Returns, policy_gradient_weight
from safestep.train.config import Weighting
from safestep.train.shipped import standardise
from tests.train.problems import Tabular, train_to_end, trainer_on


@pytest.mark.parametrize("limits", [{"heat": 2.0}, {"heat": 2.0, "wear": 2.2}], ids=["one", "two"])
def test_focops_finds_the_linear_programs_optimum(limits):
    problem = Tabular(len(limits))
    optimum = problem.optimum(list(limits.values()))
    assert (optimum.ineqlin.marginals < 0).all(), "each limit must bind, or keeping it shows nothing"
    trainer = trainer_on(
        problem,
        cost_limit=limits,
        cost_margin=0,
        gamma=1,
        cost_gamma=1,
        total_steps=600_000,
        steps_per_epoch=4000,
        update_iters=2,
        batch_size=1000,
        actor_hidden_sizes=[],
        critic_hidden_sizes=[],
        actor_lr=0.01,
        critic_lr=0.02,
        lambda_lr=0.5,
        pid_kp=5,
        validation_share=0,
    )
    train_to_end(trainer)
    learner = trainer.learner
    policy = learner.actor(standardise(torch.eye(Tabular.STATES), *learner.normaliser.frozen())).softmax(dim=1)
    achieved, *costs = problem.values(policy.detach().numpy())[0]
    print(f"return {achieved:.3f} of {-optimum.fun:.3f}, costs {np.round(costs, 3)} of {limits}")
    assert achieved == approx(-optimum.fun, rel=0.05)
    assert costs == approx(list(limits.values()), rel=0.05)


def test_all_six_weightings_estimate_the_exact_gradient():
    problem = Tabular(1, num_envs=2000)
    trainer = trainer_on(problem, algo="PolicyGradient", actor_hidden_sizes=[], obs_normalize=False)
    actor = trainer.learner.actor
    logits = actor(torch.eye(Tabular.STATES)).detach().double()
    policy = logits.softmax(dim=1).numpy()
    nudges = 1e-6 * torch.eye(logits.numel()).view(-1, *logits.shape)
    values = problem.values(policy)[:, :1]
    exact = np.array([problem.values((logits + nudge).softmax(dim=1).numpy())[0, 0] - values[0, 0] for nudge in nudges])

    rollout = trainer.collector.collect(actor, trainer.learner.normaliser, 400)
    states = rollout.observation.argmax(axis=2)
    ends = rollout.terminated, rollout.timed_out
    returns = Returns.estimate(rollout.signals[..., :1], values[states], np.empty((0, 1)), *ends, np.ones(1), 0.5)
    score = np.eye(Tabular.ACTIONS)[rollout.action[..., 0].astype(int)] - policy[states[:-1]]
    errors = {}
    for weighting in typing.get_args(Weighting):
        weight = policy_gradient_weight(weighting, returns, returns.gae(), rollout.earlier_reward)
        per_env = np.einsum("tes,tea->esa", rollout.observation[:-1], score * weight).reshape(2000, -1)
        per_env *= 2000 / len(rollout.episodes)
        errors[weighting] = per_env.std(axis=0) / np.sqrt(2000)
        assert (np.abs(per_env.mean(axis=0) - exact / 1e-6) < 4 * errors[weighting] + 0.002).all(), weighting
    spread = [errors[name].mean() for name in ("total_reward", "reward_to_go", "baseline", "advantage", "td_residual")]
    assert spread == sorted(spread, reverse=True)
    assert np.abs(exact / 1e-6).max() > 6 * spread[0], "the gradient must stand out from the noise"
