"""Puts objects on the floor at random, each outside the others' keep-out circles. Places are x + iy."""

import math

import numpy as np

TRIES_PER_OBJECT = 100
_TRIES_AT_ONCE = 20
_DRAFTS_AT_ONCE = 512


def place_one(
    rng: np.random.Generator, others: np.ndarray, clearances_m: np.ndarray, reach_m: float, tries: int
) -> np.ndarray:
    """For each row of `others`, a uniform place within ±`reach_m` that is clear of them; NaN if `tries` find none."""
    places = np.full(len(others), np.nan, complex)
    pending = np.arange(len(others))
    for _ in range(tries // _TRIES_AT_ONCE):
        candidates = rng.uniform(-reach_m, reach_m, (len(pending), 2 * _TRIES_AT_ONCE)).view(complex)
        clear = (np.abs(candidates - others.T[:, pending, None]) >= clearances_m[:, None, None]).all(axis=0)
        found = clear.any(axis=1)
        places[pending[found]] = candidates[found, clear[found].argmax(axis=1)]
        pending = pending[~found]
        if not pending.size:
            break
    return places


def place_all(rng: np.random.Generator, count: int, keepouts_m: np.ndarray, extent_m: float) -> np.ndarray:
    """`count` layouts, placed in the order of `keepouts_m`. One in which an object finds no room is begun again."""
    layouts = np.empty((0, len(keepouts_m)), complex)
    attempts = 0
    while len(layouts) < count:
        # A crowded arena takes some fifty attempts for each layout, so draft as many as the last rounds suggest.
        wanted = math.ceil((count - len(layouts)) * (attempts + 1) / (len(layouts) + 1))
        drafts = np.empty((min(wanted, _DRAFTS_AT_ONCE), len(keepouts_m)), complex)
        attempts += len(drafts)
        for index, keepout in enumerate(keepouts_m):
            clearances = keepouts_m[:index] + keepout
            drafts[:, index] = place_one(rng, drafts[:, :index], clearances, extent_m - keepout, TRIES_PER_OBJECT)
            drafts = drafts[~np.isnan(drafts[:, index])]
        layouts = np.vstack([layouts, drafts])
    return layouts[:count]
