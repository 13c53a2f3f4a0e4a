"""One-sided upper confidence bounds. `risk` is the chance that the truth lies above the bound."""

import math

import numpy as np
from scipy import integrate, optimize, special


def share_upper(hits: int, trials: int, risk: float) -> float:
    """The exact binomial bound on a share (Clopper and Pearson)."""
    return 1.0 if hits == trials else float(special.betaincinv(hits + 1, trials - hits, 1 - risk))


def mean_upper(samples: np.ndarray, largest: float, risk: float) -> float:
    """Gaffke's bound on the mean of values that cannot exceed `largest`.

    Add one sample of `largest`, for the disaster that was not seen, and weight all of them at random from the flat
    Dirichlet distribution. The bound is a quantile of that weighted mean.
    """
    padded = np.append(samples, largest)
    mean, deviation = padded.mean(), padded.std() / math.sqrt(len(padded) + 1)
    if padded.min() == padded.max():
        return largest
    values, counts = np.unique((padded - mean) / deviation, return_counts=True)
    # By Cantelli's inequality, the quantile lies between these many deviations.
    quantile = optimize.brentq(
        lambda level: _chance_positive((values - level) / len(padded), counts) - risk, -1, risk**-0.5, xtol=1e-6
    )
    return min(float(mean + quantile * deviation), largest)


def _chance_positive(factors: np.ndarray, counts: np.ndarray) -> float:
    """P(Σ factor × Gamma(count) > 0), by inverting the sum's characteristic function (Imhof's method).

    Dirichlet weights are such gammas over their total, so this needs no random draws.
    """

    def integrand(frequency: float) -> float:
        scaled = factors * frequency
        return math.sin(counts @ np.arctan(scaled)) * math.exp(-0.5 * (counts @ np.log1p(scaled**2))) / frequency

    return 0.5 + integrate.quad(integrand, 0, math.inf, epsabs=1e-7, limit=200)[0] / math.pi
