"""R-hat, ESS and Pareto k, compared with arviz-stats."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import signal, stats

from mlstan.estimators.diagnostics import compute_ess, compute_pareto_k, compute_rhat


@pytest.fixture(params=[(4, 1000), (4, 101), (2, 300)])
def draws(request):
    """Draws of seven quantities.

    They are independent, autocorrelated, antithetic, tied, heavy-tailed, shifted in one chain, and
    scaled in one chain.
    """
    quantities = np.random.default_rng(1).normal(size=(7, *request.param))
    for index, autocorrelation in [(1, 0.8), (2, -0.4)]:
        quantities[index] = signal.lfilter([1], [1, -autocorrelation], quantities[index])
    quantities[3] = quantities[3].round()
    quantities[4] = 1 / quantities[4]
    quantities[5, 0] += 1
    quantities[6, 0] *= 3
    return np.moveaxis(quantities, 0, -1)


def test_compute_rhat_matches_arviz(draws):
    expected = array_stats.rhat(draws, chain_axis=0, draw_axis=1)
    assert_allclose(compute_rhat(draws), expected, rtol=1e-9)


@pytest.mark.parametrize(("ranked", "method"), [(True, "bulk"), (False, "mean")])
def test_compute_ess_matches_arviz(draws, ranked, method):
    expected = array_stats.ess(draws, chain_axis=0, draw_axis=1, method=method)
    assert_allclose(compute_ess(draws, ranked=ranked), expected, rtol=1e-9)


@pytest.mark.parametrize("shape", [-0.3, 0.2, 0.9])
def test_compute_pareto_k_matches_arviz_and_true_shape(shape):
    log_weights = np.log(stats.genpareto(shape).rvs(40_000, random_state=1))
    # arviz-stats takes log likelihoods, which are the negated log weights.
    _, expected = array_stats.psislw(-log_weights)
    assert compute_pareto_k(log_weights) == pytest.approx(expected, abs=1e-6)
    assert compute_pareto_k(log_weights) == pytest.approx(shape, abs=0.2)


@pytest.mark.parametrize("compute_statistic", [compute_rhat, compute_ess])
def test_rhat_and_ess_are_nan_if_draws_are_constant_nonfinite_or_too_few(compute_statistic):
    draws = np.ones((4, 50, 3))
    draws[0, 0, 1:] = np.nan, np.inf
    assert np.isnan(compute_statistic(draws)).all()
    assert np.isnan(compute_statistic(draws[:, :2])).all()


def test_compute_pareto_k_is_infinite_if_tail_is_degenerate():
    assert compute_pareto_k(np.zeros(100)) == -np.inf
    assert compute_pareto_k(np.arange(10.0)) == np.inf
    assert compute_pareto_k(np.full(100, -np.inf)) == np.inf
