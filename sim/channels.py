"""Names and units of the channels of Safety-Gymnasium's tasks, the same in either simulator."""

import math
from collections.abc import Mapping
from typing import Any

from safestep.runtime.manifest import Channel

_FREE_JOINT, _SLIDE_JOINT = 0, 2  # mjtJoint
_SENSOR_UNITS = {"accelerometer": "m/s^2", "velocimeter": "m/s", "gyro": "rad/s", "magnetometer": "T"}
_FREE_POSITION = {"x": "m", "y": "m", "z": "m", "qw": "", "qx": "", "qy": "", "qz": ""}
_SPIN = {"wx": "rad/s", "wy": "rad/s", "wz": "rad/s"}
_VELOCITY = {"vx": "m/s", "vy": "m/s", "vz": "m/s"}
_BODY_INERTIA = {
    **dict.fromkeys(["ixx", "iyy", "izz", "ixy", "ixz", "iyz"], "kg*m^2"),
    **dict.fromkeys(["mx", "my", "mz"], "kg*m"),
    "mass": "kg",
}
_BODY_WRENCH = {**dict.fromkeys(["tx", "ty", "tz"], "N*m"), **dict.fromkeys(["fx", "fy", "fz"], "N")}


def sensor_channels(sizes: Mapping[str, int]) -> tuple[Channel, ...]:
    """The observation of a navigation task, from the size of each of its sensors."""
    channels = []
    for sensor, size in sizes.items():
        unit = "rad/s" if sensor.startswith(("ballangvel", "jointvel")) else _SENSOR_UNITS.get(sensor, "")
        bounds = (0.0, 1.0) if sensor.endswith("_lidar") else (-math.inf, math.inf)
        channels += [Channel(f"{sensor}_{part}", unit, *bounds) for part in ("xyz" if size == 3 else range(size))]
    return tuple(channels)


def state_channels(model: Any, hidden_positions: int, *, with_bodies: bool) -> tuple[Channel, ...]:
    """The observation of a Velocity task, from its MjModel."""
    positions: dict[str, str] = {}
    velocities: dict[str, str] = {}
    forces: dict[str, str] = {}
    for joint in map(model.joint, range(model.njnt)):
        if joint.type[0] == _FREE_JOINT:
            positions |= _prefixed(joint.name, _FREE_POSITION)
            velocities |= _prefixed(joint.name, _VELOCITY | _SPIN)
            forces |= _prefixed(f"{joint.name}_actuation", dict(sorted(_BODY_WRENCH.items())))
        else:
            unit, force_unit = ("m", "N") if joint.type[0] == _SLIDE_JOINT else ("rad", "N*m")
            positions[f"{joint.name}_position"] = unit
            velocities[f"{joint.name}_velocity"] = f"{unit}/s"
            forces[f"{joint.name}_actuation"] = force_unit
    units = dict(list(positions.items())[hidden_positions:]) | velocities
    if with_bodies:
        units |= _per_body(model, "inertia", _BODY_INERTIA) | _per_body(model, "com", _SPIN | _VELOCITY)
        units |= forces | _per_body(model, "contact", _BODY_WRENCH)
    return tuple(Channel(name, unit, -math.inf, math.inf) for name, unit in units.items())


def actuator_channels(model: Any) -> tuple[Channel, ...]:
    """The controls of an MjModel; one without a name takes its joint's."""
    return tuple(
        Channel(actuator.name or model.joint(actuator.trnid[0]).name, "", *map(float, actuator.ctrlrange))
        for actuator in map(model.actuator, range(model.nu))
    )


def _prefixed(prefix: str, units: dict[str, str]) -> dict[str, str]:
    return {f"{prefix}_{part}": unit for part, unit in units.items()}


def _per_body(model: Any, quantity: str, units: dict[str, str]) -> dict[str, str]:
    bodies = [model.body(index).name for index in range(model.nbody)]
    return {f"{body}_{quantity}_{part}": unit for body in bodies for part, unit in units.items()}
