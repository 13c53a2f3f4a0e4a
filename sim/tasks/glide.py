"""The Point robot while it touches nothing: MuJoCo's own update, written out, at a small part of the cost."""

import mujoco
import numpy as np

from safestep.sim.tasks.base import plane


class Glide:
    """Three equations of motion in the robot's frame, coupled because the nose puts its mass off the axis.

    With mass m, first moment s, inertia J, drags d and D, thrust F, torque T, velocity (u, v) and turn rate w:

        m a_u = F + s w^2 - d u        m a_v + s w' = -d v        s a_v + J w' = T - D w
    """

    def __init__(self, model: mujoco.MjModel, substeps: int) -> None:
        body = model.body("robot")
        self._substeps, self._timestep_s = substeps, model.opt.timestep
        self._gravity, self._field = -model.opt.gravity[2], complex(*model.opt.magnetic[:2])
        self._gear, self._force_limit = model.actuator_gear[0, 0], model.actuator_forcerange[0, 1]
        mass, moment, inertia = body.mass[0], body.mass[0] * body.ipos[0], model.dof_M0[2]
        masses = np.array([[mass, 0, 0], [0, mass, moment], [0, moment, inertia]])
        drags = np.diag(model.dof_damping)
        # The forces, from the terms (u, v, w, w^2, thrust, torque), the last two before their gear.
        forces = np.hstack([-drags, [[moment, self._gear, 0], [0, 0, 0], [0, 0, self._gear]]])
        self._acceleration = np.linalg.solve(masses, forces).T
        implicit = np.linalg.solve(masses + self._timestep_s * drags, forces)  # as MuJoCo's Euler step treats damping
        self._next_velocity = (np.eye(3, 6) + self._timestep_s * implicit).T

    def step(self, qpos: np.ndarray, qvel: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advance `qpos` and `qvel` in place; return the inertial sensors' readings, and the robot's rotation."""
        action = action.clip(-1, 1)
        terms = np.empty((len(qpos), 6))
        terms[:, 4] = action[:, 0].clip(-self._force_limit, self._force_limit)
        velocity = plane(qvel)
        for _ in range(self._substeps):
            facing = self._fill(terms, qpos, velocity, qvel, action)
            np.matmul(terms, self._next_velocity, out=qvel)
            velocity *= facing
            qpos += self._timestep_s * qvel
        facing = self._fill(terms, qpos, velocity, qvel, action)
        readings = np.zeros((len(qpos), 12))  # accelerometer, velocimeter, gyro, magnetometer
        readings[:, :2], readings[:, 2] = terms @ self._acceleration[:, :2], self._gravity
        readings[:, 3:5], readings[:, 8] = terms[:, :2], qvel[:, 2]
        plane(readings[:, 9:])[:] = self._field / facing
        rotation = np.zeros((len(qpos), 3, 3))
        plane(rotation)[:, 0], plane(rotation)[:, 1], rotation[:, 2, 2] = facing.conj(), 1j * facing.conj(), 1
        return readings, rotation

    def _fill(
        self, terms: np.ndarray, qpos: np.ndarray, velocity: np.ndarray, qvel: np.ndarray, action: np.ndarray
    ) -> np.ndarray:
        """Bring `terms` up to date, and return the robot's heading as a unit vector."""
        facing = np.exp(1j * qpos[:, 2])
        np.multiply(velocity, facing.conj(), out=plane(terms))
        terms[:, 2] = turn_rate = qvel[:, 2]
        np.square(turn_rate, out=terms[:, 3])
        servo = action[:, 1] - self._gear * turn_rate
        np.minimum(np.maximum(servo, -self._force_limit), self._force_limit, out=terms[:, 5])
        return facing
