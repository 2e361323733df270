"""The Laplace approximation and importance sampling, on Stan densities with a known evidence."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from mlstan.backend.model import StanRejectionError
from mlstan.estimators.importance_sampling import run_importance_sampling
from mlstan.estimators.improper import ImproperPosteriorError
from mlstan.estimators.laplace import run_laplace
from mlstan.estimators.mode_search import find_modes_from_starts

TRUE_LOG_EVIDENCE = -7


@pytest.mark.parametrize("scales", [[1], [1e-6, 1, 1e6], np.geomspace(1e-3, 1e3, 40)])
def test_laplace_is_exact_for_gaussian_at_any_scale(create_model, scales):
    estimate = run_laplace(create_model("gaussian", scales, 0.01), seed=1)
    assert estimate.log_evidence == pytest.approx(TRUE_LOG_EVIDENCE, abs=1e-5)
    assert (estimate.reliable, estimate.error, estimate.warnings) == (True, None, ())
    assert_allclose(estimate.mode / scales, 30, atol=1e-3)
    indices = np.arange(len(scales))
    expected_covariance = 1 + 1e-4 * np.minimum.outer(indices, indices)
    assert_allclose(estimate.covariance / np.outer(scales, scales), expected_covariance, rtol=1e-5)


@pytest.mark.parametrize("start", [None, [40.0] * 20, [1e4] * 20])
def test_laplace_matches_stirling_formula_for_gamma_from_any_start(create_model, start):
    shapes = np.linspace(5, 500, 20)
    stirling_values = (shapes - 0.5) * np.log(shapes) - shapes + np.log(2 * np.pi) / 2
    expected = TRUE_LOG_EVIDENCE + (stirling_values - special.gammaln(shapes)).sum()
    estimate = run_laplace(create_model("skewed", shapes, 1e-3), seed=1, start=start)
    assert estimate.log_evidence == pytest.approx(expected, abs=1e-3)


def test_laplace_finds_mode_if_hessian_is_indefinite_at_start(create_model):
    estimate = run_laplace(create_model("heavy", [50, -50], 30.0), seed=1)
    assert_allclose(estimate.mode, [50, -50], atol=1e-3)


def test_laplace_sums_masses_and_warns_if_posterior_is_bimodal(create_model):
    estimate = run_laplace(create_model("mirrored", [3, -3], 0.2), seed=1)
    assert estimate.log_evidence == pytest.approx(TRUE_LOG_EVIDENCE, abs=1e-4)
    assert not estimate.reliable
    assert "2 modes" in estimate.warnings[0]


def test_laplace_and_importance_sampling_are_unreliable_for_proper_funnel(create_model):
    model = create_model("funnel", [0] * 9, 3.0)
    estimate = run_laplace(model, seed=1)
    assert not estimate.reliable
    assert not run_importance_sampling(model, estimate, seed=1).reliable


def test_find_modes_ignores_maxima_caused_by_rounding_error(create_model):
    model = create_model("noisy", [0, 0], 2.0)
    true_modes = run_laplace(model, seed=1).modes
    starts = np.random.default_rng(1).uniform([0, 36], [2, 40], (1000, 2))
    starts = starts[model.log_density(starts) > true_modes[0].log_density + 1][:10]
    assert len(starts) == 10
    (mode,) = find_modes_from_starts(model, true_modes, starts)
    assert mode is true_modes[0]


def test_laplace_is_unreliable_if_mode_is_on_undeclared_boundary(create_model):
    estimate = run_laplace(create_model("truncated", [0, 0], 1.0), seed=1)
    assert not estimate.reliable
    assert np.isfinite(estimate.log_evidence)


def test_laplace_raises_stan_error_if_every_point_is_rejected(create_model):
    with pytest.raises(StanRejectionError, match="under the floor"):
        run_laplace(create_model("truncated", [0, 0], 1e9), seed=1)


@pytest.mark.parametrize(
    ("shape", "vector", "scalar", "expected_coordinates"),
    [
        ("ridge", [1, 0, 1], 0, (0, 2)),
        ("ridge", [0, 0.37, 190, 0], 0, (1, 2)),
        ("separated", [0, 0], 0, (0, 1)),
        ("separated", [0, 0, 0], 0, (2,)),
        ("scaled", [0, 0], 1, (0,)),
    ],
)
def test_laplace_raises_with_coordinates_if_posterior_is_improper(
    create_model, shape, vector, scalar, expected_coordinates
):
    with pytest.raises(ImproperPosteriorError) as exception_info:
        run_laplace(create_model(shape, vector, scalar), seed=1)
    assert pickle.loads(pickle.dumps(exception_info.value)).coordinates == expected_coordinates


@pytest.mark.parametrize("prior_sd", [10, 1e3, 1e6])
def test_laplace_accepts_ridge_with_vague_proper_prior(create_model, prior_sd):
    estimate = run_laplace(create_model("ridge", [1, 1], prior_sd), seed=1)
    expected = TRUE_LOG_EVIDENCE + stats.norm.logpdf(3, 0, np.hypot(0.1, prior_sd * np.sqrt(2)))
    assert estimate.reliable or prior_sd > 1e3
    assert not estimate.reliable or estimate.log_evidence == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("shape", "vector", "scalar"), [("skewed", [1e-3], 1e-3), ("heavy", [0], 0.2)]
)
def test_laplace_accepts_slowly_decaying_tail(create_model, shape, vector, scalar):
    assert np.isfinite(run_laplace(create_model(shape, vector, scalar), seed=1).log_evidence)


def test_importance_sampling_corrects_laplace_evidence_and_moments(create_model):
    gamma_shapes = np.array([2.0, 3, 4, 5])
    model = create_model("skewed", gamma_shapes)
    laplace_estimate = run_laplace(model, seed=1)
    estimate = run_importance_sampling(model, laplace_estimate, seed=1)
    assert TRUE_LOG_EVIDENCE - laplace_estimate.log_evidence > 0.1
    assert estimate.reliable and estimate.method == "importance"
    assert abs(estimate.log_evidence - TRUE_LOG_EVIDENCE) < 2 * estimate.error < 0.1
    assert_allclose(estimate.mean, special.digamma(gamma_shapes), atol=0.08)
    assert_allclose(estimate.covariance.diagonal(), special.polygamma(1, gamma_shapes), rtol=0.25)
