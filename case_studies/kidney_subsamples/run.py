"""Section 4.4 of Zhou et al. (2021): a few KIRC patients borrow P-cadherin's effect."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from mlstan import Fit, Learner, Link, Scenario, Study

from .. import experiment
from ..kidney import load

MODEL_PATH = Path(__file__).with_name("survival.stan")
PROTEINS = list(load.PROTEINS.values())


class InterceptPrior(NamedTuple):
    """A normal prior on the mean log survival time, in days."""

    mean: float
    sd: float


PAPER_PRIOR = InterceptPrior(10, 1)
# Its central 95% interval for the median survival time is from three weeks to 150 years.
WIDE_PRIOR = InterceptPrior(7, 2)


def build_stan_data(patients: pd.DataFrame, prior: InterceptPrior) -> dict[str, Any]:
    """Return the data of survival.stan for `patients`, with `prior` on the intercept."""
    data: dict[str, Any] = {"intercept_mean": prior.mean, "intercept_sd": prior.sd}
    for status, event in (("dead", 1), ("censored", 0)):
        group = patients[patients.event == event]
        data[f"N_{status}"] = len(group)
        data[f"X_{status}"] = group[PROTEINS].to_numpy()
        data[f"log_days_{status}"] = np.log(group.days.to_numpy())
    return data


def generate_scenario(
    kirc_patients: pd.DataFrame, row_count: int, prior: InterceptPrior, rng: np.random.Generator
) -> Scenario:
    """Draw `row_count` of `kirc_patients` as the target's data. The others are the test set."""
    shuffled = kirc_patients.iloc[rng.permutation(len(kirc_patients))]
    data = {"KIRC": build_stan_data(shuffled.iloc[:row_count], prior)}
    return Scenario(data, test=shuffled.iloc[row_count:])


def compute_scores(fit: Fit, scenario: Scenario) -> dict[str, float]:
    """Score the posterior predictive distribution of KIRC on the test patients."""
    draws, patients = fit.posterior["KIRC"], scenario.test
    y, is_dead = np.log(patients.days.to_numpy()), patients.event.to_numpy() == 1
    mean = draws["intercept"][:, None] + draws["beta"] @ patients[PROTEINS].to_numpy().T
    sd = np.sqrt(draws["sigma2"])[:, None]
    log_lik = np.where(is_dead, stats.norm.logpdf(y, mean, sd), special.log_ndtr((mean - y) / sd))
    scores = {"log score": np.mean(special.logsumexp(log_lik, axis=0, b=1 / len(log_lik)))}
    if is_dead.all():  # A censored time has no squared error.
        scores["test MSE"] = np.mean((mean.mean(axis=0) - y) ** 2)
    return scores


def build_setting(
    patients: pd.DataFrame, row_count: int, prior: InterceptPrior, method: str
) -> experiment.Setting:
    """Return the setting in which KIRC has `row_count` of its `patients`."""
    tables = {tumor: patients[patients.tumor == tumor] for tumor in load.TUMORS}
    learners = [
        Learner(tumor, MODEL_PATH, build_stan_data(table, prior)) for tumor, table in tables.items()
    ]
    return experiment.Setting(
        study=Study(learners, [Link("beta[1]")], target="KIRC"),
        generate=partial(generate_scenario, tables["KIRC"], row_count, prior),
        score=compute_scores,
        fixed={"alone": [], "KIRC + KIRP": ["KIRP"]},
        method=method,
        draws=1000,
    )


def build_settings(patients: pd.DataFrame) -> dict[str, experiment.Setting]:
    """Return the three settings by name, for the table that `load.load_patients` returns."""
    followed_up = patients[patients.days > 0]
    deaths = followed_up[followed_up.event == 1]
    return {
        "paper": build_setting(deaths, 20, PAPER_PRIOR, "bridge"),
        "wide-prior": build_setting(deaths, 20, WIDE_PRIOR, "bridge"),
        # A third of KIRC's patients died, so 60 patients include about 20 deaths.
        "censored": build_setting(followed_up, 60, WIDE_PRIOR, "laplace"),
    }


def print_full_analysis(study: Study, seed: int) -> None:
    """Print the search of `study`, and the posteriors with and without borrowing."""
    result = study.select(seed=seed, borrowing="selected")
    summaries = {
        "selected": result.fit.summary(),
        "alone": study.fit(["KIRC"], seed=seed).summary(),
    }
    print(result, pd.concat(summaries).round(2), sep="\n\n")


if __name__ == "__main__":
    parser = experiment.build_parser(__doc__, default_replications=100)
    parser.add_argument("--data", type=Path, help="load.py's kidney.csv (default: download it)")
    options = parser.parse_args()
    settings = build_settings(pd.read_csv(options.data) if options.data else load.load_patients())
    experiment.run_experiment(settings, options)
    if "censored" in (options.only or settings):
        print("\n=== censored, with all of KIRC's patients ===\n")
        print_full_analysis(settings["censored"].study, options.seed)
