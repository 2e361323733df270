"""The deviance check of the conflict guard on Stan models, compared with closed forms."""

import numpy as np
import pytest
from scipy import stats

from mlstan import Learner, Link, Study
from mlstan.codegen.templates import Templates
from mlstan.inference.engine import Engine
from mlstan.inference.evidence_store import EvidenceStore
from mlstan.inference.program import PackedProgram
from mlstan.learners.factory import resolve_learners
from mlstan.linkage.planning import build_plan
from mlstan.linkage.structure import build_structure
from tests.support import STAN_DIRECTORY

FIRST, SECOND = frozenset(["T"]), frozenset(["S"])
# The prior normal(0, 1) shrinks the two means by very different amounts.
SAMPLES = {"T": [8.0], "S": [9.0] * 30}


def create_learners(samples=SAMPLES):
    return [
        Learner(name, STAN_DIRECTORY / "mean.stan", {"N": len(y), "y": y, "prior_sd": 1})
        for name, y in samples.items()
    ]


def create_store(link, prior_scale=1.0):
    structure = build_structure(*resolve_learners(create_learners(), [link]))
    program = PackedProgram(structure, Templates())
    store = EvidenceStore(Engine(build_plan(structure, program), program, 1), prior_scale)
    store.run_laplace([FIRST, SECOND, FIRST | SECOND])
    return store


def compute_expected_deviance(prior_sd, tie_sd):
    """Return the deviance of SAMPLES, with each sample mean normal about the shared value."""
    means = np.array([np.mean(y) for y in SAMPLES.values()])
    precisions = np.array([1 / (1 / len(y) + tie_sd**2) for y in SAMPLES.values()])
    prior_precision = 0.01 / prior_sd**2
    separate_modes = precisions * means / (precisions + prior_precision)
    tied_mode = precisions @ means / (precisions.sum() + prior_precision)
    return precisions @ ((means - tied_mode) ** 2 - (means - separate_modes) ** 2)


@pytest.mark.parametrize("prior_scale", [0.5, 1, 2])
@pytest.mark.parametrize("tie_sd", [None, 0.5])
def test_deviance_matches_closed_form(prior_scale, tie_sd):
    store = create_store(Link("mu", sd=tie_sd), prior_scale)
    expected = compute_expected_deviance(prior_scale, tie_sd or 0)
    assert store.compute_deviances([(FIRST, SECOND)]) == pytest.approx([expected], abs=1e-3)


def test_deviance_fixes_estimated_tie_sd_at_its_posterior_mean():
    store = create_store(Link("mu", sd="lognormal(-2, 0.1)"))
    tie_sd = np.exp(store.get_moment_estimate(FIRST | SECOND).mean[1])
    assert 0.1 < tie_sd < 0.3
    expected = compute_expected_deviance(1, tie_sd)
    assert store.compute_deviances([(FIRST, SECOND)]) == pytest.approx([expected], abs=1e-3)


def test_guard_allows_learner_whose_moments_conflict_only_because_of_prior():
    result = Study(create_learners(), [Link("mu")]).select("T")
    expected = stats.chi2.sf(compute_expected_deviance(1, 0), 1)
    assert result.selected == ["T", "S"]
    assert result.steps.conflict[0] == pytest.approx(expected, rel=1e-3)
