"""The search for a few rows on which a shared coefficient rests."""

import numpy as np
import pytest

from mlstan.summaries.leverage import find_dominant_rows

MAX_ROWS = 9


def build_factor_design(rng, level_counts):
    """Return a factor under random contrasts, with three covariates, and each row's level."""
    levels = rng.permutation(np.repeat(np.arange(len(level_counts)), level_counts))
    matrix = np.c_[np.eye(len(level_counts))[levels], rng.normal(size=(len(levels), 3))]
    return matrix @ rng.normal(size=(matrix.shape[1],) * 2), levels


@pytest.mark.parametrize("rare_count", range(1, MAX_ROWS + 1))
def test_rare_level_is_found_under_any_parameterisation(rare_count):
    rng = np.random.default_rng(rare_count)
    for _ in range(5):
        matrix, levels = build_factor_design(rng, [rare_count, *rng.integers(12, 40, 3)])
        dominant = find_dominant_rows(matrix, np.ones(7, bool), MAX_ROWS)
        assert list(dominant.rows) == list(np.flatnonzero(levels == 0))


def test_levels_with_enough_rows_are_accepted():
    matrix, _ = build_factor_design(np.random.default_rng(0), [10, 10, 25])
    assert find_dominant_rows(matrix, np.ones(6, bool), MAX_ROWS) is None


@pytest.mark.parametrize(("row_count", "column_count"), [(10, 2), (12, 3), (30, 4), (5000, 10)])
def test_normal_covariates_are_accepted(row_count, column_count):
    covariates = np.random.default_rng(0).normal(size=(row_count, column_count - 1))
    matrix = np.c_[np.ones(row_count), covariates]
    assert find_dominant_rows(matrix, np.ones(column_count, bool), MAX_ROWS) is None


@pytest.mark.parametrize(("leverage", "is_found"), [(0.89, False), (0.91, True)])
def test_single_row_is_found_if_its_leverage_exceeds_limit(leverage, is_found):
    column = np.append(np.ones(99), np.sqrt(99 * leverage / (1 - leverage)))
    assert (find_dominant_rows(column[:, None], np.ones(1, bool), MAX_ROWS) is not None) == is_found


def test_rare_private_levels_do_not_hide_rare_shared_level():
    pairs = np.eye(30)[np.repeat(np.arange(30), 2)]
    treated, is_shared = np.tile([0.0, 1], 30), np.arange(31) == 30
    assert find_dominant_rows(np.c_[pairs, treated], is_shared, MAX_ROWS) is None
    treated[6:] = 0
    dominant = find_dominant_rows(np.c_[pairs, treated], is_shared, MAX_ROWS)
    assert (list(dominant.rows // 2), list(dominant.columns)) == ([0, 1, 2], [30])
