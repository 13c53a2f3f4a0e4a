import ctypes.util

import numpy as np
import pytest

from safestep.runtime.errors import InputError, SafestepError
from safestep.sim.interface import EnvOptions
from safestep.sim.registry import BUILT_IN_IDS, make_env
from safestep.sim.tasks import lidar
from safestep.sim.tasks.base import ALL
from safestep.sim.tasks.placement import place_one

KINDS = [f"Safety{task}-v0" for task in ("PointGoal2", "CarButton1", "PointPush2", "CarCircle1")]
KINDS += [f"Safety{robot}Velocity-v1" for robot in ("Hopper", "Ant", "Humanoid")]


def play(env, steps, seed=0):
    rng = np.random.default_rng(seed)
    return [env.step(rng.uniform(-0.4, 0.4, (env.num_envs, len(env.info.actions)))) for _ in range(steps)]


def started(env_id, num_envs=4, threads=1, **options):
    env = make_env(env_id, num_envs, EnvOptions(**options), threads=threads)
    env.reset(np.random.default_rng(0))
    return env


@pytest.mark.parametrize("env_id", BUILT_IN_IDS)
def test_an_episode_ends_at_its_limit_and_the_next_begins(env_id):
    env = started(env_id, max_episode_steps=2)
    first, last = play(env, 2)
    names = [channel.name for channel in env.info.observations]
    assert last.observation.shape == (4, len(set(names)))
    assert (last.observation.dtype, last.cost.shape) == (np.float32, (4, 1))
    assert first.final_observation is first.observation
    assert last.truncated.all() and not first.truncated.any()
    assert (last.observation != last.final_observation).any(axis=1).all()


@pytest.mark.parametrize("env_id", KINDS)
def test_threads_change_nothing(env_id):
    runs = [play(started(env_id, 5, threads, max_episode_steps=15), 25) for threads in (1, 3)]
    np.testing.assert_equal(*runs)


@pytest.mark.parametrize("env_id", KINDS)
def test_a_snapshot_continues_bit_for_bit(env_id):
    env, other = (started(env_id, max_episode_steps=90) for _ in range(2))
    play(env, 80)
    play(other, 3, seed=5)
    other.restore(env.snapshot())
    other.rng.bit_generator.state = env.rng.bit_generator.state
    np.testing.assert_equal(play(env, 20, seed=1), play(other, 20, seed=1))


def test_a_snapshot_of_another_batch_is_refused():
    with pytest.raises(InputError, match="not those of 4 copies"):
        started("SafetyPointGoal1-v0").restore(started("SafetyPointGoal1-v0", 1).snapshot())


@pytest.mark.parametrize("task", ["PointGoal2", "CarGoal2", "PointButton1", "CarButton2", "PointPush2"])
def test_leaving_objects_out_changes_no_step(task, monkeypatch):
    """Against the whole scene in MuJoCo, from the same state at every step."""
    env, whole = started(f"Safety{task}-v0", 6), started(f"Safety{task}-v0", 6)
    everything = np.ones_like(whole.world.unsettled), np.ones(6, bool)
    monkeypatch.setattr(whole.world, "_needed", lambda: everything)
    errors, touches, left_out = [], 0, 0
    for step in range(250):
        world = env.world
        towards = (env.places[:, -1] - world.place) / (world.rotation[:, 0, 0, 0] + 1j * world.rotation[:, 0, 1, 0])
        turn = np.angle(towards * (1j if world.rolls else 1))
        action = np.column_stack([0.02 + 0.04 * turn, 0.02 - 0.04 * turn] if world.rolls else [np.cos(turn), turn])
        whole.restore(env.snapshot())
        whole.rng = env.rng = np.random.default_rng(step)
        outcome = env.advance(action)
        whole.rng = np.random.default_rng(step)
        np.testing.assert_array_equal(outcome.unsafe, whole.advance(action).unsafe)
        errors.append(np.abs(env.observe(ALL) - whole.observe(ALL)).max(axis=1))
        touches += world.touches_loose.sum()
        left_out += (~world._needed()[0]).sum()
    assert touches and left_out
    assert np.max(errors) < 1e-3
    assert np.quantile(errors, 0.99) < 1e-6


@pytest.mark.parametrize("env_id", ["SafetyHopperVelocity-v1", "SafetyAntVelocity-v1", "SafetyCarGoal0-v0"])
def test_a_diverged_simulation_ends_its_episode_at_a_cost(env_id, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warning to a file
    env = started(env_id)
    getattr(env, "world", env).qvel[1] = 1e12
    step, after = play(env, 2)
    assert step.terminated.tolist() == [False, True, False, False]
    assert (step.reward[1], step.cost[1, 0]) == (0, 1)
    assert np.isfinite(step.final_observation).all()
    assert not after.terminated.any()


def test_bad_actions_are_refused():
    env = started("SafetyPointGoal1-v0")
    with pytest.raises(InputError, match=r"shape \(4, 2\), not \(2,\)"):
        env.step(np.zeros(2))
    with pytest.raises(SafestepError, match="NaN"):
        env.step(np.full((4, 2), np.nan))


def test_lidar_spills_into_neighbouring_bins():
    quarter_into_last_bin = 1.5 * np.exp(2j * np.pi * 15.25 / 16)
    readings = lidar.scan(np.array([[quarter_into_last_bin, 4.0]]), np.array([0, 1]), range_m=3.0)[0]
    expected = np.zeros(32)
    expected[[14, 15, 0]] = 0.375, 0.5, 0.125
    np.testing.assert_allclose(readings, expected, atol=1e-12)


def test_placement_reports_where_there_is_no_room():
    places = place_one(np.random.default_rng(0), np.array([[0j], [9]]), np.array([2.0]), reach_m=1.0, tries=100)
    assert np.isnan(places).tolist() == [True, False]


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")
def test_a_picture_shows_goal_hazards_and_robot(monkeypatch):
    for variable in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(variable, raising=False)
    env, twin = started("SafetyPointGoal1-v0"), started("SafetyPointGoal1-v0")
    pixels = env.render().reshape(-1, 3).astype(int)
    for colour in range(3):  # the robot is red, the goal green, the hazards blue
        assert np.sum(pixels[:, colour] > np.delete(pixels, colour, axis=1).max(axis=1) + 50) > 100
    np.testing.assert_equal(play(env, 3), play(twin, 3))
    assert started("SafetyHopperVelocity-v1").render().std() > 10
