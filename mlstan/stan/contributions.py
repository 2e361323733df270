"""Expand the increments of a log density into additive contributions.

The expansion looks through sums, weights, variables and functions. A prior is therefore a separate
contribution wherever it is written, even inside the statement or the function of a likelihood.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from mlstan.stan.inlining import (
    LOOP_OPERATOR,
    AddendReference,
    Context,
    Effect,
    InlinedProgram,
)
from mlstan.stan.provenance import Path, Provenance
from mlstan.stan.syntax import Expr, Statement

_ELEMENT_LIST_FUNCTIONS = ("append_row", "to_vector", "to_row_vector", "to_array_1d")


@dataclass(frozen=True, eq=False)
class Contribution:
    """One additive part of the log density: `sign * expr`, scaled by `weights`.

    Attributes
    ----------
    context, statement, root
        As for an `Effect`.
    density
        The outermost call of a user-defined density that contains it, or None.
    outer_weight_count
        The number of `weights` that apply to the whole of `density`, or None if there is none.
    is_jacobian
        Whether it is a Jacobian adjustment.
    """

    expr: Expr
    context: Context
    statement: Statement
    root: AddendReference
    is_jacobian: bool = False
    sign: int = 1
    weights: tuple[Expr, ...] = ()
    density: Expr | None = None
    outer_weight_count: int | None = None

    @property
    def factors(self) -> tuple[Expr, ...]:
        """The expression and its weights."""
        return self.expr, *self.weights

    @property
    def exprs(self) -> tuple[Expr, ...]:
        """Every expression that the contribution depends on."""
        return self.factors + self.context.conditions + self.context.loops


class ContributionExpander:
    """Expands the effects of `inlined`, whose sources `provenance` finds."""

    def __init__(self, inlined: InlinedProgram, provenance: Provenance) -> None:
        self._inlined, self._provenance = inlined, provenance
        self._expanded_names: set[str] = set()

    def expand_effect(self, effect: Effect) -> list[Contribution]:
        """Return the contributions of `effect`, which is an increment or a Jacobian adjustment."""
        self._expanded_names = set()
        is_jacobian = effect.kind == "jacobian"
        whole = Contribution(
            effect.expr, effect.context, effect.statement, effect.root, is_jacobian
        )
        return list(self._expand(whole))

    def _expand(self, part: Contribution) -> Iterator[Contribution]:
        operands = self._list_operands(part) if self._has_parameters(part.expr) else None
        if operands is None:
            yield part
        for operand in operands or ():
            yield from self._expand(operand)

    def _list_operands(self, part: Contribution) -> list[Contribution] | None:
        """Return the parts whose sum is `part`, or None if it is not a sum."""
        expr, context = part.expr, part.context
        operands = [replace(part, expr=arg) for arg in expr.args]
        match expr.kind, expr.text:
            case "infix" | "prefix", "-":
                return [*operands[:-1], replace(operands[-1], sign=-part.sign)]
            case ("infix" | "prefix", "+") | ("paren" | "transpose" | "row" | "array", _):
                return operands
            case "call", name if name in _ELEMENT_LIST_FUNCTIONS:
                return operands
            case "call", "sum":
                loop = Context(loops=(Expr("call", "size", expr.args),))
                return [replace(operands[0], context=context + loop)]
            case "ternary", _:
                conditions = expr.args[0], Expr("prefix", "!", expr.args[:1])
                return [
                    replace(branch, context=context.add_condition(condition))
                    for branch, condition in zip(operands[1:], conditions, strict=True)
                ]
            case ("infix", "*" | ".*" | "/" | "./") | ("call", "dot_product"):
                return self._distribute_product(part)
            case "index" | "member", _ if self._is_sum(expr):
                return [replace(operands[0], context=context.add_selectors(expr.args[1:]))]
            case "name", name if self._is_expandable(name):
                return self._list_definitions(part)
        return None

    def _distribute_product(self, part: Contribution) -> list[Contribution] | None:
        """Return the product `part` with one factor as a weight, or None if neither is one."""
        left, right = part.expr.args
        orders = [(left, right)] if "/" in part.expr.text else [(left, right), (right, left)]
        for operand, weight in orders:
            if not self._has_parameters(weight) or (
                self._has_parameters(operand)
                and self._is_sum(operand)
                and not self._is_sum_of_squares(operand)
            ):
                if "/" in part.expr.text:
                    weight = Expr("infix", "./", (Expr("number", "1.0"), weight))
                return [replace(part, expr=operand, weights=(*part.weights, weight))]
        return None

    def _list_definitions(self, part: Contribution) -> list[Contribution]:
        """Return the values that are added to the variable `part.expr`."""
        if part.expr.text in self._expanded_names:
            return []
        self._expanded_names.add(part.expr.text)
        definitions = self._inlined.definitions[part.expr.text]
        factors = [each for each in definitions if each.operator not in ("=", "+=", "-=")]
        if part.density is None and (density := self._inlined.get_density_call(part.expr)):
            part = replace(part, density=density, outer_weight_count=len(part.weights))
        return [
            replace(
                part,
                expr=definition.value,
                sign=-part.sign if definition.operator == "-=" else part.sign,
                weights=(*part.weights, *(factor.value for factor in factors)),
                context=(part.context + definition.context).add_selectors(definition.indices),
                statement=definition.statement,
            )
            for definition in definitions
            if definition not in factors
        ]

    def _is_expandable(self, name: str) -> bool:
        definitions = self._inlined.definitions.get(name)
        return bool(definitions and definitions[0].operator != LOOP_OPERATOR)

    def _is_sum(self, expr: Expr, visited_names: frozenset[str] = frozenset()) -> bool:
        """Return whether `expr` is a sum or a density, possibly through a variable."""
        if self._inlined.get_density_call(expr) or (expr.kind == "infix" and expr.text in "+-"):
            return True
        if expr.kind in ("paren", "prefix", "index", "member") or expr.text == "sum":
            return self._is_sum(expr.args[0], visited_names)
        if expr.kind == "infix" and expr.text in ("*", "/"):
            return any(
                self._is_sum(arg, visited_names) for arg in expr.args if self._has_parameters(arg)
            )
        return (
            expr.text not in visited_names
            and self._is_expandable(expr.text)
            and any(
                definition.operator != "="
                or self._is_sum(definition.value, visited_names | {expr.text})
                for definition in self._inlined.definitions[expr.text]
            )
        )

    def _is_sum_of_squares(self, expr: Expr) -> bool:
        """Return whether `expr` is a variable such as y'y - 2 b'X'y + b'X'Xb, which is one term."""
        provenance = self._provenance
        names = provenance.find_data((expr,), Path.VALUES)
        shapes = [shape for name in names if (shape := provenance.data[name].type.shape)]
        has_one_size = len({*shape for shape in shapes}) == 1
        return expr.kind == "name" and has_one_size and max(map(len, shapes)) == 2

    def _has_parameters(self, expr: Expr) -> bool:
        return bool(self._provenance.find_parameters((expr,)))
