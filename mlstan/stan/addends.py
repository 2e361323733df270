"""Split a sum into its addends, and build a sum from addends."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlstan.stan.syntax import ZERO, Expr


class Addend(NamedTuple):
    """One term of a sum, with a `sign` of 1 or -1."""

    sign: int
    expr: Expr


def split_addends(expr: Expr, sign: int = 1) -> Iterator[Addend]:
    """Yield the terms of `sign * expr`, expanding nested sums, differences and negations."""
    expr = expr.unparenthesised
    if expr.kind in ("infix", "prefix") and expr.text in ("+", "-"):
        if expr.kind == "infix":
            yield from split_addends(expr.args[0], sign)
        yield from split_addends(expr.args[-1], sign if expr.text == "+" else -sign)
    else:
        yield Addend(sign, expr)


def build_sum(addends: Sequence[Addend]) -> Expr:
    """Return an expression for the sum of `addends`, which is `ZERO` if there are none."""
    if not addends:
        return ZERO
    total = _parenthesise_addend(addends[0].expr)
    if addends[0].sign < 0:
        total = Expr("prefix", "-", (total,))
    for sign, expr in addends[1:]:
        total = Expr("infix", "+" if sign > 0 else "-", (total, _parenthesise_addend(expr)))
    return total


def _parenthesise_addend(expr: Expr) -> Expr:
    """Parenthesise `expr` if it is a ternary, or a binary operation other than `*`, `/` or `^`."""
    if expr.kind == "ternary" or (expr.kind == "infix" and expr.text not in ("*", "/", "^")):
        return Expr("paren", "", (expr,))
    return expr
