"""Programs with awkward priors: each is refused, or its gain is right.

The programs that follow the remedy of an error message, and randomly composed ones, form one
study, so that they need one compiled program.
"""

import random
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

from mlstan import InputError, Learner, Link, Study
from mlstan.linkage.planning import CompilationRequiredError, build_plan
from mlstan.linkage.structure import build_structure
from tests.support import compute_gain_by_quadrature
from tests.unit.linkage.programs import DATA, Program, create_learner

SAMPLES = np.array([0.9, 1.6, 0.4]), np.array([1.2, 0.3, 1.9])
NO_ROWS = {"N": 0} | {name: [] for name in ("y", "x", "z", "r", "group")}
GRID = np.linspace(-12, 12, 24000)
PRIOR, LIKELIHOOD = "mu ~ normal(0, 1);", "y ~ normal(mu, 1);"
MODEL = f"{PRIOR} {LIKELIHOOD}"


def compute_normal_log_likelihood(y, mean=GRID, sd=1):
    return stats.norm.logpdf(y[:, None], mean, sd).sum(axis=0)


def compute_gain(log_prior, compute_log_likelihood=compute_normal_log_likelihood):
    return compute_gain_by_quadrature(log_prior, *map(compute_log_likelihood, SAMPLES))


def compute_random_effect_log_likelihood(y, variance):
    """Return the log likelihood of y = mu + u + unit noise, where u has this `variance`."""
    return stats.multivariate_normal(cov=variance + np.eye(len(y))).logpdf(y - GRID[:, None])


def compute_truncated_effect_log_likelihood(y):
    """Return the log likelihood of y ~ normal(u, 1), where u ~ normal(mu, 2) T[0, ]."""
    variance = 1 / (len(y) + 1 / 4)
    mean = variance * (y.sum() + GRID / 4)
    log_masses = stats.norm.logcdf(mean / np.sqrt(variance)) - stats.norm.logcdf(GRID / 2)
    return compute_random_effect_log_likelihood(y, 4) + log_masses


class Remedy(NamedTuple):
    """A `refused` program, part of its error `message`, and the program that the message asks for.

    `refused` is None if there is nothing to correct. `gain` is that of `accepted` for `SAMPLES`.
    """

    refused: Program | None
    message: str
    accepted: Program
    gain: float
    share: str | list[str] = "mu"


NORMAL = stats.norm.logpdf(GRID)
EARLIER = 0.5 * compute_normal_log_likelihood(np.array(DATA["m"]))
POWER_PRIOR = f"{MODEL} target += w * normal_lpdf(m | mu, 1);"
EXPOSURE = f"{MODEL} target += -sum(x) * exp(mu);"
BOUNDED = "real mu; real<lower=0> u;"
REMEDIES = {
    "penalty": Remedy(
        Program(f"{MODEL} target += -s * abs(mu);"),
        "_lpdf function of your own",
        Program(
            f"mu ~ lasso(s); {LIKELIHOOD}",
            functions="real lasso_lpdf(real a, real c) { return -0.5 * a^2 - c * abs(a); }",
        ),
        compute_gain(NORMAL - 2 * abs(GRID)),
    ),
    "power prior": Remedy(
        Program(POWER_PRIOR),
        "If that is a power prior",
        Program(
            f"mu ~ power(m, w); {LIKELIHOOD}",
            functions="real power_lpdf(real a, vector v, real c) {"
            " return std_normal_lpdf(a) + c * normal_lpdf(v | a, 1); }",
        ),
        compute_gain(NORMAL + EARLIER),
    ),
    "weighted likelihood": Remedy(
        Program(POWER_PRIOR),
        'observed = ["m", "y"]',
        Program(POWER_PRIOR, observed=["m", "y"]),
        compute_gain(NORMAL, lambda y: compute_normal_log_likelihood(y) + EARLIER),
    ),
    "hand-written likelihood": Remedy(
        Program(EXPOSURE),
        'observed = ["y", "x"]',
        Program(EXPOSURE, observed=["y", "x"]),
        compute_gain(NORMAL, lambda y: compute_normal_log_likelihood(y) - 7 * np.exp(GRID)),
    ),
    "bound on transformed parameter": Remedy(
        Program(
            "a ~ std_normal(); mu ~ std_normal(); y ~ normal(gap, 1);",
            "real a, mu;",
            "real<lower=0> gap = mu - a;",
        ),
        "real<lower=a> b",
        Program(
            "a ~ std_normal(); mu ~ std_normal(); y ~ normal(mu - a, 1);",
            "real a; real<lower=a> mu;",
        ),
        compute_gain(np.where(GRID > 0, NORMAL / 2, -np.inf)),
        ["a", "mu"],
    ),
    "truncated private prior": Remedy(
        Program(f"{PRIOR} u ~ normal(mu, s); y ~ normal(u, 1);", BOUNDED),
        "T[,]",
        Program(f"{PRIOR} u ~ normal(mu, s) T[0, ]; y ~ normal(u, 1);", BOUNDED),
        compute_gain(NORMAL, compute_truncated_effect_log_likelihood),
    ),
    "censored observation": Remedy(
        Program(f"{MODEL} u ~ normal(mu, s);", BOUNDED),
        'observed = ["y", "u"]',
        Program(f"{MODEL} u ~ normal(mu, s);", BOUNDED, observed=["y", "u"]),
        compute_gain(
            NORMAL, lambda y: compute_normal_log_likelihood(y) + stats.norm.logcdf(GRID / 2)
        ),
    ),
    "private priors": Remedy(
        Program(
            f"{MODEL} for (n in 1:N) u ~ normal(mu, 1); v ~ normal(mu * m, 1);",
            "real mu, u; ordered[J] v; real<lower=0, upper=exp(mu)> flat;",
        ),
        "uniform(lower, upper)",
        Program(
            f"{PRIOR} u ~ normal(mu, 1); v ~ std_normal(); flat ~ uniform(0, exp(mu));"
            " c ~ multi_normal_prec(mu * m, identity_matrix(J) - w * W); y ~ normal(u, 1);",
            "real mu, u; ordered[J] v; real<lower=0, upper=exp(mu)> flat; vector[J] c;",
            "vector[J] shifted = mu + v;",
        ),
        compute_gain(NORMAL, lambda y: compute_random_effect_log_likelihood(y, 1)),
    ),
    "bound from outcome": Remedy(
        Program("mu ~ pareto(1, 3); y ~ uniform(0, mu);", "real<lower=max(y)> mu;"),
        "Use constants as bounds",
        Program("mu ~ pareto(1, 3); y ~ uniform(0, mu);", "real<lower=1> mu;"),
        # The evidence of n observations is 3 / ((3 + n) max(y)^(3 + n)).
        np.log(4 / 3) - 3 * np.log(1.9) + 6 * np.log(1.6),
    ),
    "probit by latent signs": Remedy(
        None,
        "",
        Program(
            f"{PRIOR} append_row(above, below) ~ normal(mu, 1);",
            "real mu; vector<lower=0>[M] above; vector<upper=0>[on] below;",
        ),
        # Phi(mu) is uniform, so the gain is B(9, 3) / B(5, 2)^2.
        np.log(900 / 495),
    ),
    "overwritten accumulator": Remedy(
        None,
        "",
        Program(
            f"{PRIOR} vector[2] lp; lp[1] = normal_lpdf(y | mu + u, 1);"
            " lp[2] = normal_lpdf(u | 0, 1); if (on) lp[2] = normal_lpdf(u | 0, 3);"
            " target += sum(lp);",
            "real mu, u;",
        ),
        compute_gain(NORMAL, lambda y: compute_random_effect_log_likelihood(y, 9)),
    ),
    # The data decides whether the density is normalised, and whether the bound can fail.
    "measured": Remedy(
        None,
        "",
        Program(
            f"{PRIOR} u ~ kernel(mu, on); y ~ normal(mu + u / exp(mu / 4), 1);",
            "real mu, u;",
            "real<lower=0> share; for (j in 1:1) share = 1 + off - s * tanh(mu)^2 / 2 + mu - mu;",
            "real kernel_lpdf(real u, real a, int is_normalised) {"
            " return -0.5 * square(u / exp(a / 4)) - is_normalised * a / 4; }",
        ),
        compute_gain(NORMAL, lambda y: compute_random_effect_log_likelihood(y, 1)),
    ),
}

DECLARATIONS = ["vector[J] mu;", "vector<lower=0>[J] mu;", "ordered[J] mu;", "simplex[J] mu;"]
PRIORS = [
    "mu ~ normal(m, s);",
    "for (j in 1:J) target += logistic_lpdf(mu[j] | 0, 1);",
    "real a = 0; real lp = 0; a += normal_lpdf(mu | 0, s); lp += a; target += lp;",
    "mu ~ normal(w * W * mu, 1);",
    "mu[1] ~ std_normal(); mu[2] ~ normal(w * mu[1], 1);",
    "if (on) target += -0.5 * dot_self(mu); else mu ~ normal(0, 5);",
    "if (off) target += -0.5 * dot_self(mu); else mu ~ normal(0, 2);",
    "vector[2] lp; lp[1] = normal_lpdf(mu | 0, 1); lp[2] = 0; lp[on] = -dot_self(mu);"
    " target += sum(lp);",
    "for (value in mu) value ~ student_t(5, 0, 1);",
    "(mu - m) / s ~ std_normal();",
]
PRIVATE_DECLARATIONS = ["vector[J] u;", "vector<lower=0>[J] u;", "ordered[J] u;"]
PRIVATE_PRIORS = [
    "u ~ std_normal();",
    "u ~ normal(mu[1], 1);",
    "for (j in 1:J) u[j] ~ normal(0, exp(mu[j] / 4));",
    "for (k in 1:M) u[1 + k % J] ~ normal(0, exp(mu[1] / 4));",
    "u ~ multi_normal(mu, identity_matrix(J));",
    "u[1] ~ std_normal(); u[2] ~ normal(u[1] + mu[2], 1);",
]
FURTHER_STATEMENTS = [
    *[""] * 6,
    "target += -s * sum(abs(mu));",
    "target += -off * sum(abs(mu));",
    "target += -s * dot_self(u);",
    'if (mu[1] > w) reject("large");',
    'if (exp(mu[1]) < 0) reject("negative");',
    "target += mu[2] < w ? negative_infinity() : 0;",
    "target += w * normal_lpdf(m | mu, 1);",
]
DERIVED = ["real c = mu[1];", "real<lower=0> c = mu[1];", "real<lower=0> c = inv_logit(mu[1]);"]
LIKELIHOODS = [
    "y ~ normal(c + u[1], 1);",
    "target += -0.5 * dot_self(y - c - u[1]);",
    "for (n in 1:N) target += normal_lpdf(y[n] | c + u[1], 1);",
    "target += normal_lpdf(y | c + u[1], 1) - w * square(c);",
]
COMPOSED_PROGRAM_COUNT = 10


def compose_program(rng):
    statements = (PRIORS, PRIVATE_PRIORS, FURTHER_STATEMENTS, LIKELIHOODS)
    return Program(
        " ".join(map(rng.choice, statements)),
        rng.choice(DECLARATIONS) + rng.choice(PRIVATE_DECLARATIONS),
        rng.choice(DERIVED),
    )


def plan_without_compiling(program, share="mu"):
    learners = {name: create_learner(name, *program) for name in "AB"}
    try:
        build_plan(build_structure(learners, [Link(share)]), None)
    except CompilationRequiredError as error:
        return error.unresolved_items
    return []


def compose_accepted_programs():
    """Return random programs that are not refused, and that need no second compiled program."""
    rng, programs = random.Random(15), []
    while len(programs) < COMPOSED_PROGRAM_COUNT:
        program = compose_program(rng)
        try:
            unresolved_items = plan_without_compiling(program)
        except InputError:
            continue
        if not any("the mass of the prior" in item for item in unresolved_items):
            programs.append(program)
    return programs


@pytest.fixture(scope="module")
def create_study(tmp_path_factory):
    """Return a function that creates the study. Its keywords override the data of 'measured 2'."""
    directory = tmp_path_factory.mktemp("programs")
    cases = {
        name: (remedy.accepted, remedy.share, {"y": SAMPLES[1]})
        for name, remedy in REMEDIES.items()
    }
    for index, program in enumerate(compose_accepted_programs()):
        cases[f"composed {index}"] = program, "mu", NO_ROWS

    def create(**measured_data):
        learners, links = [], []
        for index, (name, (program, share, data)) in enumerate(cases.items()):
            path = directory / f"program{index}.stan"
            path.write_text(program.format_text())
            data = DATA | data | (measured_data if name == "measured" else {})
            for number, learner_data in ((1, DATA | {"y": SAMPLES[0]}), (2, data)):
                learners.append(
                    Learner(f"{name} {number}", path, learner_data, observed=program.observed)
                )
            links.append(Link(share, among=[f"{name} 1", f"{name} 2"]))
        return Study(learners, links, max_conflict=0)

    return create


@pytest.fixture(scope="module")
def study(create_study):
    return create_study()


def assert_gain(study, name, expected):
    result = study.select(f"{name} 1", max_draws=8000)
    (row,) = result.steps.itertuples()
    assert abs(row.gain - expected) < min(4 * row.error + 0.01, 0.12)


@pytest.mark.parametrize("name", REMEDIES)
def test_select_gives_reference_gain_after_remedy_is_applied(study, name):
    remedy = REMEDIES[name]
    if remedy.refused:
        with pytest.raises(InputError) as exception_info:
            plan_without_compiling(remedy.refused, remedy.share)
        assert remedy.message in str(exception_info.value)
    assert_gain(study, name, remedy.gain)


@pytest.mark.parametrize("index", range(COMPOSED_PROGRAM_COUNT))
def test_learner_without_data_gains_zero_unless_program_is_refused(study, index):
    assert_gain(study, f"composed {index}", 0)


@pytest.mark.parametrize(
    ("data", "message"),
    [({"on": 0}, "does not integrate to a constant"), ({"s": 3}, "can exclude values of 'mu'")],
)
def test_select_raises_if_measurement_finds_that_prior_mass_varies(create_study, data, message):
    with pytest.raises(InputError, match=f"Learner 'measured 2': .*{message}"):
        create_study(**data).select("measured 1")
