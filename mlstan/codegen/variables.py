"""Records that describe the variables of a user's program to variables.stan.jinja."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from mlstan.codegen.templates import format_origin_marker
from mlstan.exceptions import InputError
from mlstan.learners.base import ResolvedLearner
from mlstan.stan.analysis import ProgramAnalysis
from mlstan.stan.expressions import parse_expression
from mlstan.stan.printer import Printer
from mlstan.stan.syntax import Expr, Statement, Type
from mlstan.utils.messages import format_suggestion


class Loop(NamedTuple):
    """A loop over one array dimension: the name of its `counter`, and its `size` as Stan text."""

    counter: str
    size: str


@dataclass(frozen=True)
class Declaration:
    """A generated variable's `name` and printed `type`, with an optional trailing `comment`."""

    type: str
    name: str
    comment: str = ""


@dataclass(frozen=True)
class Leaf:
    """A variable that is not a tuple, or such a member of a tuple. Expressions are Stan text.

    A cell is one entry of the leaf's array: a scalar, a vector or a matrix.

    Attributes
    ----------
    name
        The name in the user's program, such as "pair.2".
    type_name
        The declared type of a cell, such as "simplex".
    base_type
        The unconstrained type of a cell, such as "vector".
    expression
        The expression for the leaf inside `outer_loops`.
    outer_loops
        The loops over the arrays of tuples that enclose the leaf.
    array_loops
        The loops over the leaf's own array dimensions.
    cell_sizes
        The sizes of a cell.
    constraints
        The declared "lower", "upper", "offset" and "multiplier".
    unchecked_sizes
        The sizes that only the Stan program can compare with the data.
    """

    name: str
    type_name: str
    base_type: str
    expression: str
    outer_loops: list[Loop]
    array_loops: list[Loop]
    cell_sizes: list[str]
    constraints: dict[str, str]
    unchecked_sizes: list[str]

    @property
    def is_structured(self) -> bool:
        """Whether the type constrains the elements of a cell jointly, as a simplex does."""
        return self.type_name != self.base_type

    @property
    def is_complex(self) -> bool:
        """Whether each element takes two reals of storage."""
        return self.base_type.startswith("complex")

    @property
    def shape(self) -> list[str]:
        """The sizes of all dimensions, including those of `outer_loops`."""
        return [loop.size for loop in self.outer_loops + self.array_loops] + self.cell_sizes

    @property
    def total_element_count(self) -> str:
        """The number of elements over all iterations of `outer_loops`."""
        return _format_product(self.shape)

    @property
    def element_count(self) -> str:
        """The number of elements of `expression`."""
        return _format_product(self.shape[len(self.outer_loops) :])

    @property
    def cell_element_count(self) -> str:
        """The number of elements of `cell`."""
        return _format_product(self.cell_sizes)

    @property
    def cell(self) -> str:
        """The expression for the current cell inside all the loops."""
        return _index_by_counters(self.expression, self.array_loops)

    @property
    def innermost_array(self) -> str:
        """The expression for the current one-dimensional array inside all loops but the last."""
        return _index_by_counters(self.expression, self.array_loops[:-1])

    @property
    def without_outer_loops(self) -> Leaf:
        """The same leaf, for a macro that is called inside `outer_loops`."""
        return replace(self, outer_loops=[])


@dataclass(frozen=True)
class TieVariables:
    """The Stan variables that describe the elements of one learner's tied parameter.

    The named layout has only `positions` and `roles`.

    Attributes
    ----------
    positions
        A container of the parameter's shape that holds each element's one-based storage position.
    roles
        The `PriorRole` of each element.
    has_private
        Whether any element is private.
    supplies_all
        Whether this learner supplies the prior of every element.
    tied_start
        The index of the first element among the tied elements of all slots.
    link_lower, link_upper
        The bounds that the priors of links impose on each element.
    has_link_bounds
        Whether the program applies `link_lower` and `link_upper`.
    """

    positions: str
    roles: str
    has_private: str = ""
    supplies_all: str = ""
    tied_start: str = ""
    link_lower: str = ""
    link_upper: str = ""
    has_link_bounds: bool = False


@dataclass(frozen=True)
class Variable:
    """A variable of a user's program.

    Attributes
    ----------
    declaration
        The declaration without constraints or an initial value.
    origin
        The origin marker of the declaration.
    leaves
        The variable itself or, for a tuple, its members.
    tie
        The description of its elements, if it is a tied parameter.
    first_coordinate
        For a parameter, the expression for its first index in the learner's unconstrained vector.
    """

    declaration: str
    origin: str
    leaves: list[Leaf]
    tie: TieVariables | None = None
    first_coordinate: str = ""


def build_variable(
    declaration: Statement,
    printer: Printer,
    tie: TieVariables | None = None,
    first_coordinate: str = "",
) -> Variable:
    """Describe the variable of `declaration` under the names that `printer` gives."""

    def iter_leaves(
        name: str, declared_type: Type, expression: str, outer_dims: tuple[Expr, ...]
    ) -> Iterator[Leaf]:
        dims = outer_dims + declared_type.dims
        loops = [Loop(f"ml_j{depth}", printer(size)) for depth, size in enumerate(dims, 1)]
        outer_loops, array_loops = loops[: len(outer_dims)], loops[len(outer_dims) :]
        if declared_type.members:
            cell = _index_by_counters(expression, array_loops)
            for number, member_type in enumerate(declared_type.members, 1):
                yield from iter_leaves(f"{name}.{number}", member_type, f"{cell}.{number}", dims)
            return
        shape = dims + declared_type.sizes
        yield Leaf(
            name=name,
            type_name=declared_type.name,
            base_type=declared_type.base,
            expression=expression,
            outer_loops=outer_loops,
            array_loops=array_loops,
            cell_sizes=list(map(printer, declared_type.sizes)),
            constraints={key: printer(value) for key, value in declared_type.constraints.items()},
            unchecked_sizes=[printer(size) for size in shape if not is_statically_checked(size)],
        )

    local_declaration = replace(declaration, type=declaration.type.local_type, exprs=())
    text = printer.format_statement(local_declaration)
    stan_name = printer.rename_variable(declaration.name)
    leaves = list(iter_leaves(declaration.name, declaration.type, stan_name, ()))
    return Variable(text, format_origin_marker(declaration.origin), leaves, tie, first_coordinate)


def is_statically_checked(expression: Expr) -> bool:
    """Return whether data validation in Python always evaluates the size or bound `expression`."""
    return all(
        node.kind in ("name", "paren") or node.text in ("+", "-") or node.text.isdigit()
        for node in expression.walk()
    )


def get_max_array_depth(analyses: Sequence[ProgramAnalysis]) -> int:
    """Return the largest number of array dimensions of a variable in `analyses`, at least 1."""
    depths = [
        len(leaf_type.dims)
        for analysis in analyses
        for body in analysis.program.blocks.values()
        for statement in body
        for _, leaf_type in statement.type.iter_leaves("")
    ]
    return max([1, *depths])


def get_learner(learners: Mapping[str, ResolvedLearner], name: str) -> ResolvedLearner:
    """Return the learner that a template refers to as `name`, or raise InputError."""
    if name not in learners:
        raise InputError(f"there is no learner '{name}'. {format_suggestion(str(name), learners)}")
    return learners[name]


def parse_output_element(learner: ResolvedLearner, text: str) -> Expr:
    """Parse `text`, such as "beta[2]", as one real element of an output variable of `learner`.

    Raises InputError if there is no such variable, or if `text` does not select one real number.
    """
    expression = parse_expression(text, f"'{text}'")
    variable, *indices = expression.args if expression.kind == "index" else (expression,)
    outputs = learner.analysis.program.outputs
    if variable.text not in outputs:
        raise InputError(
            f"learner '{learner.name}' has no output variable '{text}'."
            f" {format_suggestion(variable.text, outputs)}"
        )
    declared_type = outputs[variable.text].type
    if (
        declared_type.name.startswith(("tuple", "complex"))
        or len(indices) != len(declared_type.shape)
        or not all(index.text.isdigit() for index in indices)
    ):
        raise InputError(
            f"'{text}' of learner '{learner.name}' is not one real number. Index each dimension"
            " of a real variable with an integer literal."
        )
    return expression


def _format_product(sizes: list[str]) -> str:
    factors = (size if size.isidentifier() or size.isdigit() else f"({size})" for size in sizes)
    return " * ".join(factors) or "1"


def _index_by_counters(expression: str, loops: list[Loop]) -> str:
    if not loops:
        return expression
    return f"{expression}[{', '.join(loop.counter for loop in loops)}]"
