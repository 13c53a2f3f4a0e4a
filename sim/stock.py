"""The tasks of the safety-gymnasium package itself, which runs only on Python 3.10."""

import functools
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import msgspec

from safestep.runtime.errors import InputError
from safestep.sim.channels import actuator_channels, sensor_channels, state_channels
from safestep.sim.interface import EnvInfo

_HOW_TO_GET_IT = """\
{} here means the safety-gymnasium package, which needs Python 3.10; this is {}.{}. In a checkout of safestep, run:

    python3.10 -m venv .venv-stock
    .venv-stock/bin/pip install ".[train]"

and repeat your command with .venv-stock/bin/safestep. Without a python3.10, make the first line one of:

    uv venv --seed --python 3.10 .venv-stock
    conda create --yes --prefix .venv-stock python=3.10
    pyenv install --skip-existing 3.10 && PYENV_VERSION=3.10 python3.10 -m venv .venv-stock"""


def require_python(env_id: str) -> None:
    if sys.version_info >= (3, 11):
        raise InputError(_HOW_TO_GET_IT.format(env_id, *sys.version_info))


@functools.cache
def package() -> ModuleType:
    """safety_gymnasium, with resets that do not load textures."""
    import_module("safestep.sim.gym")  # first, since it keeps Gymnasium quiet
    import safety_gymnasium.world

    _skip_textures(safety_gymnasium.world)
    return safety_gymnasium


def _skip_textures(world: Any) -> None:
    """Each reset parses the list of assets and compiles a model, which takes over a second with the real images."""
    yaml = world.yaml
    assets = yaml.safe_load(Path(world.BASE_DIR, "configs/assets.yaml").read_text(encoding="utf-8"))
    plain = {"@builtin": "flat", "@rgb1": "0.6 0.7 0.8", "@rgb2": "0.6 0.7 0.8", "@width": 8, "@height": 8}
    for name, texture in assets["textures"].items():
        if "@builtin" not in texture:
            assets["textures"][name] = {key: texture[key] for key in ("@name", "@type") if key in texture} | plain
    world.yaml = SimpleNamespace(load=lambda *_, **__: assets, FullLoader=yaml.FullLoader)


def open_task(env_id: str, horizon_steps: int | None = None) -> Any:
    env = package().make(env_id, max_episode_steps=horizon_steps, disable_env_checker=True, render_mode="rgb_array")
    if hasattr(env.unwrapped, "task"):
        view = env.unwrapped.render_parameters
        view.camera_name, view.width, view.height = "fixedfar", 640, 480
        env.unwrapped.task.num_steps = env.spec.max_episode_steps
    return env


def control_period_s(env: Any) -> float:
    if task := getattr(env.unwrapped, "task", None):
        return task.agent.engine.model.opt.timestep * task.sim_conf.frameskip_binom_n
    return env.unwrapped.dt


def describe_task(env: Any, generic: EnvInfo) -> EnvInfo:
    """`generic`, with the names and the units that the built-in tasks use. The environment has been reset."""
    inner = env.unwrapped
    if hasattr(inner, "task"):
        model = inner.task.model
        sizes = {name: space.low.size for name, space in inner.obs_space_dict.items()}
        observations = sensor_channels(sizes)
    else:
        model, size = inner.model, len(generic.observations)
        hidden_positions = model.nq + model.nv - size
        with_bodies = hidden_positions < 0
        observations = state_channels(model, 2 if with_bodies else hidden_positions, with_bodies=with_bodies)
    return msgspec.structs.replace(
        generic,
        sim="stock",
        max_step_costs=(1.0,),
        simulator=f"safety-gymnasium {package().__version__} on MuJoCo {package().world.mujoco.__version__}",
        observations=observations,
        actions=actuator_channels(model),
    )
