import pytest

from mlstan.config.options import Options
from mlstan.records.ranking import RankedSet, RankingRecord


def test_inclusion_sums_probabilities_of_sets_that_contain_learner():
    probabilities = {"TAB": 0.5, "TA": 0.3, "T": 0.15, "TB": 0.05}
    sets = [
        RankedSet(list(members), 0.0, None, "laplace", True, probability)
        for members, probability in probabilities.items()
    ]
    record = RankingRecord(list("TAB"), [], Options(), 0.5, sets)
    assert record.inclusion == pytest.approx({"A": 0.8, "B": 0.55})
