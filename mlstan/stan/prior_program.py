"""Build the program of one part of a prior, whose evidence is the mass of that part."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from mlstan.exceptions import InputError
from mlstan.stan.addends import build_sum, split_addends
from mlstan.stan.analysis import ProgramAnalysis, slice_statements
from mlstan.stan.contributions import Contribution
from mlstan.stan.inlining import AddendReference, Effect
from mlstan.stan.printer import quote_statement
from mlstan.stan.syntax import (
    ZERO,
    Body,
    Expr,
    Program,
    Statement,
    Type,
    transform_statements,
    walk_statements,
)
from mlstan.utils.types import Shape

_ACCUMULATOR = Expr("name", "ml_log_prior")


@dataclass(frozen=True, eq=False)
class PriorFragment:
    """The prior statements of some parameters, with further `contributions` and `truncations`.

    `parameter_types` has the type of each parameter that the fragment is a density of.
    """

    analysis: ProgramAnalysis
    parameter_types: Mapping[str, Type]
    contributions: Sequence[Contribution] = ()
    truncations: Sequence[Effect] = ()

    def build_program(self, shapes: Mapping[str, Shape]) -> Program:
        """Return the fragment as a program. The other parameters that it reads become data.

        Raises
        ------
        InputError
            If the fragment cannot be separated from the rest of the log density.
        """
        analysis, program = self.analysis, self.analysis.program
        roots = {part.root for part in self.contributions}
        roots |= {effect.root for effect in self.truncations}
        roots |= {
            AddendReference(statement)
            for statement, prior in analysis.priors.items()
            if prior.parameter in self.parameter_types
        }
        blocks, required_statements = [], set[Statement]()
        for body, lvalue in ((program.transformed_parameters, _ACCUMULATOR), (program.model, None)):

            def select_terms(statement: Statement, lvalue: Expr | None = lvalue) -> Body:
                selected = tuple(self._select_terms(statement, roots, lvalue))
                if any(root.statement is statement for root in roots):
                    required_statements.update(selected)
                return selected

            blocks.append(_build_block(transform_statements(body, select_terms), program))

        def get_required_exprs(statement: Statement) -> tuple[Expr, ...] | None:
            if statement not in required_statements:
                return None
            return tuple(
                Expr("name", name) for name in statement.referenced_names | statement.assigned_names
            )

        # The marker keeps each block in the slice, even if it is otherwise empty.
        required_statements.update(block.body[0] for block in blocks)
        transformed_parameters, model = (
            block.body for block in slice_statements(tuple(blocks), get_required_exprs)
        )
        self._check_separation(roots, transformed_parameters + model)
        parameters = tuple(
            replace(declaration, type=self.parameter_types[name])
            for name, declaration in analysis.parameters.items()
            if name in self.parameter_types
        )
        statements = walk_statements(parameters + transformed_parameters + model)
        input_names = {
            *statement.referenced_names for statement in statements
        } - self.parameter_types.keys()
        inputs = tuple(
            _declare_input(declaration, shapes)
            for name, declaration in analysis.parameters.items()
            if name in input_names
        )
        origin = parameters[0].origin
        return replace(
            program,
            data=program.data + inputs,
            parameters=parameters,
            transformed_parameters=(
                Statement("declare", origin, (ZERO,), _ACCUMULATOR.text, Type("real")),
                *transformed_parameters[1:],
            ),
            model=(Statement("target", origin, (_ACCUMULATOR,)), *model[1:]),
            generated_quantities=(),
        )

    def _select_terms(
        self, statement: Statement, roots: Collection[AddendReference], lvalue: Expr | None
    ) -> Iterator[Statement]:
        """Yield `statement` with only the addends in `roots`, added to `lvalue` or target."""
        analysis, is_selected = self.analysis, AddendReference(statement) in roots
        if statement.kind == "tilde" or (statement not in analysis.priors | analysis.increments):
            if statement.kind == "declare" and not is_selected:
                statement = (
                    replace(statement, type=statement.type.local_type)
                    if statement.type.is_constrained
                    else statement
                )
            yield statement
            return
        if is_selected:
            increment = statement.exprs[-1]
        else:
            addends = enumerate(split_addends(analysis.increments.get(statement, ZERO)))
            selected = [
                addend for index, addend in addends if AddendReference(statement, index) in roots
            ]
            if not selected:
                return
            increment = build_sum(selected)
        if lvalue is None:
            yield Statement("target", statement.origin, (increment,))
            return
        original_lvalue = (
            statement.exprs[0] if statement.kind == "assign" else Expr("name", statement.name)
        )
        if analysis.shapes.is_container(original_lvalue):
            increment = Expr("call", "sum", (increment,))
        yield Statement("assign", statement.origin, (lvalue, increment), "+=")

    def _check_separation(self, roots: Collection[AddendReference], body: Body) -> None:
        """Raise `InputError` if `body` would execute a contribution outside the fragment."""
        statements = set(walk_statements(body))
        for part in self.analysis.contributions:
            is_executed = part.root in roots or (
                part.root.position is None and part.root.statement in statements
            )
            if (
                is_executed
                and part not in self.contributions
                and self.analysis.provenance.find_parameters(part.exprs)
            ):
                raise InputError(
                    f"{quote_statement(part.root.statement)} combines a prior with other terms, so"
                    " the mass of that prior cannot be computed. Write the prior and the"
                    " likelihood as separate statements in the model block."
                )


def remove_addends(analysis: ProgramAnalysis, roots: Collection[AddendReference]) -> Program:
    """Return the program of `analysis` with each of the constant addends `roots` set to zero."""

    def remove_from_statement(statement: Statement) -> Body:
        indices = {root.position for root in roots if root.statement is statement}
        if not indices:
            return (statement,)
        addends = enumerate(split_addends(analysis.increments[statement]))
        remaining = list(split_addends(statement.exprs[-1]))
        for index, addend in addends:
            if index in indices:
                remaining.remove(addend)
        if not remaining and statement.kind == "target":
            return ()
        return (replace(statement, exprs=(*statement.exprs[:-1], build_sum(remaining))),)

    program = analysis.program
    return replace(
        program,
        transformed_parameters=transform_statements(
            program.transformed_parameters, remove_from_statement
        ),
        model=transform_statements(program.model, remove_from_statement),
    )


def _build_block(body: Body, program: Program) -> Statement:
    """Return a block that has a marker statement followed by `body`."""
    origin = program.parameters[0].origin
    return Statement("block", origin, body=(Statement("call", origin), *body))


def _declare_input(declaration: Statement, shapes: Mapping[str, Shape]) -> Statement:
    """Return a data declaration for the parameter `declaration`, with literal sizes."""
    if declaration.type.name.startswith(("tuple", "complex")):
        raise InputError(
            f"a prior depends on {quote_statement(declaration)}, so its mass cannot be computed."
            " Declare each component as a separate real parameter."
        )
    sizes = tuple(Expr("number", str(size)) for size in shapes[declaration.name])
    array_rank = len(declaration.type.dims)
    return replace(
        declaration, type=Type(declaration.type.base, sizes[array_rank:], sizes[:array_rank])
    )
