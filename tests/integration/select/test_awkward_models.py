"""Several modes, exact fits and exceptions in generated quantities, through whole studies."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

from mlstan import InputError, Learner, Link, MlstanWarning, Study

KINDS = ("robust", "unknown_noise", "centred", "normal")
GRID_STEP = 0.02
GRID = np.arange(-600, 600, GRID_STEP)
MISCODED_SAMPLES = [
    {"A": [0.0, 120, 121], "B": [120, 120.5]},
    {"A": [0.0, 120, 121, 119.5, 120.4, 118.9], "B": [120, 120.5, 119.2, 121.1]},
]


def create_study(kind, samples, shift=0.0, max_generated_mu=1e9):
    constants = {
        "kind": KINDS.index(kind) + 1,
        "shift": shift,
        "max_generated_mu": max_generated_mu,
    }
    learners = [
        Learner(name, Path(__file__).with_name("awkward.stan"), {"N": len(y), "y": y, **constants})
        for name, y in samples.items()
    ]
    return Study(learners, [Link("mu")])


def compute_robust_log_densities(y, shift=0.0):
    log_likelihoods = stats.t.logpdf(np.subtract.outer(GRID - shift, y), 3).sum(axis=1)
    return stats.norm.logpdf(GRID, 0, 100) + log_likelihoods


def compute_robust_gain(first, second, shift=0.0):
    union, *parts = (
        special.logsumexp(compute_robust_log_densities(y, shift)) + np.log(GRID_STEP)
        for y in (first + second, first, second)
    )
    return union - sum(parts)


@pytest.mark.parametrize("target", ["A", "B"])
@pytest.mark.parametrize("samples", MISCODED_SAMPLES)
def test_miscoded_value_does_not_change_gain_or_guard(samples, target):
    result = create_study("robust", samples).select(target)
    assert result.steps.gain[0] == pytest.approx(compute_robust_gain(*samples.values()), abs=0.08)
    assert result.steps.conflict[0] > 0.5
    assert set(result.selected) == {"A", "B"}
    assert not result.warnings


@pytest.mark.parametrize("samples", MISCODED_SAMPLES)
def test_posterior_of_single_learner_is_at_dominant_mode(samples):
    draws = create_study("robust", samples).fit(["A"]).posterior["A"]["mu"]
    weights = special.softmax(compute_robust_log_densities(samples["A"]))
    assert draws.mean() == pytest.approx(weights @ GRID, abs=0.1)


@pytest.mark.parametrize("target", ["A", "B"])
@pytest.mark.parametrize("method", ["laplace", "bridge"])
def test_mode_outside_data_range_is_found_from_other_learner(method, target):
    # A has a negligible mode at mu = 0, and its dominant one at 120. Neither is a value of y.
    samples = {"A": [-300.0, -180, -179, -180.5], "B": [-180, -179.5]}
    result = create_study("robust", samples, shift=300).select(target, method=method)
    expected = compute_robust_gain(*samples.values(), shift=300)
    assert result.steps.gain[0] == pytest.approx(expected, abs=0.08 if method == "bridge" else 0.2)
    assert set(result.selected) == {"A", "B"}


def test_modes_from_other_learners_do_not_depend_on_executor(monkeypatch):
    monkeypatch.setattr("mlstan.inference.engine.load_cached_outcome", lambda job: None)
    samples = {"A": [-300.0, -180, -179], "B": [-300.0, -180.5, -181], "C": [-180, -179.5]}
    study = create_study("robust", samples, shift=300)
    result = study.select("A")
    with ThreadPoolExecutor(3) as executor:
        assert study.select("A", executor=executor).steps.equals(result.steps)
    gain = result.steps.query("step == 1 and learner == 'B'").gain.item()
    assert gain == pytest.approx(compute_robust_gain(samples["A"], samples["B"], 300), abs=0.15)


@pytest.mark.parametrize("value", [3.0, 0.0, -200.0])
def test_select_names_constant_outcome(value):
    samples = {"A": [1.0, 2.5, 4, 3], "B": [value] * 20}
    with pytest.raises(InputError, match="Learner 'B': its outcome 'y' is constant"):
        create_study("unknown_noise", samples).select("A")


def test_select_accepts_precise_outcome_and_short_constant_one():
    precise = 3 + 1e-5 * np.random.default_rng(0).normal(size=20)
    study = create_study("unknown_noise", {"A": precise, "B": [3.0] * 3})
    assert study.select("A", method="laplace").selected == ["A", "B"]


@pytest.mark.parametrize("method", ["laplace", "bridge"])
def test_max_draws_limits_sampling_if_laplace_fails(method):
    study = create_study("centred", {"A": [1.0, 0.5, 1.5], "B": [0.8, 1.2, 1.1]})
    (candidate,) = study.select("A", method=method, max_draws=200).record[0].candidates
    assert candidate.diagnostics.draws == 200


@pytest.mark.parametrize("max_generated_mu", [2.5, -1e9])
def test_exception_in_generated_quantities_loses_only_those_of_that_draw(max_generated_mu):
    study = create_study("normal", {"A": [1.0], "B": [1.0]}, max_generated_mu=max_generated_mu)
    fit = study.fit(["A"])
    with pytest.warns(MlstanWarning, match=r"mu is too large.*awkward\.stan") as records:
        draws = fit.posterior["A"]
    is_rejected = draws["mu"] > max_generated_mu
    assert is_rejected.mean() == pytest.approx(stats.norm.sf(max_generated_mu, 1), abs=0.03)
    assert f"NaN in {is_rejected.sum()} of 4000 draws" in str(records[0].message)
    np.testing.assert_allclose(draws["doubled"], 2 * draws["mu"], equal_nan=False)
    np.testing.assert_array_equal(draws["count"], np.where(is_rejected, np.nan, 7))
    assert fit.summary().loc["mu", "mean"] == pytest.approx(1, abs=0.1)
