"""Custom templates change the evidence and the posterior as intended."""

import numpy as np
import pytest
from scipy import special, stats

from mlstan import Study
from tests.support import CASE_STUDY_DIRECTORY, compute_beta_binomial_log_evidence, get_gains

# The responders and patients of the baskets NSCLC and ECD_LCH.
BASKET_COUNTS = [(8, 19), (6, 14)]


def compute_tempered_gain(powers):
    """Return the gain of linking the two baskets, with their likelihoods raised to `powers`."""
    separate_log_evidences = [
        compute_beta_binomial_log_evidence([counts], [power])
        for counts, power in zip(BASKET_COUNTS, powers, strict=True)
    ]
    return compute_beta_binomial_log_evidence(BASKET_COUNTS, powers) - sum(separate_log_evidences)


def test_likelihood_block_tempers_evidence_and_posterior_with_one_compile(capfd):
    study = Study.from_file(CASE_STUDY_DIRECTORY / "power" / "study.toml")
    result = study.select()
    assert capfd.readouterr().err.count("Compiling") <= 1
    assert get_gains(result)["ECD_LCH"] == pytest.approx(compute_tempered_gain([1, 0.5]), abs=0.04)

    posterior = stats.beta(0.5 + 8 + 3, 0.5 + 11 + 4)
    draws = study.fit(["NSCLC", "ECD_LCH"]).posterior["NSCLC"]["p"]
    expected_moments = posterior.mean(), posterior.std()
    assert (draws.mean(), draws.std()) == pytest.approx(expected_moments, abs=0.006)

    # The target is data, so another target needs no compile.
    gain = get_gains(study.select("ECD_LCH"))["NSCLC"]
    assert gain == pytest.approx(compute_tempered_gain([0.5, 1]), abs=0.04)
    assert "Compiling" not in capfd.readouterr().err


def test_generated_quantity_of_two_learners_matches_quadrature():
    study = Study.from_file(CASE_STUDY_DIRECTORY / "difference" / "study.toml")
    fit = study.fit(["NSCLC", "ECD_LCH"], draws=8000)
    draws = fit.quantities["log_odds_ratio"]
    logits = [special.logit(fit.posterior[name]["p"]) for name in fit.members]
    assert draws == pytest.approx(logits[0] - logits[1])

    grid = np.linspace(-5, 5, 301)
    tie_kernel = stats.norm.pdf(grid[:, None], grid, 0.4)
    shared_prior = np.sqrt(special.expit(grid) * special.expit(-grid))
    joint_prior = (tie_kernel * shared_prior) @ tie_kernel.T
    likelihoods = [stats.binom.pmf(*counts, special.expit(grid)) for counts in BASKET_COUNTS]
    weights = joint_prior * np.outer(*likelihoods)
    differences = grid[:, None] - grid
    mean = np.average(differences, weights=weights)
    sd = np.sqrt(np.average((differences - mean) ** 2, weights=weights))
    assert (draws.mean(), draws.std()) == pytest.approx((mean, sd), abs=0.025)
    assert "log_odds_ratio" in fit.summary().index
    assert np.isnan(study.fit(["NSCLC", "ATC"]).quantities["log_odds_ratio"]).all()
