"""Bound the values of the expressions of an inlined program by interval arithmetic.

An interval covers every element of a container. A condition has an interval within [0, 1].
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mlstan.stan.dataflow import SIZE_FUNCTIONS
from mlstan.stan.evaluation import try_evaluate
from mlstan.stan.inlining import Context, InlinedProgram
from mlstan.stan.syntax import Expr


class Range(NamedTuple):
    """A closed interval."""

    lower: float
    upper: float

    def contains(self, other: Range) -> bool:
        """Return whether `other` is a subset of this interval."""
        return self.lower <= other.lower and other.upper <= self.upper


# Stands for the open end of an interval at 0. Products of a few such values do not underflow.
TINY = 1e-30
UNBOUNDED = Range(-math.inf, math.inf)
NON_NEGATIVE = Range(0, math.inf)
UNIT = Range(0, 1)
_POSITIVE = Range(TINY, math.inf)
_OPEN_UNIT = Range(TINY, math.nextafter(1, 0))
_FALSE, _TRUE = Range(0, 0), Range(1, 1)

# `is_nan` and `is_inf` guard against rounding, which removes no mass from a prior.
_FUNCTION_RANGES: Mapping[str, Range] = frozendict(
    dict.fromkeys(["inv_logit", "Phi", "Phi_approx", "inv_cloglog", "softmax"], _OPEN_UNIT)
    | dict.fromkeys(["log1p_exp", "cosh", "dot_self", "norm2", "sd", "hypot"], _POSITIVE)
    | dict.fromkeys(["variance", "rows_dot_self", "fdim", *SIZE_FUNCTIONS], NON_NEGATIVE)
    | dict.fromkeys(["log_inv_logit", "log1m_inv_logit", "log_softmax"], Range(-math.inf, 0))
    | dict.fromkeys(["sin", "cos", "tanh", "erf"], Range(-1, 1))
    | dict.fromkeys(["is_nan", "is_inf"], _FALSE)
)
_INCREASING_FUNCTIONS: Mapping[str, Callable[[Any], Any]] = frozendict(
    exp=lambda x: np.maximum(np.exp(x), TINY),
    expm1=np.expm1,
    log=lambda x: np.log(np.maximum(x, 0)),
    log1p=lambda x: np.log1p(np.maximum(x, -1)),
    sqrt=lambda x: np.sqrt(np.maximum(x, 0)),
)
# Each element of the result is an element of the first argument, or lies between two of them.
_SELECTING_FUNCTIONS = frozenset({
    "block", "col", "diagonal", "head", "mean", "rep_array", "rep_matrix", "rep_row_vector",
    "rep_vector", "reverse", "row", "segment", "sort_asc", "sort_desc", "sub_col", "sub_row",
    "tail", "to_array_1d", "to_matrix", "to_row_vector", "to_vector",
})  # fmt: skip
_COMBINING_FUNCTIONS = frozenset({"append_array", "append_col", "append_row", "max", "min"})


class RangeAnalysis:
    """The ranges in `inlined`, given the `values` of its data and its `parameter_ranges`.

    `is_scalar` tells whether an expression is certain to be a scalar.
    """

    def __init__(
        self,
        inlined: InlinedProgram,
        values: Mapping[str, Any],
        parameter_ranges: Mapping[str, Range],
        is_scalar: Callable[[Expr], bool],
    ) -> None:
        self._inlined, self._values, self._is_scalar = inlined, values, is_scalar
        self._parameter_names = parameter_ranges.keys()
        self._ranges = dict(parameter_ranges)

    def is_reachable(self, context: Context) -> bool:
        """Return whether a statement in `context` may execute."""
        loop_ends = (
            map(self.find_range, loop.args) for loop in context.loops if loop.kind == "range"
        )
        return all(start.lower <= stop.upper for start, stop in loop_ends) and all(
            self.find_range(condition) != _FALSE for condition in context.conditions
        )

    def find_range(self, expr: Expr) -> Range:
        """Return an interval that contains every value of `expr`."""
        if (value := try_evaluate(expr, self._values)) is not None:
            return _enclose(value.ravel() if value.size else [0])
        if expr.kind == "name":
            return self._find_variable_range(expr.text)
        args = [self.find_range(arg) for arg in expr.args]
        with np.errstate(all="ignore"):
            match expr.kind:
                case "index" | "paren" | "transpose" | "member":
                    return args[0]
                case "row" | "array" | "range":
                    return _merge_ranges(args)
                case "ternary":
                    return _merge_ranges(args[1:])
                case "prefix" if expr.text == "!":
                    return _negate_condition(args[0])
                case "prefix":
                    return _apply_operator(expr.text, _FALSE, args[0])
                case "infix":
                    return self._find_operation_range(expr, *args)
                case "call" | "conditional_call":
                    return _apply_function(expr.text, args)
        return UNBOUNDED

    def _find_operation_range(self, expr: Expr, left: Range, right: Range) -> Range:
        if expr.text in ("*", ".*") and expr.args[0] == expr.args[1] and self._is_scalar(expr):
            return _raise_to_power(left, Range(2, 2))
        if expr.text in ("==", "!=") and any(
            arg.text in self._parameter_names for arg in expr.args
        ):
            return _FALSE if expr.text == "==" else _TRUE
        result = _apply_operator(expr.text, left, right)
        if expr.text in ("*", "/") and not self._is_scalar(expr.args[1]):
            if expr.text == "/":
                return UNBOUNDED
            if not self._is_scalar(expr.args[0]):
                return _apply_function("sum", [result])
        return result

    def _find_variable_range(self, name: str) -> Range:
        """Return the first of several ranges that all definitions of `name` preserve."""
        if name not in self._ranges:
            known_ranges = self._ranges
            for hypothesis in (UNIT, NON_NEGATIVE, UNBOUNDED):
                self._ranges = known_ranges | {name: hypothesis}
                result = _merge_ranges(self._list_definition_ranges(name, hypothesis))
                if hypothesis.contains(result):
                    break
                # The ranges that were derived from the refuted hypothesis are discarded.
                if not self._is_recursive(name):
                    break
            self._ranges[name] = result
        return self._ranges[name]

    def _list_definition_ranges(self, name: str, current: Range) -> list[Range]:
        return [
            self.find_range(definition.value)
            if definition.operator in ("=", "in")
            else _apply_operator(
                definition.operator[:-1], current, self.find_range(definition.value)
            )
            for definition in self._inlined.definitions.get(name, ())
            if self.is_reachable(definition.context)
        ]

    def _is_recursive(self, name: str) -> bool:
        definitions = self._inlined.definitions
        stack, visited_names = [name], set[str]()
        while stack:
            for definition in definitions.get(stack.pop(), ()):
                names = definition.value.names.union(
                    *(each.names for each in definition.context.conditions)
                )
                stack += names - visited_names
                visited_names |= names
        updates = (each.operator not in ("=", "in") for each in definitions.get(name, ()))
        return name in visited_names or any(updates)


def _enclose(values: Iterable[Any]) -> Range:
    array = np.array(list(values), dtype=float)
    return UNBOUNDED if np.isnan(array).any() else Range(float(array.min()), float(array.max()))


def _merge_ranges(ranges: list[Range]) -> Range:
    return _enclose([*each for each in ranges]) if ranges else UNBOUNDED


def _negate_condition(condition: Range) -> Range:
    if condition == _FALSE:
        return _TRUE
    return UNIT if condition.contains(_FALSE) else _FALSE


def _apply_operator(symbol: str, left: Range, right: Range) -> Range:
    match symbol:
        case "+":
            return _enclose([left.lower + right.lower, left.upper + right.upper])
        case "-":
            return _enclose([left.lower - right.upper, left.upper - right.lower])
        case "*" | ".*":
            return _enclose(a * b if a and b else 0 for a in left for b in right)
        case "/" | "./":
            return _apply_operator("*", left, _raise_to_power(right, Range(-1, -1)))
        case "^" | ".^":
            return _raise_to_power(left, right)
        case "<":
            return Range(float(left.upper < right.lower), float(left.lower < right.upper))
        case ">":
            return _apply_operator("<", right, left)
        case "<=" | ">=":
            return _negate_condition(_apply_operator(">" if symbol == "<=" else "<", left, right))
        case "==":
            return _apply_operator(
                "&&", *(_apply_operator(each, left, right) for each in ("<=", ">="))
            )
        case "!=":
            return _negate_condition(_apply_operator("==", left, right))
        case "&&" | "||":
            select = min if symbol == "&&" else max
            first, second = (_negate_condition(_negate_condition(each)) for each in (left, right))
            return Range(select(first.lower, second.lower), select(first.upper, second.upper))
    return UNBOUNDED


def _raise_to_power(base: Range, exponent: Range) -> Range:
    if exponent.lower == exponent.upper and exponent.lower % 2 == 0:
        base = _apply_function("abs", [base])
    if base.lower < 0:
        return UNBOUNDED
    powers = (np.power(float(a), float(b)) for a in base for b in exponent)
    return _enclose(max(power, TINY if base.lower else 0) for power in powers)


def _apply_function(name: str, args: list[Range]) -> Range:
    if name in _FUNCTION_RANGES:
        return _FUNCTION_RANGES[name]
    if name in _INCREASING_FUNCTIONS:
        return _enclose(map(_INCREASING_FUNCTIONS[name], args[0]))
    if name in _SELECTING_FUNCTIONS:
        return args[0]
    if name in _COMBINING_FUNCTIONS:
        return _merge_ranges(args)
    exponents = {"square": 2, "inv": -1, "inv_sqrt": -0.5, "inv_square": -2}
    match name, args:
        case "abs", [(lower, upper)]:
            return Range(max(lower, -upper, 0), max(-lower, upper))
        case _, [base] if name in exponents:
            return _raise_to_power(base, Range(exponents[name], exponents[name]))
        case "pow", [base, exponent]:
            return _raise_to_power(base, exponent)
        case "fmax" | "fmin", [left, right]:
            select = max if name == "fmax" else min
            return Range(select(left.lower, right.lower), select(left.upper, right.upper))
        case "sum" | "cumulative_sum", [(lower, upper)]:
            return Range(-math.inf if lower < 0 else 0, math.inf if upper > 0 else 0)
        case "prod", [factor] if factor.lower >= 0:
            return UNIT if factor.upper <= 1 else NON_NEGATIVE
    return UNIT if name.endswith("_cdf") else UNBOUNDED
