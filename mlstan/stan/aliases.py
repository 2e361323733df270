"""Find the transformed parameters that are only another name for a parameter."""

from collections import defaultdict

from mlstan.stan.shapes import list_indices
from mlstan.stan.syntax import Expr, Program, Statement, get_declarations, walk_statements


def find_parameter_aliases(program: Program) -> dict[Expr, Expr]:
    """Return the parameter that each element of a transformed parameter is a copy of.

    brms writes `b[1] = par_b_1; b[2] = 1;` if a coefficient has a `constant()` prior, and states
    the other priors on `b[1]`. A variable qualifies only if all its writes are unconditional, and
    have distinct literal indices.
    """
    body = program.transformed_parameters
    parameters = get_declarations(program.parameters)
    writers: dict[str, list[Statement]] = defaultdict(list)
    for statement in walk_statements(body):
        for name in statement.assigned_names if statement.exprs else ():
            writers[name].append(statement)
    aliases = {}
    for statements in writers.values():
        if not all(statement.name == "=" and statement in body for statement in statements):
            continue
        indices = {list_indices(statement.exprs[0]) for statement in statements}
        is_literal = all(index.kind == "number" for index in (*each for each in indices))
        is_disjoint = len(indices) == len(statements) and len(set(map(len, indices))) == 1
        if is_literal and is_disjoint and () not in indices:
            for lvalue, value in (statement.exprs for statement in statements):
                if value.kind == "name" and value.text in parameters:
                    aliases[lvalue] = value
    return aliases
