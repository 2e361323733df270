"""Predictions, estimates and comparisons, against the closed forms of normal regression."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mlstan


def compute_posterior(table, sites):
    """Return the mean and the covariance of the slope, followed by each site's intercept."""
    rows = table[table.site.isin(sites)]
    design = np.column_stack([rows.x, *(rows.site == site for site in sites)])
    covariance = np.linalg.inv(design.T @ design + np.eye(len(sites) + 1) / 4)
    return covariance @ design.T @ rows.y, covariance


def compute_predictive(table, sites, x):
    """Return the distribution of a new response at `x`, in the first of `sites`."""
    mean, covariance = compute_posterior(table, sites)
    covariates = np.array([x, 1])
    variance = 1 + covariates @ covariance[:2, :2] @ covariates
    return stats.norm(covariates @ mean[:2], np.sqrt(variance))


def test_predict_matches_closed_form_and_gives_nan_for_incomplete_rows(result, table, names):
    assert result.selected == list(names[:2])
    new = pd.DataFrame({"x": [-1, np.nan, 2], "y": [0.0, 1, np.nan], "s": 1}, index=list("abc"))
    summary = result.predict(new).summary()
    for label in "ac":
        predictive = compute_predictive(table, names[:2], new.x[label])
        assert summary["mean"][label] == pytest.approx(predictive.mean(), abs=0.03)
        assert summary["97.5%"][label] == pytest.approx(predictive.ppf(0.975), abs=0.2)
    expected = compute_predictive(table, names[:2], -1).logpdf(0)
    assert summary.log_density["a"] == pytest.approx(expected, abs=0.02)
    assert summary.loc["b"].isna().all()
    assert np.isnan(summary.log_density["c"])


def test_estimates_match_closed_form_for_each_learner_alone(result, table):
    for row in result.estimates.dropna().itertuples():
        mean, covariance = compute_posterior(table, [row.learner])
        sd = np.sqrt(covariance[0, 0])
        assert (row.mean, row.sd) == pytest.approx((mean[0], sd), abs=0.2 * sd)
    assert result.estimates.learner.count() == 3


def test_compare_matches_exact_leave_one_out_scores(result, table, names):
    comparison, target_rows = result.compare(sd=0.5), table[table.site == names[0]]
    for fit, sites in {"alone": names[:1], "selected": names[:2], "pooled": names}.items():
        expected_score = sum(
            compute_predictive(table.drop(label), sites, row.x).logpdf(row.y)
            for label, row in target_rows.iterrows()
        )
        assert comparison.scores.score[fit] == pytest.approx(expected_score, abs=0.25)
    # An exact tie borrows every row of the sources.
    expected_rows = {"alone": 0, "selected": 60, "pooled": 120}
    for fit, row_count in expected_rows.items():
        assert comparison.estimates.borrowed["x", fit] == pytest.approx(row_count, rel=0.02)
    # Under a soft tie each site has its own slope, and the slopes have this prior covariance.
    indicators = np.column_stack([table.site == name for name in names])
    design = np.hstack([indicators * table.x.to_numpy()[:, None], indicators])
    prior_covariance = 4 * np.eye(6)
    prior_covariance[:3, :3] = 4 + 0.25 * np.eye(3)
    precision = design.T @ design + np.linalg.inv(prior_covariance)
    expected_slope = np.linalg.solve(precision, design.T @ table.y)[0]
    assert comparison.estimates["mean"]["x", "soft"] == pytest.approx(expected_slope, abs=0.02)


def test_compare_scores_only_held_out_rows_of_target(result, table, names):
    new = pd.DataFrame({"x": [-1, 0.5, 2], "y": [0.2, 1.0, 2.5], "s": 1})
    expected = sum(
        compute_predictive(table, names, row.x).logpdf(row.y) for row in new.itertuples()
    )
    all_sites = pd.concat([table[table.site != names[0]], new.assign(site=names[0])])
    for held_out in (new, all_sites):
        scores = result.compare(held_out, sd=0.5).scores
        assert scores.score["pooled"] == pytest.approx(expected, abs=0.1)


def test_compare_raises_if_held_out_rows_have_no_response(result):
    with pytest.raises(mlstan.InputError, match="need their responses"):
        result.compare(pd.DataFrame({"x": [-1, 0.5, 2], "s": 1}), sd=0.5)


def test_gains_are_invariant_to_units_under_default_priors(table, names):
    def compute_gains(rows):
        learner = mlstan.Learner(split_by="site", data=rows, formula="y | se(s) ~ x")
        study = mlstan.Study([learner], [mlstan.Link(["Intercept", "x"])])
        return study.select(names[0], method="laplace", progress=False).steps.gain

    rescaled_table = table.assign(x=1000 * table.x, y=table.y / 50, s=table.s / 50)
    np.testing.assert_allclose(compute_gains(rescaled_table), compute_gains(table), atol=1e-3)


def test_to_arviz_has_posterior_and_log_likelihood_by_chain(result, names):
    tree = result.to_arviz()
    assert tree.log_likelihood["log_lik"].shape == (4, 1000, 20)
    np.testing.assert_array_equal(
        tree.posterior["x"].values.ravel(), result.posterior[names[0]]["x"]
    )
