"""Remembers, for this user, where the environment code of each file that they exported lives.

A policy file holds no paths, and may be a stranger's, so it is never trusted to name code to import.
"""

import contextlib
import os
from pathlib import Path

from safestep.runtime.manifest import Manifest
from safestep.sim.own_code import names_code


def remember_environment(manifest: Manifest, env_id: str) -> None:
    if names_code(env_id):
        with contextlib.suppress(OSError):  # with a read-only home, `eval` asks for --env-id
            _note(manifest).parent.mkdir(parents=True, exist_ok=True)
            _note(manifest).write_text(env_id, "utf-8")


def recall_environment(manifest: Manifest) -> str | None:
    try:
        return _note(manifest).read_text("utf-8")
    except OSError:
        return None


def _note(manifest: Manifest) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(state, "safestep/environments", manifest.digest)
