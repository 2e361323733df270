"""Confidence limits of means over replications."""

import pytest
from scipy import stats

from mlstan.simulation.means import estimate_mean


@pytest.mark.parametrize("true_count", [0, 3, 20])
def test_estimate_mean_gives_clopper_pearson_limits_for_bools(true_count):
    estimate = estimate_mean([True] * true_count + [False] * (20 - true_count))
    expected = stats.binomtest(true_count, 20).proportion_ci()
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected))


def test_estimate_mean_gives_t_limits_for_numbers():
    values = [0.3, 1.0, -2.0, 4.0]
    estimate, expected = estimate_mean(values), stats.ttest_1samp(values, 0).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected))
