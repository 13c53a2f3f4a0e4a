"""The loss, advantages and multiplier rules against values worked out by hand."""

import math

import numpy as np
import pytest
import torch
from pytest import approx

from safestep.train.advantages import Returns, advantage_and_target
from safestep.train.config import AlgoSettings, LagrangeSettings
from safestep.train.losses import combine_advantages, focops_loss
from safestep.train.multipliers import Multipliers
from safestep.train.networks import CategoricalActor, Critic, GaussianActor, mlp
from safestep.train.normaliser import Normaliser
from safestep.train.team import Team
from tests.train.problems import Cart, trainer_on

PAPER = AlgoSettings(focops_lam=1.5, focops_eta=0.02)


def gaussian_loss(means, algo=PAPER):
    """π_k = N(0, 1) in two states; the actions are 1 and -1, their advantages 3 and 6."""
    new = GaussianActor.distribution(torch.stack([means, torch.zeros(2)], dim=1))
    old = GaussianActor.distribution(torch.zeros(2, 2))
    return focops_loss(new, old, torch.tensor([[1.0], [-1.0]]), torch.tensor([3.0, 6.0]), algo)


def test_loss():
    # KL = μ²/2, and the ratio is exp(aμ − μ²/2).
    first, second = 0.005 - 2 * math.exp(0.095), 0.00125 - 4 * math.exp(-0.05125)
    assert gaussian_loss(torch.tensor([0.1, 0.05])).item() == approx((first + second) / 2)


def test_a_masked_state_gets_no_gradient():
    means = torch.tensor([0.1, 0.3], requires_grad=True)  # KL 0.005 and 0.045
    loss = gaussian_loss(means)
    loss.backward()
    assert loss.item() == approx((0.005 - 2 * math.exp(0.095)) / 2)
    assert means.grad.tolist() == [approx((0.1 - 2 * 0.9 * math.exp(0.095)) / 2), 0.0]


def test_entropy_bonus():
    with_bonus = gaussian_loss(torch.zeros(2), AlgoSettings(focops_lam=1.5, entropy_coef=0.5))
    assert with_bonus.item() == approx(-3 - 0.5 * math.log(2 * math.pi * math.e) / 2)


def test_discrete_loss():
    new = CategoricalActor.distribution(torch.tensor([[0.55, 0.45]]).log())
    old = CategoricalActor.distribution(torch.zeros(1, 2))
    kl = 0.55 * math.log(1.1) + 0.45 * math.log(0.9)
    assert focops_loss(new, old, torch.tensor([[1.0]]), torch.tensor([3.0]), PAPER).item() == approx(kl - 0.9 * 2)


def test_combined_advantage():
    assert combine_advantages(np.array([[4.0, 2.0, -1.0]]), np.array([0.5, 2.5])) == approx([(4 - 1 + 2.5) / 4])


@pytest.fixture
def returns():
    """Five steps: the second times out in a state worth 10, the fourth terminates, and the epoch cuts off the last.

    The reward has γ = λ = 0.5. The cost has γ = λ = 1 and a critic that says 0.
    """
    signals = np.array([[1.0, 1], [2, 0], [3, 1], [4, 1], [5, 1]])[:, None]
    values = np.array([[2.0, 0], [4, 0], [6, 0], [8, 0], [2, 0], [4, 0]])[:, None]
    step = np.arange(5)[:, None]
    rates = np.array([0.5, 1])
    return Returns.estimate(signals, values, np.array([[10.0, 0]]), step == 3, step == 1, rates, rates)


RESIDUAL, GAE, TO_GO, VALUE = [1, 3, 1, -4, 5], [1.75, 3, 0, -4, 5], [4.5, 7, 5, 4, 7], np.array([2, 4, 6, 8, 2])


@pytest.mark.parametrize(
    ("method", "advantage", "target"),
    [("gae", GAE, GAE + VALUE), ("gae-rtg", GAE, TO_GO), ("plain", RESIDUAL, TO_GO), ("vtrace", TO_GO - VALUE, TO_GO)],
)
def test_advantages(returns, method, advantage, target):
    advantages, targets = advantage_and_target(returns, method)
    assert advantages[:, 0, 0] == approx(advantage)
    assert targets[:, 0, 0] == approx(target)
    assert targets[:, 0, 1] == approx([1, 0, 2, 1, 1])


def test_a_time_out_keeps_its_final_observation():
    trainer = trainer_on(Cart(2))
    rollout = trainer.collector.collect(trainer.learner.actor, trainer.learner.normaliser, 12)
    assert rollout.final_observation[:, 0].tolist() == [10, 10]
    assert rollout.observation[10, :, 0].tolist() == [0, 0]
    assert rollout.episodes[:, :2] == approx(rollout.signals[:10].sum(axis=0))
    assert rollout.earlier_reward[[9, 10]] == approx(np.stack([rollout.signals[:9, :, 0].sum(axis=0), [0, 0]]))


def multipliers_after(costs, **settings):
    settings = {"lagrangian_multiplier_init": 0.5, "cost_margin": 0, "lagrangian_upper_bound": 2, **settings}
    multipliers, values = Multipliers(LagrangeSettings(**settings), np.array([25.0])), []
    for episodes in costs:
        multipliers.update(np.array(episodes, float).reshape(-1, 1))
        values.append(multipliers.values[0])
    return values


def test_sgd_multiplier_is_projected():
    costs = [[20, 40], [500], [0], [0]]
    assert multipliers_after(costs, lambda_optimizer="SGD", lambda_lr=0.05) == approx([0.75, 2, 0.75, 0])


def test_adam_multiplier_ignores_the_size_of_a_violation():
    for cost in (26, 250):
        assert multipliers_after([[cost]] * 2, lambda_optimizer="Adam", lambda_lr=0.1) == approx([0.6, 0.7])


def test_pid_multiplier():
    # The scaled errors are 0.5, 0.75 and -0.2; the integral goes to 0.55, 0.625 and 0.605.
    values = multipliers_after([[50], [100], [20]], lambda_lr=0.1, pid_kp=0.2, pid_kd=0.4)
    assert values == approx([0.55 + 0.1 + 0.2, 0.625 + 0.15 + 0.1, 0.605 - 0.04])


@pytest.mark.parametrize("rule", ["SGD", "Adam", "PID"])
def test_no_finished_episode_leaves_the_multiplier_alone(rule):
    trainer = trainer_on(Cart(), steps_per_epoch=48, lambda_optimizer=rule, lagrangian_multiplier_init=0.5)
    epoch = trainer.run_epoch()
    assert np.isnan(epoch.return_mean)
    assert epoch.multipliers.tolist() == [0.5]


def test_normaliser_matches_numpy_and_applying_it_changes_nothing():
    rows = np.random.default_rng(0).normal([1e4, 0, 3], [1, 50, 0], (300, 3)).astype(np.float32)
    normaliser = Normaliser(3)
    for part in np.split(rows, [10, 200]):
        normaliser.update(part, Team())
        mean, std, clip, _ = normaliser.frozen()
    assert mean.numpy() == approx(rows.mean(axis=0, dtype=float))
    assert std.numpy() == approx([*rows.std(axis=0, dtype=float)[:2], 0.01], rel=1e-4)
    assert (clip, normaliser.count, normaliser.high.tolist()) == (5, 300, rows.max(axis=0).tolist())


def test_new_critic_units_keep_its_values():
    critic, observation = Critic(mlp([3, 8, 1], "relu")), torch.randn(5, 3)
    before = critic(observation).tolist()
    critic.adapt_units(mean=100, std=30)
    assert critic.std > 5
    assert critic(observation).tolist() == approx(before, abs=1e-4)
