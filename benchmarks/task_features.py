"""Descriptions of a task and of a layout, computed alike for both simulators. Places are x + iy."""

import itertools

import numpy as np

from safestep.sim.interface import EnvInfo


def interface_of(info: EnvInfo) -> list[bytes]:
    parts = [*info.observations, *info.actions, info.horizon_steps, info.control_period_s, info.max_step_costs]
    return [str(part).encode() for part in parts]


def layout_features(
    robot: complex, heading_rad: float, kinds: dict[str, np.ndarray], loose_quaternions: np.ndarray
) -> dict[str, float]:
    """How far out each kind of object stands, and how near it comes to each kind: a keep-out shows in these."""
    kinds = {"robot": np.array([robot]), **kinds}
    features = {"heading": heading_rad, "robot x": robot.real, "robot y": robot.imag}
    if len(loose_quaternions):
        features["object heading"] = np.arctan2(loose_quaternions[0, 3], loose_quaternions[0, 0])
    for name, places in kinds.items():
        features[f"{name} extent"] = np.abs(places.view(float)).max()
    for (name, places), (other_name, others) in itertools.combinations_with_replacement(kinds.items(), 2):
        gaps = np.abs(places[:, None] - others)
        if (gaps := gaps[gaps > 0]).size:
            features[f"{name} to {other_name}"] = gaps.min()
    return features
