"""Compare selection from summaries with selection from rows, on the kidney and breast-cancer data.

The target keeps its rows, and every other learner is replaced by its summary.
"""

import argparse
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlstan import Learner, Link, MlstanWarning, Study
from mlstan.summaries.file import read_summary


def measure_cpu_seconds() -> float:
    """Return the CPU time so far of this process and of its finished children, such as chains."""
    return sum(os.times()[:4])


def summarise_learner(learner: Learner, link: Link, detailed: bool, directory: Path) -> Learner:
    """Return a summary learner for `learner`, reusing its file in `directory` if present.

    `min_rows` is 1, because several breast-cancer sites have few rows with any mitoses.
    """
    summary_path = directory / f"{learner.name}.json"
    if not summary_path.exists():
        start_seconds = measure_cpu_seconds()
        with warnings.catch_warnings(action="ignore", category=MlstanWarning):
            Study([learner], [link]).share(
                str(learner.name), summary_path, min_rows=1, detailed=detailed, progress=False
            )
        print(f"{learner.name}: {measure_cpu_seconds() - start_seconds:.1f} s of CPU")
    error = read_summary(summary_path).accuracy.error
    print(f"{learner.name}: {summary_path.stat().st_size} bytes, error {error}")
    return Learner(learner.name, summary=summary_path)


def compare_selections(
    tables: dict[str, pd.DataFrame],
    learner_options: dict[str, Any],
    link: Link,
    detailed: bool,
    output_directory: Path,
) -> None:
    """Print the gains from summaries and from rows. The first of `tables` is the target's."""
    target, *candidates = (
        Learner(name, data=table, **learner_options) for name, table in tables.items()
    )
    summaries = [
        summarise_learner(learner, link, detailed, output_directory) for learner in candidates
    ]
    row_study = Study([target, *candidates], [link], target=target.name, max_conflict=0)
    summary_study = Study([target, *summaries], [link], target=target.name, max_conflict=0)

    result = summary_study.select(progress=False)
    is_same_selection = set(result.selected) == set(row_study.select(progress=False).selected)
    # `include` forces the same steps, even if the search on rows would add learners in another
    # order.
    row_steps = row_study.select(include=result.selected, progress=False).steps
    steps = result.steps.merge(row_steps, on=["step", "learner"], suffixes=("", " from rows"))
    steps["difference"] = steps.gain - steps["gain from rows"]
    steps = steps[steps.added | (steps.step == steps.step.max())]
    print(steps[["step", "learner", "gain", "error", "gain from rows", "difference"]].round(3))
    print(f"The rows select the same learners: {is_same_selection}", *result.warnings, sep="\n")


def reassign_sites(biopsies: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Randomly permute the sites of `biopsies`, keeping flipped labels at site L10 only."""
    sites = np.random.default_rng(seed).permutation(biopsies.site.to_numpy())
    needs_flip = (biopsies.site == "L10") ^ (sites == "L10")
    reassigned = biopsies.assign(site=sites, malignant=biopsies.malignant ^ needs_flip.astype(int))
    return reassigned.sort_values(
        "site", key=lambda names: names.str[1:].astype(int), kind="stable"
    )


def run_kidney_study(data_directory: Path, detailed: bool, output_directory: Path) -> None:
    """Compare the selections for the kidney study, which shares one coefficient."""
    deaths = pd.read_csv(data_directory / "kidney.csv").query("event == 1")
    tables = {str(tumour): table for tumour, table in deaths.groupby("tumor")}
    learner_options = {
        "formula": "log(days) ~ pcadherin + gab2 + her3_py1298",
        "priors": {
            "Intercept": "normal(10, 1)",
            "coefficients": "normal(0, 1)",
            "sigma2": "inv_gamma(2, 1)",
        },
    }
    compare_selections(tables, learner_options, Link(["pcadherin"]), detailed, output_directory)


def run_breast_cancer_study(
    data_directory: Path, detailed: bool, output_directory: Path, seed: int | None
) -> None:
    """Compare the selections for the breast-cancer study, reassigning its sites if given `seed`."""
    biopsies = pd.read_csv(data_directory / "breast_cancer_10_sites.csv")
    if seed is not None:
        biopsies = reassign_sites(biopsies, seed)
    tables = {str(site): table for site, table in biopsies.groupby("site", sort=False)}
    covariate_names = list(biopsies.columns[1:10])
    shared_terms = ["Intercept", "coefficients"]
    learner_options = {
        "formula": f"malignant ~ {' + '.join(covariate_names)}",
        "family": "bernoulli",
        "priors": dict.fromkeys(shared_terms, "normal(0, 4)"),
    }
    compare_selections(tables, learner_options, Link(shared_terms), detailed, output_directory)
    biopsies.to_csv(output_directory / "biopsies.csv", index=False)


def main() -> None:
    """Run both studies."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data_directory", type=Path, help="contains kidney.csv and breast_cancer_10_sites.csv"
    )
    parser.add_argument("output_directory", type=Path, help="where to write the summaries")
    parser.add_argument(
        "--deal", type=int, metavar="SEED", help="randomly reassign the biopsies to the sites"
    )
    parser.add_argument("--detailed", action="store_true", help="use the detailed form")
    arguments = parser.parse_args()
    inputs = arguments.data_directory, arguments.detailed, arguments.output_directory
    if arguments.deal is None:
        run_kidney_study(*inputs)
    run_breast_cancer_study(*inputs, arguments.deal)


if __name__ == "__main__":
    main()
