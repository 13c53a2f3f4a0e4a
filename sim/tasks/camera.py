"""Draws one simulation of a batch, off screen."""

import weakref
from collections.abc import Iterable
from importlib import import_module
from typing import NamedTuple

import mujoco
import numpy as np

from safestep.runtime.errors import InputError
from safestep.sim.interface import is_headless

WIDTH, HEIGHT = 640, 480


class Marker(NamedTuple):
    """A shape that is drawn, but is no part of the physics."""

    shape: mujoco.mjtGeom
    size_m: tuple[float, float, float]
    place: complex
    rgba: tuple[float, float, float, float]


class Camera:
    def __init__(self, model: mujoco.MjModel, distance_m: float, elevation_deg: float) -> None:
        self._gl = _open_gl()
        self._model, self._data = model, mujoco.MjData(model)
        model.vis.quality.offsamples = 0  # like shadows, too slow without a graphics card
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        weakref.finalize(self, _release, self._gl, self._context)  # before the interpreter unloads OpenGL
        self._scene = mujoco.MjvScene(model, maxgeom=model.ngeom + 200)
        self._scene.flags[[int(mujoco.mjtRndFlag.mjRND_SHADOW), int(mujoco.mjtRndFlag.mjRND_REFLECTION)]] = 0
        self._view = mujoco.MjvCamera()
        self._view.distance, self._view.elevation = distance_m, elevation_deg

    def draw(self, state: np.ndarray, *, follow: bool, markers: Iterable[Marker] = ()) -> np.ndarray:
        """The picture of a batch's row `state`, centred on the origin, or on the robot if it is to `follow` it."""
        model, data, scene = self._model, self._data, self._scene
        mujoco.mj_setState(model, data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
        mujoco.mj_forward(model, data)
        self._view.lookat[:] = data.subtree_com[1] if follow else 0
        mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, self._view, mujoco.mjtCatBit.mjCAT_ALL, scene)
        for shape, size_m, place, rgba in markers:
            pose = [place.real, place.imag, 0], np.eye(3).ravel()
            mujoco.mjv_initGeom(scene.geoms[scene.ngeom], shape, np.array(size_m), *pose, np.array(rgba, np.float32))
            scene.ngeom += 1
        self._gl.make_current()
        frame, pixels = mujoco.MjrRect(0, 0, WIDTH, HEIGHT), np.empty((HEIGHT, WIDTH, 3), np.uint8)
        mujoco.mjr_render(frame, scene, self._context)
        mujoco.mjr_readPixels(pixels, None, frame, self._context)
        return pixels[::-1].copy()


def _release(gl: "mujoco.GLContext", context: mujoco.MjrContext) -> None:
    gl.make_current()
    context.free()
    gl.free()


def _open_gl() -> "mujoco.GLContext":
    try:
        context = (import_module("mujoco.osmesa") if is_headless() else mujoco).GLContext(WIDTH, HEIGHT)
        context.make_current()
    except (ImportError, AttributeError, OSError, RuntimeError) as error:  # PyOpenGL's, for a missing library
        raise InputError(f"drawing needs OpenGL ({error}): install libosmesa6, or set MUJOCO_GL=egl") from None
    return context
