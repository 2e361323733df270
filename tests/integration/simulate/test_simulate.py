"""Simulations whose results have closed forms."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client
from scipy import stats

from mlstan import InputError, Learner, Link, MlstanWarning, Scenario, Study, simulate
from mlstan.backend.processes import get_available_core_count
from tests.integration.simulate.normal_means import (
    FAST_OPTIONS,
    MEAN_DIFFERENCE,
    STUDY,
    generate_data,
)
from tests.support import CASE_STUDY_DIRECTORY, compute_gaussian_gain

REPLICATION_COUNT = 150


def compute_expected_gain(a, b):
    return compute_gaussian_gain((np.ones((1, 1)), [a]), (np.ones((1, 1)), [b]), np.array([[100]]))


@pytest.fixture(scope="module")
def simulation():
    def compute_scores(fit, scenario):
        observations = {name.lower(): data["y"] for name, data in scenario.data.items()}
        return {"success": (fit.posterior["A"]["mu"] > 0).mean() > 0.9, **observations}

    return simulate(
        STUDY,
        generate_data,
        REPLICATION_COUNT,
        searches={
            "published": {"max_conflict": 0, "borrowing": "selected"},
            "guarded": {"max_conflict": 0.2, "borrowing": "selected"},
        },
        fixed={"alone": [], "pooled": ["B"]},
        truth={"mu": 0},
        score=compute_scores,
        level=0.8,
        **FAST_OPTIONS,
    )


def test_selection_in_each_replication_matches_closed_form(simulation):
    outcomes = simulation.outcomes.set_index(["analysis", "replication"])
    a, b = outcomes.loc["alone"].a, outcomes.loc["alone"].b
    assert a.nunique() == len(a) == REPLICATION_COUNT
    has_gain = np.array(list(map(compute_expected_gain, a, b, strict=True))) > 0
    passes_guard = stats.chi2.sf((a - b) ** 2 / 1.01 / 2, 1) >= 0.2
    for search, joins in (("published", has_gain), ("guarded", has_gain & passes_guard)):
        expected_members = [("A", "B") if has_joined else ("A",) for has_joined in joins]
        assert list(outcomes.loc[search].members) == expected_members
        assert simulation.joins.loc[(search, "B"), "mean"] == pytest.approx(joins.mean())
        assert simulation.selects([]).loc[search, "mean"] == pytest.approx(1 - joins.mean())
    assert 0 < (has_gain & passes_guard).sum() < has_gain.sum() < REPLICATION_COUNT


@pytest.mark.parametrize(
    ("analysis", "row_count", "expected_sum"), [("alone", 1, 0), ("pooled", 2, MEAN_DIFFERENCE)]
)
def test_measures_match_closed_forms(simulation, analysis, row_count, expected_sum):
    sd, z = (row_count + 0.01) ** -0.5, stats.norm.ppf(0.9)
    # The sampling distribution of the posterior mean.
    estimator = stats.norm(expected_sum * sd**2, np.sqrt(row_count) * sd**2)
    expected_means = {
        "bias(mu)": estimator.mean(),
        "mse(mu)": estimator.moment(2),
        "coverage(mu)": estimator.cdf(z * sd) - estimator.cdf(-z * sd),
        "success": estimator.sf(z * sd),
    }
    table = simulation.measures.xs(analysis, level="analysis")
    for measure, expected in expected_means.items():
        assert table.loc[measure, "mean"] == pytest.approx(expected, abs=3.5 * table.error[measure])
    expected_error = estimator.std() / np.sqrt(REPLICATION_COUNT)
    assert table.error["bias(mu)"] == pytest.approx(expected_error, rel=0.2)
    assert table.loc["width(mu)", "mean"] == pytest.approx(2 * z * sd, rel=0.03)


def test_versus_pairs_differences_by_replication(simulation):
    differences = simulation.versus("alone")
    row = differences.loc["bias(mu)", "pooled"]
    assert row["mean"] == pytest.approx(MEAN_DIFFERENCE / 2.01, abs=3.5 * row.error)
    # The difference is about (b - a) / 2. Unpaired, its variance would be 3 / 2.
    assert row.error == pytest.approx(np.sqrt(0.5 / REPLICATION_COUNT), rel=0.2)
    assert (differences.loc["a", ["mean", "error"]] == 0).all(axis=None)


def test_versus_and_selects_raise_if_name_is_unknown(simulation):
    with pytest.raises(InputError, match="Did you mean 'alone'"):
        simulation.versus("alon")
    with pytest.raises(InputError, match="no learner 'C'"):
        simulation.selects(["C"])


def test_str_shows_mean_of_each_analysis(simulation):
    line = next(line for line in str(simulation).splitlines() if line.startswith("success"))
    expected_means = list(simulation.measures.loc["success", "mean"])
    assert [float(cell) for cell in line.split()[1::2]] == pytest.approx(expected_means, abs=1e-3)


def test_case_returns_data_of_replication(simulation):
    study, _ = simulation.case(7)
    assert study.learners[1].data["y"] == simulation.outcomes.query("replication == 7").b.iloc[0]
    with pytest.raises(InputError, match="from 1 to 150"):
        simulation.case(151)


def test_failures_is_empty_table_if_all_replications_complete(simulation):
    assert simulation.failures.to_dict("list") == {"replication": [], "message": []}


def test_outcomes_depend_on_seed_but_not_on_executor():
    def simulate_outcomes(replications=12, **options):
        options |= {"truth": {"mu": 0}, "draws": 400, "progress": False}
        return simulate(STUDY, generate_data, replications, **options).outcomes

    expected = simulate_outcomes()
    with ThreadPoolExecutor(3) as executor:
        outcomes = simulate_outcomes(executor=executor)
    pd.testing.assert_frame_equal(outcomes, expected, check_exact=True)
    with Client(n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        outcomes = simulate_outcomes(4, executor=client)
    pd.testing.assert_frame_equal(outcomes, expected[:8], check_exact=True)
    assert set(simulate_outcomes(2, seed=2)["bias(mu)"]).isdisjoint(expected["bias(mu)"])


def test_search_uses_its_own_posterior_and_fixed_set_stays_as_linked():
    searches = {"robust": {"include": ["B"]}, "tied": {"include": ["B"], "borrowing": "selected"}}
    options = {"searches": searches, "fixed": {"pooled": ["B"]}, "truth": {"mu": 0}}
    simulation = simulate(STUDY, generate_data, 2, **options, **FAST_OPTIONS)
    biases = simulation.outcomes.query("replication == 1").set_index("analysis")["bias(mu)"]
    study, seed = simulation.case(1)
    result = study.select(include=["B"], seed=seed, **FAST_OPTIONS)
    assert biases["robust"] == pytest.approx(result.posterior["A"]["mu"].mean())
    assert biases["tied"] == biases["pooled"] != biases["robust"]


def test_simulate_counts_and_reports_failed_replications():
    def generate_invalid_data(rng):
        y = rng.normal()
        return {"A": {"y": y if y < 0.5 else np.nan}}

    with pytest.warns(MlstanWarning, match="of 20 replications failed"):
        simulation = simulate(STUDY, generate_invalid_data, 20, **FAST_OPTIONS)
    studies = {replication: simulation.case(replication)[0] for replication in range(1, 21)}
    invalid = [number for number, study in studies.items() if np.isnan(study.learners[0].data["y"])]
    assert list(simulation.failures.replication) == invalid != []
    assert simulation.failures.message.str.contains("Learner 'A'").all()
    assert simulation.joins.replications.item() == simulation.completed == 20 - len(invalid)
    assert f"{len(invalid)} that failed" in str(simulation)


def build_table_learner():
    return Learner(
        split_by="site",
        model=CASE_STUDY_DIRECTORY / "linear" / "linear.stan",
        variables={"N": "@rows", "K": 2, "X": ["u", "v"], "y": "y"},
    )


def simulate_table(rng, beta, multipliers):
    """Draw 200 rows for each site, whose coefficients are `beta` times `multipliers[site]`."""
    sites = np.repeat(list(multipliers), 200)
    x = rng.normal(size=(len(sites), 2))
    y = x @ beta * np.repeat(list(multipliers.values()), 200) + rng.normal(size=len(sites))
    return pd.DataFrame({"site": sites, "u": x[:, 0], "v": x[:, 1], "y": y})


def test_simulate_accepts_split_table_and_truth_of_each_replication():
    def generate_scenario(rng):
        beta = rng.normal(0, 2, 2)
        table = simulate_table(rng, beta, {1: 1, 2: 1, 3: -5})
        return Scenario({"site": table}, truth={"beta": beta})

    study = Study([build_table_learner()], [Link("beta")])
    simulation = simulate(
        study, generate_scenario, 3, target="1", fixed={"pair": [2]}, **FAST_OPTIONS
    )
    assert list(simulation.joins["mean"]) == [1, 0]
    assert (simulation.outcomes[["bias(beta[1])", "bias(beta[2])"]].abs() < 0.2).all(axis=None)
    assert set(simulation.outcomes.members) == {("1", "2")}
    assert simulation.selects([2])["mean"].item() == 1


def test_simulate_draws_two_tables_that_are_split_by_same_column():
    beta = np.array([1.0, -2.0])

    def generate_tables(rng):
        return {
            ("site", 0): simulate_table(rng, beta, {"a": 1, "b": -1}),
            ("site", 1): simulate_table(rng, beta, {"c": 3, "d": 1}),
        }

    study = Study([build_table_learner(), build_table_learner()], [Link("beta")], target="a")
    simulation = simulate(
        study, generate_tables, 3, fixed={"pair": ["c"]}, truth={"beta": beta}, **FAST_OPTIONS
    )
    assert simulation.joins.loc["selected", "mean"].to_dict() == {"b": 0, "c": 0, "d": 1}
    # The pooled estimate of a and c is about 2 * beta, so its bias is about beta.
    biases = simulation.measures.xs("pair", level="analysis")["mean"]
    assert list(biases[["bias(beta[1])", "bias(beta[2])"]]) == pytest.approx(beta, abs=0.3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"truth": {"muu": 0}}, "Did you mean 'mu'"),
        ({"truth": {"mu": [0, 1]}}, "has shape"),
        ({"truth": {"mu": np.nan}}, "finite"),
        ({"score": lambda fit, scenario: 1.0}, "return a dict"),
        ({"score": lambda fit, scenario: {"x": np.nan}}, "one number"),
        ({"score": lambda fit, scenario: {"x": fit.posterior["A"]["mu"]}}, "array of shape"),
        ({"score": lambda fit, scenario: {"members": 1}}, "'members', which is reserved"),
        ({"fixed": {"x": ["C"]}}, "no learner 'C'"),
        ({"searches": {"x": {"max_conflict": 2}}}, "max_conflict is 2"),
    ],
)
def test_simulate_raises_if_argument_fails_in_every_replication(overrides, message):
    with pytest.raises(InputError, match=message):
        simulate(STUDY, generate_data, 9, **FAST_OPTIONS, **overrides)


SCRIPT_WITHOUT_MAIN_GUARD = """
import os, sys
import mlstan

def generate(rng):
    if os.getpid() != parent_pid:
        os.write(1, b"working\\n")  # One atomic write, because the workers share the pipe.
    return {"L1": {"y": rng.normal()}}

parent_pid = os.getpid()
mlstan.simulate(mlstan.Study.from_file(sys.argv[1]), generate, 300, truth={"mu": 0})
"""


@pytest.mark.skipif(get_available_core_count() < 2, reason="one core starts no workers")
def test_sigint_removes_workers_and_files_of_script_without_main_guard(tmp_path):
    (script_path := tmp_path / "script.py").write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    (temporary_directory := tmp_path / "tmp").mkdir()
    with subprocess.Popen(
        [sys.executable, script_path, CASE_STUDY_DIRECTORY / "toy" / "study.toml"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        assert [parent.stdout.readline() for _ in range(3)] == ["working\n"] * 3
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(signal.SIGINT)
        _, stderr = parent.communicate(timeout=60)
    assert "Simulating" in stderr
    assert stderr.strip().endswith("KeyboardInterrupt")
    _, remaining = psutil.wait_procs(children, timeout=10)
    assert len(children) >= 2
    assert [child for child in remaining if child.status() != psutil.STATUS_ZOMBIE] == []
    assert list(temporary_directory.iterdir()) == []
