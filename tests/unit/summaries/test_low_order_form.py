"""The default form of a surrogate, fitted to likelihoods that NumPy evaluates."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

from mlstan.summaries.fitting import fit_surrogate
from mlstan.summaries.points import PosteriorSample, evaluate_likelihood
from tests.support import compute_gain_by_quadrature

GRID = np.stack(np.meshgrid(*[np.linspace(-12, 12, 241)] * 2), axis=-1).reshape(-1, 2)
X = np.c_[np.ones(30), np.linspace(-2, 2, 30)]
LOG_LIKELIHOODS = {
    "normal": lambda points: -(((points - [0.5, 2]) @ X.T) ** 2).sum(axis=1) / 50,
    "separable": lambda points: special.log_expit(points @ X.T * np.sign(X[:, 1])).sum(axis=1),
    "unidentified": lambda points: -((points.sum(axis=1) - 2) ** 2),
}


def compute_log_prior(points):
    return -(points**2).sum(axis=1) / 18


def fit_low_order_form(log_likelihood):
    def compute_log_posterior(points):
        return log_likelihood(points) + compute_log_prior(points)

    rng = np.random.default_rng(0)
    draws = rng.choice(GRID, 4000, p=special.softmax(compute_log_posterior(GRID)))
    density = SimpleNamespace(dimension=2, log_density=compute_log_posterior)
    posterior = PosteriorSample("A", density, draws, draws.mean(axis=0), np.cov(draws.T))
    prior = SimpleNamespace(log_density=compute_log_prior)
    return fit_surrogate(evaluate_likelihood(posterior, prior, np.zeros(2), False, rng), None, rng)


@pytest.mark.parametrize(
    ("name", "tolerance"), [("normal", 0.01), ("unidentified", 0.01), ("separable", 0.1)]
)
def test_gain_matches_quadrature(name, tolerance):
    surrogate, _ = fit_low_order_form(LOG_LIKELIHOODS[name])
    other = -((GRID - [0.3, 2]) ** 2).sum(axis=1) * 2
    actual, expected = (
        compute_gain_by_quadrature(compute_log_prior(GRID), other, log_likelihood(GRID))
        for log_likelihood in (surrogate, LOG_LIKELIHOODS[name])
    )
    assert actual == pytest.approx(expected, abs=tolerance)


def test_form_has_one_term_and_one_triangular_matrix():
    surrogate, _ = fit_low_order_form(LOG_LIKELIHOODS["separable"])
    [matrix] = surrogate.curvature_factors.swapaxes(0, 1)
    assert len(surrogate.term_weights) == 1
    assert np.array_equal(matrix, np.triu(matrix))
    scale = surrogate.quadratic_factor[0, 0] / matrix[0, 0]
    assert surrogate.quadratic_factor == pytest.approx(scale * matrix, rel=1e-5)
