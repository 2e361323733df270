"""Which variables of a learner could reveal a single row."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlstan import Learner
from mlstan.learners.base import ResolvedLearner
from mlstan.learners.factory import resolve_learners
from mlstan.learners.row_level import find_row_level_variables, is_small_learner
from mlstan.learners.stan_files import analyse_program

PROGRAM = """
functions {{ real get_first(vector v) {{ return v[1]; }} }}
data {{
  int N; int K; int J; matrix[N, K] X; vector[N] y; vector[K] prior_sd;
  array[N] int site; array[N] int patient; int P;
}}
transformed data {{ int M = N - 1; real top = max(y); }}
parameters {{ vector[K] b; {parameters} }}
model {{ b ~ normal(0, prior_sd); y ~ normal(X * b {mean}, 1); {model} }}
generated quantities {{ {quantities} }}
"""
DATA = {
    "N": 12, "K": 2, "J": 2, "P": 6, "X": np.ones((12, 2)), "y": np.arange(12.0),
    "prior_sd": [1, 1], "site": np.repeat([1, 2], 6), "patient": np.repeat(np.arange(1, 7), 2),
}  # fmt: skip


def build_learner(text, data):
    learner = ResolvedLearner("A", analyse_program(text, Path("model.stan"), trusted=True), data)
    assert learner.errors == []
    return learner


def find_variables(**parts):
    defaults = dict.fromkeys(["parameters", "mean", "model", "quantities"], "")
    return find_row_level_variables(build_learner(PROGRAM.format(**defaults | parts), DATA))


@pytest.mark.parametrize(
    "statement",
    [
        "vector[N] z = X * b;",
        "real z = max(y);",
        "real z = y[1];",
        "real z = top;",
        "real z = get_first(y);",
        "real z = mean(y[1:1]);",
        "real z = mean(X[1]);",
        "real z = quantile(y, 0.5);",
        "real z = sum(y .* X[:, 1]);",
        "real z = 0; for (value in y) z = value;",
        "real z = 0; if (y[1] > 3) z = 1;",
        "int z = 0; while (1) { if (z > y[1]) break; z += 1; }",
        "vector[J] z = rep_vector(0, J); z[site[1]] = 1;",
        "vector[site[1]] z;",
        "tuple(real, real) z = (b[1], y[2]);",
    ],
)
def test_output_that_reads_rows_is_row_level(statement):
    assert find_variables(quantities=statement) == ([], ["z"])


@pytest.mark.parametrize(
    "statement",
    [
        "vector[K] z = exp(b);",
        "real z = normal_rng(b[1], 1);",
        "real z = b[1] * sd(y) / rows(X) - mean(X[:, 2]) * b[2];",
    ],
)
def test_output_of_parameters_and_moments_is_not_row_level(statement):
    assert find_variables(quantities=statement) == ([], [])


@pytest.mark.parametrize(
    ("parameters", "mean", "model", "is_row_level"),
    [
        ("vector[N] u;", "+ u", "u ~ normal(0, 1);", True),
        ("vector[12] u;", "+ u", "u ~ normal(0, 1);", True),
        ("vector[M] u;", "+ append_row(u, 0)", "u ~ normal(0, 1);", True),
        ("vector[P] u;", "+ u[patient]", "u ~ normal(0, 1);", True),
        ("real<lower=max(y)> u;", "", "u ~ normal(0, 1);", True),
        ("real<lower=top> u;", "", "u ~ normal(0, 1);", True),
        ("real u;", "", "u ~ normal(y[1], 0.01);", True),
        ("vector[J] u;", "+ u[site]", "u ~ normal(0, 1);", False),
        ("real u;", "+ u", "u ~ normal(mean(y), sd(y));", False),
    ],
)
def test_parameter_is_row_level_if_it_follows_rows(parameters, mean, model, is_row_level):
    variables = find_variables(
        parameters=parameters, mean=mean, model=model, quantities="real z = max(u * [1]);"
    )
    assert variables == ((["u"], ["z"]) if is_row_level else ([], []))


@pytest.mark.parametrize(
    ("declarations", "likelihood", "data", "expected"),
    [
        ("real y;", "y ~ normal(p, 1);", {"y": 2}, True),
        ("real y; real x;", "y ~ normal(p * x, 1);", {"y": 2, "x": 1}, True),
        ("vector[2] y;", "target += -dot_self(y - p);", {"y": [1] * 2}, True),
        ("int y; int n;", "y ~ binomial(n, p);", {"y": 1, "n": 2}, True),
        ("int y; int n;", "y ~ binomial(n, p);", {"y": 11, "n": 48}, False),
        ("real y; real se;", "y ~ normal(p, se);", {"y": 2, "se": 1}, False),
        ("int y; real years;", "y ~ poisson(p * years);", {"y": 2, "years": 90}, False),
        ("vector[3] y;", "y ~ normal(p, 1);", {"y": [1] * 3}, False),
        ("vector[0] y;", "y ~ normal(p, 1);", {"y": []}, False),
    ],
)
def test_learner_is_small_if_it_has_one_or_two_observations_that_are_not_aggregates(
    declarations, likelihood, data, expected
):
    text = f"data {{ {declarations} }} parameters {{ real<lower=0, upper=1> p; }}"
    learner = build_learner(f"{text} model {{ {likelihood} }}", data)
    assert is_small_learner(learner) == expected
    assert find_row_level_variables(learner).parameters == (["p"] if expected else [])


@pytest.mark.parametrize(("row_count", "expected"), [(3, True), (4, False)])
def test_learner_is_small_if_it_has_as_many_parameters_as_rows(row_count, expected):
    table = pd.DataFrame({"x": np.arange(row_count) ** 2, "y": np.arange(row_count)})
    learners = resolve_learners([Learner("A", data=table, formula="y ~ x")], (), None).learners
    assert is_small_learner(learners["A"]) == expected


@pytest.mark.parametrize(
    ("arms", "expected"),
    [("aaaabbbb", []), ("aaaabbbc", ["arm[T.c]"]), ("abbbbbbb", ["Intercept", "arm[T.b]"])],
)
def test_coefficient_that_fits_one_row_exactly_is_row_level(arms, expected):
    table = pd.DataFrame({"arm": list(arms), "x": np.arange(8.0) ** 2, "y": np.arange(8.0)})
    config = Learner("A", data=table, formula="y ~ arm + x")
    learner = resolve_learners([config], (), None).learners["A"]
    assert find_row_level_variables(learner).parameters == expected
