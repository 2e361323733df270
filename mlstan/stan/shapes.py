"""Infer from declarations whether an expression is a scalar, and which elements a loop selects."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mlstan.stan.syntax import Body, Expr, Program, Statement, Type, walk_statements

ELEMENTWISE_FUNCTIONS = frozenset({
    "abs", "exp", "expm1", "inv", "inv_logit", "inv_sqrt", "log", "log1m", "log1p", "logit",
    "sqrt", "square", "tanh",
})  # fmt: skip
_SCALAR_FUNCTIONS = frozenset({
    "cols", "dot_product", "dot_self", "max", "mean", "min", "num_elements", "pi", "rows", "sd",
    "size", "sum",
})  # fmt: skip


class ShapeInference:
    """The shapes of the expressions of `program`. Both predicates are false if they are unknown."""

    def __init__(self, program: Program) -> None:
        self._types: dict[str, list[Type]] = defaultdict(list)
        body = program.data + program.transformed_data + program.parameters
        for statement in walk_statements(body + program.transformed_parameters + program.model):
            if statement.kind == "declare":
                self._types[statement.name].append(statement.type)
            elif statement.kind == "for":
                is_range = statement.exprs[0].kind == "range"
                self._types[statement.name].append(Type("int" if is_range else "tuple"))

    def declare_variable(self, name: str, declared_type: Type) -> None:
        """Record the type of `name`, a variable that inlining introduces."""
        self._types[name].append(declared_type)

    def is_scalar(self, expr: Expr) -> bool:
        """Return whether `expr` is certain to be a scalar."""
        return self._infer_rank(expr) == 0

    def is_container(self, expr: Expr) -> bool:
        """Return whether `expr` is certain to be a vector, a matrix or an array."""
        return bool(self._infer_rank(expr))

    def _infer_rank(self, expr: Expr) -> int | None:
        """Return the number of indices that `expr` accepts, or None if it is unknown."""
        if expr.kind == "name":
            types = self._types.get(expr.text, [])
            ranks = {None if each.name == "tuple" else len(each.shape) for each in types}
            return ranks.pop() if len(ranks) == 1 else None
        if expr.kind == "number" or (expr.is_call and expr.text in _SCALAR_FUNCTIONS):
            return 0
        if expr.kind == "range":
            return 1
        arg_ranks = [rank for arg in expr.args if (rank := self._infer_rank(arg)) is not None]
        if len(arg_ranks) < len(expr.args):
            return None
        if expr.kind == "index":
            return arg_ranks[0] - arg_ranks[1:].count(0)
        if expr.kind == "infix" and expr.text in ("*", "/", "\\") and all(arg_ranks):
            return min(arg_ranks) if max(arg_ranks) == 2 else None
        if (
            expr.kind in ("infix", "prefix", "paren", "transpose")
            or expr.text in ELEMENTWISE_FUNCTIONS
        ):
            return max(arg_ranks)
        return None


class Nesting(NamedTuple):
    """The `loops` that enclose a statement, and each enclosing `if` with the branch taken."""

    loops: tuple[Statement, ...] = ()
    branches: frozenset[tuple[Statement, bool]] = frozenset()

    def excludes(self, other: Nesting) -> bool:
        """Return whether `other` is in the opposite branch of a conditional."""
        return any((statement, not branch) in other.branches for statement, branch in self.branches)

    def selects_distinct_elements(self, expr: Expr) -> bool:
        """Return whether `expr`, an indexed variable, has different elements in each iteration."""
        indices = list_indices(expr)
        return all(
            loop.kind == "for"
            and loop.exprs[0].kind == "range"
            and any(get_index_offset(index, loop.name) is not None for index in indices)
            for loop in self.loops
        )


def iter_nestings(body: Body, outer: Nesting | None = None) -> Iterator[tuple[Statement, Nesting]]:
    """Yield each statement of `body`, at any depth and in source order, with its nesting."""
    nesting = outer or Nesting()
    for statement in body:
        yield statement, nesting
        loops = (*nesting.loops, statement) if statement.kind in ("for", "while") else nesting.loops
        for branch, nested_body in ((True, statement.body), (False, statement.orelse)):
            branches = nesting.branches | {(statement, branch)}
            yield from iter_nestings(nested_body, Nesting(loops, branches))


def list_indices(expr: Expr) -> tuple[Expr, ...]:
    """Return the indices of `expr`, such as `i` and `j` for `x[i][j]`."""
    return list_indices(expr.args[0]) + expr.args[1:] if expr.kind == "index" else ()


def get_index_offset(index: Expr, variable: str) -> int | None:
    """Return c if `index` is `variable + c` for an integer literal c, and otherwise None."""
    name = Expr("name", variable)
    match index:
        case Expr("infix", "+" | "-" as sign, (left, Expr("number", text))) if left == name:
            return int(sign + text)
        case Expr("infix", "+", (Expr("number", text), right)) if right == name:
            return int(text)
    return 0 if index == name else None
