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
        self.last_qpos = self._qpos.copy()

    def step(self, substeps: int) -> np.ndarray:
        """Advance every simulation, and return which diverged. As MuJoCo does, put those in the default pose."""
        for remaining in reversed(range(substeps)):
            self._substep(self._batch if remaining else self._last)
        diverged = ~(np.abs(self._qvel) < mujoco.mjMAXVAL).all(axis=1)
        self._qpos[diverged], self._qvel[diverged] = self._batch.model.qpos0, 0
        return diverged

    def _substep(self, last: Batch) -> None:
        timestep_s = self._batch.model.opt.timestep
        qpos, qvel = self._qpos.copy(), self._qvel.copy()
        velocity_sum, acceleration_sum = np.zeros_like(qvel), np.zeros_like(qvel)
        for weight, share in ((1, 0.5), (2, 0.5), (2, 1.0)):
            acceleration = self._evaluate(self._batch)
            velocity_sum += weight * self._qvel
            acceleration_sum += weight * acceleration
            self._move(qpos, self._qvel * (share * timestep_s))
            self._qvel[:] = qvel + acceleration * (share * timestep_s)
        acceleration_sum += self._evaluate(last)
        self.last_qpos[:] = self._qpos
        self._move(qpos, (velocity_sum + self._qvel) * (timestep_s / 6))
        self._qvel[:] = qvel + acceleration_sum * (timestep_s / 6)

    def _evaluate(self, batch: Batch) -> np.ndarray:
        if batch is not self._batch:
            batch.state[:] = self._batch.state
        batch.forward()
        self._warm_start[:] = acceleration = batch.qacc
        return acceleration

    def _move(self, start: np.ndarray, motion: np.ndarray) -> None:
        self._qpos[:, :3] = start[:, :3] + motion[:, :3]
        self._qpos[:, 7:] = start[:, 7:] + motion[:, 6:]
        # As pairs of complex numbers, quaternions multiply by (a, b)(c, d) = (ac - bd*, ad + bc*).
        half_angle = np.sqrt(np.einsum("ij,ij->i", motion[:, 3:6], motion[:, 3:6])) / 2 + mujoco.mjMINVAL
        turn = motion[:, 2:6] * (np.sin(half_angle) / (2 * half_angle))[:, None]
        turn[:, 0] = np.cos(half_angle)
        (a, b), (c, d) = start[:, 3:7].view(complex).T, turn.view(complex).T
        orientation = self._qpos[:, 3:7].view(complex)
        orientation[:, 0], orientation[:, 1] = a * c - b * d.conj(), a * d + b * c.conj()
