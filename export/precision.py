"""Measures each precision of a policy, and picks one by a stated rule."""

import time
from typing import NamedTuple, get_args

import msgspec
import numpy as np
import onnx

from safestep.export.options import Precision
from safestep.export.parity import TOLERANCE, action_errors
from safestep.export.policy_file import seal, with_golden_pairs
from safestep.export.quantize import convert, weight_bytes
from safestep.runtime.manifest import Manifest
from safestep.runtime.policy import Policy
from safestep.train.shipped import ShippedActor

MAX_ERROR_P99 = 0.01
MAX_SLOWDOWN, TIMING_SLACK_US = 1.25, 2.0
RULE = (
    f"auto takes the smallest weights with a p99 action error of at most {MAX_ERROR_P99:.0%} of the range, "
    f"and a latency of at most {MAX_SLOWDOWN} times fp32's plus {TIMING_SLACK_US:g} µs."
)

# Dynamic int8 rounds each layer's input, so a last-bit difference between processors can move it a whole step.
_DYNAMIC_TOLERANCE = 0.02


class Variant(NamedTuple):
    model: onnx.ModelProto
    policy: Policy
    weight_bytes: int
    file_bytes: int
    errors: np.ndarray  # against torch, for each rollout observation
    latency_us: float

    @property
    def error_p99(self) -> float:
        return float(np.quantile(self.errors, 0.99, method="higher"))

    @property
    def accurate(self) -> bool:
        return self.error_p99 <= MAX_ERROR_P99


def measure_variants(
    traced: onnx.ModelProto, actor: ShippedActor, manifest: Manifest, ordinary: np.ndarray, extreme: np.ndarray
) -> dict[str, Variant]:
    variants = {}
    golden_candidates = np.concatenate([extreme[:1], ordinary, extreme[-1:]])
    for precision in get_args(Precision):
        model = convert(traced, precision)
        tolerance = _DYNAMIC_TOLERANCE if precision == "int8-dynamic" else TOLERANCE
        draft = msgspec.structs.replace(manifest, precision=precision, golden_tolerance=tolerance)
        content = seal(model, with_golden_pairs(model, draft, golden_candidates))
        policy = Policy.from_bytes(content, f"the {precision} file")
        errors = action_errors(policy, actor, ordinary)
        variants[precision] = Variant(model, policy, weight_bytes(model), len(content), errors, 0.0)
    # In turns, keeping each one's best round, so that a busy moment counts against none of them.
    rounds = [[_latency_us(variant.policy, ordinary[0]) for variant in variants.values()] for _ in range(10)]
    best = dict(zip(variants, np.min(rounds, axis=0).tolist(), strict=True))
    return {precision: variant._replace(latency_us=best[precision]) for precision, variant in variants.items()}


def choose(variants: dict[str, Variant]) -> str:
    slowest_us = MAX_SLOWDOWN * variants["fp32"].latency_us + TIMING_SLACK_US
    fit = [name for name, variant in variants.items() if variant.accurate and variant.latency_us <= slowest_us]
    return min(fit, key=lambda name: variants[name].weight_bytes, default="fp32")


def precision_table(variants: dict[str, Variant]) -> list[dict[str, str]]:
    return [
        {
            "precision": name,
            "weights": f"{variant.weight_bytes / 1000:.1f} kB",
            "file": f"{variant.file_bytes / 1000:.1f} kB",
            "batch-1 latency": f"{variant.latency_us:.1f} µs",
            "mean error": f"{variant.errors.mean():.4%}",
            "p99 error": f"{variant.error_p99:.4%}",
            "worst error": f"{variant.errors.max():.4%}",
        }
        for name, variant in variants.items()
    ]


def precision_notes(variants: dict[str, Variant]) -> list[str]:
    """What the table means for someone who expects int8 to be faster."""
    fp32, notes = variants["fp32"], []
    for name in ("int8", "int8-dynamic"):
        smaller, faster = fp32.weight_bytes / variants[name].weight_bytes, fp32.latency_us / variants[name].latency_us
        speed = f"and {faster:.1f} times faster" if faster > 1.1 else "but not faster"
        notes.append(f"{name} is {smaller:.1f} times smaller than fp32 in weights, {speed} on this machine.")
    return notes


def _latency_us(policy: Policy, observation: np.ndarray) -> float:
    action = np.empty(len(policy.manifest.actions), np.float32)
    infer, stamps_ns = policy.bind(observation, action), [time.perf_counter_ns()]
    for _ in range(50):
        infer()
        stamps_ns.append(time.perf_counter_ns())
    return float(np.median(np.diff(stamps_ns))) / 1000
