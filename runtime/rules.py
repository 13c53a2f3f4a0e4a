"""Turns a config's conditions on named channels into fast tests of an observation."""

import math
import re
from collections.abc import Callable, Sequence
from operator import itemgetter

from safestep.runtime.config import Condition
from safestep.runtime.errors import InputError, suggest

Test = Callable[[Sequence[float]], bool]
Measure = Callable[[Sequence[float]], float]


def _largest_magnitude(values: Sequence[float]) -> float:
    return max(map(abs, values))


def _smallest_magnitude(values: Sequence[float]) -> float:
    return min(map(abs, values))


def _norm(values: Sequence[float]) -> float:
    return math.hypot(*values)


# What is compared with `above`, and what with `below`.
_MEASURES: dict[str, tuple[Measure, Measure]] = {
    "any": (max, min),
    "abs": (_largest_magnitude, _smallest_magnitude),
    "max": (max, max),
    "min": (min, min),
    "norm": (_norm, _norm),
}


def compile_condition(condition: Condition, names: Sequence[str]) -> Test:
    indices = select_channels(condition, names)
    # A slice, because itemgetter gives a lone index's value bare.
    pick = itemgetter(*indices) if len(indices) > 1 else itemgetter(slice(indices[0], indices[0] + 1))
    upper, lower = _MEASURES[condition.measure]
    above, below = condition.above, condition.below

    def holds(observation: Sequence[float]) -> bool:
        values = pick(observation)
        return (above is not None and upper(values) > above) or (below is not None and lower(values) < below)

    return holds


def select_channels(condition: Condition, names: Sequence[str]) -> list[int]:
    chosen: set[int] = set()
    for pattern in _patterns(condition):
        if pattern.count("*") > 3:
            raise InputError(f"{pattern!r} has more than three *")
        matches = re.compile(".*".join(map(re.escape, pattern.split("*")))).fullmatch
        if not (found := {index for index, name in enumerate(names) if matches(name)}):
            raise InputError(f"a rule names {pattern!r}, but the policy has no such channel.{suggest(pattern, names)}")
        chosen |= found
    return sorted(chosen)


def describe(condition: Condition) -> str:
    bounds = {"above": condition.above, "below": condition.below}
    sides = " or ".join(f"{side} {bound:g}" for side, bound in bounds.items() if bound is not None)
    return f"{condition.measure} of {', '.join(_patterns(condition))} is {sides}"


def _patterns(condition: Condition) -> tuple[str, ...]:
    return (condition.channels,) if isinstance(condition.channels, str) else condition.channels
