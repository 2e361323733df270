"""Find a few rows of a design matrix on which a combination of the shared coefficients rests.

Deleting a set of rows loses a fraction of the information about each such combination, with the
private coefficients profiled out. For one row, the largest fraction is its leverage. It is 1 for
the rows of a factor's level, whatever the contrasts, and for those where a sparse column is not 0.
"""

from typing import NamedTuple

import numpy as np

from mlstan.utils.types import BoolArray, FloatArray, IntArray

# A combination rests on k rows if the other rows hold less than this / k^2 of its information.
# The limit falls with k, because the k most extreme rows of any small sample hold most of it.
_MIN_REMAINING_FRACTION = 0.1
_RANK_TOLERANCE = 1e-9
_SEED_ROW_COUNT = 60
_MAX_SET_SIZE_COUNT = 24
_MAX_CONCENTRATION_STEPS = 5
# The leverages sum to the rank, so few rows can have the mean leverage 1 / k of a dominant set.
_CANDIDATE_ROW_MULTIPLE = 5
# A column is named if its part in the combination is at least this fraction of the largest part.
_MIN_COLUMN_PART = 0.3


class DominantRows(NamedTuple):
    """The indices of the `rows`, and of the shared `columns` whose coefficients rest on them."""

    rows: IntArray
    columns: IntArray


def find_dominant_rows(
    matrix: FloatArray, is_shared: BoolArray, max_rows: int
) -> DominantRows | None:
    """Search for at most `max_rows` rows on which a combination of shared coefficients rests.

    An exhaustive search is infeasible. This one starts from each column and from each row of high
    leverage, and alternates between the rows that dominate a combination and the combination that
    those rows dominate most.

    Parameters
    ----------
    matrix
        The design matrix. It may be rank deficient.
    is_shared
        Whether the coefficient of each column is shared.
    max_rows
        The size of the largest set of rows to report.

    Returns
    -------
    DominantRows or None
        The smallest set that was found, if any.
    """
    norms = np.linalg.norm(matrix, axis=0)
    matrix = matrix / np.where(norms > 0, norms, 1)
    private_basis = _compute_basis(matrix[:, ~is_shared])
    residuals = matrix[:, is_shared] - private_basis @ (private_basis.T @ matrix[:, is_shared])
    shared_basis = _compute_basis(residuals)
    if not shared_basis.size or max_rows < 1:
        return None
    rank = private_basis.shape[1] + shared_basis.shape[1]
    # Any small design is nearly singular once most of its rows are deleted.
    max_rows = min(max_rows, max(len(matrix) - 2 * rank, len(matrix) // 2, 1))

    candidates = np.argsort(-(shared_basis**2).sum(axis=1), kind="stable")
    candidates = candidates[: _CANDIDATE_ROW_MULTIPLE * rank * max_rows]
    private, shared = private_basis[candidates], shared_basis[candidates]
    # The row j of this maps a combination in `shared_basis` to the coefficient of the column j.
    coefficient_map = np.linalg.pinv(shared_basis.T @ residuals, rtol=_RANK_TOLERANCE)
    seeds = [
        *(matrix[candidates] - np.median(matrix, axis=0)).T[is_shared],
        *coefficient_map @ shared.T,
        *shared[:_SEED_ROW_COUNT] @ shared.T,
    ]
    sizes = np.unique(np.geomspace(1, max_rows, _MAX_SET_SIZE_COUNT).round().astype(int))
    for size in sizes:
        for seed in seeds:
            rows, combination, remaining_fraction = _concentrate_rows(private, shared, seed, size)
            if remaining_fraction < _MIN_REMAINING_FRACTION / size**2:
                parts = np.abs(coefficient_map @ combination)
                columns = np.flatnonzero(is_shared)[parts >= _MIN_COLUMN_PART * parts.max()]
                return DominantRows(np.sort(candidates[rows]), columns)
    return None


def _compute_basis(matrix: FloatArray) -> FloatArray:
    """Return an orthonormal basis of the columns of `matrix`, whose norms are at most 1."""
    vectors, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(vectors[:, singular_values > _RANK_TOLERANCE])


def _concentrate_rows(
    private: FloatArray, shared: FloatArray, predictor: FloatArray, size: int
) -> tuple[IntArray, FloatArray, float]:
    """Return `size` rows, a combination, and the fraction of its information in the other rows.

    `private` and `shared` are rows of the two bases. The search starts from `predictor`.
    """
    rows = _select_largest(predictor, size)
    for _ in range(_MAX_CONCENTRATION_STEPS):
        # Deleting rows is equivalent to giving each a private coefficient of its own. `deleted` is
        # pinv(I - P P') S for these rows of the bases P and S, computed from the SVD of P.
        vectors, singular_values, _ = np.linalg.svd(private[rows], full_matrices=False)
        eigenvalues = 1 - singular_values**2
        inverses = 1 / np.where(eigenvalues > _RANK_TOLERANCE, eigenvalues, np.inf)
        deleted = shared[rows] + (vectors * (inverses - 1)) @ (vectors.T @ shared[rows])
        lost_fractions, combinations = np.linalg.eigh(shared[rows].T @ deleted)
        combination, evaluated_rows = combinations[:, -1], rows
        predictor = shared @ combination + private @ (private[rows].T @ (deleted @ combination))
        rows = _select_largest(predictor, size)
        if np.array_equal(rows, evaluated_rows):
            break
    return evaluated_rows, combination, float(1 - lost_fractions[-1])


def _select_largest(values: FloatArray, count: int) -> IntArray:
    return np.sort(np.argpartition(-np.abs(values), count - 1)[:count])
