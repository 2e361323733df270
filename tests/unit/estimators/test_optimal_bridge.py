"""The bridge iteration, on a normalised posterior whose log evidence is 0."""

import numpy as np
from scipy import stats

from mlstan.estimators.optimal_bridge import solve_bridge


def compute_log_ratios(points, proposal_mean):
    return stats.norm.logpdf(points) - stats.norm.logpdf(points, proposal_mean)


def solve_normal_bridge(posterior_draws, proposal_mean, rng):
    proposal_draws = rng.normal(proposal_mean, size=4000)
    return solve_bridge(
        compute_log_ratios(posterior_draws, proposal_mean),
        compute_log_ratios(proposal_draws, proposal_mean),
        np.inf,
    )


def test_solve_bridge_error_is_calibrated_if_draws_are_autocorrelated():
    rng = np.random.default_rng(0)
    samples = [np.repeat(rng.normal(size=(4, 50)), 10, axis=1) for _ in range(100)]
    solutions = [solve_normal_bridge(draws, 1.5, rng) for draws in samples]
    assert 0.75 < np.std([solution.log_evidence / solution.error for solution in solutions]) < 1.25


def test_solve_bridge_marks_error_as_unreliable_only_if_overlap_is_small():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(4, 500))
    assert not solve_normal_bridge(draws, 1.5, rng).has_unreliable_error
    assert solve_normal_bridge(draws, 7, rng).has_unreliable_error


def test_solve_bridge_returns_infinite_error_if_no_proposal_has_density():
    solution = solve_bridge(np.zeros((4, 50)), np.full(400, -np.inf), np.inf)
    assert solution.error == np.inf
    assert solution.has_unreliable_error
