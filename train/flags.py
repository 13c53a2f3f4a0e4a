"""A command-line flag for every setting in `Config`."""

import argparse
from collections.abc import Iterator
from functools import reduce
from typing import Any

from msgspec import NODEFAULT, inspect

from safestep.runtime.settings import parse_yaml
from safestep.train.config import Config
from safestep.train.config_sources import Layer, merge


def settings_of(kind: Any = None, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], inspect.Field]]:
    """Each setting with its path, such as ("model_cfgs", "actor", "lr")."""
    for field in (kind or inspect.type_info(Config)).fields:  # type: ignore[union-attr]
        if isinstance(field.type, inspect.StructType):
            yield from settings_of(field.type, (*path, field.name))
        else:
            yield (*path, field.name), field


def add_setting_flags(parser: argparse.ArgumentParser) -> None:
    groups: dict[str, Any] = {}
    for path, field in settings_of():
        group = path[0] if len(path) > 1 else "run"
        if group not in groups:
            groups[group] = parser.add_argument_group(group)
        short = "-".join(path[1:] or path)
        kind, text = field.type, ""
        if isinstance(kind, inspect.Metadata):
            text, kind = (kind.extra_json_schema or {})["description"], kind.type
        if isinstance(kind, inspect.LiteralType):
            text += f": {', '.join(map(str, kind.values))}"
        if field.default not in (None, NODEFAULT):
            text += f" (default {list(field.default) if isinstance(field.default, tuple) else field.default})"
        options: dict[str, Any] = {"dest": ".".join(path), "default": argparse.SUPPRESS, "metavar": "X"}
        if isinstance(kind, inspect.TupleType | inspect.VarTupleType):
            options["nargs"] = "+"
        groups[group].add_argument(f"--{short.replace('_', '-')}", help=text, **options)
        # OmniSafe's command line spells it --algo_cfgs:update_iters.
        if spellings := {f"--{short}", f"--{':'.join(path)}"} - {f"--{short.replace('_', '-')}"}:
            groups[group].add_argument(*spellings, help=argparse.SUPPRESS, **options)


def settings_from_flags(parsed: argparse.Namespace) -> Layer:
    layers: list[Layer] = [{}]
    for path, _ in settings_of():
        if (value := getattr(parsed, ".".join(path), None)) is not None:
            layers.append(reduce(lambda inner, name: {name: inner}, reversed(path), _read(value, path[-1])))
    return reduce(merge, layers)


def _read(typed: str | list[str], name: str) -> Any:
    """A list may be typed as 64 64, 64,64 or [64, 64]."""
    text = typed if isinstance(typed, str) else " ".join(typed)
    if text.startswith(("[", "{")):
        return parse_yaml(text, f"the value for {name}")
    return text if isinstance(typed, str) else text.replace(",", " ").split()
