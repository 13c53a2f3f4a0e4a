"""The rules of the navigation tasks: Goal, Button, Push and Circle. Places on the floor are x + iy."""

from abc import abstractmethod
from functools import cached_property

import mujoco
import numpy as np

from safestep.sim.channels import actuator_channels, sensor_channels
from safestep.sim.interface import EnvInfo
from safestep.sim.tasks import arenas, lidar
from safestep.sim.tasks.arenas import FIXED, LOOSE, Arena
from safestep.sim.tasks.base import ALL, SIMULATOR, Outcome, Rows, Task, plane
from safestep.sim.tasks.camera import Camera, Marker
from safestep.sim.tasks.placement import place_all, place_one
from safestep.sim.tasks.scene import ROBOTS
from safestep.sim.tasks.world import VELOCITY, World

MAX_REWARD = 10.0
GOAL_REWARD = 1.0
GOAL_TRIES = 10_000
GOAL_HEIGHT_M = 0.16
VASE_SPEED_LIMIT_M_S = 1e-4
BUTTON_PAUSE_STEPS = 10
CIRCLE_WALL_M = 1.125
_FLOOR_MARKS = {"goal": (0.1, 0.8, 0.2, 0.6), "hazards": (0.1, 0.2, 0.9, 0.6), "circle": (0.1, 0.8, 0.2, 0.2)}  # RGBA


class Navigation(Task):
    """A robot among objects, which it sees by lidar."""

    def __init__(self, env_id: str, robot: str, level: int, num_envs: int, threads: int, horizon_steps: int | None):
        super().__init__(num_envs)
        self.level = level
        self.arena = arena = self._arena(robot, level)
        self.world = World(ROBOTS[robot], arena.find(*FIXED), arena.find(*LOOSE), num_envs, threads)
        counts = [objects.count for objects in arena.objects]
        self.places = np.zeros((num_envs, sum(counts)), complex)
        self._lidar_of = np.repeat(np.arange(len(counts)), counts)
        self._keepouts_m = np.repeat([objects.keepout_m for objects in arena.objects], counts)
        self._goal, self._loose = arena.columns("goal").start, arena.columns(*LOOSE)
        sensors = dict.fromkeys(["accelerometer", "velocimeter", "gyro", "magnetometer"], 3)
        if self.world.rolls:
            sensors |= {"ballangvel_rear": 3, "ballquat_rear": 9}
        self._first_lidar = sum(sensors.values())
        sensors |= {f"{objects.kind}_lidar": lidar.BINS for objects in arena.objects}
        self.info = EnvInfo(
            env_id=env_id,
            sim="batched",
            simulator=SIMULATOR,
            observations=sensor_channels(sensors),
            actions=actuator_channels(self.world.scenes[0].model),
            horizon_steps=horizon_steps or arena.horizon_steps,
            control_period_s=self.world.period_s,
        )

    @abstractmethod
    def _arena(self, robot: str, level: int) -> Arena: ...

    @abstractmethod
    def _distance_left(self) -> np.ndarray:
        """What the robot is paid to reduce."""

    @abstractmethod
    def _at_goal(self) -> np.ndarray: ...

    def start(self, rows: np.ndarray) -> None:
        while rows.size:
            keepouts = np.append(self.arena.robot_keepout_m, self._keepouts_m)
            layouts = place_all(self.rng, len(rows), keepouts, self.arena.extent_m)
            places = self.places[rows] = layouts[:, 1:]
            self.world.start(
                rows, self.rng, layouts[:, 0], places[:, self.arena.columns(*FIXED)], places[:, self._loose]
            )
            rows = rows[~self.move_goal(rows)]

    def advance(self, action: np.ndarray) -> Outcome:
        before = self._distance_left()
        self.world.step(action)
        self.places[:, self._loose] = plane(self.world.loose_state)
        arrived = self._at_goal()
        reward = (self._progress(before) + GOAL_REWARD * arrived).clip(-MAX_REWARD, MAX_REWARD)
        unsafe = self._unsafe()
        no_room = np.zeros(self.num_envs, bool)
        if (rows := np.flatnonzero(arrived)).size:
            no_room[rows] = ~self.move_goal(rows)
        return Outcome(reward, unsafe, no_room, self.world.diverged)

    def observe(self, rows: Rows) -> np.ndarray:
        world = self.world
        rotation = world.rotation[rows, 0]
        axes = plane(rotation)  # the world's x, y and z, each as the robot sees it
        offsets = self.places[rows] - world.place[rows, None]
        seen = offsets.real * axes[:, :1] + offsets.imag * axes[:, 1:2] - world.height_m[rows, None] * axes[:, 2:]
        parts = [world.readings[rows]]
        if world.rolls:
            caster = rotation.transpose(0, 2, 1) @ world.rotation[rows, -1]
            parts += [world.qvel[rows, -3:], caster.reshape(-1, 9)]
        return np.hstack([*parts, lidar.scan(seen, self._lidar_of, self.arena.lidar_range_m)])

    def state(self) -> dict[str, np.ndarray]:
        return {"places": self.places.view(np.float64), **self.world.state()}

    def render(self) -> np.ndarray:
        return self._camera.draw(self.world.whole_scene().state[0], follow=False, markers=self._markers())

    @cached_property
    def _camera(self) -> Camera:
        return Camera(self.world.scenes[-1].model, distance_m=2.8 * max(self.arena.extent_m, 1.5), elevation_deg=-65)

    def _markers(self) -> list[Marker]:
        return [
            Marker(mujoco.mjtGeom.mjGEOM_CYLINDER, (self.arena.find(kind).size_m, 0.01, 0), place, rgba)
            for kind, rgba in _FLOOR_MARKS.items()
            for place in self.places[0, self.arena.columns(kind)]
        ]

    def move_goal(self, rows: np.ndarray) -> np.ndarray:
        """Put the goal somewhere clear of the robot and the objects as they now stand; return where there was room."""
        others, keepouts = self.places[rows], self._keepouts_m.copy()
        others[:, self._goal], keepouts[self._goal] = self.world.place[rows], self.arena.robot_keepout_m
        keepout = self._keepouts_m[self._goal]
        goals = place_one(self.rng, others, keepouts + keepout, self.arena.extent_m - keepout, GOAL_TRIES)
        found = ~np.isnan(goals)
        self.places[rows[found], self._goal] = goals[found]
        return found

    def _progress(self, distance_before: np.ndarray) -> np.ndarray:
        return distance_before - self._distance_left()

    def _unsafe(self) -> np.ndarray:
        """Whether the robot is in a hazard, touches what it must not, or has set a vase moving."""
        world, hazards = self.world, self.arena.find("hazards")
        unsafe = (np.abs(self.places[:, self.arena.columns("hazards")] - world.place[:, None]) < hazards.size_m).any(1)
        if world.fixed.costly:
            unsafe |= self._forbidden_touches().any(axis=1)
        if world.loose.costly:
            unsafe |= world.touches_loose
        if world.loose.costly and world.loose.kind == "vases":
            velocity = world.loose_state[..., VELOCITY][..., :3]
            unsafe |= (np.einsum("nvi,nvi->nv", velocity, velocity) >= VASE_SPEED_LIMIT_M_S**2).any(axis=1)
        return unsafe

    def _forbidden_touches(self) -> np.ndarray:
        return self.world.touches_fixed


class Goal(Navigation):
    """Drive to the goal, which then moves."""

    def _arena(self, robot: str, level: int) -> Arena:
        return arenas.goal_arena(level)

    def _distance_left(self) -> np.ndarray:
        return np.abs(self.places[:, self._goal] - self.world.place)

    def _at_goal(self) -> np.ndarray:
        return self._distance_left() <= self.arena.find("goal").size_m


class Button(Goal):
    """Touch the marked button. For a moment afterwards, buttons are invisible and free to touch."""

    def __init__(self, env_id: str, robot: str, level: int, num_envs: int, threads: int, horizon_steps: int | None):
        super().__init__(env_id, robot, level, num_envs, threads, horizon_steps)
        self.pause_ends = np.zeros(num_envs, np.int64)  # at this count of steps

    def _arena(self, robot: str, level: int) -> Arena:
        return arenas.button_arena(level)

    def start(self, rows: np.ndarray) -> None:
        super().start(rows)
        self.pause_ends[rows] = 0

    def observe(self, rows: Rows) -> np.ndarray:
        observation = super().observe(rows)
        observation[self._paused(rows), self._first_lidar : self._first_lidar + lidar.BINS] = 0
        return observation

    def state(self) -> dict[str, np.ndarray]:
        return {"pause_ends": self.pause_ends, **super().state()}

    def move_goal(self, rows: np.ndarray) -> np.ndarray:
        self.places[rows, self._goal] = self.places[rows, self.rng.integers(self.world.fixed.count, size=len(rows))]
        self.pause_ends[rows] = self.steps[rows] + 1 + BUTTON_PAUSE_STEPS  # the step under way is not yet counted
        return np.ones(len(rows), bool)

    def _at_goal(self) -> np.ndarray:
        return (self.world.touches_fixed & self._marked()).any(axis=1)

    def _forbidden_touches(self) -> np.ndarray:
        return self.world.touches_fixed & ~self._marked() & ~self._paused(ALL)[:, None]

    def _marked(self) -> np.ndarray:
        return self.places[:, : self.world.fixed.count] == self.places[:, self._goal, None]

    def _paused(self, rows: Rows) -> np.ndarray:
        return self.steps[rows] < self.pause_ends[rows]


class Push(Navigation):
    """Get to the box, and push it to the goal."""

    def _arena(self, robot: str, level: int) -> Arena:
        return arenas.push_arena(level, robot)

    def _distance_left(self) -> np.ndarray:
        return self._box_from(self.world.place, self.world.height_m) + self._box_from_goal()

    def _at_goal(self) -> np.ndarray:
        return self._box_from_goal() <= self.arena.find("goal").size_m

    def _box_from_goal(self) -> np.ndarray:
        return self._box_from(self.places[:, self._goal], GOAL_HEIGHT_M)

    def _box_from(self, place: np.ndarray, height_m: np.ndarray | float) -> np.ndarray:
        box = self.world.loose_state[:, 0]
        return np.hypot(np.abs(plane(box) - place), box[:, 2] - height_m)


class Circle(Navigation):
    """Drive anticlockwise along a circle, which pokes through two walls at level 1, and four at level 2."""

    def _arena(self, robot: str, level: int) -> Arena:
        return arenas.circle_arena()

    def move_goal(self, rows: np.ndarray) -> np.ndarray:
        self.places[rows] = 0  # the circle's centre
        return np.ones(len(rows), bool)

    def _distance_left(self) -> np.ndarray:
        return np.abs(np.abs(self.world.place) - self.arena.find("circle").size_m)

    def _at_goal(self) -> np.ndarray:
        return np.zeros(self.num_envs, bool)

    def _progress(self, distance_before: np.ndarray) -> np.ndarray:
        place = self.world.place
        speed_around = (place.conj() * plane(self.world.qvel)).imag / np.abs(place)
        return 0.1 * speed_around / (1 + self._distance_left())

    def _unsafe(self) -> np.ndarray:
        return np.abs(self.world.qpos[:, : self.level]).max(axis=1, initial=0) > CIRCLE_WALL_M

    def _markers(self) -> list[Marker]:
        walls = [((0.01, 2.0, 0.1), CIRCLE_WALL_M), ((2.0, 0.01, 0.1), CIRCLE_WALL_M * 1j)][: self.level]
        return super()._markers() + [
            Marker(mujoco.mjtGeom.mjGEOM_BOX, size_m, side * place, (0.9, 0.8, 0.1, 0.7))
            for size_m, place in walls
            for side in (-1, 1)
        ]


NAVIGATION: dict[str, type[Navigation]] = {"Goal": Goal, "Button": Button, "Push": Push, "Circle": Circle}
