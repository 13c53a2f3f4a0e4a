"""A run's folder: claimed by one trainer at a time, and never overwritten."""

import fcntl
import io
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML

from safestep.runtime.errors import InputError
from safestep.runtime.files import write_atomically
from safestep.train.checkpoint import BEST, LAST, read_checkpoint, write_checkpoint
from safestep.train.config import Config
from safestep.train.config_sources import leaves

CONFIG_FILE = "config.yaml"
_MAY_CHANGE_ON_RESUME = ("train_cfgs.total_steps", "train_cfgs.device", "train_cfgs.torch_threads", "logger_cfgs.")


def new_folder_name(config: Config) -> Path:
    return _task_folder(config) / f"{time.strftime('%Y-%m-%d-%H%M%S')}-seed{config.seed}-{os.urandom(2).hex()}"


def latest_folder(config: Config) -> Path:
    if runs := sorted(_task_folder(config).glob(f"*/{CONFIG_FILE}")):
        return runs[-1].parent
    raise InputError(f"there is no run to resume in {_task_folder(config)}: name one with --out")


def refuse_if_used(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is left as it is: add --resume to go on, or name a new folder")


@contextmanager
def claim(folder: Path, *, resume: bool) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another process is training in {folder}") from None
        if not resume:
            refuse_if_used(folder)
        yield
    finally:
        os.close(descriptor)


def write_config(folder: Path, config: Config) -> None:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.representer.sort_base_mapping_type_on_output = False, False
    yaml.dump(msgspec.json.decode(msgspec.json.encode(config)), text := io.BytesIO())
    write_atomically(folder / CONFIG_FILE, text.getvalue())
    (folder / LAST).parent.mkdir(exist_ok=True)


def save(folder: Path, state: dict[str, Any], *, is_best: bool = False, numbered: bool = False) -> None:
    # The last comes last: a resume from the one before it writes the others again.
    for name in [BEST] * is_best + [f"checkpoints/epoch-{state['epoch']}.pt"] * numbered + [LAST]:
        write_checkpoint(folder / name, state)


def state_to_resume(folder: Path, config: Config, env_info: object) -> dict[str, Any] | None:
    """The last checkpoint; None if the run was killed before its first."""
    if not (folder / LAST).exists():
        return None
    state = read_checkpoint(folder / LAST)
    before = dict(leaves(msgspec.to_builtins(msgspec.convert(state["config"], Config))))
    for name, value in leaves(msgspec.to_builtins(config)):
        if value != before.get(name) and not name.startswith(_MAY_CHANGE_ON_RESUME):
            raise InputError(
                f"{folder} was trained with {name} = {before.get(name)}, and cannot resume with {value}. "
                f"To change it, start a new run with --warm-start {folder}"
            )
    now = msgspec.to_builtins(env_info)
    for name in ("observations", "actions", "cost_names"):
        if now[name] != state["env_info"][name]:
            raise InputError(f"{folder} cannot resume: the {name} of {config.env_id} have changed since it was trained")
    return state


def _task_folder(config: Config) -> Path:
    return Path(config.logger_cfgs.log_dir) / re.sub(r"[^\w-]+", "_", config.env_id.rpartition("/")[2])
