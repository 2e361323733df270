"""Flatten the log density of a program into definitions and effects, with its functions inlined.

Every local variable and every call of a user-defined function gets a unique name, such as `lp#3`.
Variables that are declared at the top level of a block keep their names.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from mlstan.stan.addends import split_addends
from mlstan.stan.dataflow import DENSITY_SUFFIXES, convert_tilde_to_call, normalise_suffix
from mlstan.stan.prior_extraction import PriorExtractor
from mlstan.stan.syntax import (
    ONE,
    Body,
    Expr,
    Function,
    Statement,
    Type,
    get_declarations,
    walk_statements,
)

type Bindings = Mapping[str, Expr]

LOOP_OPERATOR = "in"
"""The `Definition.operator` of a loop variable."""


@dataclass(frozen=True)
class Context:
    """The `conditions` and the ranges of the `loops` that enclose a statement.

    A condition of kind "tuple" affects the execution, but its truth value is not known.
    """

    conditions: tuple[Expr, ...] = ()
    loops: tuple[Expr, ...] = ()

    def __add__(self, other: Context) -> Context:
        return Context(self.conditions + other.conditions, self.loops + other.loops)

    def add_condition(self, condition: Expr) -> Context:
        """Return the context of a statement that also requires `condition`."""
        return self + Context((condition,))

    def add_selectors(self, selectors: tuple[Expr, ...]) -> Context:
        """Return the context of a value that also depends on `selectors`, such as indices."""
        return self.add_condition(Expr("tuple", "", selectors)) if selectors else self


class Definition(NamedTuple):
    """One write of `value` to the `indices` of a variable, or one `return` of a function."""

    value: Expr
    operator: str
    indices: tuple[Expr, ...]
    context: Context
    statement: Statement


class AddendReference(NamedTuple):
    """A `statement` of the log density, and the `position` of one addend of its increment.

    `position` is None for the statement as a whole.
    """

    statement: Statement
    position: int | None = None


class Effect(NamedTuple):
    """One operation that changes the log density.

    Attributes
    ----------
    kind
        "prior" is a prior statement, and "constraint" a constrained transformed parameter.
    expr
        The increment, the call of `reject`, or the constrained variable.
    context
        The conditions and loops that enclose it, including those of its callers.
    statement
        The statement that contains it, which may be in a function.
    root
        The part of the transformed parameters or model block that executes it.
    """

    kind: Literal["prior", "increment", "jacobian", "reject", "constraint"]
    expr: Expr
    context: Context
    statement: Statement
    root: AddendReference


@dataclass(frozen=True)
class _Frame:
    """The state of the traversal. `result` names the value of the innermost of `functions`."""

    bindings: Bindings
    context: Context = Context()
    root: AddendReference | None = None
    functions: tuple[Function, ...] = ()
    result: str = ""


class InlinedProgram:
    """The transformed data and the log density of the program that `extractor` rewrote.

    Attributes
    ----------
    definitions
        The writes to each variable, and the return values of each inlined call, by unique name.
    calls
        The call, with resolved arguments, that each unique name replaces.
    effects
        The operations that change the log density, in source order.
    """

    def __init__(self, extractor: PriorExtractor) -> None:
        self.definitions: dict[str, list[Definition]] = defaultdict(list)
        self.calls: dict[str, Expr] = {}
        self.effects: list[Effect] = []
        self._extractor = extractor
        self._variable_count = 0
        program = extractor.program
        bodies = program.transformed_data, program.transformed_parameters, program.model
        self._globals = {*get_declarations(body).values() for body in bodies}
        self._visit_body(program.transformed_data, _Frame({}))
        self.effects.clear()
        self._visit_body(program.transformed_parameters + program.model, _Frame({}))
        for name, declaration in get_declarations(program.transformed_parameters).items():
            leaf_types = (leaf for _, leaf in declaration.type.iter_leaves(name))
            if any(leaf.is_bounded or leaf.is_structured for leaf in leaf_types):
                variable, root = Expr("name", name), AddendReference(declaration)
                self.effects.append(Effect("constraint", variable, Context(), declaration, root))
        self.definitions = dict(self.definitions)

    def _create_unique_name(self, stem: str) -> str:
        self._variable_count += 1
        return f"{stem}#{self._variable_count}"

    def _visit_body(self, body: Body, frame: _Frame) -> None:
        for statement in body:
            if statement.kind == "declare" and statement not in self._globals:
                frame = self._bind_variable(statement.name, statement.type, frame)
            self._visit_statement(statement, frame)
            if statement.kind in ("if", "block", "for", "while"):
                # The statements after a conditional jump depend on its condition.
                conditions = tuple(_iter_jump_conditions(statement))
                selectors = tuple(expr.substitute(frame.bindings) for expr in conditions)
                frame = replace(frame, context=frame.context.add_selectors(selectors))

    def _visit_statement(self, statement: Statement, frame: _Frame) -> None:
        outer_root = frame.root
        frame = replace(frame, root=outer_root or AddendReference(statement))
        if prior := self._extractor.priors.get(statement):
            args = tuple(self._resolve(arg, frame) for arg in prior.density.args)
            self._add_effect("prior", replace(prior.density, args=args), statement, frame)
        elif density := convert_tilde_to_call(statement):
            self._add_effect("increment", self._resolve(density, frame), statement, frame)
        elif statement in self._extractor.increments:
            addends = split_addends(self._extractor.increments[statement])
            for index, (sign, expr) in enumerate(addends):
                frame = replace(frame, root=AddendReference(statement, index))
                value = self._resolve(expr if sign > 0 else Expr("prefix", "-", (expr,)), frame)
                self._add_effect("increment", value, statement, frame)
        elif frame.functions or not self._extractor.is_accumulation(statement):
            exprs = tuple(self._resolve(expr, frame) for expr in statement.exprs)
            if statement.body or statement.orelse:
                self._visit_compound(statement, exprs, replace(frame, root=outer_root))
            elif exprs:
                self._visit_simple(statement, exprs, frame)

    def _visit_compound(self, statement: Statement, exprs: tuple[Expr, ...], frame: _Frame) -> None:
        context = frame.context
        if statement.kind == "for":
            is_range = exprs[0].kind == "range"
            frame = self._bind_variable(statement.name, Type("int" if is_range else "tuple"), frame)
            definition = Definition(exprs[0], LOOP_OPERATOR, (), Context(), statement)
            self.definitions[frame.bindings[statement.name].text].append(definition)
            context += Context(loops=exprs if is_range else (Expr("call", "size", exprs),))
        elif exprs:
            else_context = context.add_condition(Expr("prefix", "!", exprs))
            self._visit_body(statement.orelse, replace(frame, context=else_context))
            context = context.add_condition(exprs[0])
        self._visit_body(statement.body, replace(frame, context=context))

    def _visit_simple(self, statement: Statement, exprs: tuple[Expr, ...], frame: _Frame) -> None:
        lvalue, operator = exprs[0], "="
        match statement.kind:
            case "target":
                return self._add_effect("increment", exprs[0], statement, frame)
            case "jacobian":
                return self._add_effect("jacobian", exprs[0], statement, frame)
            case "call" if exprs[0].text == "reject":
                return self._add_effect("reject", exprs[0], statement, frame)
            case "declare":
                lvalue = frame.bindings.get(statement.name, Expr("name", statement.name))
            case "return":
                lvalue = Expr("name", frame.result)
            case "assign":
                operator = statement.name
            case _:
                return None
        for name, indices in _iter_lvalues(lvalue):
            definition = Definition(exprs[-1], operator, indices, frame.context, statement)
            self.definitions[name].append(definition)
        return None

    def _resolve(self, expr: Expr, frame: _Frame) -> Expr:
        """Return `expr` with unique names, and inline the functions that it calls."""
        if expr.kind == "name":
            return frame.bindings.get(expr.text, expr)
        call = replace(expr, args=tuple(self._resolve(arg, frame) for arg in expr.args))
        if not call.is_call:
            return call
        callee_name, args = call.text, call.args
        if callee_name.startswith("reduce_sum"):
            # reduce_sum(f, x, grainsize, ...) calls f(x_slice, start, end, ...).
            end = Expr("call", "size", args[1:2])
            callee_name, args = args[0].text, (args[1], ONE, end, *args[3:])
        elif callee_name == "map_rect":
            callee_name, args = args[0].text, args[1:]
        if functions := self._find_functions(callee_name, frame, len(args)):
            result = self._inline_functions(functions, args, frame)
            self.calls[result.text] = call
            return result
        if callee_name.endswith("_jacobian") and frame.root:
            self._add_effect("jacobian", call, frame.root.statement, frame)
        # A solver calls the function that it receives, with values derived from all its arguments.
        for function in (*self._find_functions(arg.text, frame) for arg in args if not arg.args):
            inputs = (Expr("tuple", "", args),) * len(function.arguments)
            self._inline_functions([function], inputs, frame)
        return call

    def _find_functions(
        self, name: str, frame: _Frame, argument_count: int | None = None
    ) -> list[Function]:
        """Return the overloads of `name`, except those that are being inlined already."""
        return [
            function
            for function in self._extractor.program.functions
            if normalise_suffix(function.name) == normalise_suffix(name)
            and argument_count in (None, len(function.arguments))
            and function not in frame.functions
        ]

    def _inline_functions(
        self, functions: list[Function], args: tuple[Expr, ...], frame: _Frame
    ) -> Expr:
        result = self._create_unique_name(functions[0].name)
        if all(function.return_type in ("real", "int") for function in functions):
            self._extractor.shapes.declare_variable(result, Type("real"))
        for function in functions:
            bindings = dict(zip(function.argument_names, args, strict=True))
            stack = (*frame.functions, function)
            self._visit_body(
                function.body, replace(frame, bindings=bindings, functions=stack, result=result)
            )
        return Expr("name", result)

    def _bind_variable(self, name: str, declared_type: Type, frame: _Frame) -> _Frame:
        variable = Expr("name", self._create_unique_name(name))
        self._extractor.shapes.declare_variable(variable.text, declared_type)
        return replace(frame, bindings={**frame.bindings, name: variable})

    def _add_effect(
        self,
        kind: Literal["prior", "increment", "jacobian", "reject"],
        expr: Expr,
        statement: Statement,
        frame: _Frame,
    ) -> None:
        root = frame.root or AddendReference(statement)
        self.effects.append(Effect(kind, expr, frame.context, statement, root))

    def get_density_call(self, expr: Expr) -> Expr | None:
        """Return the built-in or user-defined density that `expr` calls, or None."""
        call = self.calls.get(expr.text, expr)
        return call if call.is_call and call.text.endswith(DENSITY_SUFFIXES) else None


def _iter_lvalues(
    lvalue: Expr, indices: tuple[Expr, ...] = ()
) -> Iterator[tuple[str, tuple[Expr, ...]]]:
    """Yield each variable that an assignment to `lvalue` modifies, with its indices."""
    if lvalue.kind == "name":
        yield lvalue.text, indices
    elif lvalue.kind == "tuple":
        for member in lvalue.args:
            yield from _iter_lvalues(member)
    else:
        yield from _iter_lvalues(lvalue.args[0], lvalue.args[1:] + indices)


def _iter_jump_conditions(statement: Statement) -> Iterator[Expr]:
    """Yield the conditions under which `statement` executes `return`, `break` or `continue`."""
    jump_kinds = (
        ("return",) if statement.kind in ("for", "while") else ("return", "break", "continue")
    )
    if any(nested.kind in jump_kinds for nested in walk_statements([statement])):
        if statement.kind == "if":
            yield statement.exprs[0]
        for nested in statement.body + statement.orelse:
            yield from _iter_jump_conditions(nested)
