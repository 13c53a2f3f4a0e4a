"""Reads YAML and mappings into frozen, typed settings, as people mean them: the one way in for every config."""

import math
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import inspect

from safestep.runtime.errors import InputError, suggest
from safestep.runtime.files import read_bytes

MAX_FILE_BYTES = 1 << 20

Count = Annotated[int, msgspec.Meta(ge=1)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]

T = TypeVar("T")

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Base of config classes. A ValueError raised in `__post_init__` reaches the user as one message."""


def load(kind: type[T], path: str | Path) -> T:
    return build(kind, read_yaml(path), str(path))


def read_yaml(path: str | Path) -> dict[Any, Any]:
    """The mapping in a YAML (or JSON) file; an empty file is an empty mapping."""
    document = parse_yaml(read_bytes(Path(path), what="config file", max_bytes=MAX_FILE_BYTES), str(path))
    if document is not None and not isinstance(document, dict):
        raise InputError(f"{path} must hold `key: value` lines")
    return document or {}


def parse_yaml(content: bytes | str, source: str) -> Any:
    from ruamel.yaml import YAML, YAMLError  # a daemon without a config file starts sooner without it

    try:
        return YAML(typ="safe", pure=True).load(content)
    except RecursionError:
        raise InputError(f"{source} is nested too deeply") from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = f"line {mark.line + 1}: {error.problem}" if mark else str(error).splitlines()[0]  # type: ignore[union-attr]
        raise InputError(f"{source} is not valid YAML: {problem}") from None


def build(kind: type[T], values: Mapping[Any, Any], source: str) -> T:
    """Check `values` against `kind`. `source` names where they came from, for messages."""
    try:
        return msgspec.convert(tidy(kind, values, source), kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {error}".replace("`$.", "`")) from None


def tidy(kind: type, values: Mapping[Any, Any], source: str) -> dict[str, Any]:
    """`values` in the spelling that `kind` uses, so that several partial layers can be merged before `build`."""
    try:
        return _tidy(inspect.type_info(kind), values, "")
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _tidy(kind: inspect.Type, value: Any, where: str) -> Any:
    """Follow the schema, never the data, so that nesting and YAML aliases cannot blow up the work."""
    if isinstance(kind, inspect.Metadata):
        return _tidy(kind.type, value, where)
    if isinstance(kind, inspect.UnionType):
        if kind.includes_none and (value is None or (isinstance(value, str) and value.lower() in ("none", "null"))):
            return None
        if value is None:
            raise InputError(f"`{where}` has no value")
        options = [option for option in kind.types if not isinstance(option, inspect.NoneType)]
        return _tidy(next((option for option in options if _fits(option, value)), options[0]), value, where)
    if not _fits(kind, value):
        return {} if value is None and isinstance(kind, inspect.StructType | inspect.DictType) else value
    if isinstance(kind, inspect.StructType):
        return _tidy_struct(kind, value, where)
    if isinstance(kind, inspect.DictType):
        return {str(key): _tidy(kind.value_type, item, f"{where}.{key}") for key, item in value.items()}
    if isinstance(kind, inspect.CollectionType):
        return [_tidy(kind.item_type, item, where) for item in value]
    if isinstance(kind, inspect.TupleType):
        return [_tidy(kind.item_types[min(i, len(kind.item_types) - 1)], item, where) for i, item in enumerate(value)]
    return _tidy_scalar(kind, value, where)


def _fits(kind: inspect.Type, value: Any) -> bool:
    """Whether both are mappings, both lists, or both single values."""
    if isinstance(kind, inspect.Metadata):
        return _fits(kind.type, value)
    if isinstance(kind, inspect.StructType | inspect.DictType):
        return isinstance(value, Mapping)
    if isinstance(kind, inspect.CollectionType | inspect.TupleType):
        return isinstance(value, list | tuple)
    return not isinstance(value, Mapping | list | tuple)


def _tidy_struct(kind: inspect.StructType, values: Mapping[Any, Any], where: str) -> dict[str, Any]:
    fields = {field.encode_name: field for field in kind.fields}
    other_spellings = getattr(kind.cls, "other_spellings", {})
    tidied = {}
    for key, value in values.items():
        name = str(key).strip().lower().replace("-", "_")
        name = other_spellings.get(name, name)
        path = f"{where}.{name}".lstrip(".")
        if name not in fields:
            raise InputError(f"unknown key `{path}`.{suggest(name, fields)}")
        if name in tidied:
            raise InputError(f"`{path}` is given twice")
        tidied[name] = _tidy(fields[name].type, value, path)
    return tidied


def _tidy_scalar(kind: inspect.Type, value: Any, where: str) -> Any:
    if isinstance(kind, inspect.LiteralType):
        choices = {str(choice).lower(): choice for choice in kind.values}
        if (word := str(value).strip().lower()) not in choices:
            raise InputError(f"`{where}` cannot be {value!r}.{suggest(word, map(str, kind.values))}")
        return choices[word]
    if isinstance(kind, inspect.BoolType):
        return _BOOLEANS.get(str(value).strip().lower(), value)
    if isinstance(kind, inspect.StrType) and isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(kind, inspect.IntType | inspect.FloatType) and not isinstance(value, bool):
        return _tidy_number(value, where, whole=isinstance(kind, inspect.IntType))
    return value


def _tidy_number(value: Any, where: str, *, whole: bool) -> int | float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number) or (whole and not number.is_integer()):
        raise InputError(f"`{where}` must be a {'whole' if whole else 'finite'} number, not {value!r}")
    return int(value if isinstance(value, numbers.Integral) else number) if whole else number
