"""A short run of each of the paper's experiments, compared with values computed without Stan."""

import runpy
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import mlstan
from case_studies.breast_cancer import run as breast_cancer
from case_studies.hpv_simulations import run as hpv
from case_studies.kidney_subsamples import run as kidney
from case_studies.linear import run as linear
from case_studies.logistic import run as logistic
from case_studies.toy import run as toy
from tests.support import SHARED_DATA_DIRECTORY, compute_gaussian_log_evidence


def run_two_replications(setting, **overrides):
    """Return an iterator of each replication's outcomes, indexed by analysis, and its scenario."""
    scenarios = []

    def record_and_score(fit, scenario):
        if scenario not in scenarios:
            scenarios.append(scenario)
        return setting.score(fit, scenario)

    # Two replications both run in this process, so `scenarios` receives both.
    simulation = mlstan.simulate(
        setting.study,
        setting.generate,
        2,
        searches={"published": {"max_conflict": 0, "borrowing": "selected"}},
        fixed=setting.fixed,
        score=record_and_score,
        **{"method": setting.method, "draws": 2000, "progress": False} | overrides,
    )
    groups = simulation.outcomes.groupby("replication")
    return zip([group.set_index("analysis") for _, group in groups], scenarios, strict=True)


def run_reference_search(log_z, target, list_neighbours):
    """Run Algorithm 1 with the exact log evidence `log_z`."""
    members = [target]
    while names := [name for name in list_neighbours(members) if name not in members]:
        gains = {name: log_z([*members, name]) - log_z(members) - log_z([name]) for name in names}
        if max(gains.values()) <= 0:
            break
        members.append(max(gains, key=gains.get))
    return tuple(members)


def stack_linear_data(scenario, names):
    """Return X and y of the learners `names`, with a column for each of the 15 coefficients."""
    matrices = []
    for name in names:
        data, first_column = scenario.data[name], 7 if name == "L6" else 0
        matrices.append(np.pad(data["X"], [(0, 0), (first_column, 15 - first_column - data["K"])]))
    return np.vstack(matrices), np.concatenate([scenario.data[name]["y"] for name in names])


def compute_linear_log_evidence(scenario, names):
    x, y = stack_linear_data(scenario, names)
    return compute_gaussian_log_evidence(y, 4 * x @ x.T)


def list_linear_neighbours(members):
    return [name for name in linear.COLUMN_COUNTS if name != "L6" or "L2" in members]


def test_linear_selections_and_scores_match_closed_forms():
    for outcomes, scenario in run_two_replications(linear.build_setting(50)):
        log_z = partial(compute_linear_log_evidence, scenario)
        expected_members = run_reference_search(log_z, "L1", list_linear_neighbours)
        assert outcomes.members["published"] == expected_members
        for _, outcome in outcomes.iterrows():
            (x, y), test_x = stack_linear_data(scenario, outcome.members), scenario.test["X"]
            covariance = np.linalg.inv(x.T @ x + np.eye(15) / 4)
            errors = test_x @ (covariance @ x.T @ y)[:7] - scenario.test["y"]
            sd = np.sqrt(1 + ((test_x @ covariance[:7, :7]) * test_x).sum(axis=1))
            assert outcome["test MSE"] == pytest.approx(np.mean(errors**2), abs=0.02)
            assert outcome["interval length"] == pytest.approx(3.92 * sd.mean(), abs=0.03)


def find_logistic_mode(scenario, names):
    x, y = (np.concatenate([scenario.data[name][key] for name in names]) for key in "Xy")
    precision = np.eye(x.shape[1]) / scenario.data["L1"]["prior_sd"] ** 2

    def compute_loss(beta):
        loss = np.logaddexp(0, x @ beta).sum() - y @ x @ beta + beta @ precision @ beta / 2
        return loss, x.T @ (special.expit(x @ beta) - y) + precision @ beta

    return optimize.minimize(compute_loss, np.zeros(x.shape[1]), jac=True).x


@pytest.mark.parametrize(("module", "row_count"), [(logistic, 350), (breast_cancer, 50)])
def test_logistic_search_excludes_learner_with_other_coefficients(module, row_count):
    setting = module.build_setting(row_count)
    for outcomes, scenario in run_two_replications(setting, draws=400):
        members = outcomes.members["published"]
        assert set(members) == {"L1", *setting.correct_members}
        probabilities = special.expit(scenario.test["X"] @ find_logistic_mode(scenario, members))
        expected_score = np.mean((probabilities - scenario.test["y"]) ** 2)
        assert outcomes["Brier score"]["published"] == pytest.approx(expected_score, abs=0.003)
        assert outcomes["Brier score"].iloc[-1] > expected_score


@pytest.fixture(scope="module")
def patients():
    """The real kidney table if it is available, or else a simulated one with the same columns."""
    if SHARED_DATA_DIRECTORY.is_dir():
        return pd.read_csv(SHARED_DATA_DIRECTORY / "kidney.csv")
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(0, 0.5, (450, 3)), columns=kidney.PROTEINS)
    death_days = rng.lognormal(7.5 - table.pcadherin / 2, 1.3)
    censoring_days = rng.lognormal(7, 1, 450)
    return table.assign(
        tumor=kidney.load.TUMORS * 150,
        days=np.minimum(death_days, censoring_days),
        event=(death_days < censoring_days).astype(int),
    )


def compute_survival_log_lik(data, theta):
    """Return each patient's log likelihood, for rows of intercept, beta and log variance."""
    sd, blocks = np.exp(theta[:, 4:] / 2), []
    for status, log_probability in (("dead", stats.norm.logpdf), ("censored", stats.norm.logsf)):
        mean = theta[:, :1] + theta[:, 1:4] @ data[f"X_{status}"].T
        blocks.append(log_probability(data[f"log_days_{status}"], mean, sd))
    return np.hstack(blocks)


@pytest.mark.parametrize(
    ("name", "prior", "row_count"),
    [("paper", kidney.InterceptPrior(10, 1), 20), ("censored", kidney.InterceptPrior(7, 2), 60)],
)
def test_kidney_scores_match_importance_sampling(patients, name, prior, row_count):
    setting = kidney.build_settings(patients)[name]
    outcomes, scenario = next(run_two_replications(setting, method="laplace"))
    training_data, test_data = scenario.data["KIRC"], kidney.build_stan_data(scenario.test, prior)
    assert training_data["N_dead"] + training_data["N_censored"] == row_count
    assert (training_data["N_censored"] > 0) == (name == "censored")
    assert not {*map(tuple, training_data["X_dead"])} & {*map(tuple, test_data["X_dead"])}

    def compute_log_posterior(theta):
        log_priors = stats.norm.logpdf(theta[:, :4], [prior.mean, 0, 0, 0], [prior.sd, 1, 1, 1])
        variance_log_prior = stats.invgamma.logpdf(np.exp(theta[:, 4]), 2) + theta[:, 4]
        log_likelihood = compute_survival_log_lik(training_data, theta).sum(axis=1)
        return log_likelihood + log_priors.sum(axis=1) + variance_log_prior

    mode = optimize.minimize(lambda theta: -compute_log_posterior(theta[None])[0], [7, 0, 0, 0, 0])
    proposal = stats.multivariate_t(mode.x, 1.5 * mode.hess_inv, df=5, seed=0)
    theta = proposal.rvs(6000)
    weights = special.softmax(compute_log_posterior(theta) - proposal.logpdf(theta))
    expected = np.log(weights @ np.exp(compute_survival_log_lik(test_data, theta))).mean()
    assert outcomes["log score"]["alone"] == pytest.approx(expected, abs=0.015)


def test_hpv_scores_match_closed_forms():
    case = hpv.build_cases()[4]
    for outcomes, scenario in run_two_replications(hpv.build_setting(case)):
        infected, sample_sizes = scenario.data["survey"]["infected"], case.sample_sizes
        predictive = stats.betabinom(sample_sizes, 1 + infected, 1 + sample_sizes - infected)
        expected = predictive.logpmf(scenario.test["survey"]).mean()
        assert outcomes.survey["alone"] == pytest.approx(expected, abs=0.02)
        assert outcomes.members["published"] == ("survey", "registry")
        assert outcomes.survey["joint"] > expected

        # Given the rate, each expected count has a gamma posterior, truncated at a prevalence of 1.
        y, test_y = scenario.data["registry"]["cases"], scenario.test["registry"]
        rates = np.linspace(0.3, 12, 150)
        max_means = rates[:, None, None] * case.woman_years / 1000
        masses = special.gammainc(y + 1, max_means)
        weights = stats.gamma.pdf(rates, 5) * (masses / max_means).prod(axis=(1, 2))
        mass_ratios = special.gammainc(y + test_y + 1, 2 * max_means) / np.maximum(masses, 1e-300)
        probabilities = stats.nbinom.pmf(test_y, y + 1, 0.5) * np.average(mass_ratios, 0, weights)
        assert outcomes.registry["alone"] == pytest.approx(np.log(probabilities).mean(), abs=0.03)


def test_hpv_gain_and_conflict_do_not_depend_on_target():
    tables = [hpv.STUDY.select(name, method="laplace").steps for name in ("survey", "registry")]
    survey, registry = (np.log(steps[["gain", "conflict"]].iloc[0].abs()) for steps in tables)
    assert list(survey) == pytest.approx(list(registry), abs=1e-3)


def test_toy_decisions_match_closed_forms():
    table = toy.tabulate_decisions().xs("published", level="search").loc[["L1", "L2"]]
    assert list(table.learner) == ["L2", "L3", "L3", "L1"]
    assert list(table.gain) == pytest.approx([0.657621, -0.578496, 1.254636, -1.175511], abs=0.02)


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_linear_script_writes_table_and_figure(tmp_path, monkeypatch):
    arguments = ["--replications", "2", "--check", "2", "--only", "150", "--out", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["run.py", *arguments])
    runpy.run_module("case_studies.linear.run", run_name="__main__")
    means = pd.read_csv(tmp_path / "results.csv", index_col=["measure", "analysis"])["mean"]
    assert means["exact", "published"] == means["joins L6", "published"] == 1
    assert means["methods differ", "published"] == 0
    assert means["interval length less alone", "published"] < 0
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
