"""Prove that prior statements multiply to a joint density: each element once, and no cycle."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlstan.learners.base import ResolvedLearner
from mlstan.linkage.trace import PendingValue, PriorExecution, PriorTrace, evaluate_trace
from mlstan.stan.analysis import ProgramAnalysis
from mlstan.stan.distributions import UNIVARIATE_DISTRIBUTIONS
from mlstan.stan.evaluation import try_evaluate
from mlstan.stan.shapes import ELEMENTWISE_FUNCTIONS, iter_nestings, list_indices
from mlstan.stan.syntax import Expr, walk_statements
from mlstan.utils.types import IntArray

type Element = tuple[str, int]
"""A parameter and a storage position."""


def count_prior_statements(learner: ResolvedLearner, name: str) -> IntArray | None:
    """Return how many priors each element of the parameter `name` has, or None if it is unknown."""
    analysis, size = learner.analysis, learner.get_positions(name).size
    if trace := evaluate_trace(learner, [name]):
        return count_executions(learner, trace, name)
    # The data does not show the iterations, but the indices may show that none is repeated.
    nestings = dict(iter_nestings(analysis.body))
    prior, *other_priors = analysis.list_priors(name)
    has_simple_indices = all(
        index.kind == "range" or analysis.shapes.is_scalar(index)
        for index in list_indices(prior.variate)
    )
    is_distinct = has_simple_indices and nestings[prior.statement].selects_distinct_elements(
        prior.variate
    )
    return np.ones(size, int) if is_distinct and not other_priors else None


def count_executions(learner: ResolvedLearner, trace: PriorTrace, name: str) -> IntArray:
    """Return how many times `trace` gives a prior to each element of the parameter `name`."""
    counts = np.zeros(learner.get_positions(name).size, int)
    for execution in trace.executions:
        if execution.prior.parameter == name:
            np.add.at(
                counts, execution.positions.ravel(), _count_repeats(learner.analysis, execution)
            )
    return counts


def _count_repeats(analysis: ProgramAnalysis, execution: PriorExecution) -> int:
    """Return how often Stan repeats a scalar variate, with 2 for a container of unknown size."""
    if execution.positions.ndim or execution.prior.family not in UNIVARIATE_DISTRIBUTIONS:
        return 1
    sizes = (
        1 + analysis.shapes.is_container(expr) if isinstance(arg, PendingValue) else arg[0].size
        for expr, arg in zip(execution.prior.args, execution.args, strict=True)
    )
    return max(sizes, default=1)


def find_ancestors(analysis: ProgramAnalysis, names: Iterable[str]) -> set[str]:
    """Return the parameters that the priors and bounds of `names` depend on, transitively."""
    ancestors: set[str] = set()
    stack = list(names)
    while stack:
        hyperparameters = analysis.find_hyperparameters(stack.pop())
        stack += hyperparameters - ancestors
        ancestors |= hyperparameters
    return ancestors


def find_cyclic_parameters(learner: ResolvedLearner, names: Iterable[str]) -> list[str]:
    """Return those of `names` for which an element's prior may depend on that element itself."""
    analysis = learner.analysis
    recursive_names = [name for name in names if name in find_ancestors(analysis, [name])]
    if not recursive_names:
        return []
    ancestors = find_ancestors(analysis, recursive_names)
    traced_names = [name for name in ancestors if name in find_ancestors(analysis, [name])]
    trace = evaluate_trace(learner, traced_names) if learner.has_all_shapes else None
    if trace is None:
        return recursive_names
    references = _ElementReferences(learner, traced_names)
    sorter = TopologicalSorter[Element]()
    for execution in trace.executions:
        prior, positions = execution.prior, execution.positions
        declared_type = analysis.parameters[prior.parameter].type
        bounds = filter(None, (declared_type.lower, declared_type.upper))
        for expr in (*prior.args, *prior.truncation, *bounds):
            parents = references.find_elements(expr, execution.variables)
            if prior.family not in UNIVARIATE_DISTRIBUTIONS or parents.shape != positions.shape:
                parents = _merge_elements(parents)
            for position, elements in np.broadcast(positions, parents):
                sorter.add((prior.parameter, int(position)), *elements)
    try:
        sorter.prepare()
    except CycleError:
        return recursive_names
    return []


class _ElementReferences:
    """Finds the elements of the parameters `names` of `learner` that an expression reads."""

    def __init__(self, learner: ResolvedLearner, names: Collection[str]) -> None:
        self._analysis = learner.analysis
        self._positions = {name: learner.get_positions(name) for name in names}
        writers = [each for each in walk_statements(self._analysis.body) if each.exprs]
        write_counts = Counter(name for writer in writers for name in writer.assigned_names)
        self._initialisers = {
            writer.name: writer.exprs[0]
            for writer in writers
            if writer.kind == "declare" and write_counts[writer.name] == 1
        }

    def find_elements(self, expr: Expr, variables: Mapping[str, Any]) -> NDArray[Any]:
        """Return a set of elements for each element of `expr`, or one set for all of them."""
        names = self._analysis.find_parameters((expr,)) & self._positions.keys()
        root = expr
        while root.kind == "index":
            root = root.args[0]
        if names and root.text in self._positions:
            selected = try_evaluate(expr, {**variables, root.text: self._positions[root.text]})
            if selected is not None:
                to_set = np.frompyfunc(lambda position: frozenset([(root.text, position)]), 1, 1)
                return np.asarray(to_set(selected))
        elif names and expr.kind == "name" and expr.text in self._initialisers:
            return self.find_elements(self._initialisers[expr.text], variables)
        elif names and expr.args and root is expr:
            operands = [self.find_elements(arg, variables) for arg in expr.args]
            shapes = {operand.shape for operand in operands} - {()}
            if not self._is_elementwise(expr) or len(shapes) > 1:
                operands = list(map(_merge_elements, operands))
            return np.asarray(np.bitwise_or.reduce(np.array(np.broadcast_arrays(*operands))))
        return np.asarray(
            frozenset(
                (name, position) for name in names for position in range(self._positions[name].size)
            )
        )

    def _is_elementwise(self, expr: Expr) -> bool:
        if expr.text in ("*", "/"):
            return any(map(self._analysis.shapes.is_scalar, expr.args[expr.text == "/" :]))
        return expr.kind == "paren" or expr.text in ("+", "-", ".*", "./", *ELEMENTWISE_FUNCTIONS)


def _merge_elements(elements: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(frozenset().union(*elements.ravel()))
