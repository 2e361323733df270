"""Comparison of columns and constants, as numbers, as text, as dates or by declared levels."""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy from pandas.tseries.api import guess_datetime_format

from mlstan.exceptions import InputError
from mlstan.tables.columns import (
    Column,
    find_near_duplicates,
    format_cell,
    normalize_numeral,
    parse_number,
)
from mlstan.tables.transforms import InvalidRowsError
from mlstan.utils.messages import format_names

COMPARISONS: Mapping[type, Callable[..., Any]] = frozendict({
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.In: np.isin,
    ast.NotIn: lambda values, candidates: ~np.isin(values, candidates),
})  # fmt: skip
ORDER_OPERATORS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
DATE_PATTERN = re.compile(
    r"((19|20)\d\d([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d{4}"
    r"|(\d\d?[- ]?[A-Za-z]{3,9}[- ]?|[A-Za-z]{3,9} \d\d?, )\d{4})($|[ T])"
)


class CategoricalColumn(NamedTuple):
    """A column to encode as a factor. The fields are the arguments of `C`."""

    column: Column
    contrasts: Any = None
    levels: list[str] | None = None

    @classmethod
    def create(
        cls, values: Any, contrasts: Any = None, levels: list[Any] | None = None
    ) -> CategoricalColumn:
        """Implement `C`. `values` is a column, or an array that an expression computed."""
        if not isinstance(values, Column):
            is_missing, numbers = np.zeros(len(values), bool), np.asarray(values, float)
            if values.dtype == bool:
                values = Column("boolean", is_missing, numbers, values.astype(str))
            else:
                values = Column("number", is_missing, numbers)
        return cls(values, contrasts, None if levels is None else list(map(format_cell, levels)))

    def find_level_indices(self, levels: list[str], description: str) -> NDArray[np.intp]:
        """Return the index in `levels` of each row, or raise `InvalidRowsError`.

        Numbers and yes/no match by value, unless two of `levels` have the same value.
        """
        keys: list[Any] = levels
        cells: NDArray[Any] = self.column.get_labels()
        if self.column.kind in ("number", "boolean"):
            values = list(map(parse_number, levels))
            if None not in values and len(set(values)) == len(levels):
                keys, cells = values, self.column.get_numbers()
        index_by_key = {key: index for index, key in enumerate(keys)}
        indices = np.array([index_by_key.get(cell, -1) for cell in cells.tolist()], np.intp)
        if (is_unknown := indices < 0).any():
            raise InvalidRowsError(
                f"{description} is '{self.column.get_labels()[is_unknown][0]}' at {{rows}}, which"
                f" is not among its levels: {format_names(levels)}. Correct those rows, or exclude"
                " them.",
                is_unknown,
            )
        return indices


def compare_values(operation: ast.cmpop, left: Any, right: Any) -> Any:
    """Compare two operands. Each is a column, a result of `C`, a constant, a list or an array."""
    compare, operands = COMPARISONS[type(operation)], (left, right)
    for factor in operands:
        if isinstance(factor, CategoricalColumn):
            return compare(*(_convert_to_ranks(operand, factor.levels) for operand in operands))
    if any(isinstance(operand, Column) and not operand.is_missing.size for operand in operands):
        return np.zeros(0, bool)  # A column without values has no type.
    texts = list(map(_get_texts, operands))
    if texts[0] is None or texts[1] is None:
        return compare(*map(_convert_to_numbers, operands))

    kinds = {operand.kind for operand in operands if isinstance(operand, Column)}
    arrays: list[NDArray[Any]] = [texts[0], texts[1]]
    constants = [
        text
        for operand, array in zip(operands, arrays, strict=True)
        if not isinstance(operand, Column)
        for text in array.ravel().tolist()
    ]
    is_ordering = isinstance(operation, ORDER_OPERATORS)
    is_by_value = "text" not in kinds and (
        is_ordering
        or not constants
        or ("code" not in kinds and None not in map(parse_number, constants))
    )
    if is_by_value:
        result = compare(*map(_convert_to_numbers, operands))
        if kinds == {"number"} and constants and not is_ordering:
            _check_numeral_spellings(operands, constants)
        return result
    if any(DATE_PATTERN.match(str(array.flat[0])) for array in arrays if array.size):
        return compare(*map(_parse_dates, arrays))
    left_values, right_values = (set(array.ravel().tolist()) for array in arrays)
    duplicates = find_near_duplicates(sorted(left_values ^ right_values))
    if left_values.intersection(duplicates) and right_values.intersection(duplicates):
        raise InputError(f"'{duplicates[0]}' is compared with '{duplicates[1]}'. Use one spelling.")
    return compare(*arrays)


def _get_texts(operand: Any) -> NDArray[np.str_] | None:
    if isinstance(operand, Column):
        return operand.labels
    array = np.asarray(operand)
    return array if array.dtype.kind == "U" else None


def _convert_to_numbers(operand: Any) -> NDArray[Any]:
    """Return `operand` as numbers. Constants such as '1' and 'yes' are parsed."""
    if isinstance(operand, Column):
        return operand.get_numbers()
    array = np.asarray(operand)
    if array.dtype.kind != "U":
        return array
    numbers = {text: parse_number(text) for text in array.ravel().tolist()}
    for text, number in numbers.items():
        if number is None:
            raise InputError(
                f"'{text}' is compared with numbers. Save the column as text or dates."
            )
    return np.array([numbers[text] for text in array.ravel().tolist()]).reshape(array.shape)


def _check_numeral_spellings(operands: tuple[Any, Any], constants: list[str]) -> None:
    """Raise if a quoted number equals a cell with another spelling, which may be another code."""
    column = next(operand for operand in operands if isinstance(operand, Column))
    for text in constants:
        labels = column.get_labels()[column.get_numbers() == parse_number(text)]
        labels = labels[labels != normalize_numeral(text)]
        if labels.size and not text.isalpha():
            raise InputError(
                f"'{text}' is compared with '{labels[0]}'. Use one spelling of the code, or remove"
                " the quotes to compare numbers."
            )


def _convert_to_ranks(operand: Any, levels: list[str] | None) -> NDArray[Any]:
    if levels is None:
        raise ValueError("in a comparison, C() needs levels.")
    if isinstance(operand, CategoricalColumn | Column):
        factor = CategoricalColumn(operand) if isinstance(operand, Column) else operand
        return factor.find_level_indices(levels, "A compared column")
    labels = list(map(format_cell, np.ravel(operand).tolist()))
    if unknown_labels := set(labels) - set(levels):
        raise ValueError(f"'{min(unknown_labels)}' is not among the levels.")
    return np.reshape(list(map(levels.index, labels)), np.shape(operand))


def _parse_dates(texts: NDArray[np.str_]) -> NDArray[Any]:
    """Parse `texts` in the one format that fits them all, or raise `InputError`."""
    labels, indices = np.unique(texts, return_inverse=True)
    example = str(labels[0])
    formats: list[str | None] = ["ISO8601"]
    if not re.match(r"\d{4}-", example):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            orders = [False] if example[:4].isdigit() else [False, True]
            formats = [guess_datetime_format(example, dayfirst=order) for order in orders]
    readings = []
    for date_format in filter(None, formats):
        with suppress(ValueError):
            dates = pd.to_datetime(labels, format=date_format)
            readings.append(dates.tz_localize(None).to_numpy())
    if readings and np.array_equal(readings[0], readings[-1]):
        return np.asarray(readings[0][indices].reshape(texts.shape))
    cause = "may have the day or the month first" if readings else "are not all dates in one format"
    raise InputError(
        f"The compared values {format_names(labels.tolist(), 3)} {cause}. Write dates as"
        " 2020-01-31."
    )
