"""The gains of a search's decisions under a narrower and a wider shared prior."""

import numpy as np
import pytest

from mlstan.selection.sensitivity import (
    PRIOR_SCALES,
    compute_sensitivity_by_refit,
    compute_sensitivity_by_reweighting,
)
from tests.unit.selection.gaussian_source import (
    GaussianEvidenceSource,
    compute_expected_gain,
    create_evaluator,
    create_mean_learners,
    run_search,
)

TOY_LEARNERS = create_mean_learners({"L1": 2, "L2": -0.3, "L3": -2})


def create_scaled_sources(learners, **options):
    return [GaussianEvidenceSource(learners, 10 * scale, **options) for scale in PRIOR_SCALES]


def refit_sensitivity(source, target, steps, **options):
    scaled_sources = create_scaled_sources(source.learners, **options)
    evaluators = [create_evaluator(scaled_source, target) for scaled_source in scaled_sources]
    return compute_sensitivity_by_refit(evaluators, steps)


@pytest.mark.parametrize(
    ("compute_sensitivity", "tolerance"),
    [(compute_sensitivity_by_reweighting, 0.002), (refit_sensitivity, 1e-8)],
)
def test_sensitivity_matches_closed_form(compute_sensitivity, tolerance):
    source = GaussianEvidenceSource(TOY_LEARNERS)
    rows = compute_sensitivity(source, "L1", run_search(source, "L1"))
    assert [(row.step, row.learner) for row in rows] == [(1, "L2"), (2, "L3")]
    for row, members in zip(rows, (["L1"], ["L1", "L2"]), strict=True):
        expected_gains = [
            compute_expected_gain(scaled_source, members, [row.learner])
            for scaled_source in create_scaled_sources(TOY_LEARNERS)
        ]
        assert [row.narrower, row.wider] == pytest.approx(expected_gains, abs=tolerance)
        assert row.gain == pytest.approx(compute_expected_gain(source, members, [row.learner]))
    # L2 keeps a positive gain under both priors, but the wider prior would also add L3.
    assert [row.changes for row in rows] == [False, True]


def test_sensitivity_omits_forced_and_passed_over_candidates():
    means = {"T": 0, "forced": 0.5, "added": 0.2, "rejected": 3, "conflicting": 12}
    source = GaussianEvidenceSource(create_mean_learners(means))
    steps = run_search(source, "T", forced=["forced"], max_conflict=0.001)
    rows = compute_sensitivity_by_reweighting(source, "T", steps)
    assert [(row.step, row.learner) for row in rows] == [(2, "added"), (3, "rejected")]


def test_sensitivity_is_missing_if_estimate_is_unreliable():
    unreliable_methods = {frozenset(TOY_LEARNERS): ["importance", "bridge"]}
    source = GaussianEvidenceSource(TOY_LEARNERS, unreliable_methods=unreliable_methods)
    steps = run_search(source, "L1")
    for first_row, second_row in (
        compute_sensitivity_by_reweighting(source, "L1", steps),
        refit_sensitivity(source, "L1", steps, unreliable_methods=unreliable_methods),
    ):
        assert first_row.changes is False
        assert (second_row.narrower, second_row.wider, second_row.changes) == (None, None, None)


def test_reweighting_omits_wider_gain_if_weights_are_heavy_tailed():
    # The posterior is nearly the prior, so the weights for a wider prior have infinite variance.
    source = GaussianEvidenceSource(create_mean_learners({"T": 1, "A": 1}), prior_sd=0.1)
    steps = run_search(source, "T", use_sampling=False)
    (row,) = compute_sensitivity_by_reweighting(source, "T", steps)
    narrower_source = GaussianEvidenceSource(source.learners, prior_sd=0.05)
    expected_gain = compute_expected_gain(narrower_source, ["T"], ["A"])
    assert np.isclose(row.narrower, expected_gain, atol=0.02)
    assert row.wider is None
