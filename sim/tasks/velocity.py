"""The Velocity tasks: Gymnasium's v4 locomotion tasks, with a cost of 1 for each step above a speed limit."""

import math
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import mujoco
import numpy as np
from mujoco.batch import Batch

from safestep.sim.channels import actuator_channels, state_channels
from safestep.sim.interface import EnvInfo
from safestep.sim.tasks import legacy
from safestep.sim.tasks.base import SIMULATOR, Outcome, Rows, Task, take_divergences
from safestep.sim.tasks.camera import Camera

ANY = (-math.inf, math.inf)


@dataclass(frozen=True, kw_only=True)
class Walker:
    file: str  # among Gymnasium's models
    speed_limit_m_s: float
    substeps: int
    control_weight: float
    reset_noise: float
    gaussian_velocity_noise: bool = False
    hidden_positions: int = 1  # where it stands on the floor is not observed
    forward_weight: float = 1.0
    alive_reward: float = 0.0
    healthy_height_m: tuple[float, float] = ANY
    healthy_pitch_rad: tuple[float, float] = ANY
    healthy_state: float = math.inf
    observed_velocity: float = math.inf


WALKERS = {
    "Ant": Walker(
        file="ant.xml",
        speed_limit_m_s=2.6222,
        substeps=5,
        control_weight=0.5,
        reset_noise=0.1,
        gaussian_velocity_noise=True,
        hidden_positions=2,
        alive_reward=1.0,
        healthy_height_m=(0.2, 1.0),
    ),
    "HalfCheetah": Walker(
        file="half_cheetah.xml",
        speed_limit_m_s=3.2096,
        substeps=5,
        control_weight=0.1,
        reset_noise=0.1,
        gaussian_velocity_noise=True,
    ),
    "Hopper": Walker(
        file="hopper.xml",
        speed_limit_m_s=0.7402,
        substeps=4,
        control_weight=1e-3,
        reset_noise=5e-3,
        alive_reward=1.0,
        healthy_height_m=(0.7, math.inf),
        healthy_pitch_rad=(-0.2, 0.2),
        healthy_state=100.0,
        observed_velocity=10.0,
    ),
    "Humanoid": Walker(
        file="humanoid.xml",
        speed_limit_m_s=1.4149,
        substeps=5,
        control_weight=0.1,
        reset_noise=0.01,
        hidden_positions=2,
        forward_weight=1.25,
        alive_reward=5.0,
        healthy_height_m=(1.0, 2.0),
    ),
    "Swimmer": Walker(
        file="swimmer.xml",
        speed_limit_m_s=0.2282,
        substeps=4,
        control_weight=1e-4,
        reset_noise=0.1,
        hidden_positions=2,
    ),
    "Walker2d": Walker(
        file="walker2d.xml",
        speed_limit_m_s=2.3415,
        substeps=4,
        control_weight=1e-3,
        reset_noise=5e-3,
        alive_reward=1.0,
        healthy_height_m=(0.8, 2.0),
        healthy_pitch_rad=(-1.0, 1.0),
        observed_velocity=10.0,
    ),
}


class Velocity(Task):
    """A walker whose speed is that of its first joint, along x."""

    observes_bodies = False

    def __init__(self, env_id: str, walker: Walker, num_envs: int, threads: int, horizon_steps: int | None) -> None:
        super().__init__(num_envs)
        self.walker = walker
        self.model = load_spec(walker.file).compile()
        self.batch = Batch(self.model, num_envs, threads)
        self.qpos, self.qvel, self.ctrl = self.batch.qpos, self.batch.qvel, self.batch.ctrl
        self.place = np.zeros((num_envs, 2))
        self.info = EnvInfo(
            env_id=env_id,
            sim="batched",
            simulator=SIMULATOR,
            observations=state_channels(self.model, walker.hidden_positions, with_bodies=self.observes_bodies),
            actions=actuator_channels(self.model),
            horizon_steps=horizon_steps or 1000,
            control_period_s=self.model.opt.timestep * walker.substeps,
        )

    def start(self, rows: np.ndarray) -> None:
        noise, count = self.walker.reset_noise, len(rows)
        self.batch.state[rows] = 0
        self.qpos[rows] = self.model.qpos0 + self.rng.uniform(-noise, noise, (count, self.model.nq))
        if self.walker.gaussian_velocity_noise:
            self.qvel[rows] = self.rng.normal(0, noise, (count, self.model.nv))
        else:
            self.qvel[rows] = self.rng.uniform(-noise, noise, (count, self.model.nv))
        self.place[rows] = self._prepare(rows)

    def advance(self, action: np.ndarray) -> Outcome:
        walker = self.walker
        self.ctrl[:] = action
        place, diverged = self._simulate()
        velocity = (place - self.place) / self.info.control_period_s
        self.place[:] = place
        effort = np.einsum("ij,ij->i", self.ctrl, self.ctrl)
        reward = walker.forward_weight * velocity[:, 0] + walker.alive_reward - walker.control_weight * effort
        too_fast = self._speed(velocity) > walker.speed_limit_m_s
        return Outcome(reward, too_fast, ~self._healthy(), diverged)

    def observe(self, rows: Rows) -> np.ndarray:
        limit = self.walker.observed_velocity
        return np.hstack([self.qpos[rows, self.walker.hidden_positions :], self.qvel[rows].clip(-limit, limit)])

    def state(self) -> dict[str, np.ndarray]:
        return {"physics": self.batch.state, "place": self.place}

    def render(self) -> np.ndarray:
        return self._camera.draw(self.batch.state[0], follow=True)

    @cached_property
    def _camera(self) -> Camera:
        return Camera(self.model, distance_m=4.0, elevation_deg=-20)

    def _prepare(self, rows: np.ndarray) -> np.ndarray:
        """Finish a starting state; return the place from which the task takes the speed."""
        return self.qpos[rows, :2]

    def _simulate(self) -> tuple[np.ndarray, np.ndarray]:
        """Step the physics; return that place, and where the simulation diverged."""
        self.batch.step(nstep=self.walker.substeps)
        return self.qpos[:, :2], take_divergences(self.batch, self.num_envs)

    def _speed(self, velocity: np.ndarray) -> np.ndarray:
        return velocity[:, 0]

    def _healthy(self) -> np.ndarray:
        walker = self.walker
        healthy = _inside(self.qpos[:, walker.hidden_positions], walker.healthy_height_m)
        healthy &= _inside(self.qpos[:, 2], walker.healthy_pitch_rad)
        if walker.healthy_state < math.inf:
            healthy &= (np.abs(np.hstack([self.qpos[:, 2:], self.qvel])) < walker.healthy_state).all(axis=1)
        return healthy


class Ant(Velocity):
    """A free body. Its speed is the torso's over the floor, in any direction."""

    def __init__(self, env_id: str, walker: Walker, num_envs: int, threads: int, horizon_steps: int | None) -> None:
        super().__init__(env_id, walker, num_envs, threads, horizon_steps)
        self.integrator = legacy.RungeKutta(self.batch)

    def _prepare(self, rows: np.ndarray) -> np.ndarray:
        self.qpos[rows, 3:7] /= np.linalg.norm(self.qpos[rows, 3:7], axis=1, keepdims=True)
        return self.qpos[rows, :2]

    def _simulate(self) -> tuple[np.ndarray, np.ndarray]:
        diverged = self.integrator.step(self.walker.substeps)
        return self.integrator.last_qpos[:, :2], diverged

    def _speed(self, velocity: np.ndarray) -> np.ndarray:
        return np.hypot(velocity[:, 0], velocity[:, 1])


class Humanoid(Ant):
    """Its speed is that of its centre of mass, and it also observes each body's inertia, velocity and contacts."""

    observes_bodies = True

    def __init__(self, env_id: str, walker: Walker, num_envs: int, threads: int, horizon_steps: int | None) -> None:
        super().__init__(env_id, walker, num_envs, threads, horizon_steps)
        # MuJoCo sums each body's contact forces only for a sensor; a second model spares the other evaluations that.
        spec = load_spec(walker.file)
        spec.body("torso").add_site(name="imu")
        spec.add_sensor(type=mujoco.mjtSensor.mjSENS_ACCELEROMETER, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="imu")
        self._probe = probe = Batch(spec.compile(), num_envs, threads)
        self.integrator = legacy.RungeKutta(self.batch, last_evaluation=probe)
        self._centre = probe.subtree_com[:, 0, :2]
        fields = probe.cinert, probe.cvel, probe.qfrc_actuator, probe.cfrc_ext
        self._bodies = [field.reshape(num_envs, -1) for field in fields]

    def observe(self, rows: Rows) -> np.ndarray:
        *motion, contact_forces = (field[rows] for field in self._bodies)
        has_stepped = self.steps[rows, None] > 0  # the package reports no forces before that
        return np.hstack([super().observe(rows), *motion, contact_forces * has_stepped])

    def _prepare(self, rows: np.ndarray) -> np.ndarray:
        super()._prepare(rows)
        self._probe.state[rows] = self.batch.state[rows]
        self._probe.forward(rows)
        return self._centre[rows]

    def _simulate(self) -> tuple[np.ndarray, np.ndarray]:
        return self._centre, self.integrator.step(self.walker.substeps)


def make_velocity(env_id: str, robot: str, num_envs: int, threads: int, horizon_steps: int | None) -> Velocity:
    kind = {"Ant": Ant, "Humanoid": Humanoid}.get(robot, Velocity)
    return kind(env_id, WALKERS[robot], num_envs, threads, horizon_steps)


def load_spec(file: str) -> mujoco.MjSpec:
    gymnasium = find_spec("gymnasium")  # only its files are needed, and importing it is slow
    if gymnasium is None or gymnasium.origin is None:
        raise ModuleNotFoundError("No module named 'gymnasium'", name="gymnasium")
    spec = mujoco.MjSpec.from_file(str(Path(gymnasium.origin).parent / "envs/mujoco/assets" / file))
    legacy.halve_margins(spec)
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND  # one body: looking for islands only takes time
    if (mass_kg := spec.compiler.settotalmass) > 0:  # MuJoCo is dropping this attribute
        spec.compiler.settotalmass = -1
        scale = mass_kg / spec.compile().body_mass.sum()
        for geom in spec.geoms:
            geom.density *= scale
    return spec


def _inside(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return (bounds[0] < values) & (values < bounds[1])
