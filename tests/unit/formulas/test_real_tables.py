"""The benchmark studies of real tables."""

import pytest

from mlstan import Study
from tests.support import PROJECT_ROOT


@pytest.mark.usefixtures("shared_data")
@pytest.mark.parametrize(
    ("name", "learner_count", "first_tie"),
    [
        ("heart_disease", 4, "scale(age), sex, C(cp)[T.2]"),
        ("indomethacin", 4, "indomethacin"),
        ("kidney", 3, "pcadherin"),
        ("pancancer", 32, "scale(pcadherin), scale(gab2)"),
        ("radon", 85, "Intercept"),
    ],
)
def test_check_accepts_benchmark_study(name, learner_count, first_tie):
    report = Study.from_file(PROJECT_ROOT / "benchmarks" / "tables" / f"{name}.toml").check()
    assert len(report.learners) == learner_count
    assert report.ties[0][0].startswith(f"Tie: {first_tie}")
