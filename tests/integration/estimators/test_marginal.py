"""The integration of private coordinates, on which a learner's summary is based."""

import numpy as np
import pytest
from scipy import stats

from mlstan.summaries.marginal import compute_marginal_log_density

POINTS = np.linspace(-2, 2, 120)[:, None]


@pytest.mark.parametrize(("private_count", "tolerance"), [(1, 0.02), (5, 0.1)])
def test_marginal_of_funnel_log_scale_is_normal(create_model, private_count, tolerance):
    rng = np.random.default_rng(0)
    log_scales = rng.normal(0, 0.7, (4000, 1))
    private_draws = np.exp(log_scales) * rng.normal(size=(4000, private_count))
    model = create_model("funnel", [0] * (1 + private_count), 0.7)
    draws = np.hstack([log_scales, private_draws])
    log_densities, _ = compute_marginal_log_density(model, draws, POINTS, rng)
    assert (log_densities - stats.norm(0, 0.7).logpdf(POINTS[:, 0])).std() < tolerance


def test_marginal_is_accurate_if_private_coordinates_are_correlated(create_model):
    rng = np.random.default_rng(0)
    scales = [1, 1, 9, 90]
    draws = rng.normal([30, 0, 0, 0], [1, 0.5, 0.5, 0.5], (4000, 4)).cumsum(axis=1) * scales
    model = create_model("gaussian", scales, 0.5)
    log_densities, ess = compute_marginal_log_density(model, draws, 30 + POINTS, rng)
    assert (log_densities - stats.norm.logpdf(POINTS[:, 0])).std() < 0.01
    assert ess.min() > 100


def test_marginal_density_is_zero_where_model_rejects_point(create_model):
    rng = np.random.default_rng(0)
    draws = np.abs(rng.normal(size=(500, 2)))
    model = create_model("truncated", [0, 0], 0.0)
    log_densities, ess = compute_marginal_log_density(model, draws, POINTS, rng)
    is_rejected = POINTS[:, 0] < 0
    assert (np.isneginf(log_densities) == is_rejected).all()
    assert ((ess == 0) == is_rejected).all()
