"""Constructors of syntax-tree expressions, and formatters of Stan literals.

Generated expressions are built as trees and written by `mlstan.stan.printer.Printer`.
"""

import math
from collections.abc import Sequence

import numpy as np

from mlstan.stan.syntax import Expr
from mlstan.utils.types import FloatArray

NOT_A_NUMBER = Expr("call", "not_a_number")

# Stan reads a literal without a decimal point or an exponent as a 32-bit integer.
_MAX_INTEGER_LITERAL = 1e9


def build_verbatim(text: str | int) -> Expr:
    """Return an expression that prints as `text`, and that a printer does not rename."""
    return Expr("string", str(text))


def build_call(function_name: str, *arguments: Expr) -> Expr:
    """Return the call of `function_name` with `arguments`."""
    return Expr("call", function_name, arguments)


def build_infix(left: Expr, operator: str, right: Expr) -> Expr:
    """Return the binary operation `left operator right`, without parentheses."""
    return Expr("infix", operator, (left, right))


def build_index(container: Expr, *indices: Expr) -> Expr:
    """Return `container` indexed by `indices`, or `container` itself if there are none."""
    return Expr("index", "", (container, *indices)) if indices else container


def parenthesise_expression(expression: Expr) -> Expr:
    """Return `expression` in parentheses."""
    return Expr("paren", "", (expression,))


def build_vector(elements: Sequence[Expr]) -> Expr:
    """Return the column vector of `elements`."""
    return Expr("transpose", "", (Expr("row", "", tuple(elements)),))


def build_index_array(indices: Sequence[int]) -> Expr:
    """Return the one-based Stan array of the zero-based `indices`."""
    return Expr("array", "", tuple(build_verbatim(index + 1) for index in indices))


def build_multi_index(indices: Sequence[int]) -> Expr:
    """Return the one-based Stan index of the zero-based `indices`, as a range if consecutive."""
    first, last = indices[0], indices[-1]
    if list(indices) == list(range(first, last + 1)):
        return Expr("range", "", (build_verbatim(first + 1), build_verbatim(last + 1)))
    return build_index_array(indices)


def format_number(value: float) -> str:
    """Return the Stan literal of `value`, which may be infinite."""
    if math.isinf(value):
        return "positive_infinity()" if value > 0 else "negative_infinity()"
    if abs(value) < _MAX_INTEGER_LITERAL:
        return repr(value).removesuffix(".0")
    return f"{value:.17e}"


def format_array(array: FloatArray) -> str:
    """Return the literal of a real, a vector or a matrix, by the dimensions of `array`."""
    return _format_rows(array) + ("'" if array.ndim == 1 else "")


def format_vectorised_argument(values: Sequence[float]) -> str:
    """Return a real literal if all `values` are equal, and otherwise a vector literal."""
    return format_number(values[0]) if len(set(values)) == 1 else format_array(np.array(values))


def _format_rows(array: FloatArray) -> str:
    if array.ndim == 0:
        return format_number(float(array))
    return f"[{', '.join(map(_format_rows, array))}]"
