"""Prove that the mass of a private prior does not depend on the values of its arguments."""

import numpy as np

from mlstan.learners.base import ResolvedLearner
from mlstan.linkage.trace import (
    PendingValue,
    TraceColumn,
    evaluate_column,
    evaluate_interval,
    get_column_value,
)
from mlstan.stan.distributions import (
    MULTIVARIATE_DISTRIBUTIONS,
    Interval,
    SymbolicValue,
    canonicalise_distribution,
    compute_iid_log_mass,
    compute_log_mass,
)
from mlstan.stan.prior_extraction import PriorStatement
from mlstan.stan.syntax import Expr, Type


def has_constant_mass(learner: ResolvedLearner, prior: PriorStatement, declared_type: Type) -> bool:
    """Return whether the mass of the built-in `prior` over `declared_type` is a constant."""
    analysis, variables = learner.analysis, learner.known_values
    if distribution := MULTIVARIATE_DISTRIBUTIONS.get(prior.family):
        type_name = declared_type.name if declared_type.is_structured else "vector"
        return distribution.support_type == type_name and not declared_type.is_bounded

    def to_symbol(column: TraceColumn, expr: Expr | None) -> SymbolicValue:
        # A container whose elements differ is represented by its expression.
        if isinstance(column, PendingValue) or np.unique(column).size == 1:
            return get_column_value(column)
        return expr

    def to_interval(endpoints: tuple[Expr | None, ...]) -> Interval:
        columns = evaluate_interval(endpoints, analysis, variables)
        lower, upper = map(to_symbol, columns, endpoints, strict=True)
        return lower, upper

    args = tuple(to_symbol(evaluate_column(arg, analysis, variables), arg) for arg in prior.args)
    family, args = canonicalise_distribution(prior.family, args)
    truncation = to_interval(prior.truncation)
    if not declared_type.is_structured:
        bounds = to_interval((declared_type.lower, declared_type.upper))
        return compute_log_mass(family, args, truncation, bounds) is not None
    is_iid = prior.variate.kind == "name" and all(map(analysis.shapes.is_scalar, prior.args))
    # Whether a closed form exists does not depend on the size, so any size will do.
    return (
        is_iid and compute_iid_log_mass(declared_type.name, 2, family, args, truncation) is not None
    )
