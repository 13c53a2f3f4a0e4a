import json
import subprocess
import sys

import imageio.v3 as imageio
import onnx
import pytest

from safestep.runtime.manifest import Constraint
from tests.commands import safestep
from tests.export.runs import HOPPER, command
from tests.policy_files import make_policy

SHORT = Constraint(name="cost", limit=2.0, stop_limit=3.0, horizon_steps=12, max_step_cost=1.0)


@pytest.fixture
def hopper(tmp_path):
    shape = {"observations": 11, "actions": 3, "control_period_s": 0.008}
    return make_policy(tmp_path / "hopper.onnx", env_id=HOPPER, constraints=[SHORT], **shape)


def test_eval_repeats_for_a_seed_and_feels_noise_and_delay(hopper, capsys):
    def figures(*flags):
        assert command("eval", hopper, "--episodes", "7", "--json", *flags) == 0
        return json.loads(capsys.readouterr().out)

    first = figures()
    assert first == json.loads(safestep("eval", hopper, "--episodes", "7", "--json", "--sim", "batched").stdout)
    assert first["episodes"] == 7
    assert first["length_mean"] <= 12
    assert 0 <= first["cost_mean"] < first["cost_upper"] <= 12
    assert 0 <= first["over_budget_share"] < first["over_budget_upper"]
    others = [figures("--seed", "1"), figures("--sensor-noise", "0.05"), figures("--action-delay", "1")]
    assert len({each["return_mean"] for each in [first, *others]}) == 4


def test_eval_refuses_an_environment_that_does_not_fit(hopper, refusal):
    assert "but SafetyPointGoal1-v0 has 60" in refusal(
        "eval", hopper, "--env-id", "SafetyPointGoal1-v0", "--control-period-s", "0.02"
    )


def test_eval_films_an_episode(hopper, tmp_path):
    done = safestep("eval", hopper, "--episodes", "1", "--video", tmp_path / "episode.mp4")
    assert "Mean return" in done.stdout
    frames = imageio.imread(tmp_path / "episode.mp4")
    assert len(frames) >= 2
    assert frames[0].std() > 10
    assert (frames[0] != frames[-1]).any()


def test_inspect_shows_the_manifest(hopper, capsys):
    assert command("inspect", hopper) == 0
    text = capsys.readouterr().out
    assert all(part in text for part in (HOPPER, "pass", "8 ms", "obs_10", "stops an hour", "at most 2 in 12 steps"))
    assert command("inspect", hopper, "--json") == 0
    assert json.loads(capsys.readouterr().out) == json.loads(onnx.load(hopper).metadata_props[0].value)


def test_inspect_needs_only_what_the_robot_has(hopper):
    code = "import sys; from safestep.cli.inspect_policy import main; main(sys.argv[1:]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code, hopper], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "onnx", "mujoco", "scipy", "tqdm"} & set(loaded.splitlines()[-1].split())


def without_manifest(content):
    model = onnx.load_from_string(content)
    del model.metadata_props[:]
    return model.SerializeToString()


@pytest.mark.parametrize("name", ["eval", "inspect"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-1], "does not match its digest"),
        (lambda content: content[:500], "cut short"),
        (lambda content: content.replace(b'"limit":2.0', b'"limit":9.0'), "edited"),
        (lambda content: content[:700] + bytes([content[700] ^ 1]) + content[701:], "edited"),
        (without_manifest, "not written by `safestep export`"),
    ],
)
def test_a_cut_edited_or_foreign_file_is_refused(hopper, refusal, name, damage, cause):
    hopper.write_bytes(damage(hopper.read_bytes()))
    assert cause in refusal(name, hopper)
