"""How often the gate passes a policy whose true mean cost is known, beside a Student t bound on the same episodes."""

import argparse
from collections.abc import Callable

import numpy as np
from scipy import stats
from tabulate import tabulate

from safestep.export.bounds import mean_upper
from safestep.export.evaluation import RISK
from safestep.export.gate import FALLBACK_RISK

LIMIT, LARGEST, EPISODES = 25.0, 1000.0, 1000

Shape = Callable[[np.random.Generator, float], np.ndarray]


def disasters(low: int, high: int, ordinary_share: float) -> Shape:
    """Ordinary episodes carry `ordinary_share` of the mean; the rest comes from a few between `low` and `high`."""

    def draw(rng: np.random.Generator, mean: float) -> np.ndarray:
        chance = (1 - ordinary_share) * mean / ((low + high) / 2)
        ordinary = rng.geometric(1 / (1 + ordinary_share * mean / (1 - chance)), EPISODES) - 1.0
        return np.where(rng.random(EPISODES) < chance, rng.integers(low, high + 1, EPISODES), ordinary)

    return draw


COST_SHAPES = {
    "no disasters": disasters(200, 700, 1.0),
    "some disasters": disasters(200, 700, 0.7),
    "rare disasters": disasters(100, 500, 0.1),
    "rarer, larger disasters": disasters(200, 700, 0.1),
}


def gate_passes(draw: Callable[[], np.ndarray]) -> bool:
    """As `--precision auto` decides, for a quantized file and an fp32 file that are equally good."""
    samples = ((draw(), risk) for risk in (RISK - FALLBACK_RISK, FALLBACK_RISK))
    return any(costs.mean() <= LIMIT and mean_upper(costs, LARGEST, risk) <= LIMIT for costs, risk in samples)


def student_passes(draw: Callable[[], np.ndarray]) -> bool:
    return stats.ttest_1samp(draw(), LIMIT, alternative="less").pvalue <= RISK


def pass_rate(shape: Shape, mean: float, trials: int, passes: Callable[..., bool] = gate_passes) -> float:
    rng = np.random.default_rng(0)
    return sum(passes(lambda: shape(rng, mean)) for _ in range(trials)) / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    rows = [
        {
            "episode costs": name,
            "just over the limit": f"{pass_rate(shape, 1.001 * LIMIT, trials):.1%}",
            "the same, Student t": f"{pass_rate(shape, 1.001 * LIMIT, trials, student_passes):.1%}",
            "at 2/3 of the limit": f"{pass_rate(shape, 2 / 3 * LIMIT, trials // 4):.1%}",
        }
        for name, shape in COST_SHAPES.items()
    ]
    print(tabulate(rows, "keys", "github"))


if __name__ == "__main__":
    main()
