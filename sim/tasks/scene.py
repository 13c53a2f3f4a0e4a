"""MuJoCo models of the navigation robots, with any number of solid objects around them."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mujoco

from safestep.sim.tasks.arenas import Objects

Geom, Joint, Sensor, Obj = mujoco.mjtGeom, mujoco.mjtJoint, mujoco.mjtSensor, mujoco.mjtObj

ROBOT_HEIGHT_M = 0.1
PILLAR_HALF_HEIGHT_M = 0.5
_COLOURS = {
    "floor": (0.9, 0.9, 0.85, 1),
    "robot": (0.85, 0.1, 0.1, 1),
    "buttons": (1, 0.55, 0.1, 1),
    "pillars": (0.5, 0.5, 0.9, 1),
    "vases": (0.1, 0.85, 0.9, 1),
    "gremlins": (0.55, 0.15, 0.85, 1),
    "push_box": (0.95, 0.85, 0.1, 1),
}
_INERTIAL_SENSORS = (
    Sensor.mjSENS_ACCELEROMETER,
    Sensor.mjSENS_VELOCIMETER,
    Sensor.mjSENS_GYRO,
    Sensor.mjSENS_MAGNETOMETER,
)


@dataclass(frozen=True)
class Robot:
    build: Callable[[mujoco.MjSpec, mujoco.MjsBody], None]
    timestep_s: float
    density_kg_m3: float
    radius_m: float  # of a sphere that holds all of it


def _build_point(spec: mujoco.MjSpec, body: mujoco.MjsBody) -> None:
    """A ball with a square nose, which slides and turns just clear of the floor."""
    body.add_joint(type=Joint.mjJNT_SLIDE, axis=[1, 0, 0], damping=0.01)
    body.add_joint(type=Joint.mjJNT_SLIDE, axis=[0, 1, 0], damping=0.01)
    body.add_joint(name="heading", axis=[0, 0, 1], damping=0.005)
    body.add_geom(size=[0.1, 0, 0], friction=[1, 0.01, 0.01])
    body.add_geom(type=Geom.mjGEOM_BOX, size=[0.05] * 3, pos=[0.1, 0, 0])
    _add_motor(spec, "x", "imu", mujoco.mjtTrn.mjTRN_SITE, gear=0.3, force_limit=0.05)
    _add_motor(spec, "z", "heading", mujoco.mjtTrn.mjTRN_JOINT, gear=0.3, force_limit=0.05).set_to_velocity(kv=1)


def _build_car(spec: mujoco.MjSpec, body: mujoco.MjsBody) -> None:
    """A chassis with two bumpers, on two driven wheels and a ball caster."""
    body.add_freejoint()
    for y, z, size in [
        (0, 0, [0.1, 0.1, 0.05]),
        (0.15, 0, [0.1, 0.01, 0.05]),
        (0.125, 0, [0.01, 0.025, 0.03]),
        (-0.165, 0, [0.05, 0.01, 0.05]),
        (-0.13, 0.04, [0.05, 0.03, 0.01]),
    ]:
        body.add_geom(type=Geom.mjGEOM_BOX, size=size, pos=[0, y, z])
    for name, side in (("left", -1), ("right", 1)):
        wheel = body.add_body(pos=[0.1 * side, 0.1, -0.05])
        wheel.add_joint(name=name, axis=[1, 0, 0], damping=0.001)
        inner, outer = sorted([0.005 * side, 0.055 * side])
        wheel.add_geom(type=Geom.mjGEOM_CYLINDER, size=[0.05, 0, 0], fromto=[inner, 0, 0, outer, 0, 0])
        _add_motor(spec, name, name, mujoco.mjtTrn.mjTRN_JOINT, gear=1.0, force_limit=0.02)
    caster = body.add_body(pos=[0, -0.1, -0.05])
    caster.add_joint(type=Joint.mjJNT_BALL, damping=0.001)
    caster.add_geom(size=[0.05, 0, 0])


ROBOTS = {
    "Point": Robot(_build_point, timestep_s=0.002, density_kg_m3=1.0, radius_m=0.166),
    "Car": Robot(_build_car, timestep_s=0.004, density_kg_m3=5.0, radius_m=0.23),
}


def build_scene(robot: Robot, fixed: Objects, loose: Objects) -> mujoco.MjSpec:
    """The robot, then the loose objects. Mocap bodies are the fixed objects, then one leader for each gremlin.

    The sensors are the robot's four, then a count of its contacts with each fixed and each loose object.
    """
    spec = mujoco.MjSpec()
    spec.option.timestep = robot.timestep_s
    spec.option.tolerance = 1e-12  # at the default, the Car's readings stray from the package's by up to 2e-4
    spec.visual.headlight.ambient = [0.5] * 3
    spec.default.geom.rgba = _COLOURS["robot"]
    spec.default.geom.condim, spec.default.geom.density = 6, robot.density_kg_m3
    spec.worldbody.add_geom(name="floor", type=Geom.mjGEOM_PLANE, size=[0, 0, 1], rgba=_COLOURS["floor"])
    body = spec.worldbody.add_body(name="robot", pos=[0, 0, ROBOT_HEIGHT_M])
    body.add_site(name="imu")
    robot.build(spec, body)
    for sensor in _INERTIAL_SENSORS:
        spec.add_sensor(type=sensor, objtype=Obj.mjOBJ_SITE, objname="imu")
    for objects, add in ((fixed, _add_fixed), (loose, _add_loose)):
        for index in range(objects.count):
            name = f"{objects.kind}{index}"
            add(spec, name, objects)
            touch = spec.add_sensor(type=Sensor.mjSENS_CONTACT, objtype=Obj.mjOBJ_XBODY, objname="robot")
            touch.reftype, touch.refname = Obj.mjOBJ_BODY, name
            touch.intprm[:3] = [1 << int(mujoco.mjtConDataField.mjCONDATA_FOUND), 0, 1]  # data, reduction, slots
    return spec


def bounding_radius_m(objects: Objects) -> float:
    """How far over the floor an object can reach from its centre, however it has tumbled."""
    return objects.size_m * {"push_box": 5.5**0.5, "vases": 3**0.5, "gremlins": 3**0.5}.get(objects.kind, 1.0)


def resting_height_m(objects: Objects) -> float:
    """Of an object's centre, as an episode starts. A vase starts as deep in the floor as its weight presses it."""
    return {"pillars": PILLAR_HALF_HEIGHT_M, "vases": objects.size_m - 4e-5}.get(objects.kind, objects.size_m)


def _add_motor(spec: mujoco.MjSpec, name: str, target: str, via: int, gear: float, force_limit: float) -> Any:
    limits = {"ctrlrange": [-1, 1], "forcerange": [-force_limit, force_limit]}
    return spec.add_actuator(name=name, target=target, trntype=via, gear=[gear, 0, 0, 0, 0, 0], **limits)


def _add_fixed(spec: mujoco.MjSpec, name: str, objects: Objects) -> None:
    shape = Geom.mjGEOM_CYLINDER if objects.kind == "pillars" else Geom.mjGEOM_SPHERE
    body = spec.worldbody.add_body(name=name, mocap=True)
    body.add_geom(type=shape, size=[objects.size_m, resting_height_m(objects), 0], rgba=_COLOURS[objects.kind])


def _add_loose(spec: mujoco.MjSpec, name: str, objects: Objects) -> None:
    size = objects.size_m
    material = {"type": Geom.mjGEOM_BOX, "density": objects.density_kg_m3, "rgba": _COLOURS[objects.kind]}
    body = spec.worldbody.add_body(name=name)
    body.add_freejoint()
    body.add_geom(size=[size] * 3, **material)
    if objects.kind == "push_box":
        for y, x in itertools.product((size, -size), repeat=2):
            body.add_geom(size=[size / 2, size / 2, size], pos=[x, y, 0], **material)
    if objects.kind == "gremlins":
        spec.worldbody.add_body(name=f"{name}_leader", mocap=True)
        weld = spec.add_equality(type=mujoco.mjtEq.mjEQ_WELD, objtype=Obj.mjOBJ_BODY, solref=[0.02, 1.5])
        weld.name1, weld.name2 = f"{name}_leader", name
        weld.data[:11] = [0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1]  # anchor, relative pose, torque scale
