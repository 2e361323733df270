"""The command line, results table and figure that the paper's replicated experiments share."""

import argparse
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

import mlstan

# The paper reports the posterior of the selected set.
SEARCHES = frozendict(
    published=frozendict(max_conflict=0, borrowing="selected"),
    guarded=frozendict(borrowing="selected"),
)
# Colours and markers. The colours are Okabe and Ito's, which colour-blind readers can distinguish.
_LINE_STYLES = (("#0072B2", "o"), ("#D55E00", "s"), ("#555555", "^"), ("#009E73", "v"))


@dataclass(frozen=True)
class Setting:
    """The arguments of `mlstan.simulate` for one row of a table or one point of a figure.

    `correct_members` names the learners that have the target's true parameters, if that is known.
    """

    study: mlstan.Study
    generate: Callable[[np.random.Generator], mlstan.Scenario]
    score: Callable[[mlstan.Fit, mlstan.Scenario], Mapping[str, Any]]
    fixed: Mapping[str, Sequence[str]]
    correct_members: Sequence[str] | None = None
    method: str = "laplace"
    draws: int = 400
    searches: Mapping[str, Mapping[str, Any]] = SEARCHES


def build_parser(description: str | None, default_replications: int) -> argparse.ArgumentParser:
    """Build the parser of the flags that docs/simulation.md lists."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--replications",
        type=int,
        default=default_replications,
        help="the number of replications of each setting (default %(default)s)",
    )
    parser.add_argument(
        "--check",
        type=int,
        default=0,
        help="the number of replications to repeat with the other method (default %(default)s)",
    )
    parser.add_argument(
        "--method", choices=["bridge", "laplace"], help="override the experiment's evidence method"
    )
    parser.add_argument("--only", nargs="+", metavar="SETTING", help="run only these settings")
    parser.add_argument("--no-scores", action="store_true", help="select, but draw no posterior")
    parser.add_argument("--seed", type=int, default=1, help="the random seed (default %(default)s)")
    parser.add_argument("--out", type=Path, help="the directory for results.csv and any figure")
    return parser


def run_experiment(settings: Mapping[Any, Setting], options: argparse.Namespace) -> pd.DataFrame:
    """Simulate the `settings` that `options` selects, and print, save and return their means."""
    labels = [str(label) for label in settings]
    selected_labels = options.only or labels
    if not set(selected_labels) <= set(labels):
        raise SystemExit(f"--only takes some of these settings: {', '.join(labels)}")
    start_times, tables = os.times(), {}
    for index, (label, setting) in enumerate(settings.items()):
        if str(label) in selected_labels:
            print(f"\n=== {label} ===\n", flush=True)
            seed = options.seed * len(settings) + index
            tables[label] = _simulate_setting(setting, options, seed)
    # The user and system times of this process and of its children precede the elapsed time.
    *cpu_seconds, elapsed_seconds = np.subtract(os.times(), start_times)
    print(f"\n{elapsed_seconds:.0f} s, and {sum(cpu_seconds):.0f} s of CPU")
    results = pd.concat(tables, names=["setting"])
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
        results.to_csv(options.out / "results.csv")
    return results


def _simulate_setting(setting: Setting, options: argparse.Namespace, seed: int) -> pd.DataFrame:
    method = options.method or setting.method
    simulation = mlstan.simulate(
        setting.study,
        setting.generate,
        options.replications,
        searches=setting.searches,
        fixed=setting.fixed,
        score=None if options.no_scores else setting.score,
        method=method,
        draws=setting.draws,
        seed=seed,
    )
    print(simulation, end="\n\n", flush=True)
    tables = [
        simulation.joins.swaplevel().rename(index="joins {}".format, level=0),
        simulation.measures,
        simulation.versus("alone").rename(index="{} less alone".format, level=0),
    ]
    if setting.correct_members is not None:
        tables.append(pd.concat({"exact": simulation.selects(setting.correct_members)}))
        print(tables[-1].round(3), end="\n\n")
    if check_count := min(options.check, options.replications):
        # With the same seed, a shorter run draws the same first replications.
        other_method = "bridge" if method == "laplace" else "laplace"
        repetition = mlstan.simulate(
            setting.study,
            setting.generate,
            check_count,
            searches=setting.searches,
            method=other_method,
            seed=seed,
        )
        tables.append(pd.concat({"methods differ": _compute_disagreement(simulation, repetition)}))
        print(tables[-1].round(3))
        for warning in repetition.warnings:
            print(f"With {other_method}: {warning}")
    return pd.concat([table for table in tables if len(table)]).rename_axis(["measure", "analysis"])


def _compute_disagreement(first: mlstan.Simulation, second: mlstan.Simulation) -> pd.DataFrame:
    """Return the rate at which each search selects different sets in the two simulations."""
    pairs = first.outcomes.merge(second.outcomes, on=["replication", "analysis"])
    is_different = pairs.members_x.map(frozenset) != pairs.members_y.map(frozenset)
    rates = is_different.groupby(pairs.analysis).agg(mean="mean", replications="size")
    return rates.loc[list(SEARCHES)]


def save_figure(
    results: pd.DataFrame, titles: Mapping[str, str], output_directory: Path | None
) -> None:
    """Plot the means and 95% limits of each measure in `titles` against the setting.

    The figure is written to figure.png in `output_directory`, unless that is None.
    """
    if output_directory is None:
        return
    table = results.reset_index()
    measures = [measure for measure in titles if measure in set(table.measure)]
    figure = Figure(figsize=(3.3 * len(measures), 3.2), layout="constrained")
    styles = dict(zip(table.analysis.unique(), _LINE_STYLES, strict=False))
    for panel_number, measure in enumerate(measures, 1):
        axes = figure.add_subplot(1, len(measures), panel_number)
        for analysis, line in table[table.measure == measure].groupby("analysis", sort=False):
            colour, marker = styles[analysis]
            axes.fill_between(line.setting, line.low, line.high, color=colour, alpha=0.15, lw=0)
            axes.plot(line.setting, line["mean"], c=colour, marker=marker, ms=4, label=analysis)
        axes.set(title=titles[measure], xlabel="rows for each learner")
        axes.set_xticks(table.setting.unique())
        axes.spines[["top", "right"]].set_visible(False)
    handles, labels = figure.axes[-1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(styles), frameon=False)
    figure.savefig(output_directory / "figure.png", dpi=90)
