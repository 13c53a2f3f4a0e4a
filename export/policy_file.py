"""Joins a graph and its manifest into the bytes of a policy file."""

import msgspec
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from safestep.runtime.manifest import BLANK_DIGEST, METADATA_KEY, GoldenPair, Manifest, fill_digest
from safestep.runtime.policy import Policy, open_session

# The newest that onnxruntime 1.16, and so every supported robot, loads.
IR_VERSION = 8
OPSET = 17

GOLDEN_PAIRS = 6


def make_model(
    nodes: list[onnx.NodeProto], constants: dict[str, np.ndarray], inputs: int, outputs: int
) -> onnx.ModelProto:
    """A model whose `nodes` lead from `observation` to `action`."""
    graph = helper.make_graph(
        nodes,
        "policy",
        [helper.make_tensor_value_info("observation", TensorProto.FLOAT, ["batch", inputs])],
        [helper.make_tensor_value_info("action", TensorProto.FLOAT, ["batch", outputs])],
        [numpy_helper.from_array(np.asarray(values, np.float32), name) for name, values in constants.items()],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, producer_name="safestep", ir_version=IR_VERSION, opset_imports=opsets)


def with_golden_pairs(model: onnx.ModelProto, manifest: Manifest, observations: np.ndarray) -> Manifest:
    """`manifest` with what `model` answers to some of `observations`, the first and the last included."""
    policy = Policy(open_session(model.SerializeToString(), "the exported graph", "cpu"), manifest, "cpu")
    if manifest.discrete:
        observations = _away_from_ties(policy, observations)
    chosen = observations[np.linspace(0, len(observations) - 1, GOLDEN_PAIRS, dtype=int)]
    pairs = (GoldenPair(shortest(row), shortest(policy.act(row))) for row in chosen)
    return msgspec.structs.replace(manifest, golden=tuple(pairs))


def seal(model: onnx.ModelProto, manifest: Manifest) -> bytes:
    sealed = onnx.ModelProto()
    sealed.CopyFrom(model)
    text = msgspec.json.encode(msgspec.structs.replace(manifest, digest=BLANK_DIGEST)).decode()
    helper.set_model_props(sealed, {METADATA_KEY: text})
    return fill_digest(sealed.SerializeToString())


def shortest(values: np.ndarray) -> tuple[float, ...]:
    """The numbers with the fewest digits that read back as the same float32."""
    return tuple(float(str(value)) for value in np.asarray(values, np.float32))


def _away_from_ties(policy: Policy, observations: np.ndarray) -> np.ndarray:
    """Near a tie, another processor's rounding picks another choice, and a sound file would fail its check."""
    rng, choices = np.random.default_rng(0), policy.act_batch(observations)
    nudges = 0.05 * np.median(np.abs(observations - np.median(observations, axis=0)), axis=0)
    changes = np.zeros(len(observations))
    for _ in range(8):
        changes += (policy.act_batch(observations + rng.normal(0, nudges, observations.shape)) != choices)[:, 0]
    return observations[changes == changes.min()]
