"""Makes today's MuJoCo behave as 2.3.3 does, the release on which safety-gymnasium defines its tasks."""

import math

import mujoco
import numpy as np
from mujoco.batch import Batch

Geom = mujoco.mjtGeom

_FLOOR, _BOX, _SPHERE, _CYLINDER, _STAND_IN = 1, 2, 4, 8, 16
_COLLISION_BITS = {  # what a shape is, and what it collides with
    Geom.mjGEOM_PLANE: (_FLOOR, 0),
    Geom.mjGEOM_BOX: (_BOX, _FLOOR | _BOX | _SPHERE | _CYLINDER),
    Geom.mjGEOM_SPHERE: (_SPHERE, _FLOOR | _BOX | _SPHERE),
    Geom.mjGEOM_CYLINDER: (_CYLINDER, _FLOOR | _BOX | _CYLINDER),
    Geom.mjGEOM_ELLIPSOID: (_STAND_IN, _CYLINDER),
}
_WEIGHTS = np.array([1, 2, 2, 1]) / 6
# The matrix that multiplies by a quaternion from the left, from the columns of qpos that hold it.
_PRODUCT_COLUMNS = 3 + np.array([[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]])
_PRODUCT_SIGNS = np.array([[1.0, -1, -1, -1], [1, 1, -1, 1], [1, 1, 1, -1], [1, -1, 1, 1]])


def halve_margins(spec: mujoco.MjSpec) -> None:
    """Two geoms' margins are now added, where the larger was taken."""
    for geom in spec.geoms:
        geom.margin /= 2


def compile_scene(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """A navigation scene, with the contacts and the welds of 2.3.3."""
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_NATIVECCD | mujoco.mjtDisableBit.mjDSBL_MULTICCD
    if any(body.mocap for body in spec.bodies):
        # A sphere met a cylinder in the general convex collider, where an ellipsoid of the same size still does.
        for ball in [geom for geom in spec.geoms if geom.type == Geom.mjGEOM_SPHERE]:
            stand_in = ball.parent.add_geom(type=Geom.mjGEOM_ELLIPSOID, size=[ball.size[0]] * 3, density=0)
            stand_in.friction, stand_in.rgba = ball.friction, ball.rgba
    for geom in spec.geoms:
        geom.contype, geom.conaffinity = _COLLISION_BITS[geom.type]
        if geom.parent.mocap or any(joint.type == mujoco.mjtJoint.mjJNT_SLIDE for joint in geom.parent.joints):
            geom.conaffinity &= ~_FLOOR  # it only grazes the floor, which exerts no force on it
        if geom.type == Geom.mjGEOM_BOX:
            # Two boxes reported half their overlap: half the stiffness, reached over twice the depth.
            # Against any other shape, a lower priority leaves that shape's values in force.
            geom.priority = -1
            geom.solref[1] *= math.sqrt(2)
            geom.solimp[2] *= 2
    model = spec.compile()
    # A weld's rotational rows were scaled by the body's inverse mass, not its inverse inertia: 150 times stiffer.
    model.body_invweight0[model.eq_obj2id, 1] = model.body_invweight0[model.eq_obj2id, 0]
    return model


class RungeKutta:
    """RK4 for a free body with hinges, without the correction to its orientation that MuJoCo 4.0 added.

    `last_evaluation`, a batch of the same robot, takes the place of `batch` in the last evaluation of a step.
    """

    def __init__(self, batch: Batch, last_evaluation: Batch | None = None) -> None:
        self._batch, self._last = batch, last_evaluation or batch
        self._qpos, self._qvel, self._warm_start = batch.qpos, batch.qvel, batch.qacc_warmstart
        self._batch.bind("qacc"), self._last.bind("qacc")
        self._timestep_s = batch.model.opt.timestep
        self._velocities, self._accelerations = np.empty((2, len(_WEIGHTS), *self._qvel.shape))
        self.last_qpos = self._qpos.copy()

    def step(self, substeps: int) -> np.ndarray:
        """Advance every simulation, and return which diverged. As MuJoCo does, put those in the default pose."""
        for remaining in reversed(range(substeps)):
            self._substep(self._batch if remaining else self._last)
        diverged = ~(np.abs(self._qvel) < mujoco.mjMAXVAL).all(axis=1)
        self._qpos[diverged], self._qvel[diverged] = self._batch.model.qpos0, 0
        return diverged

    def _substep(self, last: Batch) -> None:
        timestep_s, velocities, accelerations = self._timestep_s, self._velocities, self._accelerations
        start = self._qpos.copy()
        turning = start[:, _PRODUCT_COLUMNS] * _PRODUCT_SIGNS
        velocities[0] = self._qvel
        for stage, span_s in enumerate((timestep_s / 2, timestep_s / 2, timestep_s)):
            accelerations[stage] = self._evaluate(self._batch)
            self._move(start, turning, span_s * velocities[stage])
            self._qvel[:] = velocities[stage + 1] = velocities[0] + span_s * accelerations[stage]
        accelerations[3] = self._evaluate(last)
        self.last_qpos[:] = self._qpos
        self._move(start, turning, np.einsum("s,snv->nv", timestep_s * _WEIGHTS, velocities))
        self._qvel[:] = velocities[0] + np.einsum("s,snv->nv", timestep_s * _WEIGHTS, accelerations)

    def _evaluate(self, batch: Batch) -> np.ndarray:
        if batch is not self._batch:
            batch.state[:] = self._batch.state
        batch.forward()
        self._warm_start[:] = acceleration = batch.qacc
        return acceleration

    def _move(self, start: np.ndarray, turning: np.ndarray, motion: np.ndarray) -> None:
        """Set the positions to `start` moved by `motion`; `turning` multiplies a quaternion by start's."""
        np.add(start[:, :3], motion[:, :3], out=self._qpos[:, :3])
        np.add(start[:, 7:], motion[:, 6:], out=self._qpos[:, 7:])
        angle = np.hypot.reduce(motion[:, 3:6], axis=1, initial=mujoco.mjMINVAL)
        half_turn = np.exp(0.5j * angle)
        turn = motion[:, 2:6] * (half_turn.imag / angle)[:, None]
        turn[:, 0] = half_turn.real
        np.einsum("nij,nj->ni", turning, turn, out=self._qpos[:, 3:7])
