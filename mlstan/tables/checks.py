"""Checks of a study's columns against their uses. They do not apply to new rows."""

import ast
import re
from collections.abc import Mapping, Sequence

from mlstan.exceptions import InputError
from mlstan.tables.columns import (
    DEFAULT_MISSING_CODES,
    NUMERIC_PREFIX_PATTERN,
    Column,
    find_near_duplicates,
    parse_number,
)
from mlstan.tables.comparisons import DATE_PATTERN, ORDER_OPERATORS, compare_values
from mlstan.tables.expression import Expression, list_text_constants
from mlstan.utils.messages import format_suggestion

_POSSIBLY_MISSING_PATTERN = re.compile(
    r"(?i)[-?*_.\u2013\u2014]+|\W*(missing|unknown|blank|no data|not (available|known|recorded))\W*"
)


def check_implicit_factor(name: str, column: Column) -> None:
    """Raise `InputError` if a column of text, which is a term without `C`, may not be a factor."""
    if column.kind != "text" or column.categories:
        return
    levels = sorted(_collect_levels(column))
    if any(map(NUMERIC_PREFIX_PATTERN.match, levels)):
        raise InputError(column.number_error)
    if duplicates := find_near_duplicates(levels):
        raise InputError(
            f"The column '{name}' has both {duplicates[0]!r} and {duplicates[1]!r}. Use one"
            " spelling, or put the column in C() if they are different categories."
        )
    if _POSSIBLY_MISSING_PATTERN.fullmatch(levels[0]):
        raise InputError(
            f"'{levels[0]}' would be the reference level of the column '{name}'. If it is a missing"
            f' value, add missing = {{ "{name}" = "{levels[0]}" }}. Otherwise write C({name}).'
        )


def check_comparisons(
    expression: Expression,
    columns: Mapping[str, Column],
    study_columns: Sequence[Mapping[str, Column]],
    missing_codes: Mapping[str, Sequence[object]],
) -> None:
    """Raise `InputError` if `expression` orders text, or compares with a level that no row has.

    `columns` and `missing_codes` are those of its table, and `study_columns` those of all tables.
    """
    for operation, operands in expression.comparisons:
        names = [node.id for node in operands if isinstance(node, ast.Name) and node.id in columns]
        constants = [
            text
            for node in operands
            if isinstance(node, ast.Constant | ast.List | ast.Tuple)
            for text in list_text_constants(node)
        ]
        if not names or any(map(DATE_PATTERN.match, constants)):
            continue
        name = names[0]
        if not isinstance(operation, ORDER_OPERATORS):
            same_columns = [table[name] for table in study_columns if name in table]
            codes = DEFAULT_MISSING_CODES.union(map(str, missing_codes.get(name, ())))
            for text in sorted(set(constants) - codes):
                _check_level(expression, name, text, same_columns)
        elif columns[name].kind == "text" and (constants or len(names) > 1):
            levels = _collect_levels(columns[name])
            if not any(map(DATE_PATTERN.match, levels)):
                raise InputError(
                    f"'{expression.text}' would order the text in '{name}' alphabetically. Write"
                    " dates as 2020-01-31, and state the order of levels, as in"
                    f" C({name}, levels=['low', 'medium', 'high']) >= 'medium'."
                )


def _check_level(expression: Expression, name: str, text: str, columns: Sequence[Column]) -> None:
    for column in columns:
        is_boolean_value = column.kind == "boolean" and parse_number(text) in (0, 1)
        if is_boolean_value or text in column.categories:
            return
        if compare_values(ast.Eq(), column.select_rows(~column.is_missing), text).any():
            return
    if levels := sorted(set().union(*map(_collect_levels, columns))):
        raise InputError(
            f"In '{expression.text}', no row has '{text}' in the column '{name}'."
            f" {format_suggestion(text, levels)} If that level is valid, compare"
            f" C({name}, levels=[...]), with all its levels."
        )


def _collect_levels(column: Column) -> set[str]:
    return set(column.get_labels()[~column.is_missing].tolist())
