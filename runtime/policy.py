"""A policy file, checked and ready to act: the one inference path of the robot and of the release gate."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from safestep.runtime.errors import InputError, SafetyError
from safestep.runtime.files import read_bytes
from safestep.runtime.manifest import METADATA_KEY, Channel, Manifest, decode_manifest, verify_digest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this as it is imported
import onnxruntime

MAX_FILE_BYTES = 256 << 20

Provider = Literal["cpu", "cuda", "tensorrt"]

_PROVIDERS: dict[Provider, tuple[str, dict[str, str]]] = {
    "cpu": ("CPUExecutionProvider", {}),
    "cuda": ("CUDAExecutionProvider", {"use_tf32": "0"}),  # TF32 is not the arithmetic that the gate judged
    "tensorrt": ("TensorrtExecutionProvider", {}),
}


class Policy:
    """Raw observations in, actions in actuator units out. Several threads may share one."""

    def __init__(self, session: onnxruntime.InferenceSession, manifest: Manifest, provider: Provider) -> None:
        self._session, self.manifest, self.provider = session, manifest, provider

    @classmethod
    def load(cls, path: str | os.PathLike[str], provider: Provider = "cpu") -> "Policy":
        """Read a policy file, verify its digest, and run its golden vectors on this device."""
        return cls.from_bytes(read_bytes(Path(path), what="policy file", max_bytes=MAX_FILE_BYTES), str(path), provider)

    @classmethod
    def from_bytes(cls, content: bytes, source: str = "the policy", provider: Provider = "cpu") -> "Policy":
        verify_digest(content, source)
        session = open_session(content, source, provider)
        manifest = decode_manifest(session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, ""), source)
        policy = cls(session, manifest, provider)
        policy._check_signature(source)
        policy._check_golden(source)
        return policy

    def act(self, observation: ArrayLike) -> np.ndarray:
        """The action for one observation, as float32. A discrete policy's is its choice, in an array of one."""
        return self._run(checked_observations(observation, self.manifest.observations, dimensions=1)[None])[0]

    def act_batch(self, observations: ArrayLike) -> np.ndarray:
        """For each row, the action that `act` gives."""
        rows = checked_observations(observations, self.manifest.observations, dimensions=2)
        if self.manifest.precision == "int8-dynamic" and len(rows) > 1:  # it takes its scale from the whole batch
            return np.concatenate([self._run(row) for row in rows[:, None]])
        return self._run(rows)

    def bind(self, observation: np.ndarray, action: np.ndarray) -> Callable[[], object]:
        """A call that fills `action` from `observation` in place, unchecked. The caller keeps both arrays alive."""
        if self.provider != "cpu":  # a GPU would copy a bound input once, when it is bound
            return lambda: np.copyto(action, self._run(observation[None])[0])
        binding = self._session.io_binding()
        binding.bind_input("observation", "cpu", 0, np.float32, (1, len(observation)), observation.ctypes.data)
        binding.bind_output("action", "cpu", 0, np.float32, (1, len(action)), action.ctypes.data)
        return partial(self._session.run_with_iobinding, binding)

    def _run(self, rows: np.ndarray) -> np.ndarray:
        actions = self._session.run(("action",), {"observation": rows})[0]
        if not np.isfinite(actions).all():
            raise SafetyError("the policy gave an action that is not finite")
        return actions

    def _check_signature(self, source: str) -> None:
        found = [(end.name, end.shape[1:]) for end in (*self._session.get_inputs(), *self._session.get_outputs())]
        wanted = [("observation", [len(self.manifest.observations)]), ("action", [len(self.manifest.actions)])]
        if found != wanted:
            raise InputError(f"{source} has inputs and outputs {found}, but its manifest describes {wanted}")

    def _check_golden(self, source: str) -> None:
        manifest = self.manifest
        if not manifest.golden:
            raise InputError(f"{source} has no golden vectors, so it cannot be checked on this device")
        span = np.array([action.high - action.low or 1.0 for action in manifest.actions])
        worst = max((np.abs(self.act(pair.observation) - pair.action) / span).max() for pair in manifest.golden)
        if not worst <= manifest.golden_tolerance:
            raise SafetyError(
                f"{source} fails its golden vectors on this device: an action is off by {worst:.2g} of its range, "
                f"where {manifest.golden_tolerance:.2g} is allowed. Try an export with --precision fp32"
            )


def checked_observations(values: ArrayLike, channels: tuple[Channel, ...], dimensions: int) -> np.ndarray:
    array = as_float32(values)
    if array.ndim != dimensions or array.shape[-1] != len(channels):
        wanted = f"({len(channels)},)" if dimensions == 1 else f"(rows, {len(channels)})"
        raise InputError(f"the observation has shape {array.shape}, but the policy takes {wanted}")
    # Checked here because the graph's clip hides infinity, and int8 turns NaN into a plausible action.
    if not (finite := np.isfinite(array)).all():
        where = tuple(np.argwhere(~finite)[0])
        problem = "NaN" if np.isnan(array[where]) else "infinite, or too large for float32"
        raise InputError(f"observation {where[-1]} ({channels[where[-1]].name}) is {problem}: it must be finite")
    return array


def as_float32(values: ArrayLike) -> np.ndarray:
    """`values` as a float32 array, in which numbers that are too large become infinite."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError):  # ragged lists; tensors on a GPU or with a gradient
        array = np.array(None)
    if array.dtype == np.float32:
        return array
    if array.dtype.kind not in "fiub":
        raise InputError(f"the observation must be an array of real numbers, not this {type(values).__name__}")
    with np.errstate(over="ignore"):
        return array.astype(np.float32)


def open_session(content: bytes, source: str, provider: Provider) -> onnxruntime.InferenceSession:
    if provider not in _PROVIDERS:
        raise InputError(f"unknown provider {provider!r}. Choose from: {', '.join(_PROVIDERS)}")
    name, provider_options = _PROVIDERS[provider]
    if name not in onnxruntime.get_available_providers():
        raise InputError(f"this build of onnxruntime has no {name}: install onnxruntime-gpu, or use provider cpu")
    onnxruntime.disable_telemetry_events()  # for a program that imported onnxruntime before us
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # the caller's own, so no pool spins
    options.log_severity_level = 3
    try:
        session = onnxruntime.InferenceSession(content, options, [(name, provider_options)], enable_fallback=0)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise InputError(f"onnxruntime cannot load {source}: {error}") from None
    session.disable_fallback()
    if session.get_providers()[0] != name:
        raise InputError(f"onnxruntime could not start {name}, and safestep does not fall back to the CPU")
    return session
