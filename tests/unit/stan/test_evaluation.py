"""Tests of expression evaluation against the semantics in the Stan Reference Manual."""

import numpy as np
import pytest

from mlstan.stan.evaluation import (
    IndexOutOfRangeError,
    evaluate_constants,
    evaluate_expression,
    try_evaluate,
)
from mlstan.stan.expressions import parse_expression
from mlstan.stan.parser import parse_program

VARIABLES = {"m": np.array([[1, 2], [3, 4]]), "v": np.array([1.0, 3.0, 5.0])}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7 / 2", 3),
        ("-7 %/% 2", -3),
        ("-7 % 2", -1),
        ("7 / 2.", 3.5),
        ("-2 ^ 2", -4),
        ("2 ^ 3 ^ 2", 512),
        ("!0 + !3", 1),
        ("square(3) / 2", 4.5),
        ("sd(v)", 2),
        ("1 < 2 ? 5 : undefined", 5),
        ("m[{2, 1}, {2, 1}]", [[4, 3], [2, 1]]),
        ("m[:, 2]", [2, 4]),
        ("v[2:]", [3, 5]),
        ("v[3:2]", []),
        ("to_vector(m)", [1, 3, 2, 4]),
        ("m'[1]", [1, 3]),
        ("{rows(m[1:1]), cols(m[1:1])}", [1, 2]),
    ],
)
def test_evaluate_expression_follows_stan_semantics(text, expected):
    assert evaluate_expression(parse_expression(text, "test"), VARIABLES).tolist() == expected


@pytest.mark.parametrize("text", ["v[0]", "v[4]", "v[0:2]", "v[1:2000000000]", "v[1, 1]"])
def test_evaluate_expression_raises_if_index_is_out_of_range(text):
    with pytest.raises(IndexOutOfRangeError):
        evaluate_expression(parse_expression(text, "test"), VARIABLES)


@pytest.mark.parametrize("text", ["undefined", "m * m", "tgamma(3)", "1 / 0", "2i"])
def test_try_evaluate_returns_none_if_expression_is_unsupported(text):
    assert try_evaluate(parse_expression(text, "test"), VARIABLES) is None


def test_evaluate_constants_includes_only_variables_assigned_once_at_top_level():
    text = """transformed data {
      int doubled = 2 * N;
      real promoted;
      promoted = 7;
      real halved = promoted / 2;
      real reassigned = 1;
      reassigned += 1;
      real conditional;
      if (N > 5) conditional = 1;
      real dependent = reassigned;
    }"""
    constants = evaluate_constants(parse_program(text, "test").transformed_data, {"N": 3})
    assert constants == {"N": 3, "doubled": 6, "promoted": 7, "halved": 3.5}
