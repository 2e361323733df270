"""Formulas, their encodings, their priors and the links between them."""

import numpy as np
import pytest

from mlstan import InputError, Learner, Link, Study
from mlstan.learners.factory import resolve_learners
from mlstan.learners.new_rows import encode_formula_rows
from tests.unit.tables.samples import PATIENTS, resolve_sites


def create_logistic_learners(table, formulas):
    return [
        Learner(name, data=table, formula=formula, family="bernoulli")
        for name, formula in formulas.items()
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"formula": "died ~ scale(log(`body mass` - 55.5))"}, "not finite at index label 3 "),
        ({"formula": "died ~ arm + (1 | site)"}, "Group-level"),
        ({"formula": "arm ~ 1"}, "arm == 'a'"),
        ({"formula": "died | cens(died) ~ 1"}, "does not take cens"),
        ({"family": "binomial"}, "needs trials"),
        ({"family": "bernouli"}, "Did you mean 'bernoulli'"),
        ({"family": None}, "State the family"),
        ({"priors": {"arms": "normal(0, 1)"}}, "Did you mean 'arm'"),
        ({"links": [Link("bodymas")]}, "Did you mean 'body mass'"),
    ],
)
def test_regression_raises_if_argument_is_invalid(arguments, message):
    with pytest.raises(InputError, match=message):
        resolve_sites(PATIENTS, **arguments)


def test_encoding_is_shared_by_all_tables_and_formulas():
    configs = [
        *create_logistic_learners(PATIENTS[:3], {"a": "died ~ scale(`body mass`) + arm"}),
        *create_logistic_learners(PATIENTS[3:], {"b": "died ~ arm + scale(`body mass`)"}),
    ]
    learners = resolve_learners(configs).learners
    mass = PATIENTS["body mass"]
    expected = ((mass - mass.mean()) / mass.std()).to_numpy()
    np.testing.assert_allclose(learners["a"].data["X"][:, 1], expected[:3])
    np.testing.assert_allclose(learners["b"].data["X"][:, 3], expected[3:])
    assert learners["b"].spec.coefficient_names[1:3] == ["arm[T.b]", "arm[T.c]"]


def test_encoding_is_reused_for_new_rows():
    table = PATIENTS.assign(smokes=["yes", "no", "unknown", "yes", "no", "yes"], n=[1, 2, 3] * 2)
    formula = (
        "died ~ bs(`body mass`, df=3) + smokes + C(n, contr.treatment(2)):poly(`body mass`, 2)"
    )
    learner = resolve_sites(table, formula)["東京"]
    new_rows = encode_formula_rows(learner.spec, table[4:].drop(columns="died"))
    np.testing.assert_allclose(new_rows.data["X"], learner.data["X"][1:])
    with pytest.raises(InputError, match="'maybe' at index label 0"):
        encode_formula_rows(learner.spec, table[:1].assign(smokes="maybe"))


@pytest.mark.parametrize("user_priors", [{}, None])
def test_default_priors_scale_with_data(user_priors):
    table = PATIENTS.assign(y=[3.0, 5, 4, 9, 7, 8], x=PATIENTS["body mass"])
    learners = resolve_sites(table, "y ~ x", family="gaussian", priors=user_priors, missing=None)
    priors = learners["東京"].spec.priors
    slope_sd = table.y.std() / table.x.std()
    assert priors["x"].args == pytest.approx((0, slope_sd))
    intercept_sd = np.hypot(2.5 * table.y.std(), slope_sd * table.x.mean())
    assert priors["Intercept"].args == pytest.approx((6, intercept_sd))
    assert all(prior.is_default for prior in priors.values())


def test_default_priors_are_merged_along_chain_of_links():
    table = PATIENTS.assign(x=np.arange(6) * 1.0, z=np.arange(6) * 10.0, w=np.arange(6) * 100.0)
    configs = create_logistic_learners(table, {"a": "died ~ x", "b": "died ~ z", "c": "died ~ w"})
    links = [Link({"b": "z", "c": "w"}), Link({"a": "x", "b": "z"})]
    learners = resolve_learners(configs, links).learners
    for name, term in zip("abc", "xzw", strict=True):
        assert learners[name].spec.priors[term].args == pytest.approx((0, 1 / table.x.std()))


def test_link_ties_common_coefficients_if_formulas_differ():
    table = PATIENTS.assign(x=range(6), z=[1, 0, 2, 5, 3, 3])
    formulas = {"a": "died ~ x + z", "b": "died ~ z + x + arm", "c": "died ~ x"}
    study = Study(create_logistic_learners(table, formulas), [Link(["Intercept", "coefficients"])])
    assert [tie[0] for tie in study.check().ties] == [
        "Tie: Intercept in a, b, c",
        "Tie: x in a, b, c",
        "Tie: z in a, b",
    ]


def test_check_warns_if_shared_covariate_is_constant():
    table = PATIENTS.assign(x=[1, 2, 3, 4, 4, 4])
    learner = Learner(split_by="site", data=table, formula="died ~ x", family="bernoulli")
    (warning,) = Study([learner], [Link("x")]).check().warnings
    assert "x is constant within 東京" in warning


def test_program_is_independent_of_formula_and_prior_arguments():
    learners = resolve_sites(PATIENTS, "died ~ 1", priors={"Intercept": "normal(1, 3)"})
    assert learners["東京"].spec.program == resolve_sites(PATIENTS)["東京"].spec.program


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("likelihood = given.__class__", "unsafe"),
        ("response = given.__class__", "unsafe"),
        ("required = given.__class__", "unsafe"),
        ("parameters = {'sigma': given.__class__}", "unsafe"),
        ("unused = range(10**9)", "Range too big"),
        ("unused = 1 / 0", "division by zero"),
        ("expected = undefined_name", "'undefined_name' is undefined"),
        ("link = 'probit'", "link is 'probit', not one of identity"),
        ("response = 'integer'", "the kind of y is 'integer'"),
    ],
)
def test_family_raises_if_template_is_invalid_or_violates_sandbox(tmp_path, assignment, message):
    valid_assignments = [
        "response = 'binary'",
        "link = 'logit'",
        "likelihood = 'y ~ bernoulli(Phi(shift + X * b));'",
        "log_density = 'bernoulli_lpmf(y[n] | Phi(eta))'",
        "expected = 'Phi(eta)'",
        "draw = 'y_new[n] = bernoulli_rng(Phi(eta));'",
    ]
    text = "\n".join(f"{{% set {line} %}}" for line in [*valid_assignments, assignment])
    (tmp_path / "families").mkdir()
    (tmp_path / "families" / "probit.stan.jinja").write_text(text)
    with pytest.raises(InputError, match=f"family 'probit' is invalid: .*{message}"):
        resolve_sites(PATIENTS, family="probit", template_directory=tmp_path)
