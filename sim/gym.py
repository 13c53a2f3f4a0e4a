"""Gymnasium (0.28 or 1.x) and its registry. Slow to import, so the built-in tasks never do."""

import contextlib
import dataclasses
import io
from typing import Any

with contextlib.redirect_stderr(io.StringIO()):  # a plugin that comes with safety-gymnasium prints an unrelated notice
    import gymnasium


def registered_ids() -> list[str]:
    return list(gymnasium.registry)


def find_registered(env_id: str) -> str | None:
    return {known.lower(): known for known in registered_ids()}.get(env_id.lower())


def make_registered(env_id: str) -> Any:
    """Without Gymnasium's wrappers, which take only five values from a step; the workers keep the time limit."""
    spec = gymnasium.spec(env_id)
    bare = dataclasses.replace(spec, max_episode_steps=None, order_enforce=False, disable_env_checker=True)
    env = gymnasium.make(bare)
    if spec.max_episode_steps:
        env.unwrapped.metadata = {**env.unwrapped.metadata, "max_episode_steps": spec.max_episode_steps}
    return env
