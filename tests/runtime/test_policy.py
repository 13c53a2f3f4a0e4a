import subprocess
import sys

import numpy as np
import pytest

from safestep.runtime import InputError, Policy, SafetyError
from safestep.runtime.manifest import fill_digest
from safestep.runtime.policy import onnxruntime
from tests.runtime.rigs import BAD_OBSERVATIONS


def test_it_acts_as_plain_onnxruntime_does(policy):
    rows = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    expected = onnxruntime.InferenceSession(str(policy)).run(None, {"observation": rows})[0]
    loaded = Policy.load(policy)
    np.testing.assert_allclose(loaded.act_batch(rows), expected, atol=1e-6)
    for form in (rows[0], rows[0].tolist(), rows[0].astype(float), np.repeat(rows[0], 2)[::2]):
        np.testing.assert_allclose(loaded.act(form), expected[0], atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("observation", "cause"), BAD_OBSERVATIONS)
def test_a_bad_observation_is_an_error_that_names_the_cause(policy, observation, cause):
    with pytest.raises(InputError, match=cause):
        Policy.load(policy).act(observation)


@pytest.mark.parametrize(
    ("damage", "error", "cause"),
    [
        (lambda content: content[:-9], InputError, "digest"),
        (lambda content: content.replace(b'"limit":2', b'"limit":9'), InputError, "digest"),
        (lambda content: b"", InputError, "no safestep manifest"),
        (lambda content: fill_digest(content.replace(b"Tanh", b"Tanz")), InputError, "onnxruntime cannot load"),
        (lambda content: fill_digest(content.replace(b"Tanh", b"Relu")), SafetyError, "golden vectors"),
    ],
)
def test_a_damaged_file_is_refused(policy, damage, error, cause):
    with pytest.raises(error, match=cause):
        Policy.from_bytes(damage(policy.read_bytes()))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.onnx: No such file"):
        Policy.load(tmp_path / "gone.onnx")


def test_a_provider_never_falls_back_to_the_cpu(policy, monkeypatch):
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        assert Policy.load(policy, "cuda").provider == "cuda"
        return
    with pytest.raises(InputError, match="no CUDAExecutionProvider"):
        Policy.load(policy, "cuda")
    # As a GPU build does on a machine whose driver is missing.
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.warns(UserWarning), pytest.raises(InputError, match="does not fall back"):
        Policy.load(policy, "cuda")


def test_telemetry_is_off_and_the_recorder_is_light():
    script = (
        "import os, sys, safestep.runtime.log_writer; assert not {'numpy', 'onnxruntime'} & set(sys.modules); "
        "import safestep.cli.run, safestep.cli.report, safestep.cli.replay, safestep.cli.ctl; "
        "assert not {'torch', 'onnx', 'mujoco', 'matplotlib', 'jinja2', 'mcap'} & set(sys.modules); "
        "assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    )
    subprocess.run(
        [sys.executable, "-c", f"import os; os.environ['ORT_DISABLE_TELEMETRY'] = '0'; {script}"], check=True
    )
