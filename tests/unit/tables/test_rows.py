"""Selection of rows, and the expressions that select them."""

import numpy as np
import pandas as pd
import pytest

from mlstan import InputError
from tests.unit.tables.samples import PATIENTS, resolve_sites


def test_partition_counts_incomplete_rows_by_learner():
    table = PATIENTS.assign(chol=[0, 200, np.nan, 180, 0, 190], unused=np.nan)
    learners = resolve_sites(table, "died ~ chol", missing={"chol": 0}, where="`body mass` != 64")
    partitions = [learner.partition for learner in learners.values()]
    assert [
        (len(partition.indices), partition.dropped_count, partition.missing_counts)
        for partition in partitions
    ] == [(1, 2, {"chol": 2}), (2, 0, {})]


@pytest.mark.parametrize(
    ("where", "expected_masses"),
    [
        ("died == 1 & `body mass` > 60", [61.5, 64]),
        ("arm in ['a', 'b'] and not died", [70.25]),
        ("died == 'yes' | arm == 'b'", [61.5, 70.25, 55.5, 64]),
        ("60 < `body mass` <= 8^2", [61.5, 64]),
    ],
)
def test_where_selects_matching_rows(where, expected_masses):
    learners = resolve_sites(PATIENTS, "died ~ `body mass`", where=where).values()
    assert [mass for learner in learners for mass in learner.data["X"][:, 1]] == expected_masses


@pytest.mark.parametrize(
    ("where", "message"),
    [("arm == 1", "holds text"), ("arm == 'A'", "Use one spelling"), ("died == 2", "No row")],
)
def test_where_raises_if_no_row_can_match(where, message):
    with pytest.raises(InputError, match=message):
        resolve_sites(PATIENTS, where=where)


@pytest.mark.parametrize(
    "code", ["open('{}', 'w')", "__import__('pathlib').Path('{}').touch()", "np.save('{}', died)"]
)
def test_expression_rejects_python_code_without_running_it(tmp_path, code):
    code = code.format(tmp_path / "created")
    for arguments in (
        {"where": code},
        {"formula": f"died ~ I({code})"},
        {"formula": f"{code} ~ 1"},
    ):
        with pytest.raises(InputError):
            resolve_sites(PATIENTS, **arguments)
    assert not list(tmp_path.iterdir())


def test_expression_reads_caret_as_power():
    learners = resolve_sites(PATIENTS, "died ~ I((`body mass` + 1)^2)")
    assert learners["東京"].data["X"][0, 1] == 56.5**2


def select_row_indices(cells, where):
    table = pd.DataFrame({"site": "a", "x": cells, "y": range(len(cells)), "end": "2021-01-01"})
    return resolve_sites(table, "y ~ 1", family="poisson", where=where)["a"].data["y"].tolist()


DATES = ["2019-03-15", "2021-12-01", "2020-01-01"]


@pytest.mark.parametrize(
    "cells",
    [
        DATES,
        pd.to_datetime(DATES),
        pd.to_datetime(DATES).date,
        ["3/15/2019", "12/1/2021", "1/1/2020"],
        ["15.03.2019", "01.12.2021", "01.01.2020"],
        ["15-Mar-2019", "01-Dec-2021", "01-Jan-2020"],
    ],
)
def test_where_compares_dates_chronologically(cells):
    assert select_row_indices(cells, "x >= '2020-01-01'") == [1, 2]
    assert select_row_indices(cells, "x in ['2020-01-01']") == [2]
    assert select_row_indices(cells, "x < end") == [0, 2]


@pytest.mark.parametrize(
    ("cells", "where", "expected"),
    [
        (["250.1", "250.10", "401.9"], "x == '250.10'", [1]),
        (["250.1", "250.10", "401.9"], "x == 250.1", [0, 1]),
        (["007", "7", "8"], "x != '7'", [0, 2]),
        (["1.0", "2.0", "10.0"], "x == '2'", [1]),
        (["1", "2", "10"], "x >= '2'", [1, 2]),
        (["Y", "N", "N"], "x == 'no'", [1, 2]),
        (["T", "F", "T"], "x", [0, 2]),
        (["a", "n.a.", "b"], "x != 'n.a.'", [0, 2]),
        (["low", "high", "mid"], "C(x, levels=['low', 'mid', 'high']) >= 'mid'", [1, 2]),
        (["a", "b"], "C(x, levels=['a', 'b', 'c']) != 'c'", [0, 1]),
        (pd.Categorical(["a", "b"], ["a", "b", "c"]), "x != 'c'", [0, 1]),
    ],
)
def test_where_compares_by_use(cells, where, expected):
    assert select_row_indices(cells, where) == expected


@pytest.mark.parametrize(
    ("cells", "where", "message"),
    [
        (["alive", "dead"], "x != 'alvie'", "no row has 'alvie' .* Did you mean 'alive'"),
        (["alive", "dead"], "x in ['dead', 'lost']", "no row has 'lost'"),
        (["yes", "no"], "x != 'unknown'", "no row has 'unknown'"),
        (["250.1", "401.9"], "x == '250.10'", "one spelling"),
        (["low", "high"], "x > 'high'", "alphabetically"),
        (["3/4/2019", "5/6/2021"], "x > '2020-01-01'", "day or the month first"),
        (["3/14/2019", "15/6/2021"], "x > '2020-01-01'", "not all dates in one format"),
        ([2019, 2021], "x > '2020-01-01'", "compared with numbers"),
    ],
)
def test_where_raises_if_comparison_is_doubtful(cells, where, message):
    with pytest.raises(InputError, match=message):
        select_row_indices(cells, where)
