"""Check the ranges that a learner's program requires of its parameters and its data."""

import math
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from mlstan.learners.base import ResolvedLearner
from mlstan.stan.contributions import Contribution
from mlstan.stan.dataflow import get_distribution_name
from mlstan.stan.distributions import (
    UNIVARIATE_DISTRIBUTIONS,
    find_argument_error,
    get_support,
    list_argument_ranges,
)
from mlstan.stan.evaluation import evaluate_constants, try_evaluate
from mlstan.stan.inlining import LOOP_OPERATOR, Context, Effect
from mlstan.stan.intervals import NON_NEGATIVE, TINY, UNBOUNDED, UNIT, Range, RangeAnalysis
from mlstan.stan.link_prior import LinkPrior
from mlstan.stan.printer import quote_statement
from mlstan.stan.random_values import draw_value
from mlstan.stan.syntax import Expr, Statement

# A normal prior has less than 1e-6 of its mass beyond this many sds.
_NORMAL_SD_COUNT = 5
_COUNTEREXAMPLE_COUNT = 40
_COUNTEREXAMPLE_SCALE = 4
_ROUNDING_TOLERANCE = 1e-8
_TYPE_RANGES = frozendict(
    dict.fromkeys(["simplex", "row_stochastic_matrix", "column_stochastic_matrix"], UNIT)
    | dict.fromkeys(["corr_matrix", "cholesky_factor_corr", "unit_vector"], Range(-1, 1))
    | {"positive_ordered": NON_NEGATIVE}
)


class Supports:
    """The ranges in the program of `learner`.

    `link_priors` has an entry for each parameter whose prior a link replaces. The entry is None
    if the link selects only some of its elements.
    """

    def __init__(
        self, learner: ResolvedLearner, link_priors: Mapping[str, LinkPrior | None]
    ) -> None:
        self._learner, self._analysis = learner, learner.analysis
        self._link_priors = link_priors

    def is_reachable(self, context: Context) -> bool:
        """Return whether the data and the parameters' ranges let a statement in `context` run."""
        return context == Context() or self._range_analysis.is_reachable(context)

    def is_zero(self, expr: Expr) -> bool:
        """Return whether the data makes `expr` zero."""
        value = try_evaluate(expr, self._learner.known_values)
        return value is not None and not value.any()

    def may_truncate(self, effect: Effect) -> bool:
        """Return whether the `reject` or the constraint in `effect` may exclude some values."""
        if effect.kind == "reject":
            return self.is_reachable(effect.context)
        declared_type, find_range = effect.statement.type, self._range_analysis.find_range
        if declared_type.is_structured or declared_type.members:
            definitions = self._analysis.inlined.definitions.get(effect.expr.text, ())
            is_softmax = all(definition.value.text == "softmax" for definition in definitions)
            return not (declared_type.name == "simplex" and is_softmax)
        lower = find_range(declared_type.lower).upper if declared_type.lower else -math.inf
        upper = find_range(declared_type.upper).lower if declared_type.upper else math.inf
        return not Range(lower, upper).contains(find_range(effect.expr))

    def has_counterexample(self, constraint: Effect) -> bool:
        """Return whether a random point violates `constraint`, evaluating without compilation."""
        declaration, rng = constraint.statement, np.random.default_rng(0)
        for _ in range(_COUNTEREXAMPLE_COUNT):
            values = evaluate_constants(
                self._analysis.program.transformed_parameters,
                self.draw_values(rng, _COUNTEREXAMPLE_SCALE),
            )
            if (value := values.get(declaration.name)) is None:
                return False
            margins = [np.diff(value)] if declaration.type.name.endswith("ordered") else []
            for bound, sign in ((declaration.type.lower, 1), (declaration.type.upper, -1)):
                if bound and (limit := try_evaluate(bound, values)) is not None:
                    margins.append(sign * (value - limit))
            if any(np.any(margin < -_ROUNDING_TOLERANCE) for margin in margins):
                return True
        return False

    def draw_values(
        self, rng: np.random.Generator, scale: float, fixed_values: Mapping[str, Any] = frozendict()
    ) -> dict[str, Any]:
        """Return the data, with a random valid value for each parameter not in `fixed_values`.

        The unconstrained values are within `scale` of 0. A parameter whose shape is not known is
        omitted.
        """
        values = self._learner.known_values | dict(fixed_values)
        for name, declaration in self._analysis.parameters.items():
            if name in values or name not in self._learner.shapes:
                continue
            declared_type = declaration.type
            lower, upper = map(np.asarray, self._parameter_ranges[name])
            if (
                declared_type.lower
                and (limit := try_evaluate(declared_type.lower, values)) is not None
            ):
                lower = np.maximum(lower, limit)
            if (
                declared_type.upper
                and (limit := try_evaluate(declared_type.upper, values)) is not None
            ):
                upper = np.minimum(upper, limit)
            values[name] = draw_value(
                declared_type, self._learner.shapes[name], (lower, upper), rng, scale
            )
        return values

    def iter_argument_errors(self) -> Iterator[str]:
        """Yield an error for each distribution with an argument outside its range."""
        values = self._learner.known_values
        for statement, context, call in self._iter_densities():
            is_certain = all(np.all(try_evaluate(each, values)) for each in context.conditions)
            if is_certain and self.is_reachable(context):
                args = [try_evaluate(self._vectorise_loops(arg), values) for arg in call.args[1:]]
                if error := find_argument_error(get_distribution_name(call.text), args):
                    yield f"in {quote_statement(statement)}, {error}. Correct it or the data."

    def iter_implicit_truncation_errors(self, names: Collection[str]) -> Iterator[str]:
        """Yield an error for each of `names` whose range a distribution restricts."""
        for statement, context, call in self._iter_densities():
            for position, lower, upper, description in list_argument_ranges(
                get_distribution_name(call.text)
            ):
                variable = call.args[position + 1]
                while variable.kind in ("index", "paren"):
                    variable = variable.args[0]
                name = variable.text
                if name not in names or self._analysis.parameters[name].type.base == "matrix":
                    continue
                is_valid = Range(lower, upper).contains(self._parameter_ranges[name])
                is_whole = variable == call.args[position + 1] or not self._has_element_ranges(name)
                if not is_valid and is_whole and self.is_reachable(context):
                    bounds = "<lower=0, upper=1>" if upper == 1 else "<lower=0>"
                    yield (
                        f"{quote_statement(statement)} rejects '{name}' unless it is {description},"
                        f" which truncates its prior. Declare '{name}' with {bounds}."
                    )

    def _has_element_ranges(self, name: str) -> bool:
        """Return whether the elements of `name` may have different ranges."""
        declared_type, analysis = self._analysis.parameters[name].type, self._analysis
        return len(analysis.list_priors(name)) > 1 or not all(
            map(analysis.shapes.is_scalar, declared_type.constraints.values())
        )

    def _iter_densities(self) -> Iterator[tuple[Statement, Context, Expr]]:
        """Yield each call of a built-in density that is a prior statement or a contribution."""
        analysis = self._analysis
        priors = [
            effect
            for effect in analysis.inlined.effects
            if (prior := analysis.priors.get(effect.statement))
            and effect.kind == "prior"
            and prior.parameter not in self._link_priors
        ]
        parts: list[Effect | Contribution] = [*priors, *analysis.contributions]
        for part in parts:
            if part.expr.is_call and analysis.inlined.get_density_call(part.expr):
                yield part.statement, part.context, part.expr

    def _vectorise_loops(self, expr: Expr) -> Expr:
        """Return `expr`, with the range of a loop in place of its variable if that is an index."""
        if expr.kind != "index":
            return expr
        definitions = self._analysis.inlined.definitions
        indices = [
            definition.value
            if (definition := next(iter(definitions.get(index.text, ())), None))
            and definition.operator == LOOP_OPERATOR
            else index
            for index in expr.args[1:]
        ]
        is_diagonal = len(set(expr.args[1:])) < len(indices)
        return expr if is_diagonal else Expr("index", "", (expr.args[0], *indices))

    @cached_property
    def _range_analysis(self) -> RangeAnalysis:
        return self._create_range_analysis(self._parameter_ranges)

    def _create_range_analysis(self, parameter_ranges: Mapping[str, Range]) -> RangeAnalysis:
        analysis, values = self._analysis, self._learner.known_values
        return RangeAnalysis(analysis.inlined, values, parameter_ranges, analysis.shapes.is_scalar)

    @cached_property
    def _parameter_ranges(self) -> dict[str, Range]:
        """The open interval that holds each parameter's prior mass, within its constraints."""
        ranges = dict.fromkeys(self._analysis.parameters, UNBOUNDED)
        for name, declaration in self._analysis.parameters.items():
            lower, upper = _TYPE_RANGES.get(declaration.type.name, UNBOUNDED)
            if declaration.type.lower:
                lower = self._create_range_analysis(ranges).find_range(declaration.type.lower).lower
            if declaration.type.upper:
                upper = self._create_range_analysis(ranges).find_range(declaration.type.upper).upper
            support = self._find_prior_support(name)
            if max(lower, support.lower) < min(upper, support.upper):
                lower, upper = max(lower, support.lower), min(upper, support.upper)
            ranges[name] = Range(
                max(math.nextafter(lower, math.inf), lower + TINY) if lower > -math.inf else lower,
                min(math.nextafter(upper, -math.inf), upper - TINY) if upper < math.inf else upper,
            )
        return ranges

    def _find_prior_support(self, name: str) -> Range:
        """Return an interval that holds all but a negligible part of the prior of `name`."""
        if name in self._link_priors:
            if (link_prior := self._link_priors[name]) is None:
                return UNBOUNDED
            return _enclose_distribution(link_prior.family, link_prior.args, link_prior.truncation)
        priors, values = self._analysis.list_priors(name), self._learner.known_values
        if len(priors) != 1:
            return UNBOUNDED
        endpoints = (try_evaluate(endpoint, values) for endpoint in priors[0].truncation)
        lower, upper = (
            default if endpoint is None else float(endpoint)
            for endpoint, default in zip(endpoints, UNBOUNDED, strict=True)
        )
        args = [try_evaluate(arg, values) for arg in priors[0].args]
        return _enclose_distribution(priors[0].family, args, (lower, upper))


def _enclose_distribution(family: str, args: Any, truncation: tuple[float, float]) -> Range:
    """Return an interval for `family(args) T[truncation]`. An unknown argument is None."""
    lower, upper = UNBOUNDED
    is_known = all(arg is not None and arg.size for arg in args)
    if family in ("normal", "std_normal") and is_known and truncation == UNBOUNDED:
        mean, sd = args or (0, 1)
        lower, upper = (
            np.min(mean) - _NORMAL_SD_COUNT * np.max(sd),
            np.max(mean) + _NORMAL_SD_COUNT * np.max(sd),
        )
    elif family in UNIVARIATE_DISTRIBUTIONS:
        support: Any = get_support(family, tuple(args if is_known else UNBOUNDED))
        lower, upper = np.min(support[0]), np.max(support[1])
    return Range(max(float(lower), truncation[0]), min(float(upper), truncation[1]))
