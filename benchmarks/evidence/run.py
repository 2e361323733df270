"""Measure the accuracy, error calibration and CPU time of mlstan's evidence estimates.

Each case has a known log evidence. Cases on real data run if ../shared/data exists.

`--rscript` adds a comparison with rstan and bridgesampling. It needs that R installation's
compiler on the PATH, for example in an activated conda environment with r-rstan,
r-bridgesampling, r-jsonlite, r-bh, r-rcppeigen, tbb-devel, cxx-compiler and make.

The exit status is 1 if any acceptance criterion is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from cases import BENCHMARK_DIRECTORY, Case, iter_cases

import mlstan

# The acceptance criteria.
MAX_ABSOLUTE_ERROR = 0.05
MIN_COVERAGE = 0.9
MAX_STATED_ERROR_RATIO = 2
MAX_COST_RATIO = 0.2


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its terminated children."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def compute_rms(values: pd.Series) -> float:
    """Return the root mean square of `values`."""
    return float(np.sqrt((values**2).mean()))


def run_mlstan(case: Case, seed_count: int, **options: float) -> pd.DataFrame:
    """Estimate the evidence of `case` with `options`, and return one row per seed."""
    # Compile the program before the timing starts.
    mlstan.evidence(case.program_path, case.data, method="laplace")
    start_seconds = get_cpu_seconds()
    estimates = [
        mlstan.evidence(case.program_path, case.data, seed=seed, progress=False, **options)
        for seed in range(1, seed_count + 1)
    ]
    mean_cpu_seconds = (get_cpu_seconds() - start_seconds) / seed_count
    return pd.DataFrame(
        {
            "error": [estimate.log_evidence - case.true_log_evidence for estimate in estimates],
            "stated_error": [estimate.error for estimate in estimates],
            "is_reliable": [estimate.reliable for estimate in estimates],
            "cpu_seconds": mean_cpu_seconds,
        }
    )


def run_r_baseline(cases: list[Case], seed_count: int, rscript: str) -> pd.DataFrame:
    """Run rival.R with the executable `rscript`, and return one row per case and seed."""
    jobs = [
        {
            "name": case.name,
            "program_path": str(case.program_path),
            "seed_count": seed_count,
            "data": case.data,
        }
        for case in cases
    ]
    with TemporaryDirectory() as directory:
        jobs_path = Path(directory, "jobs.json")
        makevars_path = Path(directory, "Makevars")
        results_path = Path(directory, "results.csv")
        jobs_path.write_text(json.dumps(jobs, default=np.ndarray.tolist))
        makevars_path.write_text("CPPFLAGS += -DTBB_INTERFACE_NEW\n")
        subprocess.run(
            [rscript, BENCHMARK_DIRECTORY / "rival.R", jobs_path, results_path],
            env=os.environ | {"R_MAKEVARS_USER": str(makevars_path)},
            check=True,
            stdout=sys.stderr,
        )
        return pd.read_csv(results_path)


def measure_accuracy(case: Case, seed_count: int) -> dict[str, object]:
    """Run `case` with the default options, and return its table row by column header."""
    runs = run_mlstan(case, seed_count)
    absolute_errors = runs.error.abs()
    is_wrong = absolute_errors > np.maximum(MAX_ABSOLUTE_ERROR, 3 * runs.stated_error)
    return {
        "case": case.name,
        "true value": case.true_log_evidence,
        "seeds": seed_count,
        "seed 1 error": runs.error[0],
        "RMS error": compute_rms(runs.error),
        "stated error": compute_rms(runs.stated_error),
        "coverage": (absolute_errors <= 2 * runs.stated_error).mean(),
        f"within {MAX_ABSOLUTE_ERROR}": (absolute_errors <= MAX_ABSOLUTE_ERROR).mean(),
        "flagged": 1 - runs.is_reliable.mean(),
        "silently wrong": (runs.is_reliable & is_wrong).mean(),
        "CPU s": runs.cpu_seconds.mean(),
    }


def compare_with_r(case: Case, r_runs: pd.DataFrame, seed_count: int) -> dict[str, object]:
    """Run `case` at the RMS error of `r_runs`, and return its table row by column header.

    The cost ratio is the ratio of CPU times multiplied by the ratio of mean squared errors,
    which corrects for any remaining difference in accuracy.
    """
    r_error = compute_rms(r_runs.log_evidence - case.true_log_evidence)
    r_cpu_seconds = r_runs.cpu_seconds.mean()
    runs = run_mlstan(case, seed_count, error=r_error)
    error, cpu_seconds = compute_rms(runs.error), runs.cpu_seconds.mean()
    return {
        "case": case.name,
        "R error": r_error,
        "R CPU s": r_cpu_seconds,
        "error": error,
        "CPU s": cpu_seconds,
        "cost ratio": cpu_seconds / r_cpu_seconds * (error / r_error) ** 2,
    }


def print_table(table: pd.DataFrame) -> None:
    """Print `table` rounded to four decimals."""
    print(table.round(4).to_string(index=False), end="\n\n", flush=True)


def check_ordinary_cases(
    cases: list[Case], seed_count: int, slow_seed_count: int
) -> dict[str, bool]:
    """Print the accuracy on `cases`, and return whether each criterion is met."""
    table = pd.DataFrame(
        measure_accuracy(case, slow_seed_count if case.is_slow else seed_count) for case in cases
    )
    print_table(table)
    is_accurate = table["seed 1 error"].abs() <= MAX_ABSOLUTE_ERROR
    # The slow cases have too few seeds to assess calibration.
    table = table[table.seeds == seed_count]
    is_covered = table.coverage >= MIN_COVERAGE
    is_tight = table["stated error"] <= MAX_STATED_ERROR_RATIO * table["RMS error"]
    return {
        f"seed 1 is within {MAX_ABSOLUTE_ERROR}": is_accurate.all(),
        f"{MIN_COVERAGE:.0%} lie within two stated errors": is_covered.all(),
        f"the stated error is at most {MAX_STATED_ERROR_RATIO} times the RMS error": is_tight.all(),
    }


def check_hard_cases(cases: list[Case], seed_count: int) -> dict[str, bool]:
    """Print the accuracy on `cases`, and return whether every wrong estimate was flagged."""
    table = pd.DataFrame(measure_accuracy(case, seed_count) for case in cases)
    print_table(table)
    return {"hard cases are correct or flagged": not table["silently wrong"].any()}


def check_cost_ratio(cases: list[Case], seed_count: int, rscript: str) -> dict[str, bool]:
    """Print the comparison with R on `cases`, and return whether the cost criterion is met."""
    print("Running rstan and bridgesampling", file=sys.stderr)
    r_runs = run_r_baseline(cases, seed_count, rscript).groupby("case")
    table = pd.DataFrame(
        compare_with_r(case, r_runs.get_group(case.name), seed_count) for case in cases
    )
    print_table(table)
    median = table["cost ratio"].median()
    criterion = f"the median cost ratio, {median:.3f}, is at most {MAX_COST_RATIO}"
    return {criterion: median <= MAX_COST_RATIO}


def main() -> int:
    """Run the benchmark, and return the exit status."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=100, help="seeds per ordinary case")
    parser.add_argument("--few-seeds", type=int, default=10, help="seeds per hard or slow case")
    parser.add_argument("--only", default="", help="run only cases whose name contains this text")
    parser.add_argument("--rscript", help="the Rscript executable for the comparison with R")
    parser.add_argument("--r-seeds", type=int, default=20, help="seeds per case in that comparison")
    arguments = parser.parse_args()

    cases = [case for case in iter_cases() if arguments.only in case.name]
    ordinary_cases = [case for case in cases if not case.is_hard]
    hard_cases = [case for case in cases if case.is_hard]
    criteria: dict[str, bool] = {}
    if ordinary_cases:
        criteria |= check_ordinary_cases(ordinary_cases, arguments.seeds, arguments.few_seeds)
    if hard_cases:
        criteria |= check_hard_cases(hard_cases, arguments.few_seeds)
    if ordinary_cases and arguments.rscript:
        criteria |= check_cost_ratio(ordinary_cases, arguments.r_seeds, arguments.rscript)
    for criterion, is_met in criteria.items():
        print("met:   " if is_met else "MISSED:", criterion)
    return 0 if all(criteria.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
