"""Determine which data and parameters each variable of a Stan program can depend on.

The analysis is flow-insensitive: it identifies variables by name and ignores statement order.
It may therefore report a dependency that does not exist.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mlstan.stan.syntax import Body, Expr, Function, Program, Statement, get_declarations

DENSITY_SUFFIXES = ("_lpdf", "_lupdf", "_lpmf", "_lupmf")
SIZE_FUNCTIONS = frozenset({"size", "rows", "cols", "num_elements", "dims"})
_AGGREGATE_FUNCTIONS = frozenset({"mean", "sd", "variance", "quantile", "qr_thin_Q", "qr_Q"})


@dataclass(frozen=True)
class Dependencies:
    """The source variables that a value is computed from. `|` gives the fieldwise union.

    Attributes
    ----------
    sources
        All the source variables.
    variates
        For each density that the value includes, the sources of that density's variate.
    aggregated_sources
        The sources that pass through an aggregate function, such as `mean` or `sd`.
    """

    sources: frozenset[str] = frozenset()
    variates: frozenset[frozenset[str]] = frozenset()
    aggregated_sources: frozenset[str] = frozenset()

    def __or__(self, other: Dependencies) -> Dependencies:
        return Dependencies(
            self.sources | other.sources,
            self.variates | other.variates,
            self.aggregated_sources | other.aggregated_sources,
        )


class Dataflow:
    """The dependencies of every variable in a sequence of statements.

    Parameters
    ----------
    body
        The statements to analyse.
    sources
        The names of the variables in terms of which dependencies are expressed.
    functions
        The user-defined functions that `body` may call.
    size_variables
        The sources that are ignored where they occur in an index, a loop range or a condition.

    Attributes
    ----------
    control_dependencies
        For every statement, including nested ones, the dependencies of the conditions and loop
        ranges that enclose it.
    """

    def __init__(
        self,
        body: Body,
        sources: Iterable[str],
        functions: tuple[Function, ...],
        size_variables: frozenset[str] = frozenset(),
    ) -> None:
        self.size_variables = size_variables
        self.control_dependencies: dict[Statement, Dependencies] = {}
        self._functions = functions
        self._variates_by_function: dict[Function, frozenset[frozenset[str]]] = {}
        self._variable_dependencies: dict[str, Dependencies] = defaultdict(
            Dependencies, {name: Dependencies(frozenset([name])) for name in sources}
        )
        # Iterate to a fixed point, because a loop can carry a dependency to an earlier statement.
        previous_dependencies = None
        while previous_dependencies != self._variable_dependencies:
            previous_dependencies = dict(self._variable_dependencies)
            self._propagate_dependencies(body, Dependencies())

    def find_dependencies(self, expr: Expr) -> Dependencies:
        """Return the dependencies of `expr`. A size query such as `rows(x)` has none."""
        if expr.kind == "name":
            return self._variable_dependencies.get(expr.text, Dependencies())
        if expr.kind == "index":
            container, *indices = expr.args
            return self.find_dependencies(container) | self._find_selector_dependencies(indices)
        if expr.is_call and expr.text in SIZE_FUNCTIONS:
            return Dependencies()
        arg_dependencies = [self.find_dependencies(arg) for arg in expr.args]
        dependencies = _merge_dependencies(arg_dependencies)
        if not expr.is_call:
            return dependencies
        if expr.text in _AGGREGATE_FUNCTIONS:
            dependencies |= Dependencies(aggregated_sources=dependencies.sources)
        if expr.text.endswith(DENSITY_SUFFIXES):
            dependencies |= Dependencies(variates=frozenset([arg_dependencies[0].sources]))
        callee_variates = frozenset(self._iter_callee_variates(expr, arg_dependencies))
        return dependencies | Dependencies(variates=callee_variates)

    def find_sources(self, exprs: Iterable[Expr]) -> frozenset[str]:
        """Return the source variables that any of `exprs` depends on."""
        return _merge_dependencies(map(self.find_dependencies, exprs)).sources

    def _propagate_dependencies(self, body: Body, control: Dependencies) -> None:
        """Make one pass over `body`, whose execution depends on `control`."""
        for statement in body:
            self.control_dependencies[statement] = control
            exprs = statement.exprs
            if exprs:
                for name in statement.assigned_names:
                    self._variable_dependencies[name] |= self.find_dependencies(exprs[-1]) | control
            nested_statements = statement.body + statement.orelse
            if not nested_statements:
                continue
            if statement.kind == "for" and exprs[0].kind != "range":
                # A foreach loop assigns the container's elements to the loop variable.
                self._variable_dependencies[statement.name] |= self.find_dependencies(exprs[0])
                nested_control = control
            else:
                nested_control = control | self._find_selector_dependencies(exprs)
            self._propagate_dependencies(nested_statements, nested_control)

    def _find_selector_dependencies(self, selectors: Iterable[Expr]) -> Dependencies:
        """Return the dependencies of `selectors`, which are indices, loop ranges or conditions."""
        return Dependencies(self.find_sources(selectors) - self.size_variables)

    def _iter_callee_variates(
        self, call: Expr, arg_dependencies: list[Dependencies]
    ) -> Iterator[frozenset[str]]:
        """Yield the sources of each variate inside the user-defined function that `call` runs."""
        callee_name = call.text
        if callee_name.startswith("reduce_sum"):
            # reduce_sum(f, x, grainsize, ...) calls f(x_slice, start, end, ...).
            callee_name = call.args[0].text
            sliced, shared = arg_dependencies[1], arg_dependencies[3:]
            arg_dependencies = [sliced, Dependencies(), Dependencies(), *shared]
        elif callee_name == "map_rect":
            callee_name = call.args[0].text
            arg_dependencies = arg_dependencies[1:]
        for function in self._functions:
            has_same_name = normalise_suffix(function.name) == normalise_suffix(callee_name)
            if has_same_name and len(function.arguments) == len(arg_dependencies):
                bindings = dict(zip(function.argument_names, arg_dependencies, strict=True))
                for variate in self._find_function_variates(function):
                    yield _merge_dependencies(bindings[name] for name in variate).sources

    def _find_function_variates(self, function: Function) -> frozenset[frozenset[str]]:
        """Return the variates of the densities in `function`, in terms of its arguments."""
        if function not in self._variates_by_function:
            # Excluding `function` ends the recursion if it calls itself.
            other_functions = tuple(other for other in self._functions if other is not function)
            dataflow = Dataflow(function.body, function.argument_names, other_functions)
            exprs = (
                expr
                for statement in dataflow.control_dependencies
                for expr in (convert_tilde_to_call(statement), *statement.exprs)
                if expr is not None
            )
            dependencies = _merge_dependencies(map(dataflow.find_dependencies, exprs))
            self._variates_by_function[function] = dependencies.variates
        return self._variates_by_function[function]


def build_dataflow(program: Program) -> Dataflow:
    """Analyse the log density of `program`.

    The sources are its data, transformed data and parameters. The size variables are those that
    occur in the sizes of a top-level declaration.
    """
    sources = get_declarations(program.data + program.transformed_data + program.parameters)
    size_variables = frozenset(
        size_variable
        for block in program.blocks.values()
        for name, declaration in get_declarations(block).items()
        for _, leaf_type in declaration.type.iter_leaves(name)
        for size in leaf_type.shape
        for size_variable in size.names
    )
    body = program.transformed_data + program.transformed_parameters + program.model
    return Dataflow(body, sources, program.functions, size_variables)


def find_output_dependencies(program: Program) -> dict[str, Dependencies]:
    """Return the data variables that each output of `program` is computed from, by output name."""
    body = program.transformed_data + program.transformed_parameters + program.generated_quantities
    dataflow = Dataflow(body, get_declarations(program.data), program.functions)
    return {name: dataflow.find_dependencies(Expr("name", name)) for name in program.outputs}


def get_distribution_name(function_name: str) -> str:
    """Return `function_name` without its suffix, such as "normal" for "normal_lccdf"."""
    return function_name.rpartition("_")[0]


def convert_tilde_to_call(statement: Statement) -> Expr | None:
    """Return the density call that `statement` denotes, or None if it is not a `~` statement.

    The suffix is `_lpdf` even for a discrete distribution, so the call is for analysis only.
    """
    if statement.kind != "tilde":
        return None
    density = statement.exprs[0]
    return Expr("conditional_call", f"{density.text}_lpdf", density.args)


def _merge_dependencies(operands: Iterable[Dependencies]) -> Dependencies:
    merged = Dependencies()
    for dependencies in operands:
        merged |= dependencies
    return merged


def normalise_suffix(function_name: str) -> str:
    """Replace a density suffix with `_lpdf`, so that all variants of a density compare equal."""
    if function_name.endswith(DENSITY_SUFFIXES):
        return f"{get_distribution_name(function_name)}_lpdf"
    return function_name
