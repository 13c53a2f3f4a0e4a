"""`safestep export` from run to file."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from safestep.export import to_onnx
from safestep.export.options import ExportOptions
from safestep.export.release import export_policy
from safestep.runtime import Policy
from safestep.sim.interface import EnvOptions
from tests.export.robots import AIM
from tests.export.runs import BRIEF, ROBOTS, command, omnisafe_run

TINY_TRAINING = "--total-steps 320 --steps-per-epoch 160 --vector-env-nums 2 --use-tensorboard false".split()


def test_a_pass_writes_the_same_bytes_every_time_and_no_local_path(run, out, tmp_path, capsys):
    assert command("export", run, "--out", out, *BRIEF) == 0
    printed = capsys.readouterr()
    assert all(text in printed.out for text in ("Chose int8", "96% bound", "stops an hour", "Verdict: pass"))
    assert "40/40" in printed.err
    options = ExportOptions(episodes=40, env=EnvOptions(max_episode_steps=5))
    again = export_policy(run, tmp_path / "again.onnx", options)
    assert (again.verdict, again.path.read_bytes()) == ("pass", out.read_bytes())
    assert "MuJoCo" in again.manifest.evidence.simulator
    assert str(tmp_path).encode() not in out.read_bytes()
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize(
    ("flags", "verdict"), [(["--min-return", "1e3"], "fail"), (["--cost-limit", "0.1"], "not enough evidence")]
)
def test_nothing_but_a_pass_replaces_a_good_file(run, out, refusal, flags, verdict):
    assert command("export", run, "--out", out, *BRIEF) == 0
    good = out.read_bytes()
    assert command("export", run, "--out", out, *BRIEF, *flags) == 3
    assert Policy.load(out.with_name("policy.rejected.onnx")).manifest.verdict == verdict
    assert "passed the gate" in refusal("export", run, "--out", out, "--no-gate")
    assert out.read_bytes() == good


def test_without_the_gate_the_file_is_unverified(run, out):
    assert command("export", run, "--out", out, "--no-gate", "--precision", "FP16") == 0
    manifest = Policy.load(out).manifest
    assert (manifest.verdict, manifest.evidence, manifest.precision) == ("unverified", None, "fp16")
    assert manifest.constraints[0].stop_limit == manifest.constraints[0].limit


def test_fp32_ships_when_only_quantization_breaks_the_limit(tmp_path, out, capsys, refusal):
    exact = {"mean.0.weight": torch.from_numpy(AIM[None]), "mean.0.bias": torch.zeros(1)}
    run = omnisafe_run(tmp_path / "run", (3, 1), normalise=False, weights=exact)
    flags = ["--out", out, "--cost-limit", "1", "--episodes", "40"]
    assert command("export", run, *flags, "--env-id", f"{ROBOTS}:Marksman") == 0
    assert "fp32 ships because" in capsys.readouterr().out
    manifest = Policy.load(out).manifest
    assert (manifest.precision, manifest.verdict, manifest.evidence.confidence) == ("fp32", "pass", 0.99)
    assert "--max-step-cost" in refusal("export", run, *flags, "--env-id", f"{ROBOTS}:Undeclared")
    understated = ["--env-id", f"{ROBOTS}:Undeclared", "--max-step-cost", "0.5"]
    assert "above its declared max_step_cost" in refusal("export", run, *flags, *understated)


def test_a_discrete_policy_with_two_constraints_from_training_to_eval(tmp_path, out, capsys, refusal, monkeypatch):
    run = tmp_path / "run"
    assert command("train", "--env-id", f"{ROBOTS}:Gearbox", "--out", run, *TINY_TRAINING) == 0
    assert "heat=D,wear=D" in refusal("export", run, "--out", out, "--cost-limit", "3")
    assert command("export", run, "--out", out, "--episodes", "40", "--cost-limit", "Wear=3") == 0
    policy = Policy.load(out)
    assert [(each.name, each.limit) for each in policy.manifest.constraints] == [("heat", 25), ("wear", 3)]
    assert policy.act([0, 0, 0])[0] in (-1, 0, 1)
    assert policy.manifest.env_id == "robots.py:Gearbox"

    capsys.readouterr()
    assert command("eval", out, "--episodes", "20", "--json") == 0
    figures = json.loads(capsys.readouterr().out)
    assert (figures["constraint"], figures["cost_mean"], len(figures["costs"])) == ("wear", 2.5, 2)
    assert "no file" in refusal("export", run, "--out", tmp_path / "p.onnx", "--no-gate", "--env-id", "gone.py:make")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    assert "--env-id" in refusal("eval", out)


def test_the_gate_asks_for_what_the_policy_was_trained_for(tmp_path, out):
    robust = ["--sensor-noise", "0.05", "--action-delay-steps", "[0,1]", "--max-over-budget-share", "0.2"]
    hopper = ["--env-id", "SafetyHopperVelocity-v1", "--max-episode-steps", "5"]
    assert command("train", *hopper, "--out", tmp_path / "run", *TINY_TRAINING, *robust) == 0
    assert command("export", tmp_path / "run", "--out", out, "--episodes", "20") == 0
    manifest = Policy.load(out).manifest
    assert (manifest.sensor_noise, manifest.action_delay_steps, manifest.max_over_budget_share) == (0.05, (0, 1), 0.2)
    assert (manifest.evidence.sensor_noise, manifest.evidence.action_delay_steps) == (0.05, (0, 1))
    assert manifest.clean_evidence.return_mean != manifest.evidence.return_mean

    assert command("export", tmp_path / "run", "--out", out, *BRIEF, "--sensor-noise", "0", "--action-delay", "2") == 0
    evidence = Policy.load(out).manifest.evidence
    assert (evidence.sensor_noise, evidence.action_delay_steps) == (0, (2, 2))


def test_the_page_stands_alone_and_names_stay_text(run, out, tmp_path, capsys):
    out, page = out.with_name("<script>.onnx"), tmp_path / "pages/release.html"
    assert command("export", run, "--out", out, *BRIEF, "--stress", "--html", page) == 0
    assert "with 5% sensor noise and 1 step of delay" in capsys.readouterr().out
    html = page.read_text("utf-8")
    assert all(text in html for text in ("&lt;script&gt;.onnx", "int8-dynamic", "<img", "with 1 step of delay"))
    assert not any(text in html for text in ("<script", 'src="http', "<link", str(tmp_path)))
    assert command("export", run, "--out", tmp_path / "p.onnx", "--no-gate", "--html", page) == 0
    assert "unverified" in page.read_text("utf-8")


def test_channels_take_names_and_units_from_a_file(run, out, tmp_path):
    lines = ["Observations:", " 0: {name: height, unit: cm}", " ROOTX_velocity: {unit: km/h}", "actions: [a, b, c]"]
    (labels := tmp_path / "channels.yaml").write_text("\r\n".join(lines), "utf-8-sig")
    assert command("export", run, "--out", out, "--no-gate", "--channels", labels) == 0
    manifest = Policy.load(out).manifest
    named = [(each.name, each.unit) for each in manifest.observations]
    assert (named[0], named[1][1], named[5]) == (("height", "cm"), "rad", ("rootx_velocity", "km/h"))
    assert [action.name for action in manifest.actions] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("actions: [hip, knee]", "2 entries, but the policy has 3"),
        ("actions: [hip, Hip, toe]", "2 channels would be named"),
        ("actions: [hip, '', toe]", "empty name"),
        ('actions: [hip, "a\\nb", toe]', "one line"),
        ("actions: {3: hip}", "nor an index below 3"),
        ("observations: {rootx_velocty: v}", "Did you mean 'rootx_velocity'"),
        ("observations:\n  rootx_velocity:", "`observations.rootx_velocity` has no value"),
        ("observations: {5: v, rootx_velocity: w}", "given twice"),
        ("observation: []", "Did you mean 'observations'"),
    ],
)
def test_a_wrong_channel_file_is_refused(run, out, tmp_path, refusal, text, cause):
    (labels := tmp_path / "channels.yaml").write_text(text)
    assert cause in refusal("export", run, "--out", out, "--channels", labels)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--out", "run/torch_save/epoch-1.pt"], "ends in .onnx"),
        (["--html", "policy.onnx"], "ends in .html"),
        (["--cost-limit", "nan"], "--cost-limit"),
        (["--cost-limit", "-1"], "cost_limit"),
        (["--cost-limit", "cots=1"], "Did you mean 'cost'"),
        (["--episodes", "1e9"], "episodes"),
        (["--sensor-noise", "5"], "write 5% as 0.05"),
        (["--action-delay", "2-1"], "a range such as"),
        (["--max-over-budget-share", "5"], "write 5% as 0.05"),
        (["--action-bounds=1,-1"], "LOW < HIGH"),
        (["--action-bounds=-2,2"], "takes only -1 to 1"),
        (["--no-gate", "--min-return", "5"], "--min-return"),
    ],
)
def test_wrong_flags_are_refused(run, out, refusal, flags, cause):
    assert cause in refusal("export", run, "--out", out, *flags)


def test_the_script_takes_the_commands_arguments(run, out, tmp_path):
    script = [sys.executable, Path(to_onnx.__file__), "--out", out]
    assert subprocess.run([*script, run, *BRIEF], capture_output=True).returncode == 0
    assert Policy.load(out).manifest.verdict == "pass"
    shadowed = {path.stem for path in Path(to_onnx.__file__).parent.glob("*.py")} & sys.stdlib_module_names
    assert not shadowed
