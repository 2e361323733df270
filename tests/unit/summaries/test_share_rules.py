"""Learners that `Study.share` rejects before it compiles anything."""

import pytest

from mlstan import InputError, Learner, Link, Study
from tests.integration.share import sites

TABLE = sites.TABLES["clinic"].assign(arm=["a", "b"] * 30)


def share_learner(learner, link, output_directory):
    Study([learner], [link]).share("A", output_directory / "a.json", progress=False)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"priors": {}}, "default priors on Intercept, x"),
        ({"priors": {"x": "normal(0, 1)"}}, "default priors on Intercept,"),
        ({"formula": "y ~ x + scale(x ^ 2)"}, "is computed from its own rows"),
        ({"formula": "y ~ x + arm"}, "levels of 'arm' are taken from its own rows"),
        ({"data": TABLE[::7]}, r"9 row\(s\)"),
    ],
)
def test_share_raises_if_formula_learner_breaks_rule(overrides, message, tmp_path):
    learner = sites.build_formula_learner("A", **{"data": TABLE} | overrides)
    with pytest.raises(InputError, match=message):
        share_learner(learner, Link("x"), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("parameters", "model", "row_count", "message"),
    [
        ("real m;", "m ~ normal(0, sd(y)); y ~ normal(m, 1);", 12, "depends on its own y"),
        ("real m;", "m ~ normal(0, N); y ~ normal(m, 1);", 12, "depends on its own N"),
        ("real<lower=max(y)> m;", "m ~ normal(0, 9); y ~ uniform(0, m);", 12, "its own y"),
        ("real m;", "m ~ normal(0, 1); y ~ normal(m * x / sd(x), 1);", 12, "scales itself"),
        ("real m;", "m ~ normal(0, 1); y ~ normal(m, 1);", 3, r"3 row\(s\)"),
        ("simplex[2] m;", "y ~ normal(m[1], 1);", 12, "constrain each other"),
        ("real m;", "m ~ gamma(2, 1); y ~ normal(m, 1);", 12, "values that its prior does not"),
        ("vector[31] m;", "m ~ normal(0, 1); y ~ normal(sum(m), 1);", 12, "at most 30"),
        ("real m; real c;", "m ~ normal(c, 1); y ~ normal(m, 1);", 12, "private parameter 'c'"),
        (
            "vector[2] m;",
            "m ~ multi_normal([0, 0]', [[2, 1], [1, 2]]); y ~ normal(sum(m), 1);",
            12,
            "univariate",
        ),
    ],
)
def test_share_raises_if_stan_learner_breaks_rule(parameters, model, row_count, message, tmp_path):
    (path := tmp_path / "a.stan").write_text(
        "data { int N; vector[N] x; vector[N] y; }"
        f" parameters {{ {parameters} }} model {{ {model} }}"
    )
    data = {"N": row_count, "x": range(row_count), "y": range(row_count)}
    with pytest.raises(InputError, match=message):
        share_learner(Learner("A", path, data), Link("m"), tmp_path)


@pytest.mark.parametrize(
    ("bound", "prior_mean"),
    [
        ("given_max", "0"),
        ("computed_max", "0"),
        ("y[1]", "0"),
        ("0", "y[1]"),
        ("0", "computed_max"),
    ],
)
def test_share_raises_if_bound_or_prior_holds_value_of_row(bound, prior_mean, tmp_path):
    (path := tmp_path / "a.stan").write_text(
        "data { vector[12] y; real given_max; } transformed data { real computed_max = max(y); }"
        f" parameters {{ real<lower={bound}> m; }}"
        f" model {{ m ~ normal({prior_mean}, 9); y ~ normal(m, 1); }}"
    )
    data = {"y": [83.4, *range(11)], "given_max": 83.4}
    with pytest.raises(InputError, match="depends on its own y"):
        share_learner(Learner("A", path, data), Link("m"), tmp_path)


def test_share_raises_if_no_link_includes_learner(tmp_path):
    with pytest.raises(InputError, match="No link names a parameter of 'A'"):
        share_learner(sites.build_formula_learner("A"), Link("x", among=["B", "C"]), tmp_path)


def test_share_raises_if_learner_is_summary(tmp_path):
    with pytest.raises(InputError, match="is a summary already"):
        share_learner(Learner("A", summary=sites.SUMMARY_FIXTURE), Link("x"), tmp_path)
