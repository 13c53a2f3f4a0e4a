"""Safety-Gymnasium's pseudo-lidar: for each kind of object, how close the nearest is in each of 16 directions."""

import numpy as np

BINS = 16


def scan(seen: np.ndarray, group_of: np.ndarray, range_m: float) -> np.ndarray:
    """Readings (envs, groups * BINS), from 0 (out of range) to 1, of the points `seen`: x + iy in the robot's frame.

    An object fills its own bin, and each neighbour in proportion to how near it is to that side.
    """
    closeness = np.maximum(1 - np.abs(seen) / range_m, 0)
    direction = np.angle(seen) * (BINS / (2 * np.pi))
    own_bin = np.floor(direction)
    spill = (direction - own_bin) * closeness
    width = (group_of[-1] + 1) * BINS
    readings = np.zeros(len(seen) * width)
    first_bin = np.arange(0, readings.size, width)[:, None] + group_of * BINS
    bins = own_bin.astype(np.intp)
    for offset, value in ((0, closeness), (1, spill), (-1, closeness - spill)):
        np.maximum.at(readings, (first_bin + ((bins + offset) & (BINS - 1))).ravel(), value.ravel())
    return readings.reshape(len(seen), width)
