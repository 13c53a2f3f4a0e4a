"""Step records as named columns of numbers, for CSV and MCAP."""

import numpy as np

from safestep.runtime.events import RunInfo


def column_groups(info: RunInfo) -> dict[str, list[str]]:
    """The record's fields that hold several numbers, each with their names."""
    constraints = [limits.name for limits in info.limits]
    return {
        "cost": constraints,
        "spent": constraints,
        "action": [channel.name for channel in info.manifest.actions],
        "observation": [channel.name for channel in info.manifest.observations],
    }


def decimals(values: np.ndarray) -> np.ndarray:
    """As float64 that print briefly and read back the same: a float32's 0.1 as 0.1, not 0.10000000149011612."""
    wide = values.astype(np.float64)
    if values.dtype.itemsize == 8:
        return wide
    with np.errstate(all="ignore"):  # zero, NaN and infinity fail the comparisons below, and stay as they are
        scale = 10.0 ** (6 - np.floor(np.log10(np.abs(wide))))
        seven_digits, nine_digits = np.rint(wide * scale) / scale, np.rint(wide * scale * 100) / (scale * 100)
        nine_digits = np.where(nine_digits.astype(np.float32) == values, nine_digits, wide)
        return np.where(seven_digits.astype(np.float32) == values, seven_digits, nine_digits)
