"""The physics of the navigation tasks, in which only the objects that matter to a step are simulated.

Most of MuJoCo's time would go to objects that rest, or circle undisturbed, far from the robot. Each step therefore
runs each environment in the smallest of a few scenes that holds whatever is unsettled or within something's reach.
A Point with nothing in reach needs no scene at all.
"""

from dataclasses import replace

import mujoco
import numpy as np
from mujoco.batch import Batch

from safestep.sim.tasks import legacy
from safestep.sim.tasks.arenas import Objects
from safestep.sim.tasks.base import plane, take_divergences
from safestep.sim.tasks.glide import Glide
from safestep.sim.tasks.scene import ROBOT_HEIGHT_M, Robot, bounding_radius_m, build_scene, resting_height_m

SUBSTEPS = 10
GREMLIN_ORBIT_M = 0.35  # clockwise, at 1 rad/s
INERTIAL_READINGS = 12
_SETTLED = 1e-7  # in a step, an object's pose and velocity strayed no further than this from coasting
_SLACK_M = 0.03  # beyond what present speeds cover in a step: for acceleration, and for being struck
# The columns of an object's row, as in a free joint: qpos, qvel, and the solver's warm start.
POSE, VELOCITY, WARM_START = slice(0, 7), slice(7, 13), slice(13, 19)


class World:
    """The robot, the fixed objects and the loose ones of every environment."""

    def __init__(self, robot: Robot, fixed: Objects, loose: Objects, num_envs: int, threads: int) -> None:
        self.robot, self.fixed, self.loose = robot, fixed, loose
        self.period_s = SUBSTEPS * robot.timestep_s
        self._loose_counts = np.unique(np.minimum([0, 1, 2, 4, loose.count], loose.count))
        contents = [(replace(fixed, count=0), replace(loose, count=0))]
        contents += [(fixed, replace(loose, count=int(count))) for count in self._loose_counts]
        self.scenes = [
            Batch(legacy.compile_scene(build_scene(robot, *objects)), num_envs, threads) for objects in contents
        ]
        for scene in self.scenes:
            scene.bind("sensordata"), scene.bind("xmat")
        model = self.scenes[0].model
        self.qpos, self.qvel = np.zeros((num_envs, model.nq)), np.zeros((num_envs, model.nv))
        self.warm_start = np.zeros((num_envs, model.nv))
        self._glide = None if self.rolls else Glide(model, SUBSTEPS)
        self.time_s = np.zeros(num_envs)
        self.fixed_position = np.zeros((num_envs, fixed.count, 3))
        self.loose_state = np.zeros((num_envs, loose.count, WARM_START.stop))
        self.loose_home = np.zeros((num_envs, loose.count, POSE.stop))
        self.unsettled = np.zeros((num_envs, loose.count), bool)
        # What the last call found:
        self.readings = np.zeros((num_envs, INERTIAL_READINGS))
        self.rotation = np.zeros((num_envs, model.nbody - 1, 3, 3))  # of each of the robot's bodies
        self.touches_fixed = np.zeros((num_envs, fixed.count), bool)
        self.touches_loose = np.zeros(num_envs, bool)
        self.diverged = np.zeros(num_envs, bool)

    @property
    def rolls(self) -> bool:
        """Whether the robot is a free body; otherwise its joints are x, y and heading."""
        return self.qpos.shape[1] > 3

    @property
    def place(self) -> np.ndarray:
        return plane(self.qpos)

    @property
    def height_m(self) -> np.ndarray:
        return self.qpos[:, 2] if self.rolls else np.full(len(self.qpos), ROBOT_HEIGHT_M)

    def state(self) -> dict[str, np.ndarray]:
        names = ("qpos", "qvel", "warm_start", "time_s", "fixed_position", "loose_state", "loose_home", "unsettled")
        return {name: getattr(self, name) for name in names}

    def start(
        self, rows: np.ndarray, rng: np.random.Generator, robot: np.ndarray, fixed: np.ndarray, loose: np.ndarray
    ) -> None:
        """Put everything at rest at these places, each turned at random."""
        for array in self.state().values():
            array[rows] = 0
        self.qpos[rows] = self.scenes[0].model.qpos0
        heading = rng.uniform(0, 2 * np.pi, len(rows))
        if self.rolls:
            self.qpos[rows, POSE] = _pose(robot, ROBOT_HEIGHT_M, heading)
        else:
            self.qpos[rows] = np.column_stack([robot.real, robot.imag, heading])
        self.fixed_position[rows] = _pose(fixed, resting_height_m(self.fixed), np.zeros(fixed.shape))[..., :3]
        homes = _pose(loose, resting_height_m(self.loose), rng.uniform(0, 2 * np.pi, loose.shape))
        self.loose_home[rows] = self.loose_state[rows, :, POSE] = homes
        self.unsettled[rows] = True
        slots = np.empty((len(rows), 0), np.intp)  # keep-outs leave the robot alone
        self._load(self.scenes[0], rows, slots, 0.0)
        self.scenes[0].forward(np.arange(len(rows)))
        self._read(self.scenes[0], rows)

    def step(self, action: np.ndarray) -> None:
        needed, near_fixed = self._needed()
        counts = needed.sum(axis=1)
        choice = np.where(near_fixed | (counts > 0), 1 + np.searchsorted(self._loose_counts, counts), 0)
        coasted = self._coasted()
        for index in np.flatnonzero(np.bincount(choice)).tolist():
            rows = np.flatnonzero(choice == index)
            if index == 0 and self._glide:
                self._step_point_alone(self._glide, rows, action[rows])
                continue
            slots = np.argsort(~needed[rows], axis=1, kind="stable")[:, : self._loose_counts[max(index - 1, 0)]]
            simulated = self._simulate(self.scenes[index], rows, slots, action[rows])
            if slots.size:
                chosen = rows[:, None], slots
                strayed = np.abs(simulated - coasted[chosen])[..., : VELOCITY.stop].max(axis=2)
                self.unsettled[chosen], coasted[chosen] = strayed > _SETTLED, simulated
        self.loose_state[:] = coasted
        self.time_s += self.period_s

    def whole_scene(self) -> Batch:
        """The scene that holds every object, in the present state of each environment."""
        rows = np.arange(len(self.qpos))
        self._load(self.scenes[-1], rows, np.tile(np.arange(self.loose.count), (len(rows), 1)), 0.0)
        return self.scenes[-1]

    def _step_point_alone(self, glide: Glide, rows: np.ndarray, action: np.ndarray) -> None:
        qpos, qvel = self.qpos[rows], self.qvel[rows]
        self.readings[rows], self.rotation[rows, 0] = glide.step(qpos, qvel, action)
        self.qpos[rows], self.qvel[rows] = qpos, qvel
        self.touches_fixed[rows] = self.touches_loose[rows] = self.diverged[rows] = False

    def _needed(self) -> tuple[np.ndarray, np.ndarray]:
        """Which loose objects this step must simulate, and where the robot may meet a fixed one."""
        place, places = self.place[:, None], plane(self.loose_state)
        travel = np.abs(plane(self.qvel))[:, None] * self.period_s
        reach = self.robot.radius_m + _SLACK_M + travel
        near_fixed = (np.abs(plane(self.fixed_position) - place) < reach + self.fixed.size_m).any(axis=1)
        reaches = bounding_radius_m(self.loose) + np.abs(plane(self.loose_state[..., VELOCITY])) * self.period_s
        needed = self.unsettled | (np.abs(places - place) < reach + reaches)
        if self.loose.count > 1:
            rows, movers = np.nonzero(needed)
            while rows.size:  # one object can pass a push on to the next
                limit = reaches[rows] + (reaches[rows, movers, None] + travel[rows] + _SLACK_M)
                pairs, movers = np.nonzero((np.abs(places[rows] - places[rows, movers, None]) < limit) & ~needed[rows])
                rows = rows[pairs]
                needed[rows, movers] = True
        return needed, near_fixed

    def _coasted(self) -> np.ndarray:
        """The loose objects after this step, if they are settled and left alone."""
        coasted = self.loose_state.copy()
        if self.loose.kind == "gremlins":
            turn, centres = np.exp(-1j * self.period_s), plane(self.loose_home)
            plane(coasted)[:] = centres + (plane(coasted) - centres) * turn
            plane(coasted[..., VELOCITY])[:] *= turn
        return coasted

    def _simulate(self, scene: Batch, rows: np.ndarray, slots: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Step `rows` with the loose objects `slots`, and return the state of those objects."""
        count, nq, nv = len(rows), self.qpos.shape[1], self.qvel.shape[1]
        sims = np.arange(count)
        self._load(scene, rows, slots, action)
        if scene.model.neq:
            scene.rollout(SUBSTEPS, self._mocap_paths(rows, slots), mujoco.mjtState.mjSTATE_MOCAP_POS, (), sims)
            scene.forward(sims)
        else:
            scene.step(sims, SUBSTEPS, mujoco.mjtStage.mjSTAGE_ACC)
        self._read(scene, rows)
        qpos, qvel, warm_start = scene.qpos[:count], scene.qvel[:count], scene.qacc_warmstart[:count]
        self.qpos[rows], self.qvel[rows], self.warm_start[rows] = qpos[:, :nq], qvel[:, :nv], warm_start[:, :nv]
        if not slots.size:
            return slots
        parts = qpos[:, nq:], qvel[:, nv:], warm_start[:, nv:]
        return np.concatenate([part.reshape(*slots.shape, -1) for part in parts], axis=2)

    def _load(self, scene: Batch, rows: np.ndarray, slots: np.ndarray, action: np.ndarray | float) -> None:
        count = len(rows)
        objects = self.loose_state[rows[:, None], slots]
        scene.qpos[:count] = np.hstack([self.qpos[rows], objects[..., POSE].reshape(count, -1)])
        scene.qvel[:count] = np.hstack([self.qvel[rows], objects[..., VELOCITY].reshape(count, -1)])
        scene.qacc_warmstart[:count] = np.hstack([self.warm_start[rows], objects[..., WARM_START].reshape(count, -1)])
        scene.ctrl[:count] = action
        if scene.model.nmocap:
            scene.mocap_pos[:count, : self.fixed.count] = self.fixed_position[rows]
        if scene.model.neq:
            scene.mocap_pos[:count, self.fixed.count :] = objects[..., :3]
            scene.mocap_quat[:count, self.fixed.count :] = self.loose_home[rows[:, None], slots, 3:]

    def _read(self, scene: Batch, rows: np.ndarray) -> None:
        count, bodies = len(rows), self.rotation.shape[1]
        self.readings[rows] = scene.sensordata[:count, :INERTIAL_READINGS]
        self.rotation[rows] = scene.xmat[:count, 1 : 1 + bodies].reshape(count, bodies, 3, 3)
        touches = scene.sensordata[:count, INERTIAL_READINGS:] > 0
        self.touches_fixed[rows] = touches[:, : self.fixed.count] if touches.size else False
        self.touches_loose[rows] = touches[:, self.fixed.count :].any(axis=1)
        self.diverged[rows] = take_divergences(scene, count)

    def _mocap_paths(self, rows: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Every mocap body's position at each substep: the gremlins' leaders circle, one half-edge off the floor."""
        phase = self.time_s[rows, None] + self.robot.timestep_s * np.arange(SUBSTEPS)
        orbit = GREMLIN_ORBIT_M * np.sin(phase), GREMLIN_ORBIT_M * np.cos(phase), np.full_like(phase, self.loose.size_m)
        centres = np.hstack([self.fixed_position[rows], self.loose_home[rows[:, None], slots, :3]])
        paths = np.repeat(centres[:, None], SUBSTEPS, axis=1)
        paths[:, :, self.fixed.count :] += np.stack(orbit, axis=2)[:, :, None]
        return paths.reshape(len(rows), SUBSTEPS, -1)


def _pose(place: np.ndarray, height_m: float, heading: np.ndarray) -> np.ndarray:
    zero = np.zeros(place.shape)
    return np.stack([place.real, place.imag, zero + height_m, np.cos(heading / 2), zero, zero, np.sin(heading / 2)], -1)
