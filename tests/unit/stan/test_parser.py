"""Tests of the parser and the printer: round trips, and agreement with stanc."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlstan.backend.stanc import translate_to_cpp
from mlstan.codegen.single import render_single
from mlstan.exceptions import InputError
from mlstan.stan.expressions import parse_expression
from mlstan.stan.parser import parse_program
from mlstan.stan.printer import DEFAULT_PRINTER
from mlstan.stan.syntax import Expr, SourceLocation
from tests.support import CASE_STUDY_DIRECTORY, STAN_DIRECTORY

SEEDED_SETTINGS = settings(deadline=None, derandomize=True, database=None)
PROGRAM_TEMPLATE = """parameters {{ real x; vector[3] v; matrix[2, 2] m; tuple(real, real) t; }}
model {{ vector[3] u = v; {} }}"""
SIMPLE_STATEMENT_TEMPLATES = [
    "x ~ normal({}, 1) T[, 2];",
    "target += {};",
    "u[2:] *= {};",
    'print("a // b", {});',
]

atoms = st.sampled_from(["1", "2.5", "3e-1", ".5", "1_0", "7.", "x", "v[2]", "t.1", "m[1][2]"])
separators = st.sampled_from([" ", "\n", "\t", " /* ; */ ", " // }\r\n"])
arithmetic_operators = st.sampled_from(["+", "-", "*", "/", "^"])
comparison_operators = st.sampled_from(["<", ">=", "=="])


def build_compound_expressions(operands):
    return st.one_of(
        st.builds("{}{} {} {}".format, operands, separators, arithmetic_operators, operands),
        st.builds("{}{}".format, st.sampled_from("-+"), operands),
        st.builds("({})".format, operands),
        st.builds("fmax({},{}{})".format, operands, separators, operands),
        st.builds("normal_lpdf({} | {}, 1)".format, operands, operands),
        st.builds("([{}, {}]' .* v[:2])[1]".format, operands, operands),
        st.builds("{{{}, {}}}[2]".format, operands, operands),
        st.builds("(x {} {} ? {} : {})".format, comparison_operators, operands, operands, operands),
    )


expressions = st.recursive(atoms, build_compound_expressions, max_leaves=10)


def build_compound_statements(bodies):
    return st.one_of(
        st.builds("if (x > {}) {}".format, expressions, bodies),
        st.builds("if (x < 1) {} else {}".format, bodies, bodies),
        st.builds("while (x < {}) {}".format, expressions, bodies),
        st.builds("{{{}{}{}}}".format, bodies, separators, bodies),
    )


simple_statements = st.builds(str.format, st.sampled_from(SIMPLE_STATEMENT_TEMPLATES), expressions)
statements = st.recursive(simple_statements, build_compound_statements, max_leaves=4)


def parenthesise_operations(text):
    """Return the expression `text` with the parser's precedence made explicit."""

    def parenthesise_node(node):
        is_operation = node.kind in ("infix", "prefix", "ternary")
        return Expr("paren", "", (node,)) if is_operation else node

    return DEFAULT_PRINTER(parse_expression(text, "test").rewrite(parenthesise_node))


def build_increment_program(increments):
    return PROGRAM_TEMPLATE.format("".join(f"target += {increment};" for increment in increments))


def reprint_program(text):
    return render_single(parse_program(text, "test")).text


def translate_to_normalised_cpp(text):
    """Return stanc's C++ without locations, braces and whitespace, which printing may change."""
    code = translate_to_cpp(text).split("class model_model")[1]
    code = re.sub(r"current_statement__ = \d+;", "", code)
    return re.sub(r"[\s{}]", "", code)


@settings(SEEDED_SETTINGS, max_examples=200)
@given(expressions)
def test_printed_expression_parses_to_same_tree(text):
    tree = parse_expression(text, "test")
    assert parse_expression(DEFAULT_PRINTER(tree), "test") == tree


@settings(SEEDED_SETTINGS, max_examples=25)
@given(st.lists(expressions, min_size=8, max_size=8))
def test_operator_precedence_matches_stanc(texts):
    original = build_increment_program(texts)
    parenthesised = build_increment_program(map(parenthesise_operations, texts))
    assert translate_to_normalised_cpp(parenthesised) == translate_to_normalised_cpp(original)


@settings(SEEDED_SETTINGS, max_examples=25)
@given(st.lists(statements, min_size=4, max_size=4))
def test_printed_statements_translate_to_same_cpp(body):
    text = PROGRAM_TEMPLATE.format("\n".join(body))
    assert translate_to_normalised_cpp(reprint_program(text)) == translate_to_normalised_cpp(text)


@pytest.mark.parametrize(
    "path",
    [
        *STAN_DIRECTORY.glob("*.stan"),
        STAN_DIRECTORY / "sink" / "two.stan",
        *CASE_STUDY_DIRECTORY.glob("*/*.stan"),
    ],
    ids=lambda path: path.name,
)
def test_printed_program_translates_to_same_cpp(path):
    text = path.read_text()
    assert translate_to_normalised_cpp(reprint_program(text)) == translate_to_normalised_cpp(text)


@pytest.mark.parametrize("tuple_type", ["tuple(real,)", "tuple(int, tuple(real, real))"])
def test_tuple_type_round_trips_in_signature_and_declaration(tuple_type):
    text = f"functions {{ void f({tuple_type} t) {{}} }} data {{ {tuple_type} t; }}"
    program = parse_program(text, "test")
    assert program.functions[0].arguments == ((tuple_type, "t"),)
    assert DEFAULT_PRINTER.format_type(program.data[0].type) == tuple_type


def test_included_statement_has_location_in_included_file(tmp_path):
    (tmp_path / "sizes.stan").write_text("\nint N;")
    program = parse_program("data {\n#include sizes.stan\nreal y; }", "main.stan", tmp_path)
    assert [declaration.origin for declaration in program.data] == [
        SourceLocation("sizes.stan", 2),
        SourceLocation("main.stan", 3),
    ]


def test_parse_program_raises_if_include_is_circular(tmp_path):
    (tmp_path / "loop.stan").write_text("#include loop.stan")
    with pytest.raises(InputError, match=r"'loop\.stan' includes itself"):
        parse_program("#include loop.stan", "main.stan", tmp_path)


@pytest.mark.parametrize(
    "body",
    [
        "{x, v[1]} ~ normal(0, 1);",
        "{ {x, v[1]} ~ normal(0, 1); }",
        "{{x, 1}, {2, x}}[1] ~ normal(0, 1);",
        "{x, 1}[1] + 2 ~ normal(0, 1) T[0, ];",
        "if (x > 0) {x} ~ normal(0, 1); else {x, 1} ~ normal(0, 2);",
        "for (n in {1, 2}) {v[n]} ~ normal(0, 1);",
        "{} [x, 1] ~ normal(0, 1);",
        "if (x > 0) {{}} -x ~ normal(0, 1);",
    ],
)
def test_array_literal_and_block_are_distinguished_as_in_stanc(body):
    text = PROGRAM_TEMPLATE.format(body)
    assert translate_to_normalised_cpp(reprint_program(text)) == translate_to_normalised_cpp(text)


@pytest.mark.parametrize(
    ("file_names", "expected_names"),
    [
        (["half.stanfunctions", '"half.stanfunctions"'], ["half"]),
        (["half.stanfunctions", "quarter.stanfunctions"], ["half", "quarter"]),
        (["quarter.stanfunctions", "half.stanfunctions"], ["half", "quarter"]),
        (["half.stanfunctions", "./half.stanfunctions"], ["half", "half"]),
        (["half.stan", "half.stan"], ["half", "half"]),
    ],
)
def test_repeated_include_is_ignored_as_in_stanc_2_40(file_names, expected_names, tmp_path):
    for suffix in ("stan", "stanfunctions"):
        (tmp_path / f"half.{suffix}").write_text("real half(real x) { return x / 2; }")
    (tmp_path / "quarter.stanfunctions").write_text(
        "#include half.stanfunctions\n#include quarter.stanfunctions\n"
        "real quarter(real x) { return half(half(x)); }"
    )
    includes = "".join(f"#include {name}\n" for name in file_names)
    program = parse_program(f"functions {{\n{includes}}}", "main.stan", tmp_path)
    assert [function.name for function in program.functions] == expected_names


def test_syntax_error_names_file_line_and_token():
    with pytest.raises(InputError, match=r"main\.stan, line 3: expected ';', but found '}'"):
        parse_program("data {\nint N\n}", "main.stan")
