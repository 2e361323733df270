"""One encoding of factors and transforms for all learners and for new rows."""

from collections.abc import Sequence

import numpy as np

from mlstan.exceptions import InputError
from mlstan.tables.checks import check_implicit_factor
from mlstan.tables.columns import Column, format_cell, parse_number
from mlstan.tables.comparisons import CategoricalColumn
from mlstan.tables.expression import VERSION_KEY, Encodings, Expression
from mlstan.tables.rows import CompleteRows
from mlstan.tables.transforms import MAX_COEFFICIENTS, InvalidRowsError


def get_boolean_key(name: str) -> str:
    """Return the key of `Encodings` that is present if the column `name` holds yes and no."""
    return f"is_boolean({name})"


def list_encoding_keys(expression: Expression) -> list[str]:
    """Return every key of `Encodings` that may apply to `expression`."""
    boolean_keys = map(get_boolean_key, expression.columns)
    return [VERSION_KEY, expression.text, *expression.transforms, *boolean_keys]


def fit_encodings(tables: Sequence[tuple[CompleteRows, Sequence[Expression]]]) -> Encodings:
    """Fit each transform and factor on the pooled rows of all tables that have its columns.

    Parameters
    ----------
    tables
        The rows of each table, with the expressions that its model uses.

    Raises
    ------
    InputError
        If an expression cannot be evaluated, or a column's type differs between tables.
    """
    encodings: Encodings = {VERSION_KEY: 2}
    expressions_by_text = {
        expression.text: expression for _, expressions in tables for expression in expressions
    }
    for expression in expressions_by_text.values():
        names = expression.columns
        sources = [rows for rows, _ in tables if len(rows) and rows.columns.keys() >= set(names)]
        if not sources or not names:
            continue
        columns = {name: _pool_column(name, sources) for name in names}
        encodings |= {get_boolean_key(x): True for x in names if columns[x].kind == "boolean"}
        if not expression.may_have_state:
            continue
        try:
            value = expression.evaluate(columns, encodings)
        except InvalidRowsError:
            # Evaluate on each table separately, so that the error gives that table's row labels.
            for rows in sources:
                with rows.translate_row_errors():
                    expression.evaluate(rows.columns, {})
            raise
        if isinstance(value, Column) and value.kind == "text":
            check_implicit_factor(expression.text, value)
            value = CategoricalColumn(value)
        if isinstance(value, CategoricalColumn) and value.levels is None:
            encodings[expression.text] = _list_levels(expression, value.column)
    return encodings


def list_level_warnings(expressions: Sequence[Expression], encodings: Encodings) -> list[str]:
    """Return a warning for each factor that has two levels with the same numeric value."""
    warnings = []
    for expression in expressions:
        levels = encodings.get(expression.text)
        first_by_value: dict[float | None, str] = {}
        for level in levels if isinstance(levels, list) else ():
            value = parse_number(level)
            if value is not None and (first := first_by_value.setdefault(value, level)) != level:
                warnings.append(
                    f"'{first}' and '{level}' are separate levels of '{expression.text}'. If they"
                    " are one value, use one spelling."
                )
                break
    return warnings


def _pool_column(name: str, sources: Sequence[CompleteRows]) -> Column:
    """Concatenate the column `name` of `sources`, or raise `InputError` if their codings differ."""
    columns = [rows.columns[name] for rows in sources]
    if len(columns) == 1:
        return columns[0]
    source_by_kind = {rows.columns[name].kind: rows.raw_table.source for rows in sources}
    kind = next(kind for kind in ("text", "code", "boolean", "number") if kind in source_by_kind)
    number_error = next((column.number_error for column in columns if column.numbers is None), "")
    for column, rows in zip(columns, sources, strict=True):
        if column.kind == "number" and (
            (kind == "text" and column.labels is None)
            or (kind == "boolean" and not np.isin(column.get_numbers(), (0, 1)).all())
        ):
            raise InputError(
                f"The column '{name}' holds text in {source_by_kind[kind]}, but numbers in"
                f" {rows.raw_table.source}. Use the same coding in both. {number_error}".strip()
            )
    has_labels = any(column.labels is not None for column in columns)
    return Column(
        kind,
        np.concatenate([column.is_missing for column in columns]),
        None if number_error else np.concatenate([column.get_numbers() for column in columns]),
        np.concatenate([column.get_labels() for column in columns]) if has_labels else None,
        [category for column in columns for category in column.categories],
        number_error,
    )


def _list_levels(factor: Expression, column: Column) -> list[str]:
    """Return the distinct values of `column`: first its categories, then the others, sorted."""
    labels, first_indices = np.unique(column.get_labels(), return_index=True)
    if len(labels) > MAX_COEFFICIENTS:
        raise InputError(
            f"'{factor.text}' has {len(labels):,} distinct values, and a formula may have at most"
            f" {MAX_COEFFICIENTS} coefficients. Remove the term, or group its values."
        )
    levels: list[str] = labels.tolist()
    if column.kind == "text":
        ordered_levels = [*filter(set(levels).__contains__, column.categories), *levels]
        return list(dict.fromkeys(ordered_levels))
    pairs = sorted(zip(column.get_numbers()[first_indices].tolist(), levels, strict=True))
    label_by_value = dict(pairs)
    if column.kind == "boolean":
        return list(label_by_value.values())
    if len(label_by_value) < len(levels):
        return [label for _, label in pairs]
    return list(map(format_cell, label_by_value))
