"""Section 4.1 of Zhou et al. (2021): six linear regressions, two of them wrongly linked."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from mlstan import Fit, Learner, Link, Scenario, Study

from .. import experiment

MODEL_PATH = Path(__file__).with_name("linear.stan")
COLUMN_COUNTS = frozendict(L1=7, L2=15, L3=7, L4=7, L5=7, L6=8)
TEST_ROW_COUNT = 50
STUDY = Study(
    [Learner(name, MODEL_PATH) for name in COLUMN_COUNTS],
    [
        Link("beta[1:7]", among=["L1", "L2", "L3", "L4", "L5"]),
        Link({"L2": "beta[8:15]", "L6": "beta"}),
    ],
    target="L1",
)


def simulate_data(name: str, row_count: int, rng: np.random.Generator) -> dict[str, Any]:
    """Draw `row_count` rows for `name`. L4 has other coefficients, and L5 is quadratic."""
    x = rng.standard_normal((row_count, COLUMN_COUNTS[name]))
    terms = (x + 5) ** 2 if name == "L5" else x
    coefficient = 0.6 if name == "L4" else 0.3
    y = coefficient * terms.sum(axis=1) + rng.standard_normal(row_count)
    return {"N": row_count, "K": COLUMN_COUNTS[name], "X": x, "y": y}


def generate_scenario(row_count: int, rng: np.random.Generator) -> Scenario:
    """Draw `row_count` rows for each learner, and test rows for L1."""
    data = {name: simulate_data(name, row_count, rng) for name in COLUMN_COUNTS}
    return Scenario(data, test=simulate_data("L1", TEST_ROW_COUNT, rng))


def compute_scores(fit: Fit, scenario: Scenario) -> dict[str, float]:
    """Score the posterior predictive distribution of L1 on the test rows."""
    means = fit.posterior["L1"]["beta"] @ scenario.test["X"].T
    # The predictive distribution is normal, so its variance gives the interval.
    lengths = 2 * special.ndtri(0.975) * np.sqrt(1 + means.var(axis=0, ddof=1))
    errors = means.mean(axis=0) - scenario.test["y"]
    return {"test MSE": np.mean(errors**2), "interval length": lengths.mean()}


def build_setting(row_count: int) -> experiment.Setting:
    """Return the setting with `row_count` rows for each learner."""
    return experiment.Setting(
        study=STUDY,
        generate=partial(generate_scenario, row_count),
        score=compute_scores,
        fixed={"alone": [], "L1 + L4": ["L4"]},
        correct_members=["L2", "L3", "L6"],
    )


if __name__ == "__main__":
    options = experiment.build_parser(__doc__, default_replications=200).parse_args()
    settings = {row_count: build_setting(row_count) for row_count in range(50, 151, 25)}
    results = experiment.run_experiment(settings, options)
    titles = {
        "exact": "Selects exactly L1, L2, L3, L6",
        "test MSE": "Test mean squared error",
        "interval length": "95% prediction interval's length",
    }
    experiment.save_figure(results, titles, options.out)
