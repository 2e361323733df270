"""Bridge sampling and posterior sampling, on Stan densities with a known evidence."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from mlstan.estimators.bridge_sampling import run_bridge_sampling, run_bridge_sampling_on_draws
from mlstan.estimators.importance_sampling import fit_proposal_by_weights, run_importance_sampling
from mlstan.estimators.laplace import run_laplace
from mlstan.estimators.sampling import sample_posterior
from mlstan.exceptions import ComputationError, InputError

TRUE_LOG_EVIDENCE = -7


def estimate_by_bridge(model, seed=1, **options):
    return run_bridge_sampling(model, run_laplace(model, seed=seed), seed=seed, **options)


@pytest.mark.parametrize(
    ("shape", "vector", "scalar"),
    [
        ("gaussian", [1e-5, 1, 1e5], 0.01),
        ("skewed", [1.5] * 30, 1.0),
        ("skewed", [8] * 150, 1.0),
        ("banana", [0] * 3, 0.4),
        ("funnel", [0] * 6, 0.4),
        ("heavy", [0] * 4, 4.0),
    ],
)
def test_bridge_sampling_matches_true_evidence(create_model, shape, vector, scalar):
    estimate = estimate_by_bridge(create_model(shape, vector, scalar))
    assert estimate.reliable and estimate.method == "bridge"
    assert abs(estimate.log_evidence - TRUE_LOG_EVIDENCE) < 3.5 * estimate.error < 3.5 * 0.02


def test_bridge_sampling_error_is_calibrated_over_seeds(create_model):
    model = create_model("skewed", [1, 2, 3, 4, 5])
    estimates = [estimate_by_bridge(model, seed) for seed in range(60)]
    z_scores = np.array(
        [(estimate.log_evidence - TRUE_LOG_EVIDENCE) / estimate.error for estimate in estimates]
    )
    assert 0.6 < z_scores.std() < 1.3
    assert abs(z_scores.mean()) < 0.5


@pytest.mark.parametrize(
    ("shape", "dimension", "scalar"),
    [("heavy", 3, 1.0), ("one_sided", 3, 2.5), ("multivariate_heavy", 3, 1.0)],
)
def test_bridge_sampling_is_calibrated_for_cauchy_tails(create_model, shape, dimension, scalar):
    model = create_model(shape, [0] * dimension, scalar)
    estimates = [estimate_by_bridge(model, seed) for seed in range(12)]
    z_scores = np.array(
        [(estimate.log_evidence - TRUE_LOG_EVIDENCE) / estimate.error for estimate in estimates]
    )
    assert all(estimate.reliable for estimate in estimates)
    assert np.abs(z_scores).max() < 3.5
    assert abs(z_scores.mean()) < 0.9


def test_bridge_on_draws_restores_cauchy_tails_that_draws_miss(create_model):
    # These draws lack 6% of the mass.
    draws = stats.cauchy.ppf(np.random.default_rng(1).uniform(0.03, 0.97, (4, 1000, 1)))
    estimate = run_bridge_sampling_on_draws(create_model("heavy", [0], 1.0), draws, seed=1)
    assert abs(estimate.log_evidence - TRUE_LOG_EVIDENCE) < 3.5 * estimate.error < 0.03
    assert (np.abs(estimate.draws) > 100).mean() == pytest.approx(0.0064, abs=0.005)


def test_bridge_sampling_matches_quadrature_for_negative_binomial_glm(create_model):
    log_mean, log_shape = np.meshgrid(np.arange(-6, 8, 0.05), np.arange(-10, 60, 0.05))
    mean, shape = np.exp(log_mean), np.exp(log_shape)
    log_densities = stats.norm.logpdf(log_mean, 0, 2) + log_shape
    log_densities += stats.invgamma.logpdf(shape, 0.4, scale=0.3)
    for count in (1, 3, 2, 2, 4, 1):
        log_densities += sum(np.log1p(index / shape) for index in range(count)) + count * log_mean
        log_densities -= (count + shape) * np.log1p(mean / shape) + special.gammaln(count + 1)
    expected = TRUE_LOG_EVIDENCE + special.logsumexp(log_densities) + 2 * np.log(0.05)
    model = create_model("overdispersed", [0, 0], 0.4)
    # Beyond this shape the likelihood is Poisson, so the density has the slope of the prior.
    tail = model.log_density([[1, 40], [1, 60]])
    assert tail[1] - tail[0] == pytest.approx(-0.4 * 20)
    for seed in range(6):
        estimate = estimate_by_bridge(model, seed)
        assert abs(estimate.log_evidence - expected) < 3.5 * estimate.error < 3.5 * 0.02


def test_bridge_sampling_raises_if_chains_stay_in_rounding_error(create_model):
    with pytest.raises(ComputationError, match="rounding error dominates"):
        estimate_by_bridge(create_model("noisy", [0, 20], 10.0), max_draws=200)


def test_fit_proposal_by_weights_matches_moments_of_skewed_posterior(create_model):
    gamma_shapes = np.array([1.0, 2.0, 3.0])
    model = create_model("skewed", gamma_shapes)
    proposal, is_fitted = fit_proposal_by_weights(
        model, run_laplace(model, seed=1), np.random.default_rng(1)
    )
    assert is_fitted
    assert_allclose(proposal.mean, special.digamma(gamma_shapes), atol=0.12)
    assert_allclose(proposal.covariance.diagonal(), special.polygamma(1, gamma_shapes), rtol=0.3)


def test_bridge_sampling_extends_pickled_estimate_only_if_target_error_is_smaller(create_model):
    model = create_model("skewed", [1, 2, 3, 4, 5])
    initial = pickle.loads(pickle.dumps(estimate_by_bridge(model)))
    assert run_bridge_sampling(model, initial, seed=1).log_evidence == initial.log_evidence
    refined = run_bridge_sampling(model, initial, seed=1, error=0.003)
    assert refined.diagnostics.draws > initial.diagnostics.draws
    assert abs(refined.log_evidence - TRUE_LOG_EVIDENCE) < 3.5 * refined.error < 3.5 * 0.003


def test_bridge_sampling_stops_and_warns_at_max_draws(create_model):
    estimate = estimate_by_bridge(create_model("skewed", [2, 3]), error=1e-5, max_draws=3000)
    assert 2800 < estimate.diagnostics.draws <= 3000
    assert "Allow more draws" in estimate.warnings[0]


def test_bridge_sampling_is_determined_by_seed(create_model):
    model = create_model("banana", [0, 0], 0.3)
    first, second = estimate_by_bridge(model), estimate_by_bridge(model)
    assert_array_equal(first.draws, second.draws)
    assert first.log_evidence == second.log_evidence
    assert first.log_evidence != estimate_by_bridge(model, seed=2).log_evidence


@pytest.mark.parametrize("seed", range(3))
def test_bridge_sampling_finds_second_mode_if_started_at_first(create_model, seed):
    first_mode = [100.0, 0, 0, 110]
    model = create_model("mirrored", first_mode, 0.1)
    laplace_estimate = run_laplace(model, seed=seed, start=first_mode)
    estimate = run_bridge_sampling(model, laplace_estimate, seed=seed)
    assert not estimate.reliable
    assert "2 modes" in estimate.warnings[0]


def test_bridge_sampling_is_unreliable_for_deep_funnel(create_model):
    assert not estimate_by_bridge(create_model("funnel", [0] * 6, 3.0), max_draws=8000).reliable


def test_bridge_on_draws_counts_failed_evaluations_as_zero_density(create_model):
    model = create_model("truncated", [0, 0], -1.0)
    draws = stats.truncnorm([-1, -np.inf], np.inf).rvs((4, 500, 2), random_state=1)
    estimate = run_bridge_sampling_on_draws(model, draws, seed=1)
    expected = TRUE_LOG_EVIDENCE + stats.norm.logcdf(1)
    assert abs(estimate.log_evidence - expected) < 3.5 * estimate.error < 0.05
    assert estimate.diagnostics.failed_evaluations > 100
    assert "evaluations failed" in estimate.warnings[0]


def test_bridge_on_draws_is_unreliable_if_draws_miss_a_mode(create_model):
    model = create_model("mirrored", [3, -3], 0.2)
    draws = np.random.default_rng(1).normal([3, -3], 0.2, (4, 200, 2))
    assert not run_bridge_sampling_on_draws(model, draws, seed=1).reliable


def test_bridge_on_draws_raises_if_draws_are_too_few_or_outside_support(create_model):
    model = create_model("truncated", [0, 0], 0.0)
    draws = np.ones((4, 50, 2))
    with pytest.raises(InputError, match="49 draws per chain"):
        run_bridge_sampling_on_draws(model, draws[:, 1:], seed=1)
    draws[0, :3] = -1
    with pytest.raises(InputError, match="3 of 200 draws have no finite log density"):
        run_bridge_sampling_on_draws(model, draws, seed=1)


@pytest.mark.parametrize("run_estimator", [run_laplace, estimate_by_bridge])
def test_sample_posterior_matches_true_moments(create_model, run_estimator):
    gamma_shapes = np.array([2.0, 30])
    model = create_model("skewed", gamma_shapes)
    sample = sample_posterior(model, run_estimator(model, seed=1), seed=1, chains=3, draws=1500)
    assert (sample.draws.shape, sample.warnings) == ((3, 1500, 2), ())
    assert_allclose(sample.draws.mean(axis=(0, 1)), special.digamma(gamma_shapes), atol=0.06)
    assert_allclose(sample.draws.var(axis=(0, 1)), special.polygamma(1, gamma_shapes), rtol=0.15)


def test_estimators_are_exact_if_model_has_no_parameters(create_model):
    model = create_model("gaussian", [])
    laplace_estimate = run_laplace(model, seed=1)
    for estimate in (
        laplace_estimate,
        run_importance_sampling(model, laplace_estimate, seed=1),
        run_bridge_sampling(model, laplace_estimate, seed=1),
    ):
        assert (estimate.log_evidence, estimate.reliable) == (TRUE_LOG_EVIDENCE, True)
    assert sample_posterior(model, laplace_estimate, seed=1).draws.shape == (4, 1000, 0)
