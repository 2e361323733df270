"""Compare the gain of each kind of tie with its closed form or with quadrature.

The `add_*_case` functions register learners and links at import time. All cases form one study,
so that they need one compiled program.
"""

from typing import Any, NamedTuple

import numpy as np
import pytest
from scipy import special, stats

from mlstan import Learner, Link, Study
from tests.support import (
    STAN_DIRECTORY,
    compute_gain_by_quadrature,
    compute_gaussian_gain,
    compute_gaussian_log_evidence,
)

rng = np.random.default_rng(11)
LEARNERS = []
LINKS = []
EXPECTED_GAINS = {}  # By case name, then by candidate name.


class LearnerSpec(NamedTuple):
    """The name of a program in tests/stan, and its data."""

    program: str
    data: dict[str, Any]


def add_case(name, target, candidate, share, expected_gain, empty_data=None, **link_options):
    """Register the learners "`name` 1" and "`name` 2", and a link between them.

    `share` is the link's share for both, or a tuple with one for each. If `empty_data` is set, it
    overrides the data of a second candidate, which has no observations and an expected gain of 0.
    """
    specs = {f"{name} 1": target, f"{name} 2": candidate}
    EXPECTED_GAINS[name] = {f"{name} 2": expected_gain}
    if empty_data:
        specs[f"{name} empty"] = LearnerSpec(candidate.program, candidate.data | empty_data)
        EXPECTED_GAINS[name][f"{name} empty"] = 0.0
    for learner_name, spec in specs.items():
        LEARNERS.append(Learner(learner_name, STAN_DIRECTORY / f"{spec.program}.stan", spec.data))
    target_share, candidate_share = share if isinstance(share, tuple) else (share, share)
    shares = dict.fromkeys(specs, candidate_share) | {f"{name} 1": target_share}
    LINKS.append(Link(shares, **link_options))


def simulate_regression(column_count, style=1, program="linear", row_count=8, prior_sd=1.5):
    """Simulate a linear regression. `style` selects how linear.stan writes the normal prior."""
    design = rng.normal(size=(row_count, column_count))
    y = design @ np.full(column_count, 0.5) + rng.normal(size=row_count)
    data = {"N": row_count, "K": column_count, "X": design, "y": y}
    return LearnerSpec(program, data | {"prior_sd": prior_sd, "style": style})


def simulate_normal_sample(mean=0.5):
    return LearnerSpec("mean", {"N": 5, "y": rng.normal(mean, size=5), "prior_sd": 1.5})


def add_linear_case(
    name, target, candidate, share, tied_columns, prior_covariance=None, **link_options
):
    """Register two linear regressions.

    `tied_columns` has the 1-based pairs of a target column and a candidate column that `share`
    ties. `prior_covariance` is the covariance of the link's prior on them, if it has one.
    """
    target_design, candidate_design = (
        spec.data.get("X", np.ones((spec.data["N"], 1))) for spec in (target, candidate)
    )
    target_count, candidate_count = target_design.shape[1], candidate_design.shape[1]
    target_indices = np.arange(target_count)
    candidate_indices = target_count + np.arange(candidate_count)
    for target_column, candidate_column in tied_columns:
        candidate_indices[candidate_column - 1] = target_column - 1
    prior_sds = [target.data["prior_sd"], candidate.data["prior_sd"]]
    covariance = np.diag(np.repeat(prior_sds, [target_count, candidate_count]) ** 2)
    if prior_covariance is not None:
        tied_indices = [target_column - 1 for target_column, _ in tied_columns]
        covariance[np.ix_(tied_indices, tied_indices)] = prior_covariance
    identity = np.eye(target_count + candidate_count)
    gain = compute_gaussian_gain(
        (target_design @ identity[target_indices], target.data["y"]),
        (candidate_design @ identity[candidate_indices], candidate.data["y"]),
        covariance,
    )
    add_case(name, target, candidate, share, gain, {"N": 0, "X": [], "y": []}, **link_options)


ALL_COLUMNS = [(1, 1), (2, 2), (3, 3)]
add_linear_case("scalar", simulate_normal_sample(), simulate_normal_sample(), "mu", [(1, 1)])
add_linear_case(
    "whole vector", simulate_regression(3), simulate_regression(3, style=2), "beta", ALL_COLUMNS
)
add_linear_case(
    "range",
    simulate_regression(4, style=3),
    simulate_regression(5, style=4),
    ("beta[1:2]", "beta[4:5]"),
    [(1, 4), (2, 5)],
)
add_linear_case(
    "list",
    simulate_regression(4, style=5),
    simulate_regression(3),
    ("beta[{4, 1}]", "beta[:2]"),
    [(4, 1), (1, 2)],
)
add_linear_case(
    "scalar to element",
    simulate_normal_sample(),
    simulate_regression(3, style=2),
    ("mu", "beta[2]"),
    [(1, 2)],
)
add_linear_case(
    "multivariate", simulate_regression(3, style=6), simulate_regression(3), "beta", ALL_COLUMNS
)
add_linear_case(
    "matrix row and array column",
    simulate_regression(12, program="grid"),
    simulate_regression(12, program="grid"),
    ("B[2]", "C[:, 1]"),
    [(4, 7), (5, 9), (6, 11)],
)
add_linear_case(
    "matrix block",
    simulate_regression(12, program="grid"),
    simulate_regression(12, program="grid"),
    ("B[:, 2:3]", "C[1:2]"),
    [(2, 7), (3, 8), (5, 9), (6, 10)],
)
add_linear_case(
    "link's prior",
    simulate_regression(3, style=2, prior_sd=5),
    simulate_regression(3, style=4, prior_sd=0.5),
    "beta[2:3]",
    ALL_COLUMNS[1:],
    prior_covariance=np.diag([1.0, 9.0]),
    prior="normal(0, [1, 3]')",
)
add_linear_case(
    "link's multivariate prior",
    simulate_regression(3),
    simulate_regression(3, style=3),
    ("beta[{3, 1}]", "beta[1:2]"),
    [(3, 1), (1, 2)],
    prior_covariance=[[1, 0.8], [0.8, 4]],
    prior="multi_normal([0, 0]', [[1, 0.8], [0.8, 4]])",
)


def add_scale_case(name, styles, upper_bounds, log_prior, **link_options):
    """Register two normal samples that share their sd. `styles` select priors in scale.stan."""
    samples = rng.normal(0, 1.3, (2, 6))
    sigma = np.linspace(1e-3, min(*upper_bounds, 40), 40001)
    log_likelihoods = (stats.norm.logpdf(y[:, None], 0, sigma).sum(axis=0) for y in samples)
    gain = compute_gain_by_quadrature(log_prior(sigma), *log_likelihoods)
    specs = (
        LearnerSpec("scale", {"N": 6, "y": y, "style": style, "top": upper_bound})
        for y, style, upper_bound in zip(samples, styles, upper_bounds, strict=True)
    )
    add_case(name, *specs, "sigma", gain, {"N": 0, "y": []}, **link_options)


NORMAL_PRIOR = stats.norm(0, 2)
add_scale_case("half-normal and truncated", (1, 2), (np.inf, np.inf), NORMAL_PRIOR.logpdf)
add_scale_case("normalised by hand", (3, 1), (3, 3), NORMAL_PRIOR.logpdf)
add_scale_case("uniform by bounds", (5, 4), (7, 7), np.zeros_like)
add_scale_case("user-defined distribution", (6, 6), (np.inf, np.inf), stats.logistic(0, 1.5).logpdf)
add_scale_case(
    "link's prior on two supports", (1, 5), (np.inf, 3), NORMAL_PRIOR.logpdf, prior="normal(0, 2)"
)


def compute_log_beta(alpha):
    return special.gammaln(alpha).sum() - special.gammaln(alpha.sum())


def add_simplex_case(name, concentrations, share, tied_rows):
    """Register two arrays of simplexes. A concentration of 0 omits the prior statement."""
    counts = rng.multinomial(12, [0.5, 0.3, 0.2], (2, 2))
    alpha = np.full(3, concentrations[0] or 1)

    def compute_log_evidence(category_counts):
        return compute_log_beta(alpha + category_counts) - compute_log_beta(alpha)

    gain = 0.0
    for target_row, candidate_row in tied_rows:
        target_counts, candidate_counts = counts[0, target_row], counts[1, candidate_row]
        gain += compute_log_evidence(target_counts + candidate_counts)
        gain -= compute_log_evidence(target_counts) + compute_log_evidence(candidate_counts)
    specs = (
        LearnerSpec("shares", {"counts": learner_counts, "concentration": concentration})
        for learner_counts, concentration in zip(counts, concentrations, strict=True)
    )
    add_case(name, *specs, share, gain, {"counts": np.zeros((2, 3))})


add_simplex_case("flat simplexes", (0, 1), "theta", [(0, 0), (1, 1)])
add_simplex_case("one simplex of two", (2.5, 2.5), ("theta[1]", "theta[2]"), [(0, 1)])


def add_constrained_vector_case(name, share, columns, prior_means=(0, 0)):
    """Register two learners that share a vector of ordered.stan, observed in `columns` of y."""
    samples = rng.normal([-0.3, 0.4, 0.5, 1.2, 1, -0.4, -0.6], 1, (2, 3, 7))
    axis = np.linspace(-9, 9, 900)
    first, second = np.meshgrid(axis, axis)
    # The third element exists only in the sum-to-zero vector.
    grid = np.stack([first, second, -first - second][: len(columns)])
    means = np.reshape([*prior_means, 0][: len(columns)], (-1, 1, 1))
    # Grid points on the boundary of the ordering constraint have half the weight.
    ordering_weights = np.sign(second - first) + 1
    weights = {"cut": ordering_weights, "level": ordering_weights * (first > 0), "effect": 1}
    with np.errstate(divide="ignore"):
        log_prior = NORMAL_PRIOR.logpdf(grid - means).sum(axis=0) + np.log(weights[share])
    log_likelihoods = (
        -0.5 * ((y[:, columns, None, None] - grid) ** 2).sum(axis=(0, 1)) for y in samples
    )
    gain = compute_gain_by_quadrature(log_prior, *log_likelihoods)
    specs = (LearnerSpec("ordered", {"N": 3, "y": y, "centres": prior_means}) for y in samples)
    add_case(name, *specs, share, gain, {"N": 0, "y": []})


add_constrained_vector_case("ordered", "cut", [0, 1])
add_constrained_vector_case("ordered with unequal priors", "cut", [0, 1], prior_means=(1, -1))
add_constrained_vector_case("positive ordered", "level", [2, 3])
add_constrained_vector_case("sum to zero", "effect", [4, 5, 6])


def compute_inverse_wishart_log_evidence(sample):
    """Return log Z, up to a constant per row, for a covariance with prior inv_wishart(4, I)."""
    log_determinant = np.linalg.slogdet(np.eye(2) + sample.T @ sample).logabsdet
    nu = 4 + len(sample)
    return special.multigammaln(nu / 2, 2) - special.multigammaln(2, 2) - nu / 2 * log_determinant


def compute_correlation_log_likelihood(sample, rho):
    """Return the log likelihood of a standard bivariate normal `sample` at each of `rho`."""
    x, y = sample.T[:, :, None]
    quadratic_form = (x**2 - 2 * rho * x * y + y**2) / (1 - rho**2)
    return -0.5 * (quadratic_form + np.log(1 - rho**2)).sum(axis=0)


def add_covariance_case(name, share, eta):
    """Register two learners that share a matrix of spread.stan. `eta` 0 omits the LKJ prior."""
    samples = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], (2, 3, 6))
    informative_samples = samples[:, ["Sigma", "Omega", "L"].index(share)]
    if share == "Sigma":
        gain = compute_inverse_wishart_log_evidence(np.vstack(informative_samples))
        gain -= sum(map(compute_inverse_wishart_log_evidence, informative_samples))
    else:
        rho = np.linspace(-0.9999, 0.9999, 20001)
        log_prior = ((eta or 1) - 1) * np.log(1 - rho**2)
        log_likelihoods = (
            compute_correlation_log_likelihood(sample, rho) for sample in informative_samples
        )
        gain = compute_gain_by_quadrature(log_prior, *log_likelihoods)
    specs = (
        LearnerSpec("spread", {"N": 6, "K": 2, "eta": eta, "x": x, "y": y, "z": z})
        for x, y, z in samples
    )
    add_case(name, *specs, share, gain, {"N": 0, "x": [], "y": [], "z": []})


add_covariance_case("covariance", "Sigma", eta=2)
add_covariance_case("correlation", "Omega", eta=2)
add_covariance_case("flat Cholesky factor", "L", eta=0)
for eta in (0, 1):
    prior_only = LearnerSpec("spread", {"N": 0, "K": 4, "eta": eta})
    add_case(f"large correlations, eta {eta}", prior_only, prior_only, ["Omega", "L"], 0.0)


def compute_hierarchical_log_evidence(groups, y):
    """Return log Z of groups.stan, by quadrature over log(tau)."""
    log_taus = np.linspace(-2, 2, 201)
    log_weights = special.log_softmax(stats.norm.logpdf(log_taus, 0, 0.3))
    is_same_group = np.equal.outer(groups, groups)
    log_evidences = [
        compute_gaussian_log_evidence(y, 4 + tau**2 * is_same_group) for tau in np.exp(log_taus)
    ]
    return special.logsumexp(log_weights + log_evidences)


def add_hierarchical_case(name, share, group_counts):
    """Register two hierarchical models with three observations in each group."""
    groups = [np.repeat(np.arange(1, group_count + 1), 3) for group_count in group_counts]
    samples = [rng.normal(1, 1.3, len(labels)) for labels in groups]
    # Unless the group effects are shared, the candidate's groups are distinct from the target's.
    label_offset = 0 if "theta" in share else group_counts[0]
    joint_groups = np.concatenate([groups[0], groups[1] + label_offset])
    gain = compute_hierarchical_log_evidence(joint_groups, np.concatenate(samples))
    gain -= sum(map(compute_hierarchical_log_evidence, groups, samples, strict=True))
    specs = (
        LearnerSpec("groups", {"N": len(labels), "group": labels, "y": y, "least": 3})
        for labels, y in zip(groups, samples, strict=True)
    )
    add_case(name, *specs, share, gain, {"N": 0, "group": [], "y": []})


add_hierarchical_case("hyperparameters", ["mu", "tau"], (3, 5))
add_hierarchical_case("effects with their hyperparameters", ["mu", "tau", "theta"], (3, 3))


def add_soft_tie_case(name, sd, sd_grid, log_weights):
    """Register two softly tied means. The prior on the sd has `log_weights` on `sd_grid`."""
    target, candidate = simulate_normal_sample(), simulate_normal_sample(mean=1.5)

    def compute_log_evidence(*specs):
        y = np.concatenate([spec.data["y"] for spec in specs])
        is_same_learner = np.kron(np.eye(len(specs)), np.ones((5, 5)))
        log_evidences = [
            compute_gaussian_log_evidence(y, 1.5**2 + tie_sd**2 * is_same_learner)
            for tie_sd in sd_grid
        ]
        return special.logsumexp(special.log_softmax(log_weights) + log_evidences)

    gain = compute_log_evidence(target, candidate)
    gain -= compute_log_evidence(target) + compute_log_evidence(candidate)
    add_case(name, target, candidate, "mu", gain, {"N": 0, "y": []}, sd=sd)


for sd in (0.001, 0.4, 20):
    add_soft_tie_case(f"soft, sd {sd}", sd, [sd], [0.0])
SD_GRID = np.linspace(0.002, 3, 750)
add_soft_tie_case(
    "soft, with a prior", "normal(0, 0.5)", SD_GRID, stats.norm.logpdf(SD_GRID, 0, 0.5)
)


@pytest.mark.parametrize("case_name", EXPECTED_GAINS)
def test_select_matches_reference_gain_with_and_without_data(case_name):
    study, expected_gains = Study(LEARNERS, LINKS), EXPECTED_GAINS[case_name]
    for candidate, expected in expected_gains.items():
        excluded = [name for name in expected_gains if name != candidate]
        result = study.select(f"{case_name} 1", exclude=excluded, max_draws=8000)
        (row,) = result.steps.itertuples()
        assert abs(row.gain - expected) < min(4 * row.error + 0.003, 0.1)
        assert row.added == (expected > 0.1 and not row.passed_over) or 0 < expected < 0.1


def test_fit_reports_each_learners_copy_of_softly_tied_parameter():
    names = ["soft, sd 0.4 1", "soft, sd 0.4 2"]
    samples = [learner.data["y"] for learner in LEARNERS if learner.name in names]
    prior_covariance = 1.5**2 + 0.4**2 * np.eye(2)
    expected_covariance = np.linalg.inv(np.linalg.inv(prior_covariance) + 5 * np.eye(2))
    expected_mean = expected_covariance @ np.sum(samples, axis=1)
    fit = Study(LEARNERS, LINKS).fit(names)
    draws = np.array([fit.posterior[name]["mu"] for name in names])
    assert draws.mean(axis=1) == pytest.approx(expected_mean, abs=0.03)
    assert np.cov(draws) == pytest.approx(expected_covariance, abs=0.02)


@pytest.mark.parametrize("case_name", ["soft, sd 0.001", "soft, sd 20", "soft, with a prior"])
def test_fit_converges_for_small_large_and_estimated_tie_sd(case_name):
    fit = Study(LEARNERS, LINKS).fit([f"{case_name} 1", f"{case_name} 2"])
    assert fit.warnings == []
    assert fit.summary().ess.min() > 800
    assert ("tie_sd" in fit.quantities) == ("prior" in case_name)
