"""Parse Stan programs. Validation is left to stanc, so some invalid programs are accepted."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlstan.stan.expressions import (
    read_constraint_value,
    read_distribution,
    read_expression,
    read_expression_list,
    read_index,
)
from mlstan.stan.printer import format_tuple
from mlstan.stan.syntax import (
    BLOCKS,
    MATRIX_TYPES,
    PLAIN_TYPES,
    SQUARE_TYPES,
    VECTOR_TYPES,
    Body,
    Expr,
    Function,
    Program,
    Statement,
    Type,
)
from mlstan.stan.tokens import TokenStream

_TYPE_KEYWORDS = frozenset(
    (*PLAIN_TYPES, *VECTOR_TYPES, *SQUARE_TYPES, *MATRIX_TYPES, "array", "tuple")
)
_ASSIGNMENT_OPERATORS = ("=", "+=", "-=", "*=", "/=", ".*=", "./=")


def parse_program(text: str, file_name: str, include_directory: Path = Path()) -> Program:
    """Parse a Stan program.

    Parameters
    ----------
    text
        The Stan code.
    file_name
        The name of the program's file, for source locations.
    include_directory
        The directory that `#include` paths are relative to.

    Returns
    -------
    Program
        The syntax tree, with included files expanded and comments removed.

    Raises
    ------
    InputError
        If `text` has a syntax error, or an included file is unreadable or includes itself.
    """
    stream = TokenStream(text, file_name, include_directory)
    functions = _read_functions(stream) if stream.accept("functions") else ()
    blocks: dict[str, Body] = {}
    for block_name in BLOCKS:
        keywords = block_name.split()
        if all(stream.peek(offset).text == keyword for offset, keyword in enumerate(keywords)):
            for token_text in (*keywords, "{"):
                stream.expect(token_text)
            blocks["_".join(keywords)] = _read_statement_list(stream)
    stream.expect_end()
    return Program(file_name, functions, **blocks)


def _read_parenthesised_list[T](
    stream: TokenStream, read_item: Callable[[TokenStream], T]
) -> tuple[T, ...]:
    """Read a tuple type's members, a function's arguments or a condition with `read_item`."""
    stream.expect("(")
    return stream.read_list(read_item, ")")


def _read_functions(stream: TokenStream) -> tuple[Function, ...]:
    """Read the `functions` block, dropping forward declarations, which Stan does not need."""
    stream.expect("{")
    functions = []
    while not stream.accept("}"):
        origin = stream.peek().origin
        return_type = _read_unsized_type(stream)
        name = stream.read_identifier()
        arguments = _read_parenthesised_list(stream, _read_function_argument)
        if not stream.accept(";"):
            functions.append(Function(name, return_type, arguments, _read_body(stream), origin))
    return tuple(functions)


def _read_function_argument(stream: TokenStream) -> tuple[str, str]:
    """Read the type, including any `data` qualifier, and the name of a function argument."""
    qualifier = "data " if stream.accept("data") else ""
    return qualifier + _read_unsized_type(stream), stream.read_identifier()


def _read_unsized_type(stream: TokenStream) -> str:
    """Read a type in a function signature, and return it as normalised text."""
    keyword = stream.read_identifier()
    if keyword == "array":
        brackets = ""
        while not brackets.endswith("]"):
            brackets += stream.read_token().text
        return f"array{brackets} {_read_unsized_type(stream)}"
    if keyword == "tuple":
        return keyword + format_tuple(_read_parenthesised_list(stream, _read_unsized_type))
    return keyword


def _read_sized_type(stream: TokenStream) -> Type:
    """Read the type in a declaration."""
    keyword = stream.read_identifier()
    if keyword == "array":
        stream.expect("[")
        dims = read_expression_list(stream, "]")
        return replace(_read_sized_type(stream), dims=dims)
    if keyword == "tuple":
        return Type(keyword, members=_read_parenthesised_list(stream, _read_sized_type))
    constraints: dict[str, Any] = {}
    if stream.accept("<"):
        constraints.update(stream.read_list(_read_constraint, ">"))
    sizes = read_expression_list(stream, "]") if stream.accept("[") else ()
    if keyword in SQUARE_TYPES and len(sizes) == 1:
        sizes = (sizes[0], sizes[0])
    return Type(keyword, sizes, **constraints)


def _read_constraint(stream: TokenStream) -> tuple[str, Expr]:
    """Read the keyword and the value of a constraint such as `lower=0`."""
    keyword = stream.read_identifier()
    stream.expect("=")
    return keyword, read_constraint_value(stream)


def _read_statement_list(stream: TokenStream) -> Body:
    """Read statements up to and including the closing brace."""
    statements: list[Statement] = []
    while not stream.accept("}"):
        statements += _read_statement(stream)
    return tuple(statements)


def _read_body(stream: TokenStream) -> Body:
    """Read the body of a function, loop or branch, with or without braces."""
    if _accept_block_start(stream):
        return _read_statement_list(stream)
    return tuple(_read_statement(stream))


def _accept_block_start(stream: TokenStream) -> bool:
    """Consume an opening brace, unless it starts an array literal, as in `{a, b} ~ ...`."""
    if stream.peek().text != "{":
        return False
    expr = stream.peek_item(read_expression)
    # Stan has no empty array literal, so `{}` is a block.
    return (expr is None or Expr("array") in expr.walk()) and stream.accept("{")


def _read_statement(stream: TokenStream) -> list[Statement]:
    """Read one statement. A bare `;` gives no nodes, and `real a, b;` gives one per variable."""
    origin = stream.peek().origin
    if stream.accept(";"):
        return []
    if stream.peek().text in _TYPE_KEYWORDS:
        return _read_declarations(stream)
    if stream.accept("profile"):
        # Profile timings are meaningless in a merged program, so only the block is kept.
        _read_parenthesised_list(stream, read_expression)
    if _accept_block_start(stream):
        return [Statement("block", origin, body=_read_statement_list(stream))]
    if stream.accept("if"):
        condition = _read_parenthesised_list(stream, read_expression)
        body = _read_body(stream)
        else_body = _read_body(stream) if stream.accept("else") else ()
        return [Statement("if", origin, condition, body=body, orelse=else_body)]
    if stream.accept("while"):
        condition = _read_parenthesised_list(stream, read_expression)
        return [Statement("while", origin, condition, body=_read_body(stream))]
    if stream.accept("for"):
        stream.expect("(")
        loop_variable = stream.read_identifier()
        stream.expect("in")
        iterable = read_index(stream)
        stream.expect(")")
        return [Statement("for", origin, (iterable,), loop_variable, body=_read_body(stream))]
    statement = _read_simple_statement(stream)
    stream.expect(";")
    return [statement]


def _read_simple_statement(stream: TokenStream) -> Statement:
    """Read a statement that has no nested statements, excluding its semicolon."""
    origin = stream.peek().origin
    if stream.accept("break"):
        return Statement("break", origin)
    if stream.accept("continue"):
        return Statement("continue", origin)
    if stream.accept("return"):
        return_value = () if stream.peek().text == ";" else (read_expression(stream),)
        return Statement("return", origin, return_value)
    left = read_expression(stream)
    if stream.accept("~"):
        return Statement("tilde", origin, read_distribution(stream, left))
    if stream.peek().text not in _ASSIGNMENT_OPERATORS:
        return Statement("call", origin, (left,))
    operator = stream.read_token().text
    right = read_expression(stream)
    if left == Expr("name", "target"):
        return Statement("target", origin, (right,))
    if left == Expr("name", "jacobian"):
        return Statement("jacobian", origin, (right,))
    return Statement("assign", origin, (left, right), operator)


def _read_declarations(stream: TokenStream) -> list[Statement]:
    """Read a declaration of one or more variables, and return one statement per variable."""
    origin = stream.peek().origin
    declared_type = _read_sized_type(stream)
    declarations: list[Statement] = []
    while not declarations or stream.accept(","):
        name = stream.read_identifier()
        initialiser = (read_expression(stream),) if stream.accept("=") else ()
        declarations.append(Statement("declare", origin, initialiser, name, declared_type))
    stream.expect(";")
    return declarations
