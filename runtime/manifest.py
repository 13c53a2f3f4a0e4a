"""What a policy file says about itself, and the digest that ties it to the file's bytes."""

import re
from typing import Literal

import msgspec

from safestep.runtime.errors import InputError

FORMAT_VERSION = 1
METADATA_KEY = "safestep"
BLANK_DIGEST = "0" * 64

_DIGEST_FIELD = re.compile(rb'\{"digest":"([0-9a-f]{64})"')

Verdict = Literal["pass", "fail", "not enough evidence", "unverified"]


class Channel(msgspec.Struct, frozen=True):
    """An observation with its training range, or an action with its bounds."""

    name: str
    unit: str
    low: float
    high: float


class Constraint(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    limit: float
    stop_limit: float
    horizon_steps: int
    max_step_cost: float | None = None  # the most that one step can cost, where that is known


class GoldenPair(msgspec.Struct, frozen=True):
    observation: tuple[float, ...]
    action: tuple[float, ...]


class CostEvidence(msgspec.Struct, frozen=True, kw_only=True):
    """Episode cost under one constraint. The upper bounds are one-sided."""

    name: str
    cost_mean: float
    cost_upper: float | None  # None where the largest possible cost is unknown
    cost_p99: float
    worst_tenth_mean: float
    over_budget_share: float
    over_budget_upper: float


class Evidence(msgspec.Struct, frozen=True, kw_only=True):
    """What closed-loop episodes of a policy file showed."""

    simulator: str
    episodes: int
    confidence: float
    return_mean: float
    length_mean: float
    terminated_share: float
    stops_per_hour: float
    costs: tuple[CostEvidence, ...]
    sensor_noise: float = 0.0  # as a share of each channel's standard deviation
    action_delay_steps: tuple[int, int] = (0, 0)


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    digest: str = BLANK_DIGEST  # first, so that it can be found in the bytes before anything parses them
    format_version: int = FORMAT_VERSION
    env_id: str
    control_period_s: float
    observations: tuple[Channel, ...]
    observation_std: tuple[float, ...] = ()  # what sensor noise is a share of
    actions: tuple[Channel, ...]
    discrete: bool = False  # one action channel, which holds a whole number
    constraints: tuple[Constraint, ...]
    sensor_noise: float = 0.0  # what the policy was trained under; the evidence says what it was judged under
    action_delay_steps: tuple[int, int] = (0, 0)
    precision: str
    provenance: dict[str, str | int | float]
    golden: tuple[GoldenPair, ...]
    golden_tolerance: float  # as a share of each action's range
    verdict: Verdict = "unverified"
    min_return: float | None = None  # what the verdict asked for, beside the limits
    max_over_budget_share: float | None = None
    evidence: Evidence | None = None
    clean_evidence: Evidence | None = None  # without noise and delay, where `evidence` is with them


def decode_manifest(text: str | bytes, source: str) -> Manifest:
    try:
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise InputError(f"{source} has format version {version}; upgrade safestep, which reads {FORMAT_VERSION}")
        return msgspec.json.decode(text, type=Manifest)
    except msgspec.DecodeError as error:
        raise InputError(f"{source} has an invalid manifest: {error}") from None


def fill_digest(content: bytes) -> bytes:
    """The file with the digest in its manifest set to match."""
    field = _digest_field(content, "the model")
    return content[: field.start(1)] + _digest(content, field) + content[field.end(1) :]


def verify_digest(content: bytes, source: str) -> None:
    field = _digest_field(content, source)
    if field[1] != _digest(content, field):
        raise InputError(f"{source} does not match its digest: it was cut short, damaged or edited after export")


class _Versioned(msgspec.Struct):
    format_version: int


def _digest_field(content: bytes, source: str) -> re.Match[bytes]:
    if field := _DIGEST_FIELD.search(content):
        return field
    raise InputError(f"{source} has no safestep manifest: it is cut short, or was not written by `safestep export`")


def _digest(content: bytes, field: re.Match[bytes]) -> bytes:
    import hashlib  # the recorder's process reads manifests but hashes nothing, and libcrypto takes 4 MiB

    blanked = content[: field.start(1)] + BLANK_DIGEST.encode() + content[field.end(1) :]
    return hashlib.sha256(blanked).hexdigest().encode()
