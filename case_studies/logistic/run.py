"""Section 4.2 of Zhou et al. (2021): five logistic regressions, the last of them on noise."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from mlstan import Fit, Learner, Link, Scenario, Study

from .. import experiment

MODEL_PATH = Path(__file__).with_name("logistic.stan")
TRUE_BETA = np.linspace(-0.8, 1.6, 9)
TEST_ROW_COUNT = 500


def build_study(learner_count: int) -> Study:
    """Return a study of the learners L1, L2 and so on, which may all share their coefficients."""
    learners = [Learner(f"L{number}", MODEL_PATH) for number in range(1, learner_count + 1)]
    return Study(learners, [Link("beta")], target="L1")


def build_stan_data(x: np.ndarray, y: np.ndarray, prior_sd: float) -> dict[str, Any]:
    """Return the data of logistic.stan for the covariates `x` and the binary responses `y`."""
    return {"N": len(y), "K": x.shape[1], "X": x, "y": y.astype(int), "prior_sd": prior_sd}


def simulate_data(row_count: int, beta: np.ndarray, rng: np.random.Generator) -> dict[str, Any]:
    """Draw `row_count` rows with uniform covariates and the coefficients `beta`."""
    x = rng.uniform(-1, 1, (row_count, len(beta)))
    return build_stan_data(x, rng.random(row_count) < special.expit(x @ beta), prior_sd=2)


def generate_scenario(row_count: int, rng: np.random.Generator) -> Scenario:
    """Draw `row_count` rows for each learner. The coefficients of L5 are 0."""
    data = {name: simulate_data(row_count, TRUE_BETA, rng) for name in ("L1", "L2", "L3", "L4")}
    data["L5"] = simulate_data(row_count, np.zeros_like(TRUE_BETA), rng)
    return Scenario(data, test=simulate_data(TEST_ROW_COUNT, TRUE_BETA, rng))


def compute_scores(fit: Fit, scenario: Scenario) -> dict[str, float]:
    """Score the posterior predictive probabilities of L1 on the test rows."""
    x, y = scenario.test["X"], scenario.test["y"]
    probabilities = special.expit(fit.posterior["L1"]["beta"] @ x.T).mean(axis=0)
    return {
        "Brier score": np.mean((probabilities - y) ** 2),
        "accuracy": np.mean((probabilities > 0.5) == y),
    }


def build_setting(row_count: int) -> experiment.Setting:
    """Return the setting with `row_count` rows for each learner."""
    return experiment.Setting(
        study=build_study(5),
        generate=partial(generate_scenario, row_count),
        score=compute_scores,
        fixed={"alone": [], "L1 + L5": ["L5"]},
        correct_members=["L2", "L3", "L4"],
    )


if __name__ == "__main__":
    options = experiment.build_parser(__doc__, default_replications=200).parse_args()
    settings = {row_count: build_setting(row_count) for row_count in range(100, 351, 50)}
    results = experiment.run_experiment(settings, options)
    titles = {"exact": "Selects exactly L1 to L4", "Brier score": "Test Brier score"}
    experiment.save_figure(results, titles, options.out)
