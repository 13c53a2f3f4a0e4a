"""The user's own environments, in worker processes. tests/stock runs these on Gymnasium 0.28 too."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from safestep.runtime.errors import InputError, SafestepError
from safestep.sim.interface import EnvOptions
from safestep.sim.own_code import public_id
from safestep.sim.registry import make_env

CARTS = Path(__file__).with_name("carts.py")


def cart(name, num_envs=1, threads=1, **options):
    return make_env(f"{CARTS}:{name}", num_envs, EnvOptions(**options), threads=threads)


def play(env, steps, action=(1.5,)):
    env.reset(np.random.default_rng(0))
    return [env.step(np.tile(action, (env.num_envs, 1))) for _ in range(steps)]


def test_episodes_do_not_depend_on_the_number_of_workers():
    with cart("Cart", 5, threads=1, max_episode_steps=3) as one, cart("Cart", 5, threads=2, max_episode_steps=3) as two:
        steps = play(one, 4)
        np.testing.assert_equal(steps, play(two, 4))
        assert one.render().tolist() == np.ones((4, 6, 3)).tolist()
    assert [step.observation[4, 0] for step in steps] == [1, 2, 0, 1]
    assert steps[2].final_observation[4, 0] == 3 and steps[2].truncated.all() and not steps[2].terminated.any()
    assert len(set(steps[0].observation[:, 1])) == 5
    assert (steps[0].reward[4], steps[0].cost[4, 0], one.info.control_period_s) == (1.5, 0.5, 0.05)


def test_a_registered_id_may_return_cost_as_a_sixth_value(capfd):
    with cart("sixvalues-v0") as env:
        first, second = play(env, 2)
    assert (env.info.horizon_steps, first.cost[0, 0], first.terminated[0], second.terminated[0]) == (
        9,
        0.5,
        False,
        True,
    )
    printed = capfd.readouterr()
    assert "chatter" in printed.err and not printed.out


def test_dict_spaces_and_named_costs():
    with cart("Dicts", max_step_cost={"tilt": 1, "heat": 2}) as env:
        first, second = play(env, 2, action=(1, 0, -0.5))
    assert [channel.name for channel in env.info.observations] == ["gear_is_1", "gear_is_2", "pose_0", "pose_1"]
    assert [channel.name for channel in env.info.actions] == ["brake", "wheels_0", "wheels_1"]
    assert (env.info.cost_names, env.info.max_step_costs) == (("heat", "tilt"), (2, 1))
    assert (first.observation.tolist(), first.reward[0]) == ([[0, 1, 1, 7]], -0.5)
    assert (first.cost.tolist(), second.cost.tolist()) == ([[0.25, 1]], [[1, 0]])


def test_discrete_spaces():
    with cart("Choices") as env:
        (step,) = play(env, 1, action=(-1.0,))
    assert env.info.discrete and (env.info.actions[0].low, env.info.actions[0].high) == (-1, 1)
    assert (step.observation.tolist(), step.reward[0]) == ([[0, 1, 0]], -1)


def test_flags_and_a_time_limit_stand_in_for_declarations():
    with cart("limited", control_period_s=0.2) as env:
        assert (env.info.horizon_steps, env.info.control_period_s, env.info.max_step_costs) == (7, 0.2, None)


@pytest.mark.parametrize("spelling", ["lab.robot:Cart", "lab/robot.py:Cart"])
def test_an_id_is_remembered_so_that_it_works_elsewhere(spelling, tmp_path, monkeypatch):
    (package := tmp_path / "my project" / "lab").mkdir(parents=True)
    shutil.copy(CARTS, package)
    (package / "__init__.py").touch()
    (package / "robot.py").write_text("from .carts import Cart\n")
    monkeypatch.chdir(package.parent)
    with make_env(spelling, 1) as env:
        monkeypatch.chdir(tmp_path)
    with make_env(env.info.env_id, 1) as again:
        assert again.info == env.info
    assert public_id(env.info.env_id) == spelling.removeprefix("lab/")


def test_a_file_named_like_a_module_in_use_is_not_mistaken_for_it(tmp_path):
    shutil.copy(CARTS, tmp_path / "random.py")
    with pytest.raises(InputError, match="rename the file"):
        make_env(f"{tmp_path}/random.py:Cart", 1)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("NoCost", "gave no cost"),
        ("NanObservation", "NaN or infinite observation in `observation_1`"),
        ("NanReward", "NaN or infinite reward"),
        ("WrongShape", r"shape \(1,\), where its observation_space says \(2,\)"),
        ("Unbounded", "unbounded actions"),
        ("Nested", "a flat Dict"),
        ("Buttons", "use a Box of floats"),
        ("Undeclared", "--control-period-s.*--max-episode-steps"),
        ("OldReset", r"\(observation, info\) from reset"),
        ("OldStep", "returns 4 values"),
        ("WrongUnits", "action_units"),
        ("CostVector", "where one number belongs"),
        ("Crat", "Did you mean 'Cart'"),
    ],
)
def test_the_check_before_training_names_what_is_wrong(name, message):
    with pytest.raises(InputError, match=message):
        cart(name)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Raises", r"(?s)ZeroDivisionError: division by zero.*carts.py:\d+"),
        ("Killed", "died: Killed"),
        ("ForksAndDies", "exited with code 7"),
        ("NanCost", "gave nan for the cost"),
        ("NegativeCost", "gave -1 for the cost"),
        ("TooCostly", "above its declared max_step_cost of 1"),
        ("RenamedCost", "every step must report every cost"),
    ],
)
def test_a_failure_under_way_ends_with_its_cause(name, message):
    with cart(name) as env:
        play(env, 24)
        with pytest.raises(SafestepError, match=message):
            env.step(np.zeros((1, 1)))
    assert all(child._process.poll() is not None for child in env._children)
