"""The division of a single program's prior into a closed form and a fragment to measure."""

# ruff: noqa: E501 - each program is on one line.

import math

import pytest

from mlstan import InputError
from mlstan.backend import stanc
from mlstan.codegen.single import render_single
from mlstan.linkage.trace import evaluate_trace
from mlstan.linkage.whole_prior import WholePrior, list_traceable_parameters
from mlstan.stan.printer import DEFAULT_PRINTER
from tests.unit.linkage.programs import LIKELIHOOD, PRIOR, create_learner

POSITIVE = "real<lower=0> mu;"


def split_prior(model, parameters="real mu;", **blocks):
    learner = create_learner("A", model, parameters, **blocks)
    return WholePrior(learner, evaluate_trace(learner, list_traceable_parameters(learner)))


def format_statements(body):
    return " ".join(line.text for line in DEFAULT_PRINTER.format_body(body))


@pytest.mark.parametrize(
    "normaliser",
    [
        "target += log(2);",
        "target += -log_half;",
        "target += -normal_lccdf(0 | 0, 1);",
        "for (j in 1:J) target += lgamma(3) / J;",
        "target += -0.5 * log(2 * pi());",
        "real lp = 0.7; target += lp;",
    ],
)
def test_constant_of_prior_does_not_reach_target(normaliser):
    prior = split_prior(
        f"{PRIOR} {normaliser} {LIKELIHOOD}", POSITIVE, constants="real log_half = log(0.5);"
    )
    assert (prior.closed_form_log_mass, prior.fragment) == (pytest.approx(-math.log(2)), None)
    remainder = format_statements(prior.program.model).removeprefix(PRIOR).removesuffix(LIKELIHOOD)
    assert remainder.strip() in ("", "real lp = 0; target += lp;")


def test_constant_in_prior_statement_does_not_reach_target():
    prior = split_prior(f"target += normal_lpdf(mu | 0, 1) + 0.7;\n{LIKELIHOOD}", POSITIVE)
    expected = f"target += normal_lpdf(mu | 0, 1); {LIKELIHOOD}"
    assert (format_statements(prior.program.model), prior.notes) == (expected, [])


@pytest.mark.parametrize(
    "likelihood",
    [
        "y ~ normal(0, mu); target += N * log(2);",
        "target += normal_lpdf(estimate | 0, mu) + log(2);",
        "log(y) ~ normal(mu, 1); target += -sum(log(y));",
        "target += -0.5 * square(estimate - mu) - 0.5 * log(2 * pi());",
    ],
)
def test_constant_of_likelihood_is_kept(likelihood):
    prior = split_prior(f"{PRIOR}\n{likelihood}", POSITIVE)
    assert format_statements(prior.program.model) == f"{PRIOR} {likelihood}"


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        (f"{PRIOR} {LIKELIHOOD} u ~ normal(mu, 1);", "real mu; vector<upper=0>[M] u;"),
        (f"{PRIOR} u ~ normal(mu, 1);", "real mu; real<lower=w> u;"),
        (f"{PRIOR} append_row(y, u) ~ normal(mu, 1);", "real mu; vector[M] u;"),
        ("mu ~ pareto(0.1, 3); y ~ uniform(0, mu);", "real<lower=max(y)> mu;"),
        ("mu ~ pareto(0.1, 3); y ~ uniform(0, mu);", "real<lower=y_max> mu;"),
    ],
)
def test_bounds_that_record_observations_are_not_normalised(model, parameters):
    prior = split_prior(model, parameters)
    assert (prior.closed_form_log_mass, prior.fragment) == (0, None)


@pytest.mark.parametrize(
    ("blocks", "expected_statements"),
    [
        ({"model": f"{PRIOR} {PRIOR} {LIKELIHOOD}"}, f"{PRIOR} {PRIOR}"),
        (
            {"model": f"{PRIOR} target += normal_lpdf(y | mu, 1) - s * abs(mu);", "observed": ["y"]},
            f"{PRIOR} target += -s * abs(mu);",
        ),
        (
            {"model": f"{PRIOR} {LIKELIHOOD} target += w * normal_lpdf(z | mu, 1);", "observed": ["y"]},
            f"{PRIOR} target += w * normal_lpdf(z | mu, 1);",
        ),
        (
            {"model": f'{PRIOR} if (mu < 0) reject("mu"); {LIKELIHOOD}'},
            f'{PRIOR} if (mu < 0) {{ reject("mu"); }}',
        ),
        (
            {"model": f"{PRIOR} {LIKELIHOOD}", "derived": "real<lower=0> a; real<lower=0> b = exp(mu); a = mu;"},
            f"real<lower=0> a; a = mu; {PRIOR}",
        ),
        (
            {"model": f"target += lp; {LIKELIHOOD}", "derived": "real a = mu^2; real lp = 0; if (on) lp += -a;"},
            "real a = mu ^ 2; if (on) { ml_log_prior += -a; }",
        ),
    ],
)  # fmt: skip
def test_fragment_has_only_statements_of_prior(blocks, expected_statements):
    program = split_prior(**blocks).fragment.build_program({"mu": ()})
    body = program.transformed_parameters[1:] + program.model[1:]
    assert format_statements(body) == expected_statements
    stanc.check_text(render_single(program).text)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LIKELIHOOD, "evidence is not defined"),
        (f"{PRIOR} {LIKELIHOOD} target += -s * abs(mu);", r'\["y"\].*\["y", "s"\]'),
        (f"{PRIOR} {LIKELIHOOD} target += w * normal_lpdf(z | mu, 1);", r'power prior, pass observed = \["y"\]'),
        (f"{PRIOR} {LIKELIHOOD} mu ~ normal(estimate, 1);", "more than one prior"),
        (f"{PRIOR} target += -square(estimate / mu) - log(abs(mu));", "could be prior or likelihood"),
        ("target += -square(mu);\ntarget += -dot_self(y - mu);\ntarget += -1.5;", "could normalise the prior or"),
    ],
)  # fmt: skip
def test_split_raises_if_prior_is_improper_or_ambiguous(model, message):
    with pytest.raises(InputError, match=message):
        split_prior(model)
