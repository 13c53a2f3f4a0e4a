"""Ids that name the user's code: `module:name` or `path/to/file.py:name`, for a factory or a Gymnasium id."""

import importlib
import site
import sys
from importlib.machinery import PathFinder
from pathlib import Path, PurePath
from typing import Any

from safestep.runtime.errors import InputError, suggest


def names_code(env_id: str) -> bool:
    return ":" in env_id


def pin(env_id: str) -> str:
    """The id, spelt so that it means the same in any working directory. Imports nothing."""
    source, _, name = env_id.rpartition(":")
    if not source or not name:
        raise InputError(f"{env_id!r} should be module:factory or path/to/file.py:factory")
    path = Path(source).expanduser().absolute()
    if source.endswith(".py"):
        if not path.is_file():
            raise InputError(f"there is no file {path}")
        return f"{path}:{name}"
    if "/" in source:
        return f"{path}:{name}"  # pinned before: a folder to import from, then a module
    spec = PathFinder.find_spec(source.partition(".")[0], [str(Path.cwd()), *sys.path])
    if spec is None:
        return env_id  # an import hook may still find it
    folder = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).absolute().parent
    installed = str(folder) in [*site.getsitepackages(), site.getusersitepackages()]
    return env_id if installed else f"{folder / source}:{name}"


def public_id(env_id: str) -> str:
    """The id without its folder, to be shown to others."""
    source, colon, name = env_id.rpartition(":")
    return f"{PurePath(source).name}:{name}" if colon else env_id


def load(env_id: str) -> Any:
    """Import the code of a pinned id, and build its environment."""
    from safestep.sim import gym

    source, _, name = env_id.rpartition(":")
    module = importlib.import_module(_importable(Path(source)) if "/" in source else source)
    if source.endswith(".py") and not Path(source).samefile(module.__file__ or ""):
        raise InputError(f"is in a file named like the module `{module.__name__}`, which is in use: rename the file")
    if callable(factory := getattr(module, name, None)):
        return factory()
    if registered := gym.find_registered(name):
        return gym.make_registered(registered)
    own_names = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    raise InputError(f"has no factory, and registers no id, named {name!r}.{suggest(name, own_names)}")


def _importable(path: Path) -> str:
    """Put the module's top folder on the import path, and return its dotted name."""
    parts, folder = [path.name.removesuffix(".py")], path.parent
    while path.suffix == ".py" and (folder / "__init__.py").is_file():
        parts, folder = [folder.name, *parts], folder.parent
    sys.path.insert(0, str(folder))
    return ".".join(parts)
