"""Detection of rows that summarise other rows, which would count those rows twice."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlstan.exceptions import InputError
from mlstan.tables.raw_table import RawTable
from mlstan.utils.types import BoolArray, FloatArray

_KEYWORDS = ("total", "overall", "all", "sum", "mean", "average", "pooled", "combined")
_KEYWORD_PATTERN = re.compile(rf"(?i)\b(?:sub)?(?:{'|'.join(_KEYWORDS)})s?\b")
# "ALL" is also a leukaemia, so only a sum can confirm it.
_SUMMARY_LABEL_PATTERN = re.compile(
    r"(?i)\W*(?:(?:grand |sub-?)?totals?|overall|sum|mean|average|pooled)\W*"
)
_MIN_UNLABELLED_SUMMANDS = 3


def check_total_rows(
    table: RawTable,
    label_columns: Sequence[NDArray[Any]],
    numeric_columns: Sequence[FloatArray],
    is_selected: BoolArray,
) -> None:
    """Raise `InputError` if a selected row is a total or a subtotal.

    `label_columns` are the cells that may name a row, and `numeric_columns` are the model's.
    """
    columns = [np.nan_to_num(column) for column in numeric_columns]
    is_total = _find_unlabelled_totals(columns, len(is_selected))
    for labels in label_columns:
        is_total |= _find_labelled_totals(labels.tolist(), columns)
    if (indices := np.flatnonzero(is_total & is_selected)).size:
        raise InputError(
            f"The values at {table.format_rows(indices)} look like a total, a mean or a sum of the"
            " other rows, and would count them twice. Delete each such row, or exclude it with"
            " where. If it is an observation, rename it or move it among the other rows."
        )


def _find_labelled_totals(cells: list[Any], columns: Sequence[FloatArray]) -> BoolArray:
    """Find the rows with a label such as "Total", unless that is an ordinary level."""
    is_total = np.zeros(len(cells), bool)
    distinct_cells = {cell for cell in cells if isinstance(cell, str)}
    joined_text = "\n".join(distinct_cells).lower()
    if not any(keyword in joined_text for keyword in _KEYWORDS):
        return is_total
    labels = set(filter(_KEYWORD_PATTERN.search, distinct_cells))
    is_labelled = np.array([isinstance(cell, str) and cell in labels for cell in cells])
    indices = np.flatnonzero(is_labelled).tolist()
    starts, stops = [0, *(index + 1 for index in indices)], [*indices, len(cells)]
    for column in columns:
        blocks = [column[start:stop] for start, stop in zip(starts, stops, strict=True)]
        grand_total = _sum_values(column[~is_labelled])
        sums = list(map(_sum_values, blocks))
        candidates = np.array([sums[:-1], sums[1:], [grand_total] * len(indices)])
        is_sum = np.isclose(candidates, column[indices], rtol=1e-9, atol=0).any(axis=0)
        is_stratified_total = 2 * len(indices) <= len(cells) - len(indices) and np.isclose(
            column[is_labelled].sum(), grand_total, rtol=1e-9, atol=0
        )
        # Rows of an ordinary level, such as "Total gastrectomy", match a sum only by chance.
        if 2 * is_sum.sum() >= len(indices) or is_stratified_total:
            is_total |= is_labelled
    holds_row_names = 2 * len(distinct_cells) > len(cells)
    for label in filter(_SUMMARY_LABEL_PATTERN.fullmatch, labels):
        index = cells.index(label)
        if cells.count(label) == 1 and (holds_row_names or index in (0, len(cells) - 1)):
            is_total[index] = True
    return is_total


def _find_unlabelled_totals(columns: Sequence[FloatArray], row_count: int) -> BoolArray:
    """Find a first or last row that is the sum of the others in each of two or more columns."""
    is_total = np.zeros(row_count, bool)
    if len(columns) > 1 and row_count > _MIN_UNLABELLED_SUMMANDS:
        for index in (0, -1):
            is_total[index] = all(
                np.isclose(_sum_values(np.delete(x, index)), x[index], rtol=1e-9, atol=0)
                for x in columns
            )
    return is_total


def _sum_values(values: FloatArray) -> float:
    """Return the sum of `values`, or NaN if it is 0 or one value, which any row may equal."""
    total = float(values.sum())
    return total if total and np.count_nonzero(values) > 1 else np.nan
