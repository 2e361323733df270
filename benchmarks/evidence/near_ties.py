"""Check that two candidates whose true gains are slightly negative are rejected for every seed."""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd

import mlstan
from mlstan.utils.resources import get_resource_directory

SEED_COUNT = 20


class NearTie(NamedTuple):
    """A candidate in a bundled case study, and its true gain at the last step of the search."""

    case_study: str
    target: str
    candidate: str
    true_gain: float


NEAR_TIES = (
    NearTie("baskets", "NSCLC", "Bile_duct", -0.0335),
    NearTie("kidney", "UCEC", "KIRP", -0.0185),
)


def report_near_tie(near_tie: NearTie) -> None:
    """Run the search with each seed, and print the decisions and errors for `near_tie`."""
    study_path = get_resource_directory("case_studies") / near_tie.case_study / "study.toml"
    study = mlstan.Study.from_file(study_path)
    last_steps = []
    for seed in range(1, SEED_COUNT + 1):
        steps = study.select(near_tie.target, seed=seed, progress=False).steps
        last_steps.append(steps[steps.learner == near_tie.candidate].tail(1))
    runs = pd.concat(last_steps)
    rms_error = np.sqrt(np.mean((runs.gain - near_tie.true_gain) ** 2))
    print(
        f"{near_tie.case_study}: {near_tie.candidate} was linked in {runs.added.sum()} of"
        f" {SEED_COUNT} seeds, and was too close to call in {runs.too_close.sum()}. Its true gain"
        f" is {near_tie.true_gain} and the mean estimate is {runs.gain.mean():.4f}, with an RMS"
        f" error of {rms_error:.4f} and a mean stated error of {runs.error.mean():.4f}."
    )


def main() -> None:
    """Report every near tie."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    for near_tie in NEAR_TIES:
        report_near_tie(near_tie)


if __name__ == "__main__":
    main()
