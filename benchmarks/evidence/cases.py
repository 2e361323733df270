"""Benchmark cases whose log evidence is computed independently of Stan.

The reference values come from closed forms, quadrature or importance sampling.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
SHARED_DATA_DIRECTORY = BENCHMARK_DIRECTORY.parents[2] / "shared" / "data"

# Maucort-Boulch, Franceschi and Plummer (2008); Plummer (2015).
HPV_CASE_COUNTS = (16, 215, 362, 97, 76, 62, 710, 56, 133, 28, 62, 413, 194)
HPV_WOMAN_YEARS = (
    26983, 250930, 829348, 157775, 150467, 352445, 553066, 26751, 75815, 150302, 354993, 3683043,
    507218,
)  # fmt: skip
# The eight schools of Rubin (1981).
SCHOOL_EFFECTS = np.array([28, 8, -3, 7, -1, 1, 18, 12], dtype=float)
SCHOOL_STANDARD_ERRORS = np.array([15, 10, 16, 11, 9, 11, 10, 18], dtype=float)
# Computed without Stan, and accurate to the digits shown.
CLUTCH_LOG_EVIDENCE = -156.720

# Importance sampling with these settings has an error of about 0.003.
ADAPTATION_BATCH_COUNT = 3
ESTIMATION_BATCH_COUNT = 30
BATCH_SIZE = 20_000


@dataclass(frozen=True)
class Case:
    """A Stan program in programs/, its data and its true log evidence.

    If `is_hard`, an estimate that is flagged as unreliable counts as a pass. If `is_slow`, each
    estimate takes seconds, so the case runs with fewer seeds.
    """

    name: str
    program_name: str
    data: dict[str, Any]
    true_log_evidence: float
    is_hard: bool = False
    is_slow: bool = False

    @property
    def program_path(self) -> Path:
        """The path of the Stan file."""
        return BENCHMARK_DIRECTORY / "programs" / f"{self.program_name}.stan"


def iter_cases() -> Iterator[Case]:
    """Yield every case, omitting those on real data if `SHARED_DATA_DIRECTORY` is absent."""
    rng = np.random.default_rng(20)
    yield Case("binomial", "binomial", {"n": 10, "y": 2}, -np.log(11))
    yield build_incidence_case()

    x = rng.normal(28, 5, 30)
    yield build_regression_case("regression, simulated", x, rng.normal(3000 + 185 * (x - 28), 300))
    yield build_hierarchical_case("hierarchical, simulated", rng.normal(0, 1.5, 12), has_mean=True)
    design_matrix = add_intercept(rng.normal(size=(60, 5)))
    y = rng.binomial(1, special.expit(design_matrix @ np.linspace(-1, 2, 6)))
    yield build_binary_case("logistic, simulated", design_matrix, y, prior_sd=4.0)

    if SHARED_DATA_DIRECTORY.is_dir():
        yield from iter_real_data_cases()

    is_first_component = rng.random(60) < 0.4
    for name, means in (("mixture, far apart", (4, 11)), ("mixture, overlapping", (-0.8, 0.8))):
        yield build_mixture_case(name, rng.normal(np.where(is_first_component, *means)))
    yield build_funnel_case(group_count=8)
    yield build_funnel_case(group_count=3)
    success_counts = rng.binomial(20, special.expit(rng.normal(-0.5, 0.8, 498)))
    yield build_multilevel_case(success_counts, trial_count=20)


def iter_real_data_cases() -> Iterator[Case]:
    """Yield the cases whose data is in `SHARED_DATA_DIRECTORY`."""
    pines = pd.read_csv(SHARED_DATA_DIRECTORY / "radiata_pine.csv")
    for column in ("x", "z"):
        name = f"radiata pine, {column}"
        yield build_regression_case(name, pines[column].to_numpy(), pines.y.to_numpy())

    y = pd.read_csv(SHARED_DATA_DIRECTORY / "hierarchical_normal.csv").y.to_numpy()
    yield build_hierarchical_case("hierarchical, mean 0", y, has_mean=False)
    yield build_hierarchical_case("hierarchical, mean free", y, has_mean=True)

    turtles = pd.read_csv(SHARED_DATA_DIRECTORY / "turtles.csv")
    design_matrix = add_intercept(turtles.x.to_numpy())
    yield build_binary_case(
        "turtles", design_matrix, turtles.y.to_numpy(), prior_sd=np.sqrt(10), is_probit=True
    )
    yield build_clutch_case(turtles)

    biopsies = pd.read_csv(SHARED_DATA_DIRECTORY / "breast_cancer_10_sites.csv")
    row_masks = {"1 site": biopsies.site == "L1", "9 sites": biopsies.site != "L10"}
    for label, row_mask in row_masks.items():
        values = biopsies[row_mask].drop(columns="site").to_numpy(dtype=float)
        design_matrix, y = add_intercept(values[:, :-1]), values[:, -1].astype(int)
        yield build_binary_case(f"breast cancer, {label}", design_matrix, y, prior_sd=4.0)


def add_intercept(covariates: np.ndarray) -> np.ndarray:
    """Return `covariates` with a leading column of ones."""
    return np.column_stack([np.ones(len(covariates)), covariates])


def compute_log_integral(log_integrand: np.ndarray, *grids: np.ndarray) -> float:
    """Return the log Riemann sum of `exp(log_integrand)` over the evenly spaced `grids`."""
    log_cell_volume = sum(np.log(grid[1] - grid[0]) for grid in grids)
    return float(special.logsumexp(log_integrand) + log_cell_volume)


def integrate_over_prior(log_likelihoods: Any, prior: Any, log_grid: np.ndarray) -> float:
    """Return the log evidence from `log_likelihoods` at `exp(log_grid)` and a SciPy `prior`."""
    # The last term is the log Jacobian of the transformation.
    log_integrand = log_likelihoods + prior.logpdf(np.exp(log_grid)) + log_grid
    return compute_log_integral(log_integrand, log_grid)


def build_regression_case(name: str, x: np.ndarray, y: np.ndarray) -> Case:
    """Build a conjugate regression of `y` on `x`, whose evidence is a multivariate t density."""
    centred_x = x - x.mean()
    scale_matrix = np.eye(len(y)) + 1 / 0.06 + np.outer(centred_x, centred_x) / 6
    marginal = stats.multivariate_t(3000 + 185 * centred_x, scale_matrix * 180000 / 3, df=6)
    return Case(name, "regression", {"N": len(y), "x": x, "y": y}, float(marginal.logpdf(y)))


def build_hierarchical_case(name: str, y: np.ndarray, *, has_mean: bool) -> Case:
    """Build a hierarchical normal model of `y`. Its population mean is 0 unless `has_mean`."""
    log_variances = np.linspace(-8, 8, 400)
    mean_variance = 1.0 if has_mean else 0.0
    log_likelihoods = [
        stats.multivariate_normal(cov=(1 + variance) * np.eye(len(y)) + mean_variance).logpdf(y)
        for variance in np.exp(log_variances)
    ]
    log_evidence = integrate_over_prior(log_likelihoods, stats.invgamma(1), log_variances)
    data = {"N": len(y), "y": y, "has_mean": int(has_mean)}
    return Case(name, "hierarchical", data, log_evidence)


def build_funnel_case(group_count: int) -> Case:
    """Build the centred eight schools model on the first `group_count` schools."""
    y, standard_errors = SCHOOL_EFFECTS[:group_count], SCHOOL_STANDARD_ERRORS[:group_count]
    log_taus = np.linspace(-14, 6, 600)
    log_likelihoods = [
        stats.multivariate_normal(cov=np.diag(standard_errors**2 + tau**2) + 25).logpdf(y)
        for tau in np.exp(log_taus)
    ]
    log_evidence = integrate_over_prior(log_likelihoods, stats.expon(scale=5), log_taus)
    data = {"J": group_count, "y": y, "se": standard_errors}
    return Case(f"funnel, {group_count} groups", "funnel", data, log_evidence, is_hard=True)


def build_incidence_case() -> Case:
    """Build the Poisson learner of the HPV study, without the prevalence data."""
    log_rates = np.linspace(0, 5, 4000)
    counts, years = np.array(HPV_CASE_COUNTS), np.array(HPV_WOMAN_YEARS, dtype=float)
    max_means = np.exp(log_rates)[:, None] * years / 1000
    # The Poisson probability, integrated over p, is an incomplete gamma function.
    with np.errstate(divide="ignore"):
        log_likelihoods = np.log(special.gammainc(counts + 1, max_means) / max_means).sum(axis=1)
    log_evidence = integrate_over_prior(log_likelihoods, stats.gamma(5), log_rates)
    data = {"N": len(counts), "cases": counts, "years": years}
    return Case("HPV, Poisson alone", "incidence", data, log_evidence)


def build_mixture_case(name: str, y: np.ndarray) -> Case:
    """Build a two-component normal mixture model of `y`, integrated on a 3-dimensional grid."""
    means = np.linspace(-40, 40, 1001)
    mixing_weights = (np.arange(40) + 0.5) / 40
    weights = mixing_weights[:, None, None]
    densities = stats.norm.pdf(y, means[:, None])
    log_priors = stats.norm(0, 10).logpdf(means)
    log_integrand = np.empty((len(mixing_weights), len(means), len(means)))
    with np.errstate(divide="ignore"):
        for index, first_densities in enumerate(densities):
            mixture_densities = weights * first_densities + (1 - weights) * densities
            log_likelihoods = np.log(mixture_densities).sum(axis=-1)
            log_integrand[:, index] = log_likelihoods + log_priors[index] + log_priors
    log_evidence = compute_log_integral(log_integrand, means, means, mixing_weights)
    return Case(name, "mixture", {"N": len(y), "y": y}, log_evidence, is_hard=True)


def build_multilevel_case(y: np.ndarray, trial_count: int) -> Case:
    """Build a binomial model of the counts `y`, each out of `trial_count`, with random effects."""
    means, sds = np.linspace(-1, 0, 60), np.linspace(0.5, 1.2, 60)
    # Gauss-Hermite quadrature integrates out the random effect for each possible count.
    nodes, weights = special.roots_hermitenorm(100)
    probabilities = special.expit(means[:, None, None] + sds[:, None] * nodes)
    pmfs = stats.binom.pmf(np.arange(trial_count + 1), trial_count, probabilities[..., None])
    marginal_pmfs = pmfs.swapaxes(-1, -2) @ (weights / weights.sum())
    log_likelihoods = np.log(marginal_pmfs)[..., y].sum(axis=-1)
    log_priors = stats.norm(0, 2).logpdf(means)[:, None] + stats.expon.logpdf(sds)
    log_evidence = compute_log_integral(log_likelihoods + log_priors, means, sds)
    data = {"J": len(y), "trials": trial_count, "y": y}
    return Case("multilevel, 500 parameters", "multilevel", data, log_evidence, is_hard=True)


def build_clutch_case(turtles: pd.DataFrame) -> Case:
    """Build the probit model of `turtles` with a random effect for each clutch."""
    data = {"N": len(turtles), "C": int(turtles.clutch.max())}
    data |= {column: turtles[column].to_numpy() for column in ("x", "y", "clutch")}
    return Case("turtles, clutch effects", "clutches", data, CLUTCH_LOG_EVIDENCE, is_slow=True)


def build_binary_case(
    name: str, design_matrix: np.ndarray, y: np.ndarray, *, prior_sd: float, is_probit: bool = False
) -> Case:
    """Build a logistic or probit regression of `y`, integrated by adaptive importance sampling."""
    row_count, coefficient_count = design_matrix.shape
    signed_design = design_matrix * (2 * y - 1)[:, None]
    log_inverse_link = special.log_ndtr if is_probit else special.log_expit

    def compute_log_density(beta: np.ndarray) -> np.ndarray:
        log_likelihood = log_inverse_link(beta @ signed_design.T).sum(axis=-1)
        return log_likelihood + stats.norm.logpdf(beta, 0, prior_sd).sum(axis=-1)

    mode = optimize.minimize(lambda beta: -compute_log_density(beta), np.zeros(coefficient_count))
    mean, covariance = mode.x, mode.hess_inv
    rng = np.random.default_rng(0)
    log_weight_batches = []
    for batch_index in range(ADAPTATION_BATCH_COUNT + ESTIMATION_BATCH_COUNT):
        proposal = stats.multivariate_t(mean, covariance, df=7, seed=rng)
        draws = proposal.rvs(BATCH_SIZE)
        log_weights = compute_log_density(draws) - proposal.logpdf(draws)
        if batch_index < ADAPTATION_BATCH_COUNT:
            weights = special.softmax(log_weights)
            mean, covariance = weights @ draws, np.cov(draws.T, aweights=weights)
        else:
            log_weight_batches.append(log_weights)
    log_evidence = special.logsumexp(log_weight_batches) - np.log(np.size(log_weight_batches))
    data = {
        "N": row_count,
        "K": coefficient_count,
        "X": design_matrix,
        "y": y,
        "prior_sd": prior_sd,
        "probit": int(is_probit),
    }
    return Case(name, "binary", data, float(log_evidence))
