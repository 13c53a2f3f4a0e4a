"""Tracing, parity and quantization."""

import json
import math
import os
import shutil
import subprocess
import sys
from typing import get_args

import msgspec
import numpy as np
import onnx
import pytest
import torch

from safestep.export.options import Precision
from safestep.export.parity import check_parity, extreme_observations
from safestep.export.policy_file import seal
from safestep.export.precision import choose, measure_variants, precision_notes
from safestep.export.tracing import trace
from safestep.runtime import SafetyError
from safestep.runtime.manifest import Channel, Manifest
from safestep.train.networks import ACTIVATIONS, mlp
from safestep.train.shipped import ActionMap, ShippedActor

BOUNDS = (Channel("a", "", -0.4, 0.4), Channel("b", "", 0.1, 30.0))
POWER = torch.tensor([1.0, 1, 1, 6, 6, 6])
CHOICE = (Channel("gear", "", -1, 2),)


class Example:
    def __init__(self, sizes=(6, 16), activation="tanh", clip=5.0, discrete=False, power=None):
        torch.manual_seed(0)
        actions = CHOICE if discrete else BOUNDS
        network = mlp([*sizes, 4 if discrete else 2], activation, "orthogonal")
        mean, std = 10 * torch.randn(sizes[0]), 0.1 + torch.rand(sizes[0])
        self.actor = ShippedActor(mean, std, clip, network, ActionMap(actions, discrete), power)
        self.ordinary = (mean + 0.3 * std * torch.randn(300, sizes[0])).numpy()
        self.manifest = Manifest(
            env_id="Test-v0",
            control_period_s=0.02,
            observations=tuple(Channel(f"o{i}", "", m - 1, m + 1) for i, m in enumerate(mean.tolist())),
            actions=actions,
            discrete=discrete,
            constraints=(),
            precision="fp32",
            provenance={},
            golden=(),
            golden_tolerance=0,
        )
        self.extreme = extreme_observations(self.actor, self.manifest)
        traced = trace(self.actor, sizes[0], len(actions))
        self.variants = measure_variants(traced, self.actor, self.manifest, self.ordinary, self.extreme)


@pytest.fixture(scope="module")
def usual():
    return Example((60, 64, 64))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("clip", "discrete"), [(5.0, False), (math.inf, False), (5.0, True)])
def test_the_traced_graph_matches_torch(activation, clip, discrete):
    example = Example(activation=activation, clip=clip, discrete=discrete)
    rows = np.concatenate([example.ordinary, example.extreme])
    expected = example.actor.act(rows)
    np.testing.assert_allclose(example.variants["fp32"].policy.act_batch(rows), expected, atol=2e-4)
    assert len(np.unique(expected)) >= 3


def test_proximity_channels_are_raised_to_their_power():
    example = Example(power=POWER)
    rows = np.concatenate([example.ordinary, example.extreme, np.full((1, 6), -1e30, np.float32)])
    np.testing.assert_allclose(example.variants["fp32"].policy.act_batch(rows), example.actor.act(rows), atol=2e-4)
    assert np.abs(example.actor.act(rows) - Example().actor.act(rows)).max() > 0.1


def test_extreme_observations_reach_every_clip(usual):
    normalised = (usual.extreme - usual.actor.mean.numpy()) / usual.actor.std.numpy()
    assert (normalised.min(axis=0) < -5).all()
    assert (normalised.max(axis=0) > 5).all()
    for variant in usual.variants.values():  # so no precision narrows the range, and none leaves it
        actions = variant.policy.act_batch(usual.extreme)
        assert actions.min(axis=0).tolist() == np.float32([-0.4, 0.1]).tolist()
        assert actions.max(axis=0).tolist() == np.float32([0.4, 30.0]).tolist()


def test_parity_notices_a_wrong_clip_only_on_extreme_observations():
    example = Example()
    example.actor.clip = 6.0
    assert check_parity(example.variants["fp32"].policy, example.actor, example.ordinary) < 1e-6
    with pytest.raises(SafetyError, match="differs from the torch actor"):
        check_parity(example.variants["fp32"].policy, example.actor, example.extreme)


@pytest.mark.parametrize("precision", get_args(Precision))
def test_each_precision_is_plain_onnx_and_acts_alike_in_a_batch(usual, precision):
    model, policy = usual.variants[precision][:2]
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(opset.domain, opset.version) for opset in model.opset_import]) == (8, [("", 17)])
    rows = np.concatenate([usual.ordinary[:20], usual.extreme[:5]])
    np.testing.assert_allclose(policy.act_batch(rows), [policy.act(row) for row in rows], atol=1e-4)


def test_quantized_weights_are_smaller_and_close(usual):
    fp32, fp16, int8, dynamic = usual.variants.values()
    assert fp32.weight_bytes > 1.9 * fp16.weight_bytes
    assert fp32.weight_bytes > 2.5 * max(int8.weight_bytes, dynamic.weight_bytes)
    assert fp32.error_p99 < 1e-5 < fp16.error_p99 < 1e-3 < int8.error_p99 < dynamic.error_p99 < 0.05


@pytest.mark.parametrize(
    ("changes", "chosen"),
    [
        ({}, "int8"),
        ({"int8": {"latency_us": 20.0}}, "int8-dynamic"),
        ({name: {"errors": np.full(9, 0.011)} for name in ("int8", "int8-dynamic")}, "fp16"),
        ({name: {"errors": np.ones(9)} for name in ("int8", "int8-dynamic", "fp16")}, "fp32"),
    ],
)
def test_auto_takes_the_smallest_that_is_accurate_and_no_slower(usual, changes, chosen):
    even = {"latency_us": 10.0, "errors": np.zeros(9)}
    assert choose({name: v._replace(**even | changes.get(name, {})) for name, v in usual.variants.items()}) == chosen


def test_notes_say_whether_int8_is_faster(usual):
    latencies_us = {"fp32": 10.0, "fp16": 10.0, "int8": 10.0, "int8-dynamic": 5.0}
    int8, dynamic = precision_notes({n: v._replace(latency_us=latencies_us[n]) for n, v in usual.variants.items()})
    assert "but not faster" in int8
    assert "2.0 times faster" in dynamic


LOAD_EACH = """
import json, os, sys
from safestep.runtime import Policy
from safestep.runtime.policy import onnxruntime
loaded = []
for folder in sys.argv[1:]:
    os.chdir(folder)
    loaded.append(Policy.load("policy.onnx").manifest.precision)
print(json.dumps([onnxruntime.__version__, loaded]))
"""


@pytest.mark.parametrize("runtime", ["installed", "oldest"])
def test_each_precision_passes_its_golden_vectors_alone_in_a_folder(usual, runtime, tmp_path):
    python = sys.executable if runtime == "installed" else shutil.which(os.environ.get("SAFESTEP_OLDEST_PYTHON", ""))
    if not python:
        pytest.skip("SAFESTEP_OLDEST_PYTHON names no interpreter with onnxruntime 1.16")
    folders = []
    others = Example(activation="softplus", clip=math.inf), Example(activation="relu", discrete=True, power=POWER)
    for example in (usual, *others, Example(power=POWER)):
        for variant in example.variants.values():
            folders.append(tmp_path / str(len(folders)))
            folders[-1].mkdir()
            (folders[-1] / "policy.onnx").write_bytes(seal(variant.model, variant.policy.manifest))
    done = subprocess.run([python, "-c", LOAD_EACH, *folders], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    version, loaded = json.loads(done.stdout)
    assert loaded == 4 * list(get_args(Precision))
    assert runtime == "installed" or version.startswith("1.16.")


def test_golden_pairs_hold_an_extreme_observation_and_the_files_own_answers(usual):
    policy = usual.variants["int8"].policy
    golden = msgspec.to_builtins(policy.manifest.golden)
    assert np.float32(golden[0]["observation"]).tolist() == usual.extreme[0].tolist()
    assert all(policy.act(pair["observation"]).tolist() == np.float32(pair["action"]).tolist() for pair in golden)
