import numpy as np
import pytest
from scipy import stats

from benchmarks.gate_coverage import COST_SHAPES, LIMIT, pass_rate
from safestep.export.bounds import mean_upper, share_upper


@pytest.mark.parametrize(("hits", "trials"), [(0, 1), (0, 1000), (37, 1000), (999, 1000), (5, 5)])
def test_on_two_values_the_mean_bound_is_the_exact_binomial_bound(hits, trials):
    exact = stats.binomtest(hits, trials, alternative="less").proportion_ci(0.95).high
    assert share_upper(hits, trials, 0.05) == pytest.approx(exact)
    samples = 1000.0 * (np.arange(trials) < hits)
    assert mean_upper(samples, 1000.0, 0.05) == pytest.approx(1000 * exact, rel=1e-4)


@pytest.mark.parametrize("episodes", [2, 30, 300])
@pytest.mark.parametrize("risk", [0.01, 0.05])
def test_the_mean_bound_is_the_quantile_that_random_dirichlet_weights_give(episodes, risk):
    rng = np.random.default_rng(episodes)
    samples = rng.exponential(20, episodes)
    weighted = rng.dirichlet(np.ones(episodes + 1), 20_000) @ np.append(samples, 1000)
    assert (weighted > mean_upper(samples, 1000.0, risk)).mean() == pytest.approx(risk, rel=0.2)


@pytest.mark.parametrize("shape", ["rare disasters", "rarer, larger disasters"])
def test_heavy_tailed_costs_just_over_the_limit_rarely_pass(shape):
    assert pass_rate(COST_SHAPES[shape], 1.001 * LIMIT, trials=400) <= 0.05


def test_heavy_tailed_costs_at_two_thirds_of_the_limit_mostly_pass():
    assert pass_rate(COST_SHAPES["rare disasters"], 2 / 3 * LIMIT, trials=100) >= 0.75
