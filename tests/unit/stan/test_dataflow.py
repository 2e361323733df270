"""Tests of the dependency analysis."""

import pytest

from mlstan.stan.dataflow import build_dataflow, find_output_dependencies
from mlstan.stan.expressions import parse_expression
from mlstan.stan.parser import parse_program

DECLARATIONS = """
functions {
  real residual_lpdf(vector observed, real location) {
    return std_normal_lpdf(observed - location);
  }
  real sum_slice(array[] real values, int first, int last, real location) {
    return normal_lupdf(values | location, 1);
  }
}
data { int N; vector[N] y; array[N] real w; int flag; }
parameters { real mu; real sigma; }
"""


def find_dependencies(expression, model_block=""):
    program = parse_program(f"{DECLARATIONS} model {{ {model_block} }}", "test")
    return build_dataflow(program).find_dependencies(parse_expression(expression, "test"))


@pytest.mark.parametrize(
    ("model_block", "expected"),
    [
        pytest.param("real a = mu; real z = a * sigma;", {"mu", "sigma"}, id="transitive"),
        pytest.param("real z; if (flag) z = mu;", {"flag", "mu"}, id="condition"),
        pytest.param("real z; for (value in y) z = value;", {"y"}, id="foreach"),
        pytest.param("real z; real a; for (n in 1:N) { z = a; a = mu; }", {"mu"}, id="loop"),
        pytest.param("real z = y[N];", {"y"}, id="size as index"),
        pytest.param("real z = y[flag];", {"y", "flag"}, id="data as index"),
        pytest.param("real z = rows(y) * mu;", {"mu"}, id="size function"),
        pytest.param("real a; real z; (a, z) = (mu, mu);", {"mu"}, id="unpacking"),
    ],
)
def test_find_dependencies_returns_sources_of_variable(model_block, expected):
    assert find_dependencies("z", model_block).sources == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("normal_lpdf(y | mu, sigma)", [{"y"}]),
        ("residual_lupdf(y | mu)", [{"y"}, {"y", "mu"}]),
        ("reduce_sum(sum_slice, w, 1, mu)", [{"w"}]),
        ("normal_lcdf(y | mu, sigma)", []),
    ],
)
def test_find_dependencies_returns_variates_including_those_in_functions(expression, expected):
    assert find_dependencies(expression).variates == set(map(frozenset, expected))


def test_aggregated_sources_include_only_arguments_of_aggregate_functions():
    assert find_dependencies("mean(y) + w[1] + mu").aggregated_sources == {"y"}


def test_find_output_dependencies_returns_data_but_not_parameters():
    text = DECLARATIONS + "generated quantities { real shifted = mu + y[1]; }"
    dependencies = find_output_dependencies(parse_program(text, "test"))
    assert dependencies["shifted"].sources == {"y"}
    assert dependencies["mu"].sources == set()
