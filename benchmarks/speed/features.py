"""Time each feature, from the command line and from Python, on a small and a large table."""

import argparse
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import stanio
import studies
from timing import MLSTAN_COMMAND, time_command


class StudySize(NamedTuple):
    """The size of a simulated study. A run without a `label` is not reported."""

    label: str | None
    site_count: int
    rows_per_site: int


class Feature(NamedTuple):
    """A feature's command-line arguments, if it has a command, and its equivalent in Python."""

    name: str
    cli_arguments: str | None
    python_code: str


# The first size only fills the compile cache.
STUDY_SIZES = (StudySize(None, 3, 50), StudySize("small", 4, 50), StudySize("large", 30, 1000))
MAX_EXHAUSTIVE_SITES = 8

STUDY_TOML = """
target = "L1"
[[learners]]
split_by = "site"
data = "rows.csv"
formula = "y ~ x0 + x1 + x2 + x3 + x4"
family = "bernoulli"
priors = { Intercept = "normal(0, 3)", coefficients = "normal(0, 2)" }
[[links]]
share = "coefficients"
"""
PYTHON_PRELUDE = """
import mlstan
study = mlstan.Study.from_file("study.toml")
excluded_sites = {excluded_sites!r}
"""
SIMULATION_CODE = """
import pandas as pd
rows = pd.read_csv("rows.csv")
def resample_rows(rng):
    return {"site": rows.groupby("site").sample(frac=1, replace=True, random_state=rng)}
print(mlstan.simulate(study, resample_rows, 10, method="laplace"))
"""
FEATURES = (
    Feature("check", "check study.toml", "print(study.check())"),
    Feature(
        "select, Laplace",
        "select study.toml --method laplace",
        "print(study.select(method='laplace'))",
    ),
    Feature("select", "select study.toml", "print(study.select())"),
    Feature(
        "select and refit",
        "select study.toml --refit",
        "print(study.select().sensitivity(refit=True))",
    ),
    Feature("select and save", "select study.toml --out saved", "study.select().save('saved2')"),
    Feature(
        "predict from a saved result",
        "predict saved new.csv",
        "print(mlstan.load('saved').predict('new.csv').summary())",
    ),
    Feature("select and compare", "compare study.toml", "print(study.select().compare())"),
    Feature(
        f"exhaustive, on at most {MAX_EXHAUSTIVE_SITES} sites",
        "exhaustive study.toml --exclude '{excluded_sites}'",
        "print(study.exhaustive(exclude=excluded_sites))",
    ),
    Feature(
        "fit of three sites",
        "fit study.toml --set L1,L2,L3",
        "print(study.fit(['L1', 'L2', 'L3']).summary())",
    ),
    Feature("emit", "emit study.toml --set L1,L2 --out out", "study.emit(['L1', 'L2'], 'out2')"),
    Feature("share", "share study.toml --learner L2 --out a.json", "study.share('L2', 'b.json')"),
    Feature(
        "evidence of all the rows",
        "evidence logistic.stan all.json",
        "print(mlstan.evidence('logistic.stan', 'all.json'))",
    ),
    Feature("simulate 10 replications, Laplace", None, SIMULATION_CODE),
)


def time_features(working_directory: Path, arguments: argparse.Namespace) -> None:
    """Time every feature at every size, deleting the cached evidence estimates before each run."""
    cache_directory = working_directory / "cache"
    for size in STUDY_SIZES:
        study_directory = working_directory / f"{size.site_count}_sites"
        write_input_files(study_directory, size, arguments.seed)
        for feature in FEATURES:
            for interface, command in build_commands(feature, size.site_count).items():
                shutil.rmtree(cache_directory / "evidences", ignore_errors=True)
                label = f"{size.label}: {feature.name} ({interface})" if size.label else None
                time_command(label, *command, cwd=study_directory, MLSTAN_CACHE=cache_directory)


def build_commands(feature: Feature, site_count: int) -> dict[str, list[str]]:
    """Return the commands that run `feature` on a study of `site_count` sites, by interface."""
    excluded_sites = [f"L{number}" for number in range(MAX_EXHAUSTIVE_SITES + 1, site_count + 1)]
    commands = {}
    if feature.cli_arguments is not None:
        cli_arguments = feature.cli_arguments.format(excluded_sites=",".join(excluded_sites))
        commands["command"] = [*MLSTAN_COMMAND, *shlex.split(cli_arguments)]
    prelude = PYTHON_PRELUDE.format(excluded_sites=excluded_sites)
    commands["Python"] = [sys.executable, "-c", prelude + feature.python_code]
    return commands


def write_input_files(output_directory: Path, size: StudySize, seed: int) -> None:
    """Simulate a study of `size`, and write the files that `FEATURES` read."""
    output_directory.mkdir()
    table = studies.simulate_logistic_sites(size.site_count, size.rows_per_site, seed)
    table.to_csv(output_directory / "rows.csv", index=False)
    table.head(size.rows_per_site).to_csv(output_directory / "new.csv", index=False)
    stanio.write_stan_json(str(output_directory / "all.json"), studies.build_logistic_data(table))
    shutil.copy(studies.BENCHMARK_DIRECTORY / "logistic.stan", output_directory)
    (output_directory / "study.toml").write_text(STUDY_TOML)
