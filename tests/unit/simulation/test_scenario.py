"""The keys by which a scenario replaces the data of a study's learners."""

import re

import pandas as pd
import pytest

from mlstan import InputError, Learner, Scenario, Study
from mlstan.simulation.scenario import apply_scenario

FIRST_TABLE = pd.DataFrame({"site": ["a", "b"], "y": [1.0, 2.0]})
SECOND_TABLE = pd.DataFrame({"site": ["c", "d"], "y": [3.0, 4.0]})
DRAWN_TABLE = pd.DataFrame({"site": ["e", "f"], "y": [5.0, 6.0]})
EMPTY_TABLE = pd.DataFrame()


def build_split_learner(split_by="site", **arguments):
    return Learner(split_by=split_by, formula="y ~ 1", **arguments)


def list_data_ids(learners, data):
    """Return the identity of each learner's data after `data` is applied."""
    study = apply_scenario(Study(learners), Scenario(data))
    return [id(learner.data) for learner in study.learners]


def test_distinct_columns_and_names_need_no_index():
    named_learner = Learner("A", "a.stan", historical_data := {"y": 0})
    learners = [build_split_learner(), named_learner, build_split_learner("ward")]
    data_ids = list_data_ids(learners, {"ward": SECOND_TABLE, "site": FIRST_TABLE})
    assert data_ids == [id(FIRST_TABLE), id(historical_data), id(SECOND_TABLE)]


def test_indexed_keys_give_each_table_its_own_data():
    learners = [build_split_learner("ward"), build_split_learner(), build_split_learner()]
    data_ids = list_data_ids(learners, {("site", 2): SECOND_TABLE, ("site", 1): FIRST_TABLE})
    assert data_ids[1:] == [id(FIRST_TABLE), id(SECOND_TABLE)]


def test_indexed_key_leaves_other_table_unchanged():
    learners = [build_split_learner(data=FIRST_TABLE), build_split_learner(data=SECOND_TABLE)]
    assert list_data_ids(learners, {("site", 1): DRAWN_TABLE}) == [id(FIRST_TABLE), id(DRAWN_TABLE)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {}),
        ({"data": EMPTY_TABLE}, {"data": EMPTY_TABLE}),
        ({"data": FIRST_TABLE}, {"data": SECOND_TABLE}),
        ({"data": "a.csv"}, {"data": "b.csv"}),
        ({"data": "a.xlsx", "sheet": "trials"}, {"data": "a.xlsx", "sheet": "registries"}),
        ({"data": FIRST_TABLE}, {"data": FIRST_TABLE, "split_by": None, "name": "site"}),
    ],
)
def test_column_key_raises_if_it_matches_different_tables(first, second):
    learners = [build_split_learner(**first), build_split_learner(**second)]
    with pytest.raises(InputError, match=r"ambiguous.*\('site', 0\), \('site', 1\)"):
        list_data_ids(learners, {"site": DRAWN_TABLE})


@pytest.mark.parametrize("sources", [(FIRST_TABLE, FIRST_TABLE), ("a.csv", "./a.csv")])
def test_column_key_replaces_one_table_that_two_learners_split(sources):
    learners = [
        build_split_learner(data=source, where=condition)
        for source, condition in zip(sources, ("y < 2", "y >= 2"), strict=True)
    ]
    assert list_data_ids(learners, {"site": DRAWN_TABLE}) == [id(DRAWN_TABLE)] * 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["a"], "drawn whole, under the name of that column"),
        (["sites"], "no such learner. Did you mean 'site'?"),
        ([0], "for 0, but the study has no such learner"),
        ([()], "no such learner"),
        ([("site", 1)], "not at that index of study.learners"),
        ([("site", -2)], "The keys are: ('site', 0)."),
        ([("site",)], "The keys are: ('site', 0)."),
        (["site", ("site", 0)], "both 'site' and ('site', 0)"),
    ],
)
def test_apply_scenario_raises_if_key_is_invalid(keys, message):
    learners = [build_split_learner(data=FIRST_TABLE), build_split_learner("ward")]
    with pytest.raises(InputError, match=re.escape(message)):
        list_data_ids(learners, dict.fromkeys(keys, DRAWN_TABLE))
