"""The template context for one model in the packed layout."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from mlstan.codegen.expressions import build_verbatim
from mlstan.codegen.functions import (
    SIDE_EFFECT_SUFFIXES,
    find_called_functions,
    format_value_only_functions,
    redirect_to_value_only,
    remove_statements,
)
from mlstan.codegen.statements import (
    CodeLine,
    build_masked_prior_line,
    build_model_lines,
    bypass_accumulator,
    mark_lines,
    remove_constraints,
)
from mlstan.codegen.templates import format_origin_marker
from mlstan.codegen.variables import (
    Declaration,
    TieVariables,
    Variable,
    build_variable,
    is_statically_checked,
)
from mlstan.linkage.structure import StudyStructure
from mlstan.linkage.trace import slice_prior_code
from mlstan.stan.analysis import ProgramAnalysis
from mlstan.stan.printer import Printer
from mlstan.stan.syntax import (
    ZERO,
    Body,
    Statement,
    Type,
    get_declarations,
    transform_statements,
    walk_statements,
)

_SLOT_INDEX = "[ml_i]"
_INT_ARRAY = Type("int", dims=(ZERO,))
_VECTOR = Type("vector", (ZERO,))


class PackedModel:
    """The variables and statements of `analysis`, which is model `number` of `structure`.

    A user's variable `x` is the local variable `uN_x`, where N is `number`. Data and transformed
    data that later blocks need are stored, with one entry per slot, in the array `dN_x`.
    """

    def __init__(
        self,
        structure: StudyStructure,
        analysis: ProgramAnalysis,
        number: int,
        function_names: Mapping[str, str],
    ) -> None:
        self.number = number
        self.parameter_starts = f"parameter_starts{number}{_SLOT_INDEX}"
        self._analysis = analysis
        self._program = program = analysis.program
        self._function_names = function_names
        self._constants = get_declarations(program.data + program.transformed_data)
        self._local_printer = Printer(self._get_local_name, function_names)
        self._stored_printer = Printer(self._get_stored_name, function_names)
        self._is_fully_tied = structure.get_tied_parameters(analysis)
        self._has_link_bounds = any(tie.prior for tie in structure.ties)
        self._ties = {name: self._build_tie_variables(name) for name in self._is_fully_tied}

    @property
    def functions(self) -> list[CodeLine]:
        """The definitions of the user's functions and of their value-only variants."""
        lines = []
        for function in self._program.functions:
            lines += mark_lines(self._local_printer.format_function(function))
        return lines + mark_lines(format_value_only_functions(self._program, self._function_names))

    @property
    def data(self) -> list[Variable]:
        """The data variables."""
        return _build_variables(self._program.data, self._local_printer)

    @property
    def unchecked_data(self) -> list[Variable]:
        """The data variables with constraints that validation in Python may not have checked."""
        declarations = (
            declaration
            for declaration in self._program.data
            if declaration.type.is_structured
            or declaration.type.members
            or not all(map(is_statically_checked, declaration.type.constraints.values()))
        )
        return _build_variables(declarations, self._local_printer)

    @property
    def transformed_data(self) -> list[CodeLine]:
        """The statements of the transformed data block."""
        return _format_local_scope(self._program.transformed_data, self._local_printer)

    @property
    def transformed_data_variables(self) -> list[Variable]:
        """The variables of the transformed data block."""
        return _build_variables(self._program.transformed_data, self._local_printer)

    @property
    def stored_constants(self) -> dict[str, str]:
        """The local variable to assign to each stored entry at the end of transformed data."""
        return {
            self._get_stored_name(name): self._get_local_name(name)
            for name in self._referenced_constants
        }

    @property
    def storage_declarations(self) -> list[Declaration]:
        """The declarations of the ragged arrays that have one entry per slot."""
        entry_types = {
            self._get_stored_name(name): self._constants[name].type
            for name in self._referenced_constants
        }
        entry_types[self.parameter_starts] = _INT_ARRAY
        for name, tie in self._ties.items():
            entry_types |= {tie.positions: self._analysis.parameters[name].type}
            entry_types |= {tie.roles: _INT_ARRAY}
            for scalar in (tie.has_private, tie.supplies_all, tie.tied_start):
                entry_types[scalar] = Type("int")
            entry_types |= {tie.link_lower: _VECTOR, tie.link_upper: _VECTOR}
        slot_count = build_verbatim(f"ml_slot_count[{self.number}]")
        declarations = []
        for entry, entry_type in entry_types.items():
            empty_type = _build_empty_type(entry_type)
            array_type = replace(empty_type, dims=(slot_count, *empty_type.dims))
            array_name = entry.removesuffix(_SLOT_INDEX)
            declarations.append(
                Declaration(self._local_printer.format_type(array_type), array_name)
            )
        return declarations

    @property
    def outputs(self) -> list[Variable]:
        """The output variables, with sizes that are valid in transformed data."""
        return _build_variables(self._program.outputs.values(), self._local_printer)

    @property
    def reported_outputs(self) -> list[Variable]:
        """The output variables, with sizes that are valid in generated quantities."""
        return _build_variables(self._program.outputs.values(), self._stored_printer)

    @property
    def tied_parameters(self) -> list[Variable]:
        """The parameters that a link names, with sizes that are valid in transformed data."""
        return [
            build_variable(self._analysis.parameters[name], self._local_printer, tie)
            for name, tie in self._ties.items()
        ]

    @property
    def parameters(self) -> list[Variable]:
        """All parameters."""
        return self._build_parameters(self._analysis.parameters)

    @cached_property
    def jacobian_code(self) -> list[CodeLine]:
        """The transformed parameters block if it may increment the Jacobian, or else no lines."""
        body = self._program.transformed_parameters
        has_increment = any(statement.kind == "jacobian" for statement in walk_statements(body))
        has_call = any(name.endswith("_jacobian") for name in find_called_functions([body]))
        if not has_increment and not has_call:
            return []
        return _format_local_scope(body, self._create_value_only_printer("_lp"))

    @cached_property
    def jacobian_parameters(self) -> list[Variable]:
        """The parameters needed for the Jacobians of private elements and for `jacobian_code`."""
        if self.jacobian_code:
            return self.parameters
        names = [
            name
            for name, declaration in self._analysis.parameters.items()
            if declaration.type.is_constrained and not self._is_fully_tied.get(name)
        ]
        return self._build_parameters(names)

    @cached_property
    def prior_jacobian_parameters(self) -> list[Variable]:
        """The parameters needed for the Jacobians of shared elements."""
        names = [
            name
            for name in self._ties
            if self._has_link_bounds or self._analysis.parameters[name].type.is_constrained
        ]
        return self._build_parameters(names)

    @cached_property
    def prior_parameters(self) -> list[Variable]:
        """The tied parameters, and the other parameters that `prior_code` refers to."""
        names = set(self._ties)
        for statement in walk_statements(self._prior_body):
            names |= statement.referenced_names
        return self._build_parameters(names)

    @property
    def prior_code(self) -> list[CodeLine]:
        """The priors of the tied parameters, and the statements that they depend on."""
        analysis = self._analysis
        printer = self._create_value_only_printer(*SIDE_EFFECT_SUFFIXES)

        def override_prior(statement: Statement) -> CodeLine | None:
            prior = analysis.priors.get(statement)
            if prior and (tie := self._ties.get(prior.parameter)):
                increment = bypass_accumulator(prior)
                return build_masked_prior_line(analysis, prior, increment, printer, tie)
            return None

        body = remove_constraints(self._prior_body)
        return build_model_lines(analysis, body, printer, override_prior)

    @property
    def transformed_parameters(self) -> list[CodeLine]:
        """The transformed parameters block, with the priors of private elements only."""
        return self._build_private_lines(self._program.transformed_parameters)

    @property
    def transformed_parameter_variables(self) -> list[Variable]:
        """The variables of the transformed parameters block."""
        return _build_variables(self._program.transformed_parameters, self._stored_printer)

    @property
    def model(self) -> list[CodeLine]:
        """The model block, with the priors of private elements only."""
        return self._build_private_lines(self._program.model)

    @property
    def generated_quantities(self) -> list[CodeLine]:
        """The transformed parameters block without increments, then generated quantities."""
        body = remove_statements(self._program.transformed_parameters, "jacobian")
        body += self._program.generated_quantities
        return _format_local_scope(body, self._create_value_only_printer(*SIDE_EFFECT_SUFFIXES))

    @property
    def generated_variables(self) -> list[Variable]:
        """The variables of the generated quantities block."""
        return _build_variables(self._program.generated_quantities, self._stored_printer)

    @cached_property
    def _referenced_constants(self) -> list[str]:
        """The data and transformed data that the blocks after transformed data refer to."""
        body = self._program.parameters + self._analysis.body + self._program.generated_quantities
        names = {name for statement in walk_statements(body) for name in statement.referenced_names}
        return [name for name in self._constants if name in names]

    @cached_property
    def _prior_body(self) -> Body:
        analysis = self._analysis
        statements = {
            statement
            for statement, prior in analysis.priors.items()
            if prior.parameter in self._ties
        }
        return slice_prior_code(analysis, statements)

    def _get_local_name(self, name: str) -> str:
        return f"u{self.number}_{name}"

    def _get_stored_name(self, name: str) -> str:
        if name in self._constants:
            return f"d{self.number}_{name}{_SLOT_INDEX}"
        return self._get_local_name(name)

    def _create_value_only_printer(self, *suffixes: str) -> Printer:
        """Create a printer that calls the value-only variants of functions ending in `suffixes`."""
        function_names = redirect_to_value_only(self._program, self._function_names, suffixes)
        return Printer(self._get_stored_name, function_names)

    def _build_tie_variables(self, parameter: str) -> TieVariables:
        suffix = f"{self.number}_{parameter}{_SLOT_INDEX}"
        return TieVariables(
            positions=f"positions{suffix}",
            roles=f"roles{suffix}",
            has_private=f"has_private{suffix}",
            supplies_all=f"supplies_all{suffix}",
            tied_start=f"tied_start{suffix}",
            link_lower=f"link_lower{suffix}",
            link_upper=f"link_upper{suffix}",
            has_link_bounds=self._has_link_bounds,
        )

    def _build_parameters(self, names: Collection[str]) -> list[Variable]:
        """Describe the parameters in `names`, and those that their constraints depend on."""
        declarations, required_names = self._analysis.parameters, set(names)
        for name in reversed(declarations):
            if name in required_names:
                required_names |= declarations[name].referenced_names
        return [
            build_variable(
                declaration,
                self._stored_printer,
                self._ties.get(name),
                first_coordinate=f"parameter_starts{self.number}[ml_i, {parameter_number}]",
            )
            for parameter_number, (name, declaration) in enumerate(declarations.items(), 1)
            if name in required_names
        ]

    def _build_private_lines(self, body: Body) -> list[CodeLine]:
        """Return the lines of `body` without Jacobian increments or priors of shared elements."""
        analysis, printer = self._analysis, self._create_value_only_printer("_jacobian")

        def remove_shared_prior(statement: Statement) -> Body:
            prior = analysis.priors.get(statement)
            return () if prior and self._is_fully_tied.get(prior.parameter) else (statement,)

        def override_prior(statement: Statement) -> CodeLine | None:
            if not (prior := analysis.priors.get(statement)):
                return None
            increment = bypass_accumulator(prior)
            if tie := self._ties.get(prior.parameter):
                return build_masked_prior_line(analysis, prior, increment, printer, tie)
            origin = format_origin_marker(statement.origin)
            return CodeLine(origin + printer.format_statement(increment))

        body = transform_statements(remove_statements(body, "jacobian"), remove_shared_prior)
        return build_model_lines(analysis, remove_constraints(body), printer, override_prior)


def _build_variables(statements: Iterable[Statement], printer: Printer) -> list[Variable]:
    declarations = get_declarations(tuple(statements)).values()
    return [build_variable(declaration, printer) for declaration in declarations]


def _format_local_scope(body: Body, printer: Printer) -> list[CodeLine]:
    return mark_lines(printer.format_body(remove_constraints(body)))


def _build_empty_type(declared_type: Type) -> Type:
    """Return the unconstrained `declared_type` with all sizes 0, which accepts any assignment."""
    return Type(
        declared_type.base,
        sizes=(ZERO,) * len(declared_type.sizes),
        dims=(ZERO,) * len(declared_type.dims),
        members=tuple(map(_build_empty_type, declared_type.members)),
    )
