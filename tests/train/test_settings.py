"""Each setting changes what it should."""

import inspect
import re
import sys

import numpy as np
import pytest
import torch
from pytest import approx
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from safestep.runtime.errors import InputError
from safestep.train import Agent
from safestep.train.checkpoint import load_trained, read_checkpoint
from safestep.train.progress import read_progress
from safestep.train.shipped import standardise
from tests.train.problems import PATHS, Cart, Tabular, nested, train_to_end, trainer_on

SMALL = {"steps_per_epoch": 320, "batch_size": 80, "actor_hidden_sizes": [8], "critic_hidden_sizes": [8]}


class Run:
    """A few epochs on the cart."""

    def __init__(self, epochs=1, **settings):
        self.cart = Cart()
        self.trainer = trainer_on(
            self.cart, **{**SMALL, "total_steps": 320 * epochs, "cost_limit": 2, "validation_share": 0, **settings}
        )
        self.epochs = train_to_end(self.trainer)
        self.learner, self.statistics = self.trainer.learner, self.epochs[-1].statistics
        self.multiplier, self.kl = self.epochs[-1].multipliers[0], self.statistics["Train/KL"]
        self.actor = torch.nn.utils.parameters_to_vector(self.learner.actor.parameters()).detach()
        self.critic = torch.nn.utils.parameters_to_vector(self.learner.critics[0].parameters()).detach()
        self.optimisers = self.learner.state_dict()["optimisers"]

    def updates(self, network):
        return self.optimisers[network]["state"][1]["step"]


def estimates(**settings):
    """Advantages and targets for one fixed rollout; column 0 is the reward's, column 1 the cost's."""
    trainer = trainer_on(Cart(), **{"standardized_rew_adv": False, "standardized_cost_adv": False, **settings})
    rollout = trainer.collector.collect(trainer.learner.actor, trainer.learner.normaliser, 20)
    advantages, targets = trainer.learner.estimate(rollout, np.zeros((21 * 16 + 32, len(trainer.learner.critics))))
    return advantages, targets, rollout.signals.reshape(-1, 2)


def learn(folder, env_id="SafetyHalfCheetahVelocity-v1", **settings):
    settings = {**SMALL, "total_steps": 640, "vector_env_nums": 4, "use_tensorboard": False, **settings}
    agent = Agent(env_id=env_id, custom_cfgs=nested(**settings), out=folder)
    agent.learn()
    return agent.run_dir


def test_every_setting_but_clip_is_tested():
    source = inspect.getsource(sys.modules[__name__])
    elsewhere = {"parallel", "max_step_cost", "control_period_s"}  # test_ranks.py, and tests/sim for the others
    assert {name for name in PATHS if not re.search(rf'\b{name}=|"{name}"', source)} <= elsewhere


def test_seed():
    assert Run(seed=1).actor.equal(Run(seed=1).actor)
    assert not Run(seed=1).actor.equal(Run(seed=2).actor)


def test_lengths():
    assert [epoch.steps for epoch in Run(total_steps=800, steps_per_epoch=400).epochs] == [400, 800]
    assert [epoch.steps for epoch in Run(total_steps=33, steps_per_epoch=400).epochs] == [48]
    run = Run(update_iters=3, batch_size=64, kl_early_stop=False)
    assert (run.updates(0), run.updates(1)) == (15, 15)
    run = Run(update_iters=3, critic_iters=1, batch_size=160, kl_early_stop=False)
    assert (run.updates(0), run.updates(1)) == (6, 2)


def test_kl_stops_the_policys_passes_but_not_the_critics():
    stopped = Run(target_kl=1e-9, update_iters=4, critic_iters=4)
    assert (stopped.statistics["Train/StopIter"], stopped.updates(1)) == (1, 16)
    assert Run(target_kl=1e-9, update_iters=4, kl_early_stop=False).statistics["Train/StopIter"] == 4
    assert Run(target_kl=10, update_iters=4).statistics["Train/StopIter"] == 4


def test_temperature_and_mask_bound_the_step():
    long = {"update_iters": 20, "actor_lr": 0.003, "kl_early_stop": False}
    free = Run(focops_lam=0.5, focops_eta=10, **long).kl
    assert Run(focops_lam=20, focops_eta=10, **long).kl < free / 10
    assert Run(focops_lam=0.5, focops_eta=1e-4, **long).kl < free / 3


def test_entropy_bonus_widens_the_policy():
    assert Run(3, entropy_coef=5).statistics["Train/Entropy"] > Run(3, entropy_coef=0).statistics["Train/Entropy"]


def test_observation_normaliser():
    assert Run(obs_normalize=True).learner.normaliser.frozen()[0][1] == approx(100, abs=1)
    assert Run(obs_normalize=False).learner.normaliser.frozen()[0][1] == 0


def test_proximity_channels():
    units = Run(proximity_channels=["a*"]).learner.normaliser.frozen()
    inputs = standardise(torch.tensor([[0.5, 100], [1, 100], [9, 100]]), *units)
    assert inputs[:, 0].tolist() == approx([4 / 64, 4, 5])
    assert inputs[:, 1].abs().max() < 0.2
    with pytest.raises(InputError, match="matches no observation"):
        Run(proximity_channels=["lidar_*"])


def test_action_gains_scale_what_explores_and_what_ships(tmp_path):
    large, small = (np.array(Run(std_init=0.1, action_gains=gains).cart.actions_seen[0]) for gains in ([0.2], [0.05]))
    assert small - 0.5 == approx((large - 0.5) / 4, abs=1e-6)  # about the middle of the range
    folders = [learn(tmp_path / str(gain), actor_lr=0, total_steps=4, action_gains=[gain] * 6) for gain in (0.2, 0.1)]
    large, small = (load_trained(folder).actor.act(np.zeros((1, 17), np.float32)) for folder in folders)
    assert small == approx(large / 2)
    with pytest.raises(InputError, match="has 2 values: give one for each action, of which there are 1"):
        Run(action_gains=[1, 1])
    with pytest.raises(InputError, match="none for discrete actions"):
        trainer_on(Tabular(1), action_gains=[1])


@pytest.mark.parametrize(("setting", "column"), [("reward_normalize", 0), ("cost_normalize", 1)])
def test_signal_normalisers(setting, column):
    _, targets, signals = estimates(gamma=0, cost_gamma=0, **{setting: True})
    assert targets[:, column].std() == approx(1)
    assert targets[:, 1 - column] == approx(signals[:, 1 - column])


@pytest.mark.parametrize(("setting", "column"), [("gamma", 0), ("lam", 0), ("cost_gamma", 1), ("lam_c", 1)])
def test_discounts_act_on_their_own_signal(setting, column):
    advantages, _, signals = estimates(**{setting: 0})
    assert advantages[:, column] == approx(signals[:, column])
    assert advantages[:, 1 - column] == approx(estimates()[0][:, 1 - column])
    assert estimates()[0][:, column] != approx(signals[:, column])


def test_estimator_penalty_and_standardising():
    advantages, _, signals = estimates(adv_estimation_method="plain", penalty_coef=3)
    assert advantages[:, 0] == approx(signals[:, 0] - 3 * signals[:, 1])
    raw = estimates()[0]
    assert estimates(standardized_rew_adv=True)[0][:, 0] == approx((raw[:, 0] - raw[:, 0].mean()) / raw[:, 0].std())
    assert estimates(standardized_cost_adv=True)[0][:, 1] == approx(raw[:, 1] - raw[:, 1].mean())


def test_policy_gradient_weighting():
    advantages, _, signals = estimates(algo="PolicyGradient", weighting="total_reward", gamma=1)
    assert advantages[:160, 0] == approx(np.tile(signals[:160, 0].reshape(10, 16).sum(axis=0), 10))
    assert estimates(algo="PolicyGradient", weighting="td_residual")[0][:, 0] == approx(signals[:, 0])


def test_only_the_constrained_algorithm_keeps_the_limit():
    fast = {"actor_lr": 0.01, "critic_lr": 0.01, "lambda_lr": 1, "pid_kp": 3, "window_lens": 32}
    assert Run(30, algo="FOCOPS", **fast).epochs[-1].cost_means[0] < 2
    for run in (Run(15, algo="PolicyGradient", **fast), Run(15, use_cost=False, **fast)):
        assert (run.epochs[-1].cost_means[0] > 9, run.multiplier, len(run.learner.critics)) == (True, 0, 1)


def test_gradient_clipping():
    def longest_gradient(**settings):
        return max(
            state["exp_avg"].norm() for state in Run(max_grad_norm=1e-4, **settings).optimisers[0]["state"].values()
        )

    assert longest_gradient(use_max_grad_norm=True) <= 1e-4 < longest_gradient(use_max_grad_norm=False)


def test_critic_penalty_shrinks_its_weights():
    plain = Run(use_critic_norm=False, critic_norm_coef=100).critic
    assert Run(use_critic_norm=True, critic_norm_coef=100).critic.norm() < plain.norm()
    assert Run(use_critic_norm=True, critic_norm_coef=0).critic.equal(plain)


def test_network_shapes():
    run = Run(actor_hidden_sizes=[5, 7], actor_activation="softplus", critic_hidden_sizes=[3], critic_activation="tanh")
    actor, critic = run.learner.actor.network, run.learner.critics[0].network
    assert ([layer.out_features for layer in actor[::2]], type(actor[1])) == ([5, 7, 1], torch.nn.Softplus)
    assert ([layer.out_features for layer in critic[::2]], type(critic[1])) == ([3, 1], torch.nn.Tanh)


@pytest.mark.parametrize(
    ("mode", "std"),
    [("kaiming_uniform", 3**-0.5), ("xavier_normal", 1), ("glorot", 1), ("xavier_uniform", 1), ("orthogonal", 2**0.5)],
)
def test_initialisers(mode, std):
    trainer = trainer_on(Cart(), weight_initialization_mode=mode, actor_hidden_sizes=[100, 100])
    assert trainer.learner.actor.network[2].weight.std().item() == approx(std / 10, rel=0.05)


def test_actor_type_must_suit_the_actions():
    with pytest.raises(InputError, match="use gaussian_learning"):
        trainer_on(Cart(), actor_type="discrete")
    with pytest.raises(InputError, match="use discrete"):
        trainer_on(Tabular(1), actor_type="gaussian_learning")


def test_learning_rates_and_their_decay():
    for decay, left in ((False, 1), (True, 0.25)):
        run = Run(4, linear_lr_decay=decay, actor_lr=0.002, critic_lr=0.004)
        assert [each["param_groups"][0]["lr"] / left for each in run.optimisers] == approx([0.002, 0.004, 0.004])


def test_exploration_noise():
    def stds(run):
        return [np.exp(epoch.statistics["Train/Entropy"]) / np.sqrt(2 * np.pi * np.e) for epoch in run.epochs]

    assert stds(Run(std_init=0.25)) == approx([0.25])
    assert stds(Run(4, exploration_noise_anneal=True, std_range=[0.9, 0.1])) == approx([0.9, 0.7, 0.5, 0.3])


def test_multiplier_settings():
    sgd = {"lambda_optimizer": "SGD", "lambda_lr": 0.1, "lagrangian_multiplier_init": 1, "cost_margin": 0}
    sgd["std_init"] = 20  # half the steps are too fast
    run = Run(cost_limit=3, **sgd)
    cost = run.epochs[0].cost_means[0]
    assert run.multiplier == approx(1 + 0.1 * (cost - 3))
    assert Run(cost_limit=3, **{**sgd, "cost_margin": 0.5}).multiplier == approx(1 + 0.1 * (cost - 1.5))
    warming = [epoch.multipliers[0] for epoch in Run(4, cost_limit=0, lambda_warmup=0.5, **sgd).epochs]
    assert np.diff([1, *warming]) == approx([0, 0.25, 0.5, 0.5], rel=0.15)
    assert Run(cost_limit=0, lagrangian_upper_bound=1.01, **sgd).multiplier == 1.01
    assert Run(cost_limit=6, **sgd).multiplier < 1 < Run(cost_limit=6, max_over_budget_share=0.01, **sgd).multiplier
    plain = Run(pid_kp=0, pid_kd=0, std_init=20).multiplier
    assert Run(pid_kp=1, pid_kd=0, std_init=20).multiplier > plain + 0.5
    assert Run(pid_kp=0, pid_kd=1, std_init=20).multiplier > plain + 0.5


def test_limits_by_name():
    assert trainer_on(Tabular(2), cost_limit={"wear": 3, "heat": 1}).limits.tolist() == [1, 3]
    with pytest.raises(InputError, match="Did you mean 'wear'"):
        trainer_on(Tabular(2), cost_limit={"weer": 3, "heat": 1})
    with pytest.raises(InputError, match="no limit for wear"):
        trainer_on(Tabular(2), cost_limit={"heat": 1})


def test_window():
    short, long = Run(2, window_lens=1, use_cost=False).epochs, Run(2, window_lens=64, use_cost=False).epochs
    assert long[1].return_mean == approx((short[0].return_mean + short[1].return_mean) / 2)


def test_disturbances():
    late = np.array(Run(action_delay_steps=[2, 2]).cart.actions_seen)
    assert not late[[0, 1, 10, 11]].any()
    assert late[2:10].all()
    noisy, clean = Run(4, sensor_noise=1).learner.normaliser.variance, Run(4).learner.normaliser.variance
    assert (noisy > 1.5 * clean).all()


def test_validation():
    assert not any(epoch.validation for epoch in Run(4, validation_share=0).epochs)
    few, many = (Run(10, validation_share=0.2, validation_episodes=episodes) for episodes in (64, 16))
    assert [sum(epoch.validation is not None for epoch in run.epochs) for run in (few, many)] == [1, 4]
    assert len(few.cart.actions_seen) * 16 == 3200 * 1.2


def test_device(tmp_path):
    with pytest.raises(InputError, match="cpu, cuda or cuda:N"):
        learn(tmp_path / "a", device="gpu")
    with pytest.raises(InputError, match="cuda:99 is not available"):
        learn(tmp_path / "b", device="cuda:99")
    assert load_trained(learn(tmp_path / "c", device="cuda" if torch.cuda.is_available() else "CPU")).provenance[
        "steps"
    ]


def test_threads_reach_the_simulator_and_are_put_back(tmp_path, monkeypatch):
    from safestep.train import trainer

    asked, make_env = [], trainer.make_env
    monkeypatch.setattr(trainer, "make_env", lambda *args, threads: asked.append(threads) or make_env(*args))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2, 3})
    torch.set_num_threads(2)
    for threads in (1, 3, 16):
        learn(tmp_path / str(threads), torch_threads=threads, total_steps=8)
    assert (asked, torch.get_num_threads()) == ([1, 3, 4], 2)


def test_environment_settings(tmp_path):
    folder = learn(tmp_path / "a", vector_env_nums=5, max_episode_steps=16, sim="batched")
    assert read_checkpoint(folder / "checkpoints/last.pt")["collectors"][0]["observation"].shape == (5, 17)
    assert read_progress(folder)[-1]["Metrics/EpLen"] == 16
    with pytest.raises(InputError, match=r"3\.10"):
        learn(tmp_path / "b", sim="stock")


def test_warm_start(tmp_path):
    first = learn(tmp_path / "a", seed=1)
    second = learn(tmp_path / "b", seed=2, warm_start=first, actor_lr=0)
    assert load_trained(first).actor.network[0].weight.equal(load_trained(second).actor.network[0].weight)
    with pytest.raises(InputError, match="cannot warm start"):
        learn(tmp_path / "c", env_id="SafetyHopperVelocity-v1", warm_start=first)
    with pytest.raises(InputError, match=r"unless action_gains is \[\]"):
        learn(tmp_path / "c", warm_start=first, action_gains=[0.5] * 6)
    assert not (tmp_path / "c").exists()


def test_folder_checkpoints_and_tensorboard(tmp_path):
    folder = learn(None, log_dir=tmp_path, save_model_freq=2, total_steps=1280, use_tensorboard=True, clip=0.2)
    assert folder.parent.parent == tmp_path
    assert sorted(path.name for path in folder.glob("checkpoints/*")) == ["epoch-2.pt", "epoch-4.pt", "last.pt"]
    events = EventAccumulator(str(folder / "tb")).Reload().Scalars("Train/KL")
    assert [event.value for event in events] == approx([row["Train/KL"] for row in read_progress(folder)], rel=1e-4)
    assert not (learn(tmp_path / "quiet", use_tensorboard=False) / "tb").exists()


def test_wandb_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    folder = learn(tmp_path / "run", use_wandb=True, wandb_project="carts-and-cheetahs")
    record = next(folder.glob("wandb/offline-run-*/*.wandb")).read_bytes()
    assert b"carts-and-cheetahs" in record
    assert b"Train/KL" in record
