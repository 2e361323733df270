"""Design matrices."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
lazy import formulaic
lazy import pandas as pd
lazy from formulaic.parser.types import Factor, Term
lazy from formulaic.transforms import C

from mlstan.exceptions import InputError
from mlstan.formulas.encoding import get_boolean_key
from mlstan.formulas.formula import INTERCEPT, Formula
from mlstan.tables.columns import Column, format_cell, parse_number
from mlstan.tables.comparisons import CategoricalColumn
from mlstan.tables.expression import Encodings, Expression
from mlstan.tables.rows import CompleteRows
from mlstan.tables.transforms import MAX_COEFFICIENTS
from mlstan.utils.messages import format_names
from mlstan.utils.types import FloatArray

_BOOLEAN_LEVELS = ("no", "yes")


class DesignMatrix(NamedTuple):
    """A matrix of `values`, the `names` of its columns, and the column indices of its `terms`."""

    values: FloatArray
    names: list[str]
    terms: dict[str, list[int]]


class _EncodedFactor(NamedTuple):
    """A factor's `values`, its number of columns, and whether those columns sum to 1."""

    values: Any
    width: int
    spans_intercept: bool


def build_design_matrix(formula: Formula, rows: CompleteRows, encodings: Encodings) -> DesignMatrix:
    """Build the design matrix of `formula` on `rows`, with the `encodings` of `fit_encodings`.

    `InputError` is raised for an unknown level, a non-finite entry or too many coefficients.
    """
    if not len(rows):
        return _build_empty_matrix(formula, rows, encodings)
    boolean_names = _list_boolean_factors(formula, encodings)
    with rows.translate_row_errors():
        factors = {
            factor.text: _encode_factor(factor, rows, encodings, factor.text in boolean_names)
            for factor in formula.factors
        }
    _check_coefficient_count(formula, factors)
    values = {text: factor.values for text, factor in factors.items()}
    if all(type(value) is np.ndarray and value.ndim == 1 for value in values.values()):
        columns = [
            np.prod([np.ones(len(rows)), *(values[factor.text] for factor in term)], axis=0)
            for term in formula.terms.values()
        ]
        matrix = _label_term_columns(formula, np.column_stack(columns))
    else:
        matrix = _build_with_formulaic(formula, values, len(rows))
    for text in boolean_names:  # The contrast of yes with no has the name of its column.
        pattern = re.compile(rf"((?:^|:){re.escape(text)})\[T\.yes\]")
        matrix.names[:] = [pattern.sub(r"\1", name) for name in matrix.names]
    is_finite = np.isfinite(matrix.values).all(axis=0)
    if not is_finite.all():
        names = format_names(matrix.names[index] for index in np.flatnonzero(~is_finite))
        raise InputError(f"{names} is not finite. Check that its column is not constant.")
    return matrix


def _list_boolean_factors(formula: Formula, encodings: Encodings) -> set[str]:
    """Return the yes/no factors that may need a column for each level, instead of one of 0 or 1."""
    return {
        factor.text
        for term in formula.terms.values()
        if len(term) > 1 or INTERCEPT not in formula.terms
        for factor in term
        if factor.column_name and get_boolean_key(factor.column_name) in encodings
    }


def _check_coefficient_count(formula: Formula, factors: Mapping[str, _EncodedFactor]) -> None:
    """Count the columns that formulaic would build, and raise `InputError` if they are too many.

    A factor that spans the intercept is the constant plus its contrasts. A term therefore spans
    each product that has or omits those contrasts, and each distinct product is built once.
    """
    widths: dict[frozenset[str | None], int] = {}
    count = 0
    for term in formula.terms.values():
        choices = []
        for expression in term:
            _, width, spans_intercept = factors[expression.text]
            choice: dict[str | None, int] = {expression.text: width - spans_intercept}
            choice |= {None: 1} if spans_intercept else {}
            choices.append([item for item in choice.items() if item[1]])
        count = math.prod(factors[expression.text].width for expression in term)
        if count <= MAX_COEFFICIENTS:
            for items in product(*choices):
                key = frozenset(text for text, _ in items if text)
                widths[key] = math.prod(width for _, width in items)
            count = sum(widths.values())
        if count > MAX_COEFFICIENTS:
            raise InputError(
                f"The formula has at least {count:,} coefficients, and at most {MAX_COEFFICIENTS}"
                " are allowed. Remove some terms."
            )


def _label_term_columns(formula: Formula, values: FloatArray) -> DesignMatrix:
    """Label a matrix that has exactly one column for each term of `formula`."""
    terms = {name: [index] for index, name in enumerate(formula.terms)}
    return DesignMatrix(values, list(terms), terms)


def _build_empty_matrix(formula: Formula, rows: CompleteRows, encodings: Encodings) -> DesignMatrix:
    """Build a matrix with no rows, which is possible only if no factor needs an encoding."""
    if _list_boolean_factors(formula, encodings) or any(
        factor.text in encodings or factor.transforms or factor.categorical_columns
        for factor in formula.factors
    ):
        raise InputError(
            f"No row of {rows.raw_table.source} is usable. Check the table, and any where."
        )
    return _label_term_columns(formula, np.zeros((0, len(formula.terms))))


def _encode_factor(
    factor: Expression, rows: CompleteRows, encodings: Encodings, is_boolean: bool
) -> _EncodedFactor:
    """Encode a numeric column, the columns of a basis, or formulaic's categorical values."""
    value = factor.evaluate(rows.columns, encodings)
    if isinstance(value, Column) and factor.text in encodings:
        value = CategoricalColumn(value)
    if isinstance(value, Mapping):
        basis: Any = value
        return _EncodedFactor(basis, len(basis), basis.__formulaic_metadata__.spans_intercept)
    if isinstance(value, CategoricalColumn):
        levels = encodings[factor.text] if value.levels is None else value.levels
        indices, contrasts = value.find_level_indices(levels, f"'{factor.text}'"), value.contrasts
        if isinstance(base := getattr(contrasts, "base", None), str | int | float):
            contrasts.base = _match_level(format_cell(base), levels)
    elif np.ndim(value) > 1:
        return _EncodedFactor(value, value.shape[1], False)
    else:
        numbers = factor.evaluate_numeric(rows.columns, encodings, len(rows))
        if not is_boolean:
            return _EncodedFactor(numbers, 1, False)
        levels, indices, contrasts = list(_BOOLEAN_LEVELS), numbers.astype(np.intp), None
    labels = np.array(levels, object)[indices]
    return _EncodedFactor(C(labels, contrasts, levels=levels), len(levels), True)


def _match_level(label: str, levels: Sequence[str]) -> str:
    """Return `label`, or else the level with its value, such as "Yes" for "yes" or for "1"."""
    if label in levels or (value := parse_number(label)) is None:
        return label
    return next((level for level in levels if parse_number(level) == value), label)


def _build_with_formulaic(
    formula: Formula, factor_values: Mapping[str, Any], row_count: int
) -> DesignMatrix:
    """Expand the factors and their interactions to a matrix of full structural rank."""

    def build_term(factors: Sequence[Expression]) -> Term:
        if not factors:
            return Term([Factor("1", eval_method="literal")])
        return Term([Factor(factor.text, eval_method="lookup") for factor in factors])

    terms = {name: build_term(factors) for name, factors in formula.terms.items()}
    try:
        matrix = formulaic.SimpleFormula(list(terms.values())).get_model_matrix(
            pd.DataFrame(index=range(row_count)),
            context=factor_values,
            output="numpy",
            na_action="ignore",
        )
    except (formulaic.errors.FormulaicError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"The formula '{formula.text}' cannot be encoded: {error}") from None
    spec = matrix.model_spec
    term_indices = {name: list(spec.term_indices[term]) for name, term in terms.items()}
    return DesignMatrix(np.asarray(matrix, dtype=float), list(spec.column_names), term_indices)
