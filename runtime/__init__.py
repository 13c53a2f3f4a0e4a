"""All that runs on the robot."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from safestep.runtime.controller import Controller
    from safestep.runtime.errors import InputError, SafetyError
    from safestep.runtime.policy import Policy

__all__ = ["Controller", "InputError", "Policy", "SafetyError"]

_HOMES = {"Controller": "controller", "InputError": "errors", "Policy": "policy", "SafetyError": "errors"}


def __getattr__(name: str) -> Any:
    # On demand, so that `--help`, `ctl` and helper processes do not pay for numpy and onnxruntime.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
