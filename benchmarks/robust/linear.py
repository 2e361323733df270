"""Compare the robust and the tied posterior in the paper's linear study, with 100 rows a learner.

Run it from the project's root, as `python -m benchmarks.robust.linear`.
"""

import argparse
import math
from functools import partial

import numpy as np

import mlstan
from case_studies.linear.run import STUDY, generate_scenario

ROW_COUNT = 100
TRUE_COEFFICIENT = 0.3
DRAW_COUNT = 1000


def score_fit(fit: mlstan.Fit, scenario: mlstan.Scenario) -> dict[str, float]:
    """Return the coverage of 95% intervals and the squared error, over the coefficients."""
    errors = fit.posterior["L1"]["beta"] - TRUE_COEFFICIENT
    lower, upper = np.quantile(errors, [0.025, 0.975], axis=0)
    is_covered = (lower <= 0) & (upper >= 0)
    return {"coverage": is_covered.mean(), "squared error": np.mean(errors.mean(axis=0) ** 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=200)
    simulation = mlstan.simulate(
        STUDY,
        partial(generate_scenario, ROW_COUNT),
        parser.parse_args().replications,
        searches={"robust": {}, "tied": {"borrowing": "selected"}},
        fixed={},
        score=score_fit,
        method="laplace",
        draws=DRAW_COUNT,
        progress=False,
    )
    print(simulation)
    errors = simulation.measures.loc["squared error", "mean"]
    print(f"The robust RMSE is {math.sqrt(errors['robust'] / errors['tied']):.3f} of the tied one.")
