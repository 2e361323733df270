"""Rename user-defined functions in a joint program, and generate their value-only variants.

The value-only variant of an `_lp` or `_jacobian` function returns the same value without
incrementing the log density. Stan restricts the blocks that may call such functions, and the
packed program needs their return values in other blocks too.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from mlstan.stan.analysis import ProgramAnalysis
from mlstan.stan.dataflow import DENSITY_SUFFIXES, get_distribution_name
from mlstan.stan.printer import Line, Printer
from mlstan.stan.prior_extraction import CDF_SUFFIXES
from mlstan.stan.syntax import Body, Program, StatementKind, transform_statements, walk_statements

SIDE_EFFECT_SUFFIXES = ("_lp", "_jacobian")


def assign_function_names(analyses: Sequence[ProgramAnalysis]) -> list[dict[str, str]]:
    """Return the `Printer.function_names` of each of `analyses` in their joint program.

    A function gets the prefix `modelN_` if its name occurs in another of the programs.
    """
    identifiers = [_collect_global_identifiers(analysis.program) for analysis in analyses]
    names_by_model = []
    for index, analysis in enumerate(analyses):
        other_identifiers = set().union(*identifiers[:index], *identifiers[index + 1 :])
        names: dict[str, str] = {}
        for function in analysis.program.functions:
            stem = _strip_distribution_suffix(function.name)
            prefix = f"model{index + 1}_" if stem in other_identifiers else ""
            names[function.name] = prefix + function.name
            if function.name.endswith(DENSITY_SUFFIXES):
                names |= {stem + suffix: prefix + stem + suffix for suffix in DENSITY_SUFFIXES}
                names[f"~{stem}"] = prefix + stem
        names_by_model.append(names)
    return names_by_model


def redirect_to_value_only(
    program: Program, function_names: Mapping[str, str], suffixes: tuple[str, ...]
) -> dict[str, str]:
    """Return `function_names` with each function that ends in one of `suffixes` redirected.

    A function of `program` maps to its value-only variant, and a built-in `_jacobian` function to
    its `_constrain` counterpart.
    """
    defined_names = {function.name for function in program.functions}
    function_bodies = (function.body for function in program.functions)
    called_names = find_called_functions(
        [program.transformed_parameters, program.model, *function_bodies]
    )
    redirected_names = dict(function_names)
    for name in called_names | defined_names:
        if not name.endswith(suffixes):
            continue
        if name in defined_names:
            redirected_names[name] = function_names.get(name, name) + "_value_only"
        else:
            redirected_names[name] = name.replace("_jacobian", "_constrain")
    return redirected_names


def format_value_only_functions(
    program: Program, function_names: Mapping[str, str]
) -> Iterator[Line]:
    """Yield the definitions of the value-only variants of the functions of `program`."""
    printer = Printer(
        function_names=redirect_to_value_only(program, function_names, SIDE_EFFECT_SUFFIXES)
    )
    for function in program.functions:
        if function.name.endswith(SIDE_EFFECT_SUFFIXES):
            body = remove_statements(function.body, "tilde", "target", "jacobian")
            yield from printer.format_function(replace(function, body=body))


def find_called_functions(bodies: Iterable[Body]) -> set[str]:
    """Return the names of the functions and distributions that `bodies` call."""
    return {
        node.text
        for body in bodies
        for statement in walk_statements(body)
        for node in statement.nodes
        if node.is_call
    }


def remove_statements(body: Body, *kinds: StatementKind) -> Body:
    """Return `body` without the statements of `kinds`, at any depth."""
    return transform_statements(
        body, lambda statement: () if statement.kind in kinds else (statement,)
    )


def _collect_global_identifiers(program: Program) -> set[str]:
    """Return the identifiers of `program` that variable prefixes do not make unique."""
    function_bodies = [function.body for function in program.functions]
    called_names = find_called_functions([*program.blocks.values(), *function_bodies])
    identifiers = set(map(_strip_distribution_suffix, called_names))
    for function in program.functions:
        identifiers.add(_strip_distribution_suffix(function.name))
        identifiers.update(name for _, name in function.arguments)
        identifiers.update(statement.name for statement in walk_statements(function.body))
    return identifiers


def _strip_distribution_suffix(name: str) -> str:
    return get_distribution_name(name) if name.endswith(DENSITY_SUFFIXES + CDF_SUFFIXES) else name
