"""The default posterior on real Stan, against quadrature."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

from mlstan import Learner, Link, Study
from tests.robust_reference import compute_reference, compute_sd
from tests.support import CASE_STUDY_DIRECTORY

GRID = np.linspace(-24, 24, 961)
RATES = special.expit(GRID)
JEFFREYS_PRIOR = np.sqrt(RATES * (1 - RATES))
BASKET = CASE_STUDY_DIRECTORY / "baskets" / "basket.stan"
COUNTS = {"NSCLC": (8, 19), "CRC": (0, 10), "cetuximab": (1, 26), "bile": (1, 8), "ECD": (6, 14)}


def build_baskets(counts=COUNTS, sd=None, **options):
    learners = [
        Learner(name, BASKET, {"responders": y, "patients": n}) for name, (y, n) in counts.items()
    ]
    return Study(learners, [Link("p", sd=sd)], **options)


def compute_likelihoods(counts=COUNTS, powers=None):
    return {
        name: stats.binom.pmf(y, n, RATES) ** (powers or {}).get(name, 1)
        for name, (y, n) in counts.items()
    }


def assert_matches_reference(result, reference, get_rates=lambda variables: variables["p"]):
    assert result.model_weights["all"] == pytest.approx(reference.weight_of_all, abs=0.04)
    assert result.fit.warnings == []
    for name in result.selected:
        probabilities, draws = reference.probabilities[name], get_rates(result.posterior[name])
        sd = compute_sd(RATES, probabilities)
        assert draws.mean() == pytest.approx(probabilities @ RATES, abs=0.1 * sd), name
        assert draws.std() == pytest.approx(sd, rel=0.1), name
        lower, upper = special.logit(np.quantile(draws, [0.025, 0.975]))
        cumulative = np.interp([lower, upper], GRID + 0.025, probabilities.cumsum())
        assert cumulative == pytest.approx([0.025, 0.975], abs=0.013), name


def test_toy_posterior_matches_the_reference_values():
    study = Study.from_file(CASE_STUDY_DIRECTORY / "toy" / "study.toml")
    draws = study.select("L1", max_conflict=0, draws=20_000).posterior["L1"]["mu"]
    assert (draws.mean(), draws.std()) == pytest.approx((1.256, 1.056), abs=0.025)


@pytest.mark.parametrize("target", ["NSCLC", "CRC"])
@pytest.mark.parametrize("outlier_probability", [0, 0.1, 1])
def test_every_selected_learner_has_its_posterior_in_the_model_average(target, outlier_probability):
    result = build_baskets(outlier_probability=outlier_probability).select(target)
    reference = compute_reference(
        GRID, JEFFREYS_PRIOR, compute_likelihoods(), result.selected, outlier_probability
    )
    assert 1 < len(result.selected) < len(COUNTS)
    assert_matches_reference(result, reference)


def test_target_without_data_borrows():
    counts = {"new": (0, 0), "A": (20, 80), "B": (27, 100), "C": (15, 60), "D": (30, 120)}
    result = build_baskets(counts).select("new")
    likelihoods = compute_likelihoods(counts)
    assert_matches_reference(
        result, compute_reference(GRID, JEFFREYS_PRIOR, likelihoods, result.selected)
    )
    assert np.ptp(np.quantile(result.posterior["new"]["p"], [0.025, 0.975])) < 0.35


def test_excluded_learner_has_no_influence():
    results = [
        build_baskets(COUNTS | {"ECD": counts}).select("NSCLC", exclude=["ECD"])
        for counts in ((6, 14), (140, 150))
    ]
    assert np.array_equal(*(result.posterior["NSCLC"]["p"] for result in results))


def test_barred_learner_with_an_exact_tie_has_no_influence():
    counts = {"new": (5, 10), "near": (6, 10), "far": (2, 60)}
    result = build_baskets(counts, sd=0).select("new")
    draws = result.posterior["new"]["p"]
    assert result.steps.set_index("learner").passed_over["far"].all()
    assert np.array_equal(draws, result.posterior["near"]["p"])
    assert (draws.mean(), draws.std()) == pytest.approx(
        (stats.beta(11.5, 9.5).mean(), stats.beta(11.5, 9.5).std()), abs=0.008
    )


@pytest.mark.filterwarnings("ignore:The posterior of registry is unreliable")
@pytest.mark.parametrize("seed", [1, 2])
def test_interval_spans_both_ends_of_a_ridge(seed):
    """The registry's rate is about 2.1 alone, and about 10 when it is tied to the survey."""
    study = Study.from_file(CASE_STUDY_DIRECTORY / "hpv" / "study.toml")
    draws = study.select("registry", seed=seed).posterior["registry"]["rate"]
    lower, upper = np.quantile(draws, [0.025, 0.975])
    assert lower < 2.2
    assert upper > 9


def test_pickled_result_draws_the_same_values():
    result = build_baskets().select("NSCLC")
    result.summary()
    copy = pickle.loads(pickle.dumps(result))
    assert np.array_equal(copy.posterior["ECD"]["p"], result.posterior["ECD"]["p"])


def test_link_sd_and_template_quantities_use_the_learners_copies():
    result = Study.from_file(CASE_STUDY_DIRECTORY / "difference" / "study.toml").select()
    likelihoods = compute_likelihoods({"NSCLC": (8, 19), "ECD_LCH": (6, 14), "ATC": (2, 7)})
    reference = compute_reference(GRID, JEFFREYS_PRIOR, likelihoods, result.selected, sd=0.4)
    assert_matches_reference(result, reference)
    log_odds = [special.logit(result.posterior[name]["p"]) for name in ("NSCLC", "ECD_LCH")]
    assert result.fit.quantities["log_odds_ratio"] == pytest.approx(log_odds[0] - log_odds[1])


COUPLING_TEMPLATE = """{% extends layout %}
{% block likelihood %}
{
  real before = target();
  {{ statement }}
  if (!{{ is_target }} && {{ is_member("NSCLC") }}) {
    target += -0.3 * (target() - before);
  }
}
{% endblock %}
"""


@pytest.mark.slow
def test_template_that_couples_learners_is_fitted_as_a_rendered_program(tmp_path):
    (tmp_path / "program.stan.jinja").write_text(COUPLING_TEMPLATE)
    counts = {name: COUNTS[name] for name in COUNTS if name != "bile"}
    result = build_baskets(counts, templates=tmp_path).select("NSCLC")
    powers = dict.fromkeys(counts.keys() - {"NSCLC"}, 0.7)
    reference = compute_reference(
        GRID,
        JEFFREYS_PRIOR,
        compute_likelihoods(counts, powers),
        result.selected,
        remainder_likelihoods=compute_likelihoods(counts),
    )
    assert_matches_reference(result, reference)


STRUCTURED_PROGRAM = """
data { array[2] int counts; vector[2] bearing; }
parameters { unit_vector[2] direction; simplex[2] share; }
model {
  share ~ dirichlet([0.5, 0.5]');
  counts ~ multinomial(share);
  bearing ~ normal(direction, 0.5);
}
"""


@pytest.mark.slow
def test_simplex_is_tied_softly_and_unit_vector_exactly(tmp_path):
    """The second link is between two sources, so it reaches the target only indirectly."""
    (path := tmp_path / "structured.stan").write_text(STRUCTURED_PROGRAM)
    learners = [
        Learner(name, path, {"counts": [y, n - y], "bearing": [1.0, 0.2]})
        for name, (y, n) in {"NSCLC": (8, 19), "ECD": (6, 14), "compass": (0, 5)}.items()
    ]
    links = [Link("share", among=["NSCLC", "ECD"]), Link("direction", among=["ECD", "compass"])]
    result = Study(learners, links).select("NSCLC", include=["ECD", "compass"])
    expected_gain = special.betaln([14.5, 0.5, 8.5, 6.5], [19.5, 0.5, 11.5, 8.5]) @ [1, 1, -1, -1]
    assert result.steps.gain[0] == pytest.approx(expected_gain, abs=0.05)
    likelihoods = compute_likelihoods({name: COUNTS[name] for name in ("NSCLC", "ECD")})
    reference = compute_reference(GRID, JEFFREYS_PRIOR, likelihoods, ["NSCLC", "ECD"])
    reference.probabilities["compass"] = special.softmax(
        np.log(JEFFREYS_PRIOR) + 5 * special.log_expit(-GRID)
    )
    assert_matches_reference(result, reference, lambda variables: variables["share"][:, 0])
    directions = [result.posterior[name]["direction"] for name in result.selected]
    assert np.array_equal(directions[1], directions[2])
    assert not np.array_equal(directions[0], directions[1])
