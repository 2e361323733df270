"""Records that describe the statements of a user's program to statements.stan.jinja."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from mlstan.codegen.expressions import build_call, build_infix, build_verbatim, format_number
from mlstan.codegen.templates import format_origin_marker
from mlstan.codegen.variables import TieVariables
from mlstan.stan.analysis import ProgramAnalysis
from mlstan.stan.distributions import REAL_LINE, UNIVARIATE_DISTRIBUTIONS
from mlstan.stan.printer import Line, Printer
from mlstan.stan.prior_extraction import PriorStatement
from mlstan.stan.roles import assign_roles
from mlstan.stan.syntax import BLANK, Body, Expr, Statement


@dataclass(frozen=True)
class MaskedPrior:
    """A prior statement that is evaluated only for the elements that have a given role.

    Attributes
    ----------
    index
        The index of the statement in `ProgramAnalysis.priors`.
    origin
        The origin marker of the statement.
    positions
        The expression for the one-based storage positions of the variate's elements.
    tie
        The variables that describe the tied parameter.
    full_statement
        The statement for the whole variate.
    partial_statement
        The statement for the elements at `ml_selected`. None if the prior is multivariate.
    probe_values
        The expressions that the prior probe prints: positions, truncation bounds and arguments.
    """

    index: int
    origin: str
    positions: str
    tie: TieVariables
    full_statement: str
    partial_statement: str | None
    probe_values: list[str]


@dataclass(frozen=True)
class CodeLine:
    """One line of a user's program, which a template writes as `text`.

    If `masked_prior` is set, it replaces `text`.
    """

    text: str
    is_likelihood: bool = False
    masked_prior: MaskedPrior | None = None

    def __str__(self) -> str:
        return self.text


def mark_lines(lines: Iterable[Line]) -> list[CodeLine]:
    """Convert the printer's `lines` to records whose text starts with an origin marker."""
    return [CodeLine(format_origin_marker(line.origin) + line.text) for line in lines]


def build_model_lines(
    analysis: ProgramAnalysis,
    body: Body,
    printer: Printer,
    override: Callable[[Statement], CodeLine | None],
) -> list[CodeLine]:
    """Print `body`, a part of the program of `analysis`, and flag its likelihood statements.

    `override` returns the line that replaces a simple statement, or None to keep the statement.
    """
    code_lines = []
    for line in printer.format_body(body):
        text, statement = format_origin_marker(line.origin) + line.text, line.statement
        if statement is None:
            code_lines.append(CodeLine(text))
        else:
            code_lines.append(
                override(statement) or CodeLine(text, _is_likelihood(analysis, statement))
            )
    return code_lines


def build_masked_prior_line(
    analysis: ProgramAnalysis,
    prior: PriorStatement,
    statement: Statement,
    printer: Printer,
    tie: TieVariables,
) -> CodeLine:
    """Return the line that evaluates `statement`, a form of `prior`, by the roles in `tie`."""
    parameter = Expr("name", prior.parameter)

    def substitute_positions(node: Expr) -> Expr:
        return build_verbatim(tie.positions) if node == parameter else node

    def select_elements(_: int, argument: Expr) -> Expr:
        if argument.kind == "number":
            return argument
        return build_call("ml_select", argument, build_verbatim("ml_selected"))

    origin = format_origin_marker(statement.origin)
    positions = printer(prior.variate.rewrite(substitute_positions))
    partial_statement = None
    if prior.family in UNIVARIATE_DISTRIBUTIONS:
        restricted_statement = restrict_prior(prior, statement, select_elements)
        partial_statement = origin + printer.format_statement(restricted_statement)
    truncation = [
        format_number(infinity) if bound == BLANK else printer(bound)
        for bound, infinity in zip(prior.truncation, REAL_LINE, strict=True)
    ]
    masked_prior = MaskedPrior(
        index=list(analysis.priors.values()).index(prior),
        origin=origin,
        positions=positions,
        tie=tie,
        full_statement=origin + printer.format_statement(statement),
        partial_statement=partial_statement,
        probe_values=[positions, *truncation, *map(printer, prior.args)],
    )
    return CodeLine("", masked_prior=masked_prior)


def bypass_accumulator(prior: PriorStatement) -> Statement:
    """Return the statement of `prior` in a form that increments `target` directly."""
    statement = prior.statement
    if prior.accumulator:
        return Statement("target", statement.origin, statement.exprs[1:])
    return statement


def restrict_prior(
    prior: PriorStatement, statement: Statement, select_elements: Callable[[int, Expr], Expr]
) -> Statement:
    """Restrict `statement`, a form of `prior`, to a subset of the variate's elements.

    `select_elements` receives the index and the expression of each argument of the density, of
    which the variate has index 0, and returns the expression for the subset.
    """
    arguments = tuple(
        select_elements(index, argument) for index, argument in enumerate(prior.density.args)
    )
    density = replace(prior.density, args=arguments)
    if statement.kind == "tilde":
        distribution, *truncation = statement.exprs
        return replace(statement, exprs=(replace(density, text=distribution.text), *truncation))
    if prior.normaliser:
        element_count = build_call("size", arguments[0])
        density = build_infix(density, "-", build_infix(element_count, "*", prior.normaliser))
    return replace(statement, exprs=(*statement.exprs[:-1], density))


def remove_constraints(body: Body) -> Body:
    """Return `body` with unconstrained declarations, as Stan requires of local variables."""
    return tuple(
        replace(statement, type=statement.type.local_type)
        if statement.type.is_constrained
        else statement
        for statement in body
    )


def _is_likelihood(analysis: ProgramAnalysis, statement: Statement) -> bool:
    """Return whether `statement` adds a likelihood term, directly or through an accumulator."""
    if statement.kind not in ("tilde", "target", "call") or statement in analysis.priors:
        return False
    roots = {part.root.statement for part in assign_roles(analysis).likelihood}
    return any(
        root is statement or root.assigned_names & statement.referenced_names for root in roots
    )
