"""Layers a run's settings: defaults, then the task's preset, a named preset, a file, and the caller's own."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import reduce
from importlib.resources import files
from pathlib import Path
from typing import Any

from safestep.runtime.errors import InputError, suggest
from safestep.runtime.settings import build, read_yaml, tidy
from safestep.train.config import Config

PRESETS = Path(str(files("safestep.train") / "presets"))
TASK_PRESETS = "tasks"
# What OmniSafe adds to the config.json of a run; all of it follows from the settings.
_DERIVED_KEYS = ("exp_name", "exp_increment_cfgs")

Layer = dict[str, Any]


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml") if path.stem != TASK_PRESETS)


def resolve_config(
    own: Sequence[tuple[str, Mapping[str, Any]]],
    *,
    file: str | Path | None = None,
    presets: Sequence[str] = (),
    resumed: Path | None = None,
) -> Config:
    """`own` holds (where it came from, settings), the last winning. `resumed` replaces the task's preset."""
    for name in presets:
        if name.lower() not in preset_names():
            raise InputError(f"unknown preset {name!r}.{suggest(name, preset_names())}")
    tuning = _sections(resumed or PRESETS / f"{TASK_PRESETS}.yaml")
    paths = [*(PRESETS / f"{name.lower()}.yaml" for name in presets), *filter(None, [file])]
    sections = [section for path in paths for section in _sections(Path(path))]
    sections += [("*", tidy(Config, settings, source)) for source, settings in own]

    config = _resolve(tuning + sections)
    if config.constrained or resumed:
        return config
    # A task's tuning may put a price on cost, which would constrain the unconstrained baseline.
    return _resolve([*tuning, ("*", {"algo_cfgs": {"penalty_coef": 0}}), *sections])


def _resolve(sections: list[tuple[str, Layer]]) -> Config:
    env_id = reduce(merge, (layer for pattern, layer in sections if pattern == "*")).get("env_id")
    if not isinstance(env_id, str):
        raise InputError("no task is named: give --env-id, such as SafetyPointGoal1-v0, or env_id in the config file")
    layers = [layer for pattern, layer in sections if fnmatchcase(env_id.lower(), pattern)]
    return build(Config, reduce(merge, layers), "settings")


def merge(lower: Layer, upper: Layer) -> Layer:
    merged = {**lower, **upper}
    for name in lower.keys() & upper.keys():
        if isinstance(lower[name], dict) and isinstance(upper[name], dict):
            merged[name] = merge(lower[name], upper[name])
    return merged


def leaves(layer: Layer, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in layer.items():
        yield from leaves(value, f"{prefix}{name}.") if isinstance(value, dict) else [(f"{prefix}{name}", value)]


def _sections(path: Path) -> list[tuple[str, Layer]]:
    """(pattern of task ids, settings) for a plain file, or for OmniSafe's `defaults:` with overrides by task."""
    document = {str(key): value for key, value in read_yaml(path).items() if key not in _DERIVED_KEYS}
    sections = {"*": document}
    if defaults := [key for key in document if key.lower() == "defaults"]:
        sections = {"*": document.pop(defaults[0]), **document}
    for pattern, settings in sections.items():
        if pattern.lower() in Config.__struct_fields__ or not isinstance(settings, dict | None):
            raise InputError(f"{path}: beside `defaults:` only task ids may stand; move `{pattern}` under it")
        if isinstance(train_cfgs := (settings or {}).get("train_cfgs"), dict) and "total_steps" in train_cfgs:
            train_cfgs.pop("epochs", None)  # OmniSafe derives it from total_steps
    return [(pattern.lower(), tidy(Config, settings or {}, str(path))) for pattern, settings in sections.items()]
