"""Summaries of real sites, compared with values computed from their rows without Stan."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from mlstan import Learner, Link, Study
from mlstan.summaries.file import read_summary
from tests.support import compute_gain_by_quadrature


def test_kidney_summary_gains_match_gains_from_rows(shared_data, tmp_path):
    learner = Learner(
        split_by="tumor",
        data=shared_data / "kidney.csv",
        where="event == 1",
        formula="log(days) ~ pcadherin + gab2 + her3_py1298",
        priors={
            "Intercept": "normal(10, 1)",
            "coefficients": "normal(0, 1)",
            "sigma2": "inv_gamma(2, 1)",
        },
    )
    study, grid = Study([learner], [Link("pcadherin")]), np.linspace(-6, 6, 2001)
    kirc, kirp, ucec = (
        read_summary(study.share(name, tmp_path / name, progress=False)).surrogate(grid[:, None])
        for name in ("KIRC", "KIRP", "UCEC")
    )
    pairs = [(kirc, kirp), (kirc, ucec), (kirc + kirp, ucec)]
    gains = [compute_gain_by_quadrature(-(grid**2) / 2, *pair) for pair in pairs]
    assert gains == pytest.approx([0.7488, -0.2624, -0.2380], abs=0.02)


def test_small_detailed_summary_is_accurate_over_pooled_posterior(shared_data, tmp_path):
    table = pd.read_csv(shared_data / "breast_cancer_10_sites.csv").query("site != 'L10'")
    covariates, terms = list(table.columns[1:10]), ["Intercept", "coefficients"]
    is_site_row = (table.site == "L4").to_numpy()
    learner = Learner(
        "L4",
        data=table[is_site_row],
        formula=f"malignant ~ {' + '.join(covariates)}",
        family="bernoulli",
        priors=dict.fromkeys(terms, "normal(0, 4)"),
    )
    # Only five of the site's rows have any mitoses.
    path = Study([learner], [Link(terms)]).share(
        "L4", tmp_path / "L4.json", min_rows=1, detailed=True, progress=False
    )

    signs = 2 * table[["malignant"]].to_numpy() - 1
    signed_x = np.c_[np.ones(len(table)), table[covariates]] * signs
    mode = optimize.minimize(
        lambda beta: beta @ beta / 32 - special.log_expit(signed_x @ beta).sum(), [0] * 10
    ).x
    probabilities = special.expit(signed_x @ mode)
    precision = (signed_x.T * probabilities * (1 - probabilities)) @ signed_x + np.eye(10) / 16
    draws = np.random.default_rng(0).multivariate_normal(mode, np.linalg.inv(precision), 500)
    expected = special.log_expit(draws @ signed_x[is_site_row].T).sum(axis=1)
    assert (read_summary(path).surrogate(draws) - expected).std() < 0.1
