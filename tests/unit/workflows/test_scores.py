from types import SimpleNamespace

import numpy as np
import pytest

from mlstan.workflows.scores import RowScores, summarise_scores

POSTERIOR = SimpleNamespace(members=["T", "A"], warnings=())


def test_summarise_scores_pairs_rows_for_standard_error_of_difference():
    baseline = RowScores(np.array([-1.0, -2.0, -6.0]))
    scores = RowScores(np.array([-1.0, -1.0, -4.0]))
    total = summarise_scores("selected", POSTERIOR, scores, baseline)
    assert (total.score, total.se) == pytest.approx((-6, 3))
    assert (total.difference, total.difference_se) == pytest.approx((3, 3**0.5))
    assert (total.learners, total.reliable) == (2, True)


def test_summarise_scores_is_unreliable_if_one_row_is():
    scores = RowScores(np.array([-1.0]), unreliable_count=1)
    total = summarise_scores("alone", POSTERIOR, scores, scores)
    assert (total.reliable, total.se) == (False, None)
