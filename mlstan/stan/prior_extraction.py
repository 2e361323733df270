"""Rewrite a program so that each prior is a separate statement, preserving the log density.

A single statement can contain several terms, as in `target += a + b`. Terms can also be added to
an accumulator variable that is later added to the target, such as brms's `lprior`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from mlstan.stan.accumulators import find_accumulators, unwrap_sum_call
from mlstan.stan.addends import Addend, build_sum, split_addends
from mlstan.stan.aliases import find_parameter_aliases
from mlstan.stan.dataflow import (
    DENSITY_SUFFIXES,
    Dataflow,
    convert_tilde_to_call,
    get_distribution_name,
)
from mlstan.stan.shapes import ShapeInference
from mlstan.stan.syntax import (
    BLANK,
    ONE,
    ZERO,
    Body,
    Expr,
    Program,
    Statement,
    Type,
    get_declarations,
    transform_statements,
)

CDF_SUFFIXES = ("_lcdf", "_lccdf")
_RESHAPE_FUNCTIONS = frozenset(
    {"to_vector", "to_row_vector", "to_array_1d", "head", "tail", "segment", "col", "row"}
)
_REAL_BASE_TYPES = ("real", "vector", "row_vector", "matrix")


@dataclass(frozen=True, eq=False)
class PriorStatement:
    """An additive density term whose variate is a parameter, whole or indexed.

    Attributes
    ----------
    statement
        The statement that adds this term and nothing else.
    parameter
        The name of the parameter.
    density
        The call of the density function.
    truncation
        The endpoints of the interval over which the statement normalises the density, either
        with `T[,]` or by subtracting `normaliser`. An absent endpoint is `BLANK`.
    normaliser
        The log mass that the statement explicitly subtracts for each element, if any.
    accumulator
        The variable that the statement adds to, or None if it adds to the target.
    """

    statement: Statement
    parameter: str
    density: Expr
    truncation: tuple[Expr, ...] = (BLANK, BLANK)
    normaliser: Expr | None = None
    accumulator: Expr | None = None

    @property
    def family(self) -> str:
        """The name of the distribution."""
        return get_distribution_name(self.density.text)

    @property
    def variate(self) -> Expr:
        """The expression that the density is evaluated at."""
        return self.density.args[0]

    @property
    def args(self) -> tuple[Expr, ...]:
        """The arguments of the distribution."""
        return self.density.args[1:]

    @property
    def is_truncated(self) -> bool:
        """Whether the statement normalises the density over an interval."""
        return self.truncation != (BLANK, BLANK)


class PriorExtractor:
    """A rewrite of `program`, whose dataflow is `dataflow`, that separates its priors.

    Attributes
    ----------
    program
        The rewritten program.
    priors
        The prior that each prior statement of the rewritten program adds.
    increments
        The expression that each other statement adds to the target or to an accumulator.
    shapes
        The shapes of the program's expressions.
    aliases
        The parameter that each alias among the transformed parameters equals.
    """

    def __init__(self, program: Program, dataflow: Dataflow) -> None:
        self.priors: dict[Statement, PriorStatement] = {}
        self.increments: dict[Statement, Expr] = {}
        self._dataflow = dataflow
        self._parameter_types = {
            name: declaration.type
            for name, declaration in get_declarations(program.parameters).items()
            if declaration.type.base in _REAL_BASE_TYPES
        }
        self._real_names = {
            statement.name
            for statement in dataflow.control_dependencies
            if statement.type.local_type == Type("real")
        }
        self.shapes = ShapeInference(program)
        self.aliases = find_parameter_aliases(program)

        transformed_parameters = self._normalise_statements(program.transformed_parameters)
        model = self._normalise_statements(program.model)
        self._accumulator_names = find_accumulators(transformed_parameters + model, self.shapes)
        transformed_parameters = transform_statements(transformed_parameters, self._split_statement)
        model = transform_statements(model, self._split_statement)
        self.program = replace(program, transformed_parameters=transformed_parameters, model=model)

    def is_accumulation(self, statement: Statement) -> bool:
        """Return whether `statement` increments the target or writes to an accumulator."""
        is_write = statement.exprs and statement.assigned_names & self._accumulator_names
        return statement.kind == "target" or bool(is_write)

    def _normalise_statements(self, body: Body) -> Body:
        """Apply `_convert_foreach_loop` and `_convert_self_addition` throughout `body`."""
        statements = []
        for statement in body:
            if statement.kind == "for":
                statement = self._convert_foreach_loop(statement)
            elif statement.kind == "assign" and statement.name == "=":
                statement = self._convert_self_addition(statement)
            nested_body = self._normalise_statements(statement.body)
            else_body = self._normalise_statements(statement.orelse)
            statements.append(replace(statement, body=nested_body, orelse=else_body))
        return tuple(statements)

    def _convert_foreach_loop(self, loop: Statement) -> Statement:
        """Rewrite `for (b in beta)` as a loop over indices if `beta` is a vector or an array."""
        container = loop.exprs[0]
        parameter_type = self._parameter_types.get(container.text)
        if parameter_type is None or (parameter_type.base == "matrix" and not parameter_type.dims):
            return loop
        loop_variable = Expr("name", loop.name)
        index_range = Expr("range", "", (ONE, Expr("call", "size", (container,))))
        element = Expr("index", "", (container, loop_variable))
        body = _substitute_variables(loop.body, {loop.name: element})
        return replace(loop, exprs=(index_range,), body=body)

    def _convert_self_addition(self, assignment: Statement) -> Statement:
        """Rewrite `x = x + y` as `x += y` if `x` is a real."""
        lvalue, value = assignment.exprs
        first_addend, *other_addends = split_addends(value)
        if other_addends and first_addend == Addend(1, lvalue) and lvalue.text in self._real_names:
            return replace(assignment, name="+=", exprs=(lvalue, build_sum(other_addends)))
        return assignment

    def _split_statement(self, statement: Statement) -> Iterator[Statement]:
        """Yield the statements that replace `statement`, and record the terms that they add."""
        if statement.kind == "tilde":
            distribution, *bounds = statement.exprs
            statement = replace(statement, exprs=(self._resolve_alias(distribution), *bounds))
        if density := convert_tilde_to_call(statement):
            truncation = statement.exprs[1:]
            if parameter := self._get_variate_parameter(density):
                endpoints = truncation[0].args if truncation else (BLANK, BLANK)
                self.priors[statement] = PriorStatement(statement, parameter, density, endpoints)
            else:
                self.increments[statement] = Expr("tuple", "", (density, *truncation))
            yield statement
        elif self.is_accumulation(statement):
            yield from self._split_sum(statement)
        else:
            yield statement

    def _split_sum(self, statement: Statement) -> Iterator[Statement]:
        """Split an increment of the target or an accumulator into its remainder and its priors."""
        remaining = list(split_addends(statement.exprs[-1]))
        priors = self._extract_priors(statement, remaining)
        # A declaration or `=` initialises the accumulator, so it is kept even with no addends.
        is_initialisation = statement.kind == "declare" or statement.name == "="
        if remaining or is_initialisation:
            if priors:
                statement = replace(statement, exprs=(*statement.exprs[:-1], build_sum(remaining)))
            # An accumulator's terms are recorded by the statements that add to it.
            direct_addends = [
                addend
                for addend in remaining
                if unwrap_sum_call(addend.expr).text not in self._accumulator_names
            ]
            if direct_addends and direct_addends != [Addend(1, ZERO)]:
                self.increments[statement] = build_sum(direct_addends)
            yield statement
        for prior in priors:
            self.priors[prior.statement] = prior
            yield prior.statement

    def _extract_priors(self, statement: Statement, addends: list[Addend]) -> list[PriorStatement]:
        """Return the priors among the `addends` of `statement`, and remove them from that list."""
        accumulator = _get_accumulator(statement)
        # A scalar that is added to a container counts once per element.
        if (accumulator and not self.shapes.is_scalar(accumulator)) or any(
            self.shapes.is_container(addend.expr) for addend in addends
        ):
            return []
        priors = []
        for addend in list(addends):
            sign, density = addend.sign, self._resolve_alias(addend.expr)
            is_density = density.is_call and density.text.endswith(DENSITY_SUFFIXES)
            if sign > 0 and is_density and (parameter := self._get_variate_parameter(density)):
                addends.remove(addend)
                priors.append(self._build_prior(statement, parameter, density, addends))
        return priors

    def _build_prior(
        self, statement: Statement, parameter: str, density: Expr, addends: list[Addend]
    ) -> PriorStatement:
        """Build a statement for `density`, taking its explicit normaliser out of `addends`."""
        parameter_type = self._parameter_types[parameter]
        bounds = (parameter_type.lower or BLANK, parameter_type.upper or BLANK)
        normaliser = _build_log_mass(density, bounds)
        total_normaliser = self._extract_normaliser(density, normaliser, addends)
        if total_normaliser is None:
            increment, truncation, normaliser = density, (BLANK, BLANK), None
        else:
            increment = build_sum([Addend(1, density), Addend(-1, total_normaliser)])
            truncation = bounds

        accumulator = _get_accumulator(statement)
        if accumulator is None:
            new_statement = Statement("target", statement.origin, (increment,))
        else:
            new_statement = Statement("assign", statement.origin, (accumulator, increment), "+=")
        return PriorStatement(
            new_statement, parameter, density, truncation, normaliser, accumulator
        )

    def _extract_normaliser(
        self, density: Expr, normaliser: Expr | None, addends: list[Addend]
    ) -> Expr | None:
        """Remove `-normaliser` or `-count * normaliser` from `addends`.

        Return the normaliser summed over the elements of the variate of `density`, or None if
        no addend normalises it.
        """
        variate, *args = density.args
        is_scalar = self.shapes.is_scalar(variate)
        # If the arguments are constant, a wrong count changes the log density by a constant only.
        has_constant_args = self._dataflow.find_sources(args).isdisjoint(self._parameter_types)
        for addend in addends:
            has_count = addend.expr.text == "*"
            count, factor = addend.expr.args if has_count else (ONE, addend.expr)
            is_count_valid = (is_scalar and count == ONE) or (has_constant_args and has_count)
            if addend.sign < 0 and factor == normaliser and is_count_valid:
                addends.remove(addend)
                if is_scalar:
                    return factor
                return Expr("infix", "*", (Expr("call", "size", (variate,)), factor))
        return None

    def _get_variate_parameter(self, density: Expr) -> str | None:
        """Return the parameter that is the variate of `density`, whole or indexed, if any."""
        name = _get_root_variable(density.args[0])
        return name if name in self._parameter_types else None

    def _resolve_alias(self, call: Expr) -> Expr:
        """Return `call` with its first argument replaced by the parameter that it is a copy of."""
        if call.is_call and call.args and call.args[0] in self.aliases:
            return replace(call, args=(self.aliases[call.args[0]], *call.args[1:]))
        return call


def _build_log_mass(density: Expr, bounds: tuple[Expr, Expr]) -> Expr | None:
    """Return the log mass of `density` within `bounds`, as brms and the Stan manual write it."""
    family = get_distribution_name(density.text)

    def build_cdf_call(suffix: str, bound: Expr) -> Expr:
        return Expr("conditional_call", family + suffix, (bound, *density.args[1:]))

    lower, upper = bounds
    if upper == BLANK:
        return None if lower == BLANK else build_cdf_call("_lccdf", lower)
    if lower == BLANK:
        return build_cdf_call("_lcdf", upper)
    log_cdfs = (build_cdf_call("_lcdf", upper), build_cdf_call("_lcdf", lower))
    return Expr("call", "log_diff_exp", log_cdfs)


def _get_root_variable(variate: Expr) -> str | None:
    """Return the variable that `variate` only indexes or reshapes, or None if there is none."""
    if variate.kind == "name":
        return variate.text
    is_reshape_call = variate.is_call and variate.text in _RESHAPE_FUNCTIONS
    if is_reshape_call or variate.kind in ("index", "paren", "transpose"):
        return _get_root_variable(variate.args[0])
    return None


def _get_accumulator(statement: Statement) -> Expr | None:
    """Return the lvalue that `statement` writes to, or None if it increments the target."""
    if statement.kind == "target":
        return None
    return statement.exprs[0] if statement.kind == "assign" else Expr("name", statement.name)


def _substitute_variables(body: Body, bindings: Mapping[str, Expr]) -> Body:
    """Replace the variables in `bindings` throughout the expressions of `body`."""
    return tuple(
        replace(
            statement,
            exprs=tuple(expr.substitute(bindings) for expr in statement.exprs),
            body=_substitute_variables(statement.body, bindings),
            orelse=_substitute_variables(statement.orelse, bindings),
        )
        for statement in body
    )
