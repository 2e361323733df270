"""Every family against quadrature. All are in one study, which compiles once."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mlstan
from tests.support import compute_gain_by_quadrature

TEST_DIRECTORY = Path(__file__).parent
NORMAL_PRIORS = {"Intercept": "normal(0, 1)", "coefficients": "normal(0, 1)"}
LOGNORMAL_PRIOR = ("lognormal(0, 0.5)", stats.lognorm(0.5))
COUNT_FORMULA = "count ~ x + offset(log(exposure))"
SURVIVAL_FORMULA = "time | cens(1 - event) ~ x"
SLOPE_GRID = np.linspace(-4, 4, 81)
GAIN_TOLERANCE = 0.08


class FamilyCase(NamedTuple):
    """`auxiliary_priors` has each prior in Stan and in SciPy. `log_density` scores one row."""

    formula: str
    family: str
    auxiliary_priors: dict
    log_density: Callable


def simulate_rows():
    rng, row_count = np.random.default_rng(3), 24
    covariate = rng.normal(size=row_count)
    exposure = rng.uniform(1, 3, row_count)
    trials = rng.integers(2, 9, row_count)
    eta = 0.3 + 0.6 * covariate
    event_time = np.exp(eta + 0.7 * rng.normal(size=row_count))
    censoring_time = rng.uniform(1, 4, row_count)
    columns = {
        "x": covariate,
        "y": eta + rng.normal(size=row_count),
        "s": rng.uniform(0.7, 1.5, row_count),
        "died": rng.binomial(1, special.expit(eta)),
        "trials": trials,
        "hits": rng.binomial(trials, special.expit(eta)),
        "exposure": exposure,
        "count": rng.poisson(exposure * np.exp(eta) * rng.gamma(3, 1 / 3, row_count)),
        "time": np.minimum(event_time, censoring_time),
        "event": (event_time < censoring_time).astype(int),
    }
    return pd.DataFrame(columns)


def score_survival_row(row, distribution):
    return np.where(row.event, distribution.logpdf(row.time), distribution.logsf(row.time))


def score_negative_binomial_row(row, eta, shape):
    return stats.nbinom.logpmf(row["count"], shape, shape / (shape + row.exposure * np.exp(eta)))


CASES = {
    "gaussian": FamilyCase(
        "y ~ x", "gaussian", {"sigma": LOGNORMAL_PRIOR},
        lambda row, eta, sigma: stats.norm.logpdf(row.y, eta, sigma),
    ),
    "variance": FamilyCase(
        "y ~ x", "gaussian", {"sigma2": ("inv_gamma(3, 2)", stats.invgamma(3, scale=2))},
        lambda row, eta, sigma2: stats.norm.logpdf(row.y, eta, np.sqrt(sigma2)),
    ),
    "known": FamilyCase(
        "y | se(s) ~ x", "gaussian", {}, lambda row, eta: stats.norm.logpdf(row.y, eta, row.s),
    ),
    "student_t": FamilyCase(
        "y ~ x", "student_t",
        {"sigma": LOGNORMAL_PRIOR, "nu": ("gamma(20, 5)", stats.gamma(20, 0, 0.2))},
        lambda row, eta, sigma, nu: stats.t.logpdf(row.y, nu, eta, sigma),
    ),
    "bernoulli": FamilyCase(
        "died ~ x", "bernoulli", {},
        lambda row, eta: stats.bernoulli.logpmf(row.died, special.expit(eta)),
    ),
    "probit": FamilyCase(
        "died ~ x", "probit", {}, lambda row, eta: special.log_ndtr((2 * row.died - 1) * eta),
    ),
    "binomial": FamilyCase(
        "hits | trials(trials) ~ x", "binomial", {},
        lambda row, eta: stats.binom.logpmf(row.hits, int(row.trials), special.expit(eta)),
    ),
    "poisson": FamilyCase(
        COUNT_FORMULA, "poisson", {},
        lambda row, eta: stats.poisson.logpmf(row["count"], row.exposure * np.exp(eta)),
    ),
    "negative_binomial": FamilyCase(
        COUNT_FORMULA, "negative_binomial", {"shape": LOGNORMAL_PRIOR}, score_negative_binomial_row,
    ),
    "lognormal": FamilyCase(
        SURVIVAL_FORMULA, "lognormal", {"sigma": LOGNORMAL_PRIOR},
        lambda row, eta, sigma: score_survival_row(row, stats.lognorm(sigma, 0, np.exp(eta))),
    ),
    "weibull": FamilyCase(
        SURVIVAL_FORMULA, "weibull", {"shape": LOGNORMAL_PRIOR},
        lambda row, eta, shape: score_survival_row(row, stats.weibull_min(shape, 0, np.exp(eta))),
    ),
}  # fmt: skip
ROWS = simulate_rows()
FIRST_HALF, SECOND_HALF = ROWS[:12], ROWS[12:]


@pytest.fixture(scope="module")
def study():
    learners, links = [], []
    for name, case in CASES.items():
        sites = [f"{name} 1", f"{name} 2"]
        priors = {parameter: text for parameter, (text, _) in case.auxiliary_priors.items()}
        learners.append(
            mlstan.Learner(
                split_by="site",
                data=ROWS.assign(site=np.repeat(sites, 12)),
                formula=case.formula,
                family=case.family,
                priors=NORMAL_PRIORS | priors,
            )
        )
        links.append(mlstan.Link("x", among=sites))
    variables = {"N": "@rows", "K": 2, "y": "died", "X": ["1", "x"]}
    bounded_priors = {"Intercept": "student_t(3, 0, 1)", "x": "normal(0, 1) T[0, ]"}
    logistic = {"formula": "died ~ x", "family": "bernoulli"}
    learners += [
        mlstan.Learner("stan", TEST_DIRECTORY / "logistic.stan", FIRST_HALF, variables=variables),
        mlstan.Learner("formula", data=SECOND_HALF, priors=NORMAL_PRIORS, **logistic),
        mlstan.Learner("bounded 1", data=FIRST_HALF, priors=bounded_priors, **logistic),
        mlstan.Learner("bounded 2", data=SECOND_HALF, priors=bounded_priors, **logistic),
    ]
    links += [
        mlstan.Link({"stan": "beta[2]", "formula": "x"}),
        mlstan.Link("x", among=["bounded 1", "bounded 2"]),
    ]
    return mlstan.Study(learners, links, templates=TEST_DIRECTORY / "templates")


def compute_slope_log_likelihood(case, rows, slope_grid, intercept_prior):
    """Return the log likelihood at each slope, with the private parameters integrated out."""
    grids = [np.linspace(-4, 4, 61)]
    log_weights = [intercept_prior.logpdf(grids[0])]
    for _, prior in case.auxiliary_priors.values():
        grid = np.geomspace(*prior.ppf([1e-5, 1 - 1e-5]), 25 if len(grids) == 1 else 9)
        grids.append(grid)
        log_weights.append(prior.logpdf(grid) + np.log(grid))
    slope, intercept, *auxiliaries = np.ix_(slope_grid, *grids)
    log_prior = sum(np.ix_(np.zeros(len(slope_grid)), *log_weights))
    log_likelihood = sum(
        case.log_density(row, intercept + slope * row.x, *auxiliaries) for _, row in rows.iterrows()
    )
    return special.logsumexp((log_prior + log_likelihood).reshape(len(slope_grid), -1), axis=1)


def compute_expected_gain(case_name, slope_grid=SLOPE_GRID, intercept_prior=stats.norm):
    log_likelihoods = (
        compute_slope_log_likelihood(CASES[case_name], rows, slope_grid, intercept_prior)
        for rows in (FIRST_HALF, SECOND_HALF)
    )
    return compute_gain_by_quadrature(stats.norm.logpdf(slope_grid), *log_likelihoods)


def assert_first_gain(study, target, expected):
    gain = study.select(target, progress=False).steps.gain.iloc[0]
    assert gain == pytest.approx(expected, abs=GAIN_TOLERANCE)


@pytest.mark.parametrize("case_name", CASES)
def test_gain_matches_quadrature_for_each_family(study, case_name):
    assert_first_gain(study, f"{case_name} 1", compute_expected_gain(case_name))


def test_gain_matches_quadrature_if_formula_is_linked_to_stan_program(study):
    assert_first_gain(study, "stan", compute_expected_gain("bernoulli"))


def test_gain_matches_quadrature_if_priors_are_mixed_and_truncated(study):
    expected = compute_expected_gain("bernoulli", np.arange(0.01, 5, 0.02), stats.t(3))
    assert_first_gain(study, "bounded 1", expected)


@pytest.mark.parametrize("case_name", CASES)
def test_predict_matches_density_and_mean_for_each_family(study, case_name):
    case = CASES[case_name]
    fit = study.fit([f"{case_name} 1", f"{case_name} 2"], draws=2000, progress=False)
    draws = fit.posterior[f"{case_name} 1"]
    auxiliaries = [draws[name] for name in case.auxiliary_priors]
    expected = [
        case.log_density(row, draws["Intercept"] + draws["x"] * row.x, *auxiliaries)
        for _, row in SECOND_HALF.iterrows()
    ]
    prediction = fit.predict(SECOND_HALF)
    np.testing.assert_allclose(prediction["log_lik"], np.transpose(expected), rtol=1e-6, atol=1e-9)
    residuals = prediction["y_new"] - prediction["expected"]
    assert abs(residuals.mean()) < 5 * residuals.std() / np.sqrt(residuals.size)


@pytest.fixture(scope="module")
def stan_result(study):
    return study.select("stan", method="laplace", draws=400, progress=False)


def test_predict_scores_new_rows_only_if_they_have_outcomes(stan_result):
    beta, new_rows = stan_result.posterior["stan"]["beta"], SECOND_HALF
    expected_risk = special.expit(beta[:, :1] + beta[:, 1:] * new_rows.x.to_numpy())
    unscored_prediction = stan_result.predict(new_rows[["x"]])
    np.testing.assert_allclose(unscored_prediction["risk"], expected_risk)
    assert "log_lik" not in unscored_prediction
    design_matrix = np.column_stack([np.ones(12), new_rows.x])
    assert stan_result.predict({"X": design_matrix}).log_density is None
    expected = np.log(np.where(new_rows.died, expected_risk, 1 - expected_risk).mean(axis=0))
    np.testing.assert_allclose(stan_result.predict(new_rows).log_density, expected)


def test_save_omits_row_level_arrays_from_report(stan_result, tmp_path):
    result_without_rows = mlstan.load(stan_result.save(tmp_path, keep_rows=False))
    assert set(result_without_rows.posterior["stan"]) == {"beta", "odds_ratio"}
    complete_result = mlstan.load(stan_result.save(tmp_path, keep_rows=True))
    for file_name in ("summary.csv", "report.html"):
        assert "risk[1]" not in (tmp_path / file_name).read_text(encoding="utf-8")
    pd.testing.assert_frame_equal(complete_result.summary(), stan_result.summary())
    assert len(list(tmp_path.glob("draws-*"))) == 1
