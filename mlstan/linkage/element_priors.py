"""The priors of single elements, in a canonical form that can be compared between learners."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mlstan.exceptions import InputError
from mlstan.learners.base import ResolvedLearner
from mlstan.linkage.factorisation import find_cyclic_parameters
from mlstan.linkage.sharing import PRIVATE
from mlstan.linkage.trace import (
    PendingValue,
    PriorExecution,
    PriorTrace,
    TraceColumn,
    get_column_value,
)
from mlstan.stan.analysis import ProgramAnalysis
from mlstan.stan.distributions import (
    FLAT,
    MULTIVARIATE_DISTRIBUTIONS,
    REAL_LINE,
    UNIVARIATE_DISTRIBUTIONS,
    Interval,
    SymbolicValue,
    canonicalise_distribution,
    compute_flat_log_mass,
    compute_iid_log_mass,
    compute_log_mass,
    find_argument_error,
    get_support,
    intersect_intervals,
)
from mlstan.stan.link_prior import LinkPrior
from mlstan.stan.printer import DEFAULT_PRINTER, quote_statement
from mlstan.stan.syntax import Statement, Type, walk_statements
from mlstan.utils.types import IntArray, Shape


@dataclass(frozen=True)
class ElementPrior:
    """The prior of one element of a parameter.

    Attributes
    ----------
    family
        The canonical name of the distribution. A user-defined name is followed by its source text.
    args
        The canonical arguments. Those of a multivariate prior are flattened and concatenated.
    truncation
        The interval over which the statement normalises the density.
    unit
        The shared elements that a multivariate prior covers jointly. Empty if it is univariate.
    statement
        The prior statement, or None if the prior is implicit or is set by a link.
    bounds
        The bounds of the element.
    log_mass
        The log integral of the density within `bounds`, or None if it has no closed form. The
        first element of a structured type has the total, and its other elements have 0.
    """

    family: str
    args: tuple[SymbolicValue, ...] = ()
    truncation: Interval = REAL_LINE
    unit: tuple[int, ...] = ()
    statement: Statement | None = None
    bounds: Interval = REAL_LINE
    log_mass: float | None = None

    @property
    def canonical_form(self) -> Hashable:
        """A key that is equal for two priors that are identical after normalisation."""
        if self.family in ("dirichlet", "lkj_corr") and set(self.args) == {1.0}:
            return FLAT, (), self.bounds
        if self.log_mass is None:
            return self.family, self.args, self.truncation, self.bounds, self.unit
        support = intersect_intervals(
            get_support(self.family, self.args), self.truncation, self.bounds
        )
        if self.family in (FLAT, "uniform"):
            return FLAT, (), support
        return self.family, self.args, support, self.unit

    @property
    def symbolic_values(self) -> tuple[SymbolicValue, ...]:
        """The arguments, truncation points and bounds."""
        return (*self.args, *self.truncation, *self.bounds)

    @property
    def is_constant(self) -> bool:
        """Whether all arguments, truncation points and bounds are known numbers."""
        return all(isinstance(value, float) for value in self.symbolic_values)


@dataclass(eq=False)
class SharedPrior:
    """The prior of one shared element.

    Attributes
    ----------
    learner_priors
        The prior in each learner's program, by learner name.
    link_prior
        The prior that a link sets, which replaces `learner_priors`, or None.
    link_element_prior
        The canonical form of `link_prior` for this element.
    link_arguments
        The arguments of a univariate `link_prior` for this element, as the user wrote them.
    """

    learner_priors: dict[str, ElementPrior] = field(default_factory=dict)
    link_prior: LinkPrior | None = None
    link_element_prior: ElementPrior | None = None
    link_arguments: tuple[float, ...] = ()

    def get_effective_prior(self, learner_name: str) -> ElementPrior:
        """Return the link's prior if there is one, else that of the learner `learner_name`."""
        return self.link_element_prior or self.learner_priors[learner_name]


def expand_distribution(
    family: str, args: Sequence[TraceColumn], truncation: Interval, elements: Sequence[int]
) -> list[ElementPrior]:
    """Return the canonical prior of each of `elements` under ``family(args) T[truncation]``."""
    is_evaluated = not any(isinstance(arg, PendingValue) for arg in args)
    if family.startswith("multi_normal") and is_evaluated:
        family, args = _canonicalise_multi_normal(family, args, len(elements))
    if family in UNIVARIATE_DISTRIBUTIONS:
        priors = []
        for index in range(len(elements)):
            values = tuple(get_column_value(arg, index) for arg in args)
            priors.append(ElementPrior(*canonicalise_distribution(family, values), truncation))
        return priors
    flat_args: list[SymbolicValue] = []
    for arg in args:
        size = 1 if isinstance(arg, PendingValue) else arg[0].size
        flat_args += (get_column_value(arg, index) for index in range(size))
    return [ElementPrior(family, tuple(flat_args), truncation, tuple(elements))] * len(elements)


def _canonicalise_multi_normal(
    family: str, args: Sequence[TraceColumn], element_count: int
) -> tuple[str, Sequence[TraceColumn]]:
    """Convert `family` to `multi_normal`, or to `normal` if its covariance is diagonal."""
    mean, matrix = map(np.asarray, args)
    if family.endswith("cholesky"):
        covariance = matrix @ matrix.swapaxes(-1, -2)
    elif family.endswith("prec"):
        covariance = np.linalg.pinv(matrix)
    else:
        covariance = matrix
    variances = np.diagonal(covariance, axis1=-2, axis2=-1)
    if np.count_nonzero(covariance) == variances.size == len(covariance) * element_count:
        return "normal", (mean, np.sqrt(variances))
    return "multi_normal", (mean, covariance)


def find_element_priors(
    learner: ResolvedLearner, trace: PriorTrace, parameter: str, elements: IntArray
) -> dict[int, ElementPrior]:
    """Return the prior that `trace` gives each shared element of `parameter`, by position.

    `elements` has the shared element index, or `PRIVATE`, at each position of `parameter` in
    `learner`. An element with no prior statement gets a flat prior.

    Raises
    ------
    InputError
        If a shared element has more than one prior, if a prior's arguments have the wrong size or
        are outside their range, or if a multivariate prior is only partly shared.
    """
    explicit_priors: dict[int, ElementPrior] = {}
    for execution in trace.executions:
        statement = execution.prior.statement
        if execution.prior.parameter != parameter:
            continue
        if np.all(elements[execution.positions] == PRIVATE):
            continue
        for position, prior in _expand_execution(learner, execution, elements):
            if elements[position] == PRIVATE:
                continue
            if previous := explicit_priors.get(position):
                statements = filter(None, (previous.statement, statement))
                quoted = " and ".join(dict.fromkeys(map(quote_statement, statements)))
                raise InputError(
                    f"Learner '{learner.name}' gives {learner.format_element(parameter, position)}"
                    f" more than one prior: {quoted}. Keep one. If one is a likelihood, put the"
                    " data on the left, as in `estimate ~ normal(mu, se)`."
                )
            explicit_priors[position] = replace(prior, statement=statement)
    lower, upper = trace.bounds[parameter]
    shared_positions = np.flatnonzero(elements != PRIVATE).tolist()
    priors = [
        replace(
            explicit_priors.get(position, ElementPrior(FLAT)),
            bounds=(get_column_value(lower, position), get_column_value(upper, position)),
        )
        for position in shared_positions
    ]
    priors_with_masses = list(compute_log_masses(priors, *learner.get_layout(parameter)))
    if find_cyclic_parameters(learner, [parameter]):
        # Densities that depend on each other in a cycle do not multiply to a normalised density.
        priors_with_masses = [
            replace(prior, log_mass=None) if prior.statement else prior
            for prior in priors_with_masses
        ]
    return dict(zip(shared_positions, priors_with_masses, strict=True))


def _expand_execution(
    learner: ResolvedLearner, execution: PriorExecution, elements: IntArray
) -> Iterator[tuple[int, ElementPrior]]:
    """Return the position and prior of each element that `execution` covers."""
    family, positions = execution.prior.family, execution.positions
    subject = f"Learner '{learner.name}': {quote_statement(execution.prior.statement)}"
    known_args = [
        None if isinstance(arg, PendingValue) or np.any(arg != arg[0]) else arg[0]
        for arg in execution.args
    ]
    if error := find_argument_error(family, known_args):
        raise InputError(
            f"Learner '{learner.name}': in {quote_statement(execution.prior.statement)}, {error}."
            " Correct it or the data."
        )
    if family in UNIVARIATE_DISTRIBUTIONS:
        container_sizes = {
            arg[0].size
            for arg in execution.args
            if not isinstance(arg, PendingValue) and arg.ndim > 1
        }
        if positions.ndim and container_sizes - {positions.size}:
            raise InputError(
                f"{subject} has arguments of the wrong size for its {positions.size} element(s)."
                " Correct the data."
            )
        # Stan repeats a scalar variate for each element of a container argument.
        positions = np.broadcast_to(positions, max(container_sizes, default=positions.size))
    elif np.any(elements[positions] == PRIVATE):
        raise InputError(
            f"{subject} is a joint prior on several elements, and the links share only some of"
            " them. Share them all, or give the shared elements a separate prior statement."
        )
    elif family not in MULTIVARIATE_DISTRIBUTIONS:
        # Two programs may define different distributions under the same name.
        family += " " + _format_distribution_source(learner.analysis, family)
    flat_positions = positions.ravel().tolist()
    lower, upper = map(get_column_value, execution.truncation)
    priors = expand_distribution(
        family, execution.args, (lower, upper), elements[flat_positions].tolist()
    )
    return zip(flat_positions, priors, strict=True)


def _format_distribution_source(analysis: ProgramAnalysis, family: str) -> str:
    """Return the source of the user-defined distribution `family` and all functions it calls."""
    required_names = {f"{family}_lpdf"}
    sources = {}
    while functions := [
        function
        for function in analysis.program.functions
        if function.name in required_names and function not in sources
    ]:
        for function in functions:
            lines = DEFAULT_PRINTER.format_function(function)
            sources[function] = "".join(line.text for line in lines)
            for statement in walk_statements(function.body):
                for node in statement.nodes:
                    required_names |= {node.text, f"{node.text}_lpdf"}
    return " ".join(sources.values())


def compute_log_masses(
    priors: Sequence[ElementPrior], declared_type: Type, shape: Shape
) -> Iterator[ElementPrior]:
    """Yield `priors` with `log_mass` set.

    `priors` must cover whole cells of a parameter with this `declared_type` and `shape`.
    """
    cell_shape = shape[len(declared_type.dims) :]
    cell_size = math.prod(cell_shape) if declared_type.is_structured else 1
    is_unbounded = all(prior.bounds == REAL_LINE for prior in priors)
    for start in range(0, len(priors), cell_size):
        cell = priors[start : start + cell_size]
        log_mass = _compute_cell_log_mass(cell, declared_type, cell_shape, is_unbounded)
        yield replace(cell[0], log_mass=log_mass)
        for prior in cell[1:]:
            yield replace(prior, log_mass=None if log_mass is None else 0.0)


def _compute_cell_log_mass(
    cell: Sequence[ElementPrior], declared_type: Type, cell_shape: Shape, is_unbounded: bool
) -> float | None:
    """Return the total log mass of the priors in `cell`, or None if it has no closed form."""
    if len({(prior.family, prior.symbolic_values) for prior in cell}) > 1:
        return None
    prior = cell[0]
    if prior.family in MULTIVARIATE_DISTRIBUTIONS:
        type_name = declared_type.name if declared_type.is_structured else "vector"
        matches_support = MULTIVARIATE_DISTRIBUTIONS[prior.family].support_type == type_name
        return 0.0 if matches_support and is_unbounded else None
    if not declared_type.is_structured:
        return compute_log_mass(prior.family, prior.args, prior.truncation, prior.bounds)
    if prior.family == FLAT:
        return compute_flat_log_mass(declared_type.name, cell_shape)
    return compute_iid_log_mass(
        declared_type.name, len(cell), prior.family, prior.args, prior.truncation
    )
