"""Parse Stan expressions, with the operator precedence of the Stan Reference Manual."""

from mlstan.stan.syntax import BLANK, Expr
from mlstan.stan.tokens import TokenStream

# The left-associative binary operators, from the lowest precedence to the highest.
_OPERATOR_GROUPS = (
    ("||",), ("&&",), ("==", "!="), ("<", "<=", ">", ">="), ("+", "-"),
    ("*", "/", "%", ".*", "./"), ("\\", "%/%"),
)  # fmt: skip
_PRECEDENCE = frozendict(
    (operator, precedence)
    for precedence, operators in enumerate(_OPERATOR_GROUPS)
    for operator in operators
)


def parse_expression(text: str, source_name: str) -> Expr:
    """Parse `text` as one expression. A syntax error raises `InputError` naming `source_name`."""
    stream = TokenStream(text, source_name)
    expr = read_expression(stream)
    stream.expect_end()
    return expr


def read_expression(stream: TokenStream) -> Expr:
    """Read one complete expression from `stream`."""
    condition = _read_infix(stream, 0)
    if not stream.accept("?"):
        return condition
    true_branch = read_expression(stream)
    stream.expect(":")
    return Expr("ternary", "", (condition, true_branch, read_expression(stream)))


def read_constraint_value(stream: TokenStream) -> Expr:
    """Read an expression inside a type's angle brackets, where `>` is not an operator."""
    return _read_infix(stream, _PRECEDENCE["+"])


def read_expression_list(stream: TokenStream, terminator: str) -> tuple[Expr, ...]:
    """Read comma-separated expressions, up to and including `terminator`."""
    return stream.read_list(read_expression, terminator)


def read_distribution(stream: TokenStream, variate: Expr) -> tuple[Expr, ...]:
    """Read the right side of `variate ~ ...`.

    Return the density as a "conditional_call", followed by a "range" if it is truncated.
    """
    family = stream.read_identifier()
    stream.expect("(")
    density = Expr("conditional_call", family, (variate, *read_expression_list(stream, ")")))
    if not stream.accept("T"):
        return (density,)
    stream.expect("[")
    lower = _read_optional_expression(stream, ",")
    stream.expect(",")
    upper = _read_optional_expression(stream, "]")
    stream.expect("]")
    return density, Expr("range", "", (lower, upper))


def read_index(stream: TokenStream) -> Expr:
    """Read an expression or a range. An omitted index is read as the full range, `:`."""
    start = _read_optional_expression(stream, ":", ",", "]")
    if stream.accept(":"):
        return Expr("range", "", (start, _read_optional_expression(stream, ",", "]")))
    return Expr("range", "", (BLANK, BLANK)) if start is BLANK else start


def _read_optional_expression(stream: TokenStream, *terminators: str) -> Expr:
    """Read an expression, or return `BLANK` if the next token is one of `terminators`."""
    return BLANK if stream.peek().text in terminators else read_expression(stream)


def _read_infix(stream: TokenStream, min_precedence: int) -> Expr:
    """Read operands joined by binary operators whose precedence is `min_precedence` or higher."""
    left = _read_prefix(stream)
    while (precedence := _PRECEDENCE.get(stream.peek().text, -1)) >= min_precedence:
        operator = stream.read_token().text
        left = Expr("infix", operator, (left, _read_infix(stream, precedence + 1)))
    return left


def _read_prefix(stream: TokenStream) -> Expr:
    """Read unary operators and exponentiation, which binds tighter and is right-associative."""
    if stream.peek().text in ("-", "+", "!"):
        return Expr("prefix", stream.read_token().text, (_read_prefix(stream),))
    base = _read_postfix(stream)
    if stream.peek().text in ("^", ".^"):
        return Expr("infix", stream.read_token().text, (base, _read_prefix(stream)))
    return base


def _read_postfix(stream: TokenStream) -> Expr:
    """Read a primary expression and any transposes, indices and tuple projections after it."""
    expr = _read_primary(stream)
    while True:
        token = stream.peek()
        if stream.accept("'"):
            expr = Expr("transpose", "", (expr,))
        elif stream.accept("["):
            indices = [read_index(stream)]
            while stream.accept(","):
                indices.append(read_index(stream))
            stream.expect("]")
            expr = Expr("index", "", (expr, *indices))
        elif token.kind == "number" and token.text.startswith("."):
            # The tokenizer reads the `.2` in `pair.2` as a number.
            expr = Expr("member", stream.read_token().text.removeprefix("."), (expr,))
        else:
            return expr


def _read_primary(stream: TokenStream) -> Expr:
    """Read a literal, a parenthesised expression, a variable or a function call."""
    token = stream.peek()
    if token.kind == "number":
        return Expr("number", stream.read_token().text)
    if token.kind == "string":
        return Expr("string", stream.read_token().text)
    if stream.accept("{"):
        return Expr("array", "", read_expression_list(stream, "}"))
    if stream.accept("["):
        return Expr("row", "", read_expression_list(stream, "]"))
    if stream.accept("("):
        first_item = read_expression(stream)
        if stream.accept(")"):
            return Expr("paren", "", (first_item,))
        stream.expect(",")
        return Expr("tuple", "", (first_item, *read_expression_list(stream, ")")))
    if token.kind != "name":
        raise stream.build_syntax_error("an expression")
    name = stream.read_identifier()
    return _read_call(stream, name) if stream.accept("(") else Expr("name", name)


def _read_call(stream: TokenStream, function_name: str) -> Expr:
    """Read the arguments of a call to `function_name`, after its opening parenthesis."""
    if stream.accept(")"):
        return Expr("call", function_name)
    first_arg = read_expression(stream)
    is_conditional = stream.accept("|")
    if not is_conditional:
        stream.accept(",")
    args = (first_arg, *read_expression_list(stream, ")"))
    return Expr("conditional_call" if is_conditional else "call", function_name, args)
