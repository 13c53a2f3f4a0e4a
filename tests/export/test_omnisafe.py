import os
import shutil

import numpy as np
import pytest
import torch

from safestep.runtime import Policy
from tests.export.runs import REAL_RUNS, command, omnisafe_run

PLAIN = ["--no-gate", "--precision", "fp32"]
WITHOUT_TASK = ["--action-bounds=-1,3", "--control-period-s", "0.1", "--max-episode-steps", "50"]


def exported(run, out, *flags):
    assert command("export", run, "--out", out, *PLAIN, *flags) == 0
    return Policy.load(out)


@pytest.mark.parametrize("path", ["hopper", "point-goal1", "point-goal1/torch_save/epoch-3.pt"])
def test_real_runs_give_omnisafes_actions(path, out):
    policy = exported(REAL_RUNS / path, out)
    expected = np.load(REAL_RUNS / path.partition("/")[0] / "expected.npz")
    np.testing.assert_allclose([policy.act(row) for row in expected["observation"]], expected["action"], atol=1e-5)
    assert policy.manifest.constraints[0].limit == 25
    assert all(np.isfinite([each.low, each.high]).all() for each in policy.manifest.observations)


def test_the_real_hopper_run_breaks_its_limit_and_fails(out, capsys):
    assert command("export", REAL_RUNS / "hopper", "--out", out, "--episodes", "20") == 3
    assert "fp32 did not pass either" in capsys.readouterr().out
    manifest = Policy.load(out.with_name("policy.rejected.onnx")).manifest
    assert (manifest.verdict, manifest.evidence.terminated_share) == ("fail", 1)
    assert manifest.evidence.costs[0].cost_mean > 80
    assert not out.exists()


def test_bounds_and_period_come_from_the_task_and_no_normaliser_means_no_clip(tmp_path, out):
    humanoid = {"env_id": "SafetyHumanoidVelocity-v1", "activation": "relu", "normalise": False}
    policy = exported(omnisafe_run(tmp_path, (376, 9, 7, 5, 17), **humanoid), out)
    weights = torch.load(tmp_path / "torch_save/epoch-1.pt")["pi"]
    observation = value = 8 * np.random.default_rng(0).normal(size=376)
    for index in (0, 2, 4, 6):
        value = weights[f"mean.{index}.weight"].numpy() @ value + weights[f"mean.{index}.bias"].numpy()
        value = value if index == 6 else value.clip(0)
    np.testing.assert_allclose(policy.act(observation), 0.4 * value.clip(-1, 1), atol=1e-5)
    assert policy.manifest.control_period_s == pytest.approx(0.015)


def test_the_latest_epoch_is_found_by_number(tmp_path, out):
    for epoch in (0, 100, 9, 20):
        omnisafe_run(tmp_path, epoch=epoch)
    assert exported(tmp_path, out).manifest.provenance["epoch"] == 100


@pytest.mark.parametrize(
    ("config", "flags", "limit"),
    [
        ({"lagrange_cfgs": {"cost_limit": 12}}, [], 12),
        ({"algo": "IPO", "algo_cfgs": {"cost_limit": 0}}, [], 0),
        ({"algo": "PPO", "lagrange_cfgs": {}}, [], 25),
        ({}, ["--cost-limit", "1e1"], 10),
    ],
)
def test_the_limit_comes_from_a_flag_the_run_or_the_task(tmp_path, out, config, flags, limit):
    assert exported(omnisafe_run(tmp_path, **config), out, *flags).manifest.constraints[0].limit == limit


def test_flags_stand_in_for_an_unknown_task(tmp_path, out, refusal):
    run = omnisafe_run(tmp_path, env_id="Forklift-v0", lagrange_cfgs={})
    assert "--action-bounds" in refusal("export", run, "--out", out, "--no-gate")
    assert "--env-id" in refusal("export", run, "--out", out, *WITHOUT_TASK)
    assert "--cost-limit" in refusal("export", run, "--out", out, "--no-gate", *WITHOUT_TASK)
    manifest = exported(run, out, *WITHOUT_TASK, "--cost-limit", "3").manifest
    assert {(action.low, action.high) for action in manifest.actions} == {(-1, 3)}
    assert (manifest.control_period_s, manifest.constraints[0].horizon_steps) == (0.1, 50)


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        ({"epoch": 0}, "untrained"),
        ({"algo": "PPOSaute"}, "PPOSaute adds a safety state"),
        ({"algo": "TRPOSimmerPID"}, "TRPOSimmerPID adds a safety state"),
        ({"algo": "SAC", "model_cfgs": {"actor_type": "gaussian_sac"}}, "'gaussian_sac'"),
        ({"activation": "gelu"}, "activation must be"),
        ({"sizes": (12, 8, 3)}, "12 observations and 3 actions, but"),
        ({"weights": {"mean.2.weight": torch.zeros(3, 5)}}, "does not hold the Gaussian actor"),
        ({"weights": {"mean.0.bias": torch.full((8,), torch.nan)}}, "diverged"),
        ({"normalise": False, "algo_cfgs": {"obs_normalize": True}}, "obs_normalizer"),
        ({"env_cfgs": {"healthy_reward": 2}}, "env_cfgs (healthy_reward)"),
        ({"env_id": "robots:Marksman"}, "imports no code that a file names"),
        ({"seed": []}, "not an OmniSafe run's config"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_with_its_cause(tmp_path, out, refusal, run, cause):
    assert cause in refusal("export", omnisafe_run(tmp_path, **run), "--out", out)
    assert not out.parent.exists()


def test_a_checkpoint_needs_its_config_and_training(tmp_path, out, refusal):
    moved = shutil.copy(REAL_RUNS / "hopper/torch_save/epoch-0.pt", tmp_path / "best.pt")
    assert "config.json" in refusal("export", moved, "--out", out)
    shutil.copy(REAL_RUNS / "hopper/config.json", tmp_path)
    assert "untrained" in refusal("export", moved, "--out", out)


def test_a_folder_of_runs_points_to_one(tmp_path, out, refusal):
    omnisafe_run(tmp_path / "seed-000")
    assert "seed-000" in refusal("export", tmp_path, "--out", out)


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickled_object_is_refused_and_never_runs(run, tmp_path, out, refusal):
    torch.save({"pi": MakesFolder(tmp_path / "ran")}, checkpoint := run / "torch_save/epoch-2.pt")
    for path in (run, checkpoint):
        assert "pickled object" in refusal("export", path, "--out", out)
    assert not (tmp_path / "ran").exists()


def test_a_cut_checkpoint_is_refused(run, out, refusal):
    checkpoint = run / "torch_save/epoch-1.pt"
    checkpoint.write_bytes(checkpoint.read_bytes()[:900])
    assert "cut short" in refusal("export", run, "--out", out)
