"""Tests of prior extraction, and of the classification of the remaining terms."""

import pytest

from mlstan.stan.analysis import ProgramAnalysis
from mlstan.stan.parser import parse_program
from mlstan.stan.printer import DEFAULT_PRINTER
from mlstan.stan.roles import assign_roles

DECLARATIONS = """
data { vector[3] y; }
parameters { real mu; real<lower=0> sigma; vector<lower=0>[2] tau; }
"""


def analyse_model_block(model_block):
    return ProgramAnalysis(parse_program(f"{DECLARATIONS} model {{ {model_block} }}", "test"))


def format_model_block(analysis):
    return [line.text for line in DEFAULT_PRINTER.format_body(analysis.program.model)]


def list_prior_parameters(analysis):
    return [prior.parameter for prior in analysis.priors.values()]


def test_prior_is_split_from_sum_and_other_addends_keep_their_signs():
    analysis = analyse_model_block(
        "target += -(log(sigma) - normal_lpdf(y | mu, 1)) + normal_lpdf(mu | 0, 1);"
    )
    assert format_model_block(analysis) == [
        "target += -log(sigma) + normal_lpdf(y | mu, 1);",
        "target += normal_lpdf(mu | 0, 1);",
    ]
    assert list_prior_parameters(analysis) == ["mu"]


def test_priors_are_extracted_from_accumulator():
    analysis = analyse_model_block(
        """real lprior = normal_lpdf(mu | 0, 1);
        lprior = lprior + exponential_lpdf(sigma | 1);
        target += lprior;"""
    )
    assert format_model_block(analysis) == [
        "real lprior = 0;",
        "lprior += normal_lpdf(mu | 0, 1);",
        "lprior += exponential_lpdf(sigma | 1);",
        "target += lprior;",
    ]
    assert list_prior_parameters(analysis) == ["mu", "sigma"]
    assert not analysis.terms


@pytest.mark.parametrize(
    "model_block",
    [
        "real a = normal_lpdf(mu | 0, 1); real b = a; real lp = 0; lp += b; target += lp;",
        "vector[3] lp; lp[1] = normal_lpdf(mu | 0, 1); "
        "for (k in 1:2) lp[k + 1] = y[k]; target += sum(lp);",
        "vector[2] lp = zeros_vector(2); lp[2] = normal_lpdf(mu | 0, 1); target += sum(lp);",
    ],
)
def test_prior_is_extracted_from_nested_or_indexed_accumulator(model_block):
    assert list_prior_parameters(analyse_model_block(model_block)) == ["mu"]


def test_foreach_loop_over_parameter_becomes_indexed_prior():
    (prior,) = analyse_model_block("for (t in tau) t ~ exponential(1);").priors.values()
    assert (prior.parameter, DEFAULT_PRINTER(prior.variate)) == ("tau", "tau[t]")


@pytest.mark.parametrize(
    "model_block",
    [
        "target += -normal_lpdf(mu | 0, 1);",
        "target += 2 * normal_lpdf(mu | 0, 1);",
        "log(sigma) ~ normal(0, 1);",
        "if (sigma > 1) mu ~ normal(0, 1);",
        "real lp = normal_lpdf(mu | 0, 1); lp *= 2; target += lp;",
        "real lp = normal_lpdf(mu | 0, 1); lp = 0; target += lp;",
        "real lp = normal_lpdf(mu | 0, 1); target += lp; target += lp;",
        "real lp = 0; target += lp; lp += normal_lpdf(mu | 0, 1);",
        "vector[2] lp = [0, 0]'; lp += normal_lpdf(mu | 0, 1); target += sum(lp);",
        "real lp; for (k in 1:2) lp = normal_lpdf(tau[k] | 0, 1); target += lp;",
        "vector[2] lp; lp[1] = normal_lpdf(mu | 0, 1); lp[1] = 0; target += sum(lp);",
        "vector[2] lp; lp[2] = normal_lpdf(mu | 0, 1); "
        "for (k in 1:2) lp[k] = y[k]; target += sum(lp);",
        "vector[1] lp; for (k in 1:2) lp[1] = normal_lpdf(tau[k] | 0, 1); target += sum(lp);",
        "{ real lp = normal_lpdf(mu | 0, 1); } real lp = 0; target += lp;",
        "real a = normal_lpdf(mu | 0, 1); real lp = a; lp += a; target += lp;",
        "target += y + normal_lpdf(mu | 0, 1);",
    ],
)
def test_density_is_not_a_prior_unless_added_to_target_exactly_once(model_block):
    assert not analyse_model_block(model_block).priors


@pytest.mark.parametrize(
    ("model_block", "expected"),
    [
        ("sigma ~ normal(0, 1) T[0, 5];", ["0", "5"]),
        ("sigma ~ normal(0, 1);", ["", ""]),
        ("target += normal_lpdf(sigma | mu, 1) - normal_lccdf(0 | mu, 1);", ["0", ""]),
        ("target += normal_lpdf(tau | 0, 1) - 2 * normal_lccdf(0 | 0, 1);", ["0", ""]),
        # The normaliser belongs to a different distribution.
        ("target += normal_lpdf(sigma | 0, 1) - normal_lccdf(0 | 0, 2);", ["", ""]),
        # One normaliser for two elements leaves a factor that depends on mu.
        ("target += normal_lpdf(tau | mu, 1) - normal_lccdf(0 | mu, 1);", ["", ""]),
    ],
)
def test_prior_is_truncated_only_if_statement_normalises_it(model_block, expected):
    (prior,) = analyse_model_block(model_block).priors.values()
    assert [DEFAULT_PRINTER(endpoint) for endpoint in prior.truncation] == expected


@pytest.mark.parametrize(
    ("model_block", "expected_role", "expected_variates"),
    [
        ("y ~ normal(mu, sigma);", "likelihood", []),
        ("y - mu ~ normal(0, sigma);", "likelihood", []),
        ("target += normal_lccdf(y | mu, sigma);", "likelihood", []),
        ("log(sigma) ~ normal(mu, 1);", "prior_terms", [{"sigma"}]),
        ("target += -0.5 * square(mu);", "prior_terms", [set()]),
        ("target += log(2);", "constants", []),
    ],
)
def test_term_is_classified_by_its_variate(model_block, expected_role, expected_variates):
    roles = assign_roles(analyse_model_block(model_block))
    role_names = ("likelihood", "prior_terms", "constants")
    assert [name for name in role_names if getattr(roles, name)] == [expected_role]
    assert [term.variates for term in roles.prior_terms] == expected_variates
