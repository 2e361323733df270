"""Find accumulators: variables whose every term reaches the target exactly once."""

import math
from itertools import combinations

from mlstan.stan.addends import split_addends
from mlstan.stan.shapes import (
    Nesting,
    ShapeInference,
    get_index_offset,
    iter_nestings,
    list_indices,
)
from mlstan.stan.syntax import Body, Expr, Statement


def find_accumulators(body: Body, shapes: ShapeInference) -> set[str]:
    """Return the accumulators of `body`, including those that are added to another accumulator."""
    nestings = dict(iter_nestings(body))
    names: set[str] = set()
    # An accumulator is written before it is read, so one backward pass finds the nested ones.
    for reader in reversed(body):
        is_nested = bool(reader.exprs and reader.assigned_names & names)
        if reader.kind != "target" and not (is_nested and shapes.is_scalar(_get_lvalue(reader))):
            continue
        addends = list(split_addends(reader.exprs[-1]))
        if len(addends) > 1 and any(shapes.is_container(addend.expr) for addend in addends):
            continue
        for sign, expr in addends:
            variable = unwrap_sum_call(expr)
            if sign > 0 and variable.kind == "name" and _is_accumulator(variable, reader, nestings):
                names.add(variable.text)
    return names


def unwrap_sum_call(expr: Expr) -> Expr:
    """Return `x` if `expr` is `sum(x)`, and otherwise `expr`."""
    return expr.args[0] if expr.is_call and expr.text == "sum" else expr


def _get_lvalue(writer: Statement) -> Expr:
    return writer.exprs[0] if writer.kind == "assign" else Expr("name", writer.name)


def _is_accumulator(variable: Expr, reader: Statement, nestings: dict[Statement, Nesting]) -> bool:
    """Return whether no term of `variable` is overwritten before `reader`, its only use."""
    statements = list(nestings)
    writers = [statement for statement in statements if variable.text in statement.assigned_names]
    declaration_count = sum(writer.kind == "declare" for writer in writers)
    writers = [writer for writer in writers if writer.exprs]
    if declaration_count != 1 or not writers:
        return False
    assignments = [writer for writer in writers if writer.kind == "assign"]
    occurrence_count = sum(statement.nodes.count(variable) for statement in statements)
    if (
        statements.index(writers[-1]) >= statements.index(reader)
        or occurrence_count != 1 + len(assignments)
        or any(assignment.name not in ("=", "+=") for assignment in assignments)
        or any(assignment.exprs[0].kind == "tuple" for assignment in assignments)
    ):
        return False
    term_writers = [writer for writer in writers if not _is_zero(writer.exprs[-1])]
    for overwriter in (assignment for assignment in assignments if assignment.name == "="):
        if not nestings[overwriter].selects_distinct_elements(overwriter.exprs[0]):
            return False
    return all(
        _are_disjoint(first, second, nestings)
        for first, second in combinations(writers, 2)
        if second.name == "=" and first in term_writers
    )


def _is_zero(value: Expr) -> bool:
    if value.is_call and value.text.startswith("rep_"):
        return _is_zero(value.args[0])
    if value.kind in ("row", "array", "transpose"):
        return all(map(_is_zero, value.args))
    return value.text.startswith("zeros_") or (
        value.kind == "number" and not value.text.strip("0.")
    )


def _are_disjoint(first: Statement, second: Statement, nestings: dict[Statement, Nesting]) -> bool:
    """Return whether the writers `first` and `second` never write to the same element."""
    lvalues = _get_lvalue(first), _get_lvalue(second)
    if nestings[first].excludes(nestings[second]):
        shared_loops = set(nestings[first].loops) & set(nestings[second].loops)
        return not shared_loops or lvalues[0] == lvalues[1]
    for first_index, second_index in zip(*map(list_indices, lvalues), strict=False):
        first_range = _find_index_range(first_index, nestings[first])
        second_range = _find_index_range(second_index, nestings[second])
        if first_range[1] < second_range[0] or second_range[1] < first_range[0]:
            return True
    return False


def _find_index_range(index: Expr, nesting: Nesting) -> tuple[float, float]:
    """Return bounds on the value of `index` that follow from literals alone."""
    if index.kind == "number":
        return int(index.text), int(index.text)
    for loop in nesting.loops:
        offset = get_index_offset(index, loop.name)
        if offset is not None and loop.exprs[0].kind == "range":
            start, stop = (_find_index_range(end, Nesting()) for end in loop.exprs[0].args)
            return start[0] + offset, stop[1] + offset
    return -math.inf, math.inf
