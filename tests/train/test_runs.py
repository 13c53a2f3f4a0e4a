"""Run folders, interruptions and failures."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from safestep.runtime.errors import InputError, SafestepError
from safestep.train import Agent, run
from safestep.train.checkpoint import BEST, LAST, find_checkpoint, load_trained, read_checkpoint, ship
from safestep.train.progress import read_progress
from tests.commands import safestep
from tests.train.problems import Cart, trainer_on
from tests.train.runs import QUICK, assert_same_weights, last, training_past

POINT = ["--env-id", "SafetyPointGoal1-v0", "--vector-env-nums", "8", "--steps-per-epoch", "320", *QUICK]
CHEETAH = ["--env-id", "SafetyHalfCheetahVelocity-v1", "--vector-env-nums", "8", "--steps-per-epoch", "400", *QUICK]


def train(folder, *arguments):
    assert run.main(["--out", str(folder), *map(str, arguments)]) == 0
    return folder


def without_times(folder):
    return [{name: value for name, value in row.items() if "Time" not in name} for row in read_progress(folder)]


def test_a_run_stopped_three_ways_ends_like_an_unbroken_one(tmp_path):
    arguments = [*POINT, "--total-steps", 19_200, "--validation-episodes", 8, "--cost-limit", 1]
    arguments += ["--sensor-noise", 0.05, "--action-delay-steps", "[0, 2]"]
    whole, broken = train(tmp_path / "whole", *arguments), tmp_path / "broken"
    for epoch, stop, given in (
        (3, signal.SIGKILL, arguments),
        (20, signal.SIGINT, ["--resume"]),
        (36, signal.SIGTERM, ["--resume"]),
    ):
        with training_past(epoch, broken, *given) as process:
            process.send_signal(stop)
            assert stop == signal.SIGKILL or "--resume" in process.communicate()[1]
        assert 0 < last(broken)["steps"] < 19_200
    train(broken, *arguments, "--resume")
    assert_same_weights(whole, broken)
    assert without_times(whole) == without_times(broken)
    assert sum("Validation/EpRet" in row for row in read_progress(broken)) > 1


def test_the_script_writes_a_whole_run_folder_whose_config_repeats_it(tmp_path):
    script = Path(__file__).parents[2] / "train/run.py"
    command = [sys.executable, script, "--out", tmp_path / "a", *CHEETAH, "--total-steps", "8e2", "--clip", "0.2"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "clip is unused" in done.stderr
    assert all(word in done.stderr for word in ("return", "cost 0.0/25", "steps/s", "left"))
    assert (tmp_path / "a/curves.png").read_bytes().startswith(b"\x89PNG")
    assert_same_weights(tmp_path / "a", train(tmp_path / "b", "--config", tmp_path / "a/config.yaml"))


def test_a_folder_is_never_overwritten_and_resumes_only_as_it_was(tmp_path):
    folder = train(tmp_path / "run", *CHEETAH, "--total-steps", 400)
    before = (folder / LAST).read_bytes()
    with pytest.raises(InputError, match="already exists"):
        train(folder, *CHEETAH)
    with pytest.raises(InputError, match=r"algo_cfgs.gamma = 0.99, and cannot resume with 0.5"):
        train(folder, "--resume", "--gamma", 0.5)
    with pytest.raises(InputError, match="no run to resume"):
        train(tmp_path / "typo", *CHEETAH, "--resume")
    assert (folder / LAST).read_bytes() == before
    assert last(train(folder, "--resume", "--total-steps", 800))["epoch"] == 2


def test_two_trainers_cannot_share_a_folder(tmp_path):
    with training_past(1, tmp_path / "run", *CHEETAH), pytest.raises(InputError, match="another process"):
        train(tmp_path / "run", "--resume")


def test_resume_without_out_takes_the_tasks_latest_run(tmp_path):
    arguments = [*CHEETAH, "--log-dir", str(tmp_path)]
    run.main([*arguments, "--total-steps", "400"])
    run.main([*arguments, "--total-steps", "800", "--resume"])
    (folder,) = tmp_path.glob("*/*")
    assert last(folder)["steps"] == 800


def test_divergence_stops_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(SafestepError, match=r"diverged(.|\n)*last good checkpoint"):
        train(tmp_path / "run", *CHEETAH, "--total-steps", 4000, "--critic-lr", 1e30)
    weights = last(tmp_path / "run")["learner"]["modules"]
    assert all(value.isfinite().all() for name, value in weights.items() if "network" in name)
    with pytest.raises(InputError, match="untrained"):
        load_trained(tmp_path / "run")


def test_a_multiplier_stuck_at_its_cap_is_reported_once(tmp_path, capsys):
    flailing = ["--env-id", "SafetySwimmerVelocity-v1", "--max-episode-steps", 100, "--vector-env-nums", 8, *QUICK]
    hopeless = ["--cost-limit", 0, "--lagrangian-upper-bound", 1e-3]
    train(tmp_path / "run", *flailing, *hopeless, "--steps-per-epoch", 800, "--total-steps", 6400)
    assert capsys.readouterr().err.count("stuck at its cap") == 1


def test_best_is_the_highest_return_that_held_the_limit():
    trainer = trainer_on(Cart(), cost_limit=5, validation_episodes=16)
    actor = ship(trainer.learner.actor, trainer.learner.normaliser, trainer.collector.action_map)
    weight, bias = (parameter.detach() for parameter in actor.network[-1].parameters())
    weight.zero_()
    verdicts = []
    for speed in (0.2, 0.1, 0.4, 0.9):
        bias.fill_((speed - 0.5) / 1.5)
        verdicts.append(trainer.validator.validate(actor, epoch=1, explorer_cost=np.zeros(1)).is_best)
    assert verdicts == [True, False, True, False]
    assert trainer.validator.best_return == pytest.approx(40)
    assert trainer.validator.shipped_excess[0] > 0, "a costly deterministic policy must tighten the aim"


def test_export_takes_the_best_checkpoint_and_agent_evaluates_it(tmp_path):
    folder = train(
        tmp_path / "run", *CHEETAH, "--total-steps", 4000, "--validation-share", 0.3, "--validation-episodes", 8
    )
    best = max(
        (row for row in read_progress(folder) if row.get("Validation/IsBest")), key=lambda row: row["Train/Epoch"]
    )
    assert find_checkpoint(folder) == folder / BEST
    assert load_trained(folder).provenance["epoch"] == best["Train/Epoch"]
    agent = Agent(out=folder, resume=True)
    assert agent.learn()[2] == agent.evaluate(num_episodes=3)[2] == 50


def test_checkpoints_that_cannot_be_trusted_are_refused(tmp_path):
    path = tmp_path / "last.pt"
    for content, message in (
        ({"x": np.zeros(2)}, "pickled object"),
        ({"format_version": 99}, "upgrade"),
        ([], "not a"),
    ):
        torch.save(content, path)
        with pytest.raises(InputError, match=message):
            read_checkpoint(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="cut short"):
        read_checkpoint(path)


def test_an_unknown_task_suggests_the_nearest_and_leaves_no_folder(tmp_path):
    done = safestep("train", "--env-id", "SafetyPointGaol1-v0", "--out", tmp_path / "run", exit_code=2)
    assert "SafetyPointGoal1-v0" in done.stderr
    assert not (tmp_path / "run").exists()
