"""The three ways to give settings, and files as people save them."""

import argparse
import json

import pytest

from safestep.runtime.errors import InputError
from safestep.sim.registry import BUILT_IN_IDS
from safestep.train import Agent
from safestep.train.config_sources import preset_names, resolve_config
from safestep.train.flags import add_setting_flags, settings_from_flags

CLEAN = """env_id: SafetyPointGoal1-v0
train_cfgs:
  total_steps: 20000000
algo_cfgs:
  obs_normalize: false
model_cfgs:
  actor: {lr: 0.0003, activation: relu}
lagrange_cfgs:
  lambda_optimizer: SGD
"""


@pytest.fixture
def read(tmp_path):
    def read(content, **own):
        (tmp_path / "config.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return resolve_config([("test", own)], file=tmp_path / "config.yaml")

    return read


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("20000000", "2e7").replace("0.0003", "3e-4"),
        CLEAN.replace("20000000", "20_000_000").replace("0.0003", "'3E-4'"),
        CLEAN.replace("false", "No").replace("relu", "ReLU").replace("SGD", "sgd").replace("train_cfgs", "Train_Cfgs"),
        CLEAN.replace("activation", "activations") + "logger_cfgs:\n",
    ],
)
def test_ordinary_variants_read_alike(read, variant):
    assert read(variant) == read(CLEAN)
    assert (read(variant).train_cfgs.total_steps, read(variant).model_cfgs.actor.lr) == (20_000_000, 3e-4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("algo_cfgs: {target_kll: 1}", r"unknown key `algo_cfgs.target_kll`. Did you mean 'target_kl'\?"),
        ("train_cfgs: {total_steps: 1.5}", "total_steps` must be a whole number"),
        ("train_cfgs:\n  total_steps: 1,000", "must be a whole number, not '1,000'"),
        ("algo_cfgs: {gamma: 1.5}", "<= 1.0 - at `algo_cfgs.gamma`"),
        ("algo_cfgs: {gamma: .nan}", "finite number"),
        ("algo: FOCOP", "Did you mean 'FOCOPS'"),
        ("seed: 1\nseed: 2", "duplicate key"),
        ("seed: 1\nSeed: 2", "given twice"),
        ("seed: [1", "not valid YAML"),
        ("- seed", "key: value"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("defaults: {}\nalgo_cfgs: {gamma: 0.9}", "move `algo_cfgs` under it"),
        ("env_cfgs: {action_delay_steps: [2, 1]}", "shortest, longest"),
        pytest.param("seed: " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * 2**21, "larger than", id="large"),
    ],
)
def test_mistakes_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, env_id="SafetyPointGoal1-v0")


def test_omnisafe_yaml_layout(read):
    text = """
defaults:
  seed: 3
  algo_cfgs: {update_iters: 40, clip: 0.2}
  env_cfgs: {}
SafetyAntVelocity-v1:
  algo_cfgs: {update_iters: 10}
"""
    ant, hopper = (read(text, env_id=f"Safety{robot}Velocity-v1") for robot in ("Ant", "Hopper"))
    assert (ant.seed, ant.algo_cfgs.update_iters, hopper.algo_cfgs.update_iters) == (3, 10, 40)


def test_omnisafe_config_json(read):
    saved = {
        "train_cfgs": {"total_steps": 200000, "epochs": 10},
        "exp_increment_cfgs": {"train_cfgs": {"total_steps": 200000}},
        "exp_name": "FOCOPS-{SafetyHopperVelocity-v1}",
        "env_id": "SafetyHopperVelocity-v1",
        "algo": "FOCOPS",
    }
    config = read(json.dumps(saved, indent=4))
    assert (config.env_id, config.train_cfgs.total_steps) == ("SafetyHopperVelocity-v1", 200000)


def test_file_flags_and_custom_cfgs_agree(read):
    add_setting_flags(parser := argparse.ArgumentParser())
    flags = "--env-id SafetyPointGoal1-v0 --total-steps 2e7 --algo_cfgs:obs_normalize False --actor-lr 3e-4"
    flags += " --model_cfgs:actor:activation relu --lambda_optimizer SGD"
    settings = settings_from_flags(parser.parse_args(flags.split()))
    assert Agent(custom_cfgs=settings).config == read(CLEAN)
    assert Agent("FOCOPS", "SafetyPointGoal1-v0", {"total_steps": 5}, settings).config.train_cfgs.total_steps == 5


def test_every_preset_loads_for_every_task():
    for env_id in BUILT_IN_IDS:
        for name in preset_names():
            assert Agent("FOCOPS", env_id, preset=name).config.env_id == env_id


def test_the_omnisafe_preset_leaves_nothing_of_a_tasks_tuning():
    configs = [Agent("FOCOPS", env_id, preset="omnisafe").config for env_id in BUILT_IN_IDS]
    assert len({(c.train_cfgs, c.algo_cfgs, c.model_cfgs, c.lagrange_cfgs) for c in configs}) == 1
    assert (configs[0].algo_cfgs.update_iters, configs[0].lagrange_cfgs.lambda_optimizer) == (40, "Adam")


@pytest.mark.parametrize("typed", [["32", "16"], ["32,16"], ["[32, 16]"], ["[32,", "16]"]])
def test_a_list_reads_alike_however_its_flag_is_typed(typed):
    add_setting_flags(parser := argparse.ArgumentParser())
    settings = settings_from_flags(parser.parse_args(["--actor-hidden-sizes", *typed, "--seed", "1"]))
    assert Agent("FOCOPS", "SafetyPointGoal1-v0", None, settings).config.model_cfgs.actor.hidden_sizes == (32, 16)


def test_the_unconstrained_baseline_pays_only_the_price_that_it_is_given():
    def price(algo, **settings):
        agent = Agent(algo, "SafetyHalfCheetahVelocity-v1", None, {"algo_cfgs": settings})
        return agent.config.algo_cfgs.penalty_coef

    assert price("FOCOPS") > 0 == price("PolicyGradient") == price("FOCOPS", use_cost=False)
    assert price("PolicyGradient", penalty_coef=2) == 2
