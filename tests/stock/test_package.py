"""`--sim stock`: the real safety-gymnasium package."""

import subprocess
import sys

import numpy as np
import pytest

from safestep.runtime.errors import InputError
from safestep.sim import stock
from safestep.sim.interface import EnvOptions
from safestep.sim.registry import STOCK_IDS, make_env

UNTOUCHED_PACKAGE = """
import sys, numpy, safety_gymnasium
env = safety_gymnasium.make("SafetyCarGoal1-v0")
env.reset(seed=int(sys.argv[1]))
numpy.save(sys.argv[2], [numpy.r_[env.step(numpy.array([1.0, 0.5]))[:3]] for _ in range(60)])
"""


def test_every_state_based_single_agent_task_is_known():
    registered = stock.package().utils.registration.safe_registry
    assert set(STOCK_IDS) == {name for name in registered if "Vision" not in name and "Debug" not in name}


def test_skipping_textures_changes_no_step(tmp_path):
    (seed,) = np.random.default_rng(0).integers(2**32, size=1)
    subprocess.run([sys.executable, "-c", UNTOUCHED_PACKAGE, str(seed), tmp_path / "steps.npy"], check=True)
    with make_env("SafetyCarGoal1-v0", 1) as env:
        env.reset(np.random.default_rng(0))
        steps = [env.step(np.array([[1.0, 0.5]])) for _ in range(60)]
    expected = np.load(tmp_path / "steps.npy")
    np.testing.assert_array_equal([step.observation[0] for step in steps], expected[:, :-2].astype(np.float32))
    signals = [(step.reward[0], step.cost[0, 0]) for step in steps]
    np.testing.assert_allclose(signals, expected[:, -2:], rtol=0, atol=1e-14)  # a distance's last bit can differ


@pytest.mark.parametrize(
    ("env_id", "period_s"),
    [
        ("SafetyRacecarButton0-v0", 0.04),
        ("SafetyDoggoPush1-v0", 0.1),
        ("SafetyAntRun0-v0", 0.1),
        ("SafetyPointRace1-v0", 0.02),
        ("SafetyHumanoidVelocity-v1", 0.015),
    ],
)
def test_other_robots_step_under_named_channels(env_id, period_s):
    with make_env(env_id.lower(), 2, EnvOptions(max_episode_steps=2), threads=1) as env:
        env.reset(np.random.default_rng(0))
        first, last = (env.step(np.zeros((2, len(env.info.actions)))) for _ in range(2))
    assert (env.info.env_id, env.info.sim, env.info.control_period_s) == (env_id, "stock", pytest.approx(period_s))
    assert last.observation.shape == (2, len({channel.name for channel in env.info.observations}))
    assert last.truncated.all() and not first.truncated.any()


def test_the_built_in_tasks_say_which_python_they_need():
    with pytest.raises(InputError, match=r"Python 3\.11"):
        make_env("SafetyPointGoal1-v0", 1, EnvOptions(sim="batched"))
