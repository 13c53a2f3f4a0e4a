"""One Gymnasium environment as flat vectors, and the checks that name what is wrong with it."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from safestep.runtime.errors import InputError
from safestep.runtime.manifest import Channel
from safestep.sim.gym import gymnasium
from safestep.sim.interface import EnvInfo, EnvOptions, is_headless

spaces = gymnasium.spaces

MAX_CHANNELS = 65_536

_DECLARATIONS = {
    "control_period_s": "how long a step takes: give it an attribute `dt`, in seconds, or pass --control-period-s",
    "max_episode_steps": "how long an episode lasts: set metadata['max_episode_steps'], or pass --max-episode-steps",
}
_PLAIN_NUMBERS = {float, bool, np.float64, np.float32, np.bool_}  # these need no checks


class Adapter:
    """Raises InputError, with a message that completes "the environment ...", when `env` breaks its contract."""

    def __init__(self, env: Any) -> None:
        self.env = env
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), spaces.Space):
                raise InputError(f"is a {type(env).__name__} with no Gymnasium `{name}`")
        self._observations, self._actions = env.observation_space, env.action_space
        self._is_box = isinstance(self._observations, spaces.Box)

    def reset(self, seed: int | None = None) -> np.ndarray:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise InputError("must return (observation, info) from reset()")
        return self._flat(result[0])

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, Any, Any, Any]:
        """The observation, reward, cost (a number, or a mapping of them), and whether it terminated or timed out."""
        result = self.env.step(self._shaped(action))
        if len(result) == 6:
            observation, reward, cost, terminated, truncated, _ = result
        elif len(result) == 5:
            observation, reward, terminated, truncated, info = result
            cost = info.get("cost")
        else:
            raise InputError(
                f"returns {len(result)} values from step(), not (observation, reward, terminated, truncated, info), "
                "or the six with cost after reward"
            )
        if cost is None:
            raise InputError("gave no cost: put it in info['cost'] at every step, or return it after the reward")
        return self._flat(observation), reward, cost, terminated, truncated

    def render(self) -> np.ndarray:
        if self.env.render_mode is None and "rgb_array" in self.env.metadata.get("render_modes", ()):
            self.env.unwrapped.render_mode = "rgb_array"
        if self.env.render_mode != "rgb_array":
            raise InputError("cannot be drawn: 'rgb_array' is not among its metadata['render_modes']")
        if is_headless():
            os.environ["MUJOCO_GL"] = "osmesa"
        return np.asarray(self.env.render())

    def describe(self, env_id: str, options: EnvOptions) -> EnvInfo:
        """What the environment and `options` declare. Takes one step, to learn the names of the costs."""
        metadata = getattr(self.env, "metadata", {})
        observations = _named(_observation_channels(self._observations, "observation"), metadata, "observation_units")
        actions = _named(_action_channels(self._actions), metadata, "action_units")
        cost_names = self._cost_names(actions)
        period_s, horizon_steps = self._timing(options, metadata)
        return EnvInfo(
            env_id=env_id,
            sim="custom",
            simulator=f"the user's environment on Gymnasium {gymnasium.__version__}",
            observations=observations,
            actions=actions,
            discrete=isinstance(self._actions, spaces.Discrete),
            cost_names=cost_names,
            max_step_costs=_max_step_costs(options.max_step_cost or metadata.get("max_step_cost"), cost_names),
            horizon_steps=horizon_steps,
            control_period_s=period_s,
        )

    def _timing(self, options: EnvOptions, metadata: Mapping[str, Any]) -> tuple[float, int]:
        inner = getattr(self.env, "unwrapped", self.env)
        declared = {
            "control_period_s": options.control_period_s or getattr(inner, "dt", None),
            "max_episode_steps": options.max_episode_steps
            or _time_limit(self.env)
            or metadata.get("max_episode_steps"),
        }
        if missing := [_DECLARATIONS[name] for name, value in declared.items() if not _is_positive(value)]:
            raise InputError("does not say " + "; nor ".join(missing))
        period_s, horizon_steps = map(to_number, declared.values())
        return period_s, math.ceil(horizon_steps)

    def _cost_names(self, actions: tuple[Channel, ...]) -> tuple[str, ...]:
        self.reset(seed=0)
        cost = self.step(np.array([(channel.low + channel.high) / 2 for channel in actions]))[2]
        names = tuple(cost) if isinstance(cost, Mapping) else ("cost",)
        if not names or not all(isinstance(name, str) and name for name in names):
            raise InputError(f"gave the cost {cost!r}: a mapping of costs needs one or more names, as text")
        return names

    def _shaped(self, action: np.ndarray) -> Any:
        if isinstance(self._actions, spaces.Box):
            return action.astype(self._actions.dtype).reshape(self._actions.shape)
        if isinstance(self._actions, spaces.Discrete):
            return round(action[0])
        return spaces.unflatten(self._actions, action.copy())

    def _flat(self, observation: Any) -> np.ndarray:
        if self._is_box:
            return _flat_part(observation, self._observations, "an observation")
        if isinstance(self._observations, spaces.Discrete):
            return _one_hot(observation, self._observations, "an observation")
        if not isinstance(observation, Mapping) or observation.keys() != self._observations.spaces.keys():
            raise InputError(f"gave an observation that is not a mapping of just {list(self._observations.spaces)}")
        return np.concatenate(
            [
                (_flat_part if isinstance(space, spaces.Box) else _one_hot)(observation[key], space, repr(key))
                for key, space in self._observations.spaces.items()
            ]
        )


def to_number(value: Any) -> float:
    if type(value) in _PLAIN_NUMBERS:
        return float(value)
    if (array := np.asarray(value)).size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"gave {value!r} where one number belongs")
    return float(array.item())


def cost_row(cost: Any, names: tuple[str, ...]) -> list[float]:
    named = {"cost": cost} if type(cost) in _PLAIN_NUMBERS or not isinstance(cost, Mapping) else cost
    if named.keys() != set(names):
        raise InputError(f"gave the costs {list(named)} after {list(names)}: every step must report every cost")
    return [to_number(named[name]) for name in names]


def _flat_part(value: Any, space: Any, what: str) -> np.ndarray:
    array = np.asarray(value)
    if array.shape != space.shape and not (array.size == 1 == space.low.size):
        raise InputError(f"gave {what} of shape {array.shape}, where its observation_space says {space.shape}")
    return array.ravel()


def _one_hot(value: Any, space: Any, what: str) -> np.ndarray:
    chosen = np.arange(space.start, space.start + space.n) == to_number(value)
    if not chosen.any():
        raise InputError(f"gave {what} of {value!r}, which is outside {space}")
    return chosen


def _observation_channels(space: Any, name: str, *, nested: bool = False) -> list[Channel]:
    if isinstance(space, spaces.Dict) and not nested:
        return [channel for key, part in space.items() for channel in _observation_channels(part, key, nested=True)]
    if not isinstance(space, spaces.Box | spaces.Discrete):
        raise InputError(f"has the space {space} for `{name}`: use a Box, a Discrete, or a flat Dict of these")
    if spaces.flatdim(space) > MAX_CHANNELS:
        raise InputError(f"has {spaces.flatdim(space)} numbers in `{name}`, and the most is {MAX_CHANNELS}")
    if isinstance(space, spaces.Discrete):
        return [Channel(f"{name}_is_{space.start + index}", "", 0.0, 1.0) for index in range(space.n)]
    bounds = list(zip(map(float, space.low.flat), map(float, space.high.flat), strict=True))
    return [Channel(name if len(bounds) == 1 else f"{name}_{index}", "", *pair) for index, pair in enumerate(bounds)]


def _action_channels(space: Any) -> list[Channel]:
    if isinstance(space, spaces.Discrete):
        return [Channel("action", "", float(space.start), float(space.start + space.n - 1))]
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    if not all(isinstance(part, spaces.Box) and np.issubdtype(part.dtype, np.floating) for part in parts):
        raise InputError(f"has the action space {space}: use a Box of floats, a flat Dict of those, or a Discrete")
    channels = _observation_channels(space, "action")
    for channel in channels:
        if not channel.high - channel.low < np.finfo(np.float32).max:
            raise InputError(f"has unbounded actions: give `{channel.name}` a finite low and high in its action_space")
        if channel.low == channel.high:
            raise InputError(f"has no room to act: the low and the high of `{channel.name}` are equal")
    return channels


def _named(channels: list[Channel], metadata: Mapping[str, Any], key: str) -> tuple[Channel, ...]:
    """The channels, with the names and units of `metadata[key]` if there is one."""
    units = metadata.get(key, {channel.name: "" for channel in channels})
    if not isinstance(units, Mapping) or len(units) != len(channels) or not channels:
        raise InputError(f"needs one distinct name for each of {len(channels)} channels: see metadata[{key!r}]")
    return tuple(
        Channel(str(name), str(unit), channel.low, channel.high)
        for (name, unit), channel in zip(units.items(), channels, strict=True)
    )


def _max_step_costs(declared: Any, names: tuple[str, ...]) -> tuple[float, ...] | None:
    if declared is None:
        return None
    by_name = declared if isinstance(declared, Mapping) else dict.fromkeys(names, declared)
    if by_name.keys() != set(names) or not all(map(_is_positive, by_name.values())):
        raise InputError(f"has the costs {list(names)}: max_step_cost needs a number above 0 for each, not {declared}")
    return tuple(to_number(by_name[name]) for name in names)


def _time_limit(env: Any) -> int | None:
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            return env._max_episode_steps  # it shows in `spec` only if the environment is registered
        env = env.env
    return getattr(getattr(env, "spec", None), "max_episode_steps", None)


def _is_positive(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and 0 < float(value) < math.inf
