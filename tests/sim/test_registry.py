import argparse
import subprocess
import sys

import pytest

from safestep.runtime.errors import InputError
from safestep.sim.interface import EnvOptions
from safestep.sim.own_code import public_id
from safestep.sim.registry import BUILT_IN_IDS, add_env_arguments, env_options, make_env, trusted_env_id


def test_case_and_spaces_are_forgiven():
    assert len(BUILT_IN_IDS) == 30
    assert make_env(" safetypointgoal1-V0\n", 1).info.env_id == "SafetyPointGoal1-v0"


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("SafetyPointGaol1-v0", {}, "Did you mean 'SafetyPointGoal1-v0'"),
        ("SafetyHopperVelocity", {}, "Did you mean 'SafetyHopperVelocity-v1'"),
        ("Pendulm-v1", {}, "Did you mean 'Pendulum-v1'"),
        ("SafetyDoggoGoal1-v0", {}, "python3.10 -m venv .venv-stock"),
        ("SafetyPointGoal1-v0", {"sim": "stock"}, 'pip install ".[train]"'),
        ("SafetyDoggoGoal1-v0", {"sim": "batched"}, "use --sim stock"),
        ("SafetyPointGoal1-v0", {"sim": "custom"}, "not `custom`"),
        ("Pendulum-v1", {"sim": "batched"}, "is no Safety-Gymnasium task"),
        ("SafetyPointGoal1-v0", {"control_period_s": 0.01}, "takes 0.02 s, not 0.01"),
        ("SafetyPointGoal1-v0", {"max_step_cost": 0.5}, "costs 0 or 1"),
        ("missing.py:make", {}, "there is no file"),
        ("robot.py:", {}, "should be module:factory"),
    ],
)
def test_a_wrong_request_names_its_cause(env_id, options, message):
    with pytest.raises(InputError) as error:
        make_env(env_id, 1, EnvOptions(**options))
    assert message in str(error.value)


def test_importing_the_registry_imports_no_simulator():
    code = "import sys, safestep.sim.registry; print({'mujoco', 'gymnasium', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_flags_override_saved_options():
    parser = argparse.ArgumentParser()
    add_env_arguments(parser)
    flags = parser.parse_args(["--sim", "Custom", "--max-step-cost", "heat=2, tilt=0.5", "--max-episode-steps", "1e3"])
    assert env_options(flags, EnvOptions(control_period_s=0.1, max_episode_steps=5)) == EnvOptions(
        sim="custom", max_step_cost={"heat": 2, "tilt": 0.5}, control_period_s=0.1, max_episode_steps=1000
    )
    with pytest.raises(InputError, match="control_period_s"):
        env_options(parser.parse_args(["--control-period-s", "0"]))


def test_a_file_cannot_name_code_to_import():
    assert public_id("/home/user/lab/robot.py:make") == "robot.py:make"
    assert trusted_env_id(None, "SafetyPointGoal1-v0") == "SafetyPointGoal1-v0"
    assert trusted_env_id("./robot.py:make", "robot.py:make") == "./robot.py:make"
    with pytest.raises(InputError, match="--env-id"):
        trusted_env_id(None, "robot.py:make")
