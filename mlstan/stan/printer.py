"""Format a syntax tree as Stan code, optionally renaming its variables and functions."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mlstan.stan.syntax import SQUARE_TYPES, Body, Expr, Function, SourceLocation, Statement, Type


class Line(NamedTuple):
    """One line of Stan code at the indentation level `depth`.

    `origin` is its location in the user's code, if it has one. `statement` is set if the line is
    a complete simple statement.
    """

    depth: int
    text: str
    origin: SourceLocation | None = None
    statement: Statement | None = None


@dataclass(frozen=True)
class Printer:
    """A formatter of syntax trees. Calling it formats an expression.

    Attributes
    ----------
    rename_variable
        A function that returns the code to write in place of a variable name.
    function_names
        The output name of each user-defined function. The key "~name" gives the output name of
        the user-defined distribution `name` in a `~` statement.
    """

    rename_variable: Callable[[str], str] = str
    function_names: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, expr: Expr) -> str:
        """Format `expr`. Parentheses are written only for "paren" nodes."""
        args = [self(arg) for arg in expr.args]
        match expr.kind:
            case "name":
                return self.function_names.get(expr.text) or self.rename_variable(expr.text)
            case "conditional_call" if len(args) > 1:
                return f"{self._rename_function(expr.text)}({args[0]} | {', '.join(args[1:])})"
            case "call" | "conditional_call":
                return f"{self._rename_function(expr.text)}({', '.join(args)})"
            case "index":
                return f"{args[0]}[{', '.join(args[1:])}]"
            case "range":
                return ":".join(args)
            case "member":
                return f"{args[0]}.{expr.text}"
            case "prefix":
                return expr.text + args[0]
            case "infix":
                return f" {expr.text} ".join(args)
            case "transpose":
                return f"{args[0]}'"
            case "ternary":
                return f"{args[0]} ? {args[1]} : {args[2]}"
            case "paren":
                return f"({args[0]})"
            case "tuple":
                return format_tuple(args)
            case "array":
                return f"{{{', '.join(args)}}}"
            case "row":
                return f"[{', '.join(args)}]"
        return expr.text

    def format_type(self, declared_type: Type) -> str:
        """Format `declared_type` with its array dimensions, constraints and sizes."""
        text = declared_type.name
        if declared_type.members:
            text += format_tuple([self.format_type(member) for member in declared_type.members])
        if constraints := declared_type.constraints:
            bindings = (f"{keyword}={self(value)}" for keyword, value in constraints.items())
            text += f"<{', '.join(bindings)}>"
        sizes = declared_type.sizes
        if declared_type.name in SQUARE_TYPES and sizes[0] == sizes[1]:
            sizes = sizes[:1]
        if sizes:
            text += f"[{self._format_list(sizes)}]"
        if declared_type.dims:
            text = f"array[{self._format_list(declared_type.dims)}] {text}"
        return text

    def format_statement(self, statement: Statement) -> str:
        """Format `statement`, which must not have nested statements."""
        exprs = statement.exprs
        match statement.kind:
            case "declare":
                name = self.rename_variable(statement.name)
                initialiser = f" = {self(exprs[0])}" if exprs else ""
                return f"{self.format_type(statement.type)} {name}{initialiser};"
            case "assign":
                return f"{self(exprs[0])} {statement.name} {self(exprs[1])};"
            case "tilde":
                variate, *args = exprs[0].args
                family = self.function_names.get(f"~{exprs[0].text}", exprs[0].text)
                truncation = f" T[{self._format_list(exprs[1].args)}]" if len(exprs) > 1 else ""
                return f"{self(variate)} ~ {family}({self._format_list(args)}){truncation};"
            case "target" | "jacobian":
                return f"{statement.kind} += {self(exprs[0])};"
            case "call":
                return f"{self(exprs[0])};"
        return " ".join([statement.kind, *map(self, exprs)]) + ";"

    def format_body(self, body: Body, depth: int = 0) -> Iterator[Line]:
        """Yield the lines of `body` at indentation level `depth`, with every nested body braced."""
        for statement in body:
            match statement.kind:
                case "block":
                    header = "{"
                case "for":
                    loop_variable = self.rename_variable(statement.name)
                    header = f"for ({loop_variable} in {self(statement.exprs[0])}) {{"
                case "if" | "while":
                    header = f"{statement.kind} ({self(statement.exprs[0])}) {{"
                case _:
                    yield Line(depth, self.format_statement(statement), statement.origin, statement)
                    continue
            yield Line(depth, header, statement.origin)
            yield from self.format_body(statement.body, depth + 1)
            if statement.orelse:
                yield Line(depth, "} else {")
                yield from self.format_body(statement.orelse, depth + 1)
            yield Line(depth, "}")

    def format_function(self, function: Function) -> Iterator[Line]:
        """Yield the lines of `function`. Its variables are local, so they are not renamed."""
        name = self._rename_function(function.name)
        arguments = ", ".join(" ".join(type_and_name) for type_and_name in function.arguments)
        yield Line(0, f"{function.return_type} {name}({arguments}) {{", function.origin)
        yield from Printer(function_names=self.function_names).format_body(function.body, 1)
        yield Line(0, "}")

    def _format_list(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(map(self, exprs))

    def _rename_function(self, name: str) -> str:
        return self.function_names.get(name, name)


DEFAULT_PRINTER = Printer()


def format_tuple(members: Sequence[str]) -> str:
    """Parenthesise the `members` of a tuple or tuple type. A single member needs a comma."""
    return f"({members[0]},)" if len(members) == 1 else f"({', '.join(members)})"


def quote_statement(statement: Statement) -> str:
    """Format `statement` and its source location for an error message or a warning."""
    return f"`{DEFAULT_PRINTER.format_statement(statement)}` ({statement.origin})"
