"""Validation of the arguments of Learner, Link and Options."""

import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest

from mlstan import InputError, Learner, Link
from mlstan.config.options import Options, validate_option
from mlstan.formulas.links import TermLink
from tests.support import PROJECT_ROOT

PROGRAM = {"name": "A", "model": "a.stan"}
FORMULA = {"name": "A", "formula": "y ~ x"}


def collect_messages(constructor, **arguments):
    with pytest.raises(InputError) as error_info:
        constructor(**arguments)
    return error_info.value.problems


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"model": "a.stan"}, "A learner: it has no name"),
        (PROGRAM | {"name": 3}, "name is 3. It must be non-blank text"),
        (PROGRAM | {"name": " "}, "name is ' '"),
        (PROGRAM | {"name": "*"}, "name is '*'"),
        ({"name": "A"}, "Learner 'A': it has no model"),
        (PROGRAM | {"model": 3}, "model is 3. It must be the path of a Stan file."),
        (PROGRAM | {"model": "data { int N; }"}, "It must be the path of a Stan file."),
        (PROGRAM | {"family": "poisson"}, "family needs a formula"),
        (PROGRAM | {"where": "x > 0"}, "where needs a table"),
        (PROGRAM | {"variables": ["x"]}, "variables is ['x']. It must be a dict"),
        (FORMULA | {"model": "a.stan"}, "both formula and model"),
        (FORMULA | {"variables": {}}, "both formula and variables"),
        (FORMULA | {"split_by": "site"}, "both name and split_by"),
        (FORMULA | {"formula": ""}, "formula is ''. It must be non-empty text."),
        (FORMULA | {"sheet": 1}, "sheet is 1"),
        (FORMULA | {"decimal": ";"}, """decimal is ';'. It must be "." or ","."""),
        (FORMULA | {"priors": {"x": 1}}, "priors['x'] is 1. It must be text, such as"),
        (FORMULA | {"priors": "normal(0, 1)"}, "It must be a dict"),
        (FORMULA | {"missing": {0: "?"}}, "with names as keys"),
        (FORMULA | {"missing": np.array([0, 99])}, "It must be a dict"),
        ({"name": "A", "summary": 3}, "`mlstan share` wrote"),
        ({"name": "A", "summary": "a.json", "data": pd.DataFrame()}, "both summary and data"),
    ],
)
def test_learner_raises_one_message_for_one_invalid_argument(arguments, expected):
    (message,) = collect_messages(Learner, **arguments)
    assert expected in message


def test_learner_lists_invalid_values_and_conflicts_together():
    messages = collect_messages(
        Learner, **FORMULA, model="a.stan", where=1, priors={"x": 2, "z": 3}
    )
    assert [message.split(".")[0] for message in messages] == [
        "Learner 'A': priors['x'] is 2",
        "Learner 'A': priors['z'] is 3",
        "Learner 'A': where is 1",
        "Learner 'A': it has both formula and model",
    ]


@pytest.mark.parametrize("arguments", [PROGRAM, FORMULA, {"name": "A", "summary": "a.json"}])
def test_learner_treats_none_as_empty_mapping(arguments):
    learner = Learner(**arguments, priors=None, missing=None)
    assert (learner.priors, learner.missing, learner.variables) == ({}, {}, None)


def test_learner_does_not_copy_data():
    frame, array = pd.DataFrame({"y": [1.0]}), np.ones(3)
    learner = replace(Learner("A", "a.stan", frame, variables={"x": array}), name="B")
    assert learner.data is frame
    assert learner.variables["x"] is array


def test_learner_accepts_numpy_text_and_any_mapping():
    priors = MappingProxyType({np.str_("x"): "normal(0, 1)"})
    learner = Learner(np.str_("A"), formula="y ~ x", priors=priors)
    assert (learner.name, learner.priors) == ("A", priors)


@pytest.mark.parametrize("model", ["~/a.stan", Path("a.stan"), "caf\udce9.stan"])
def test_learner_leaves_path_unchanged(model):
    assert Learner("A", model).model == model


def test_learner_can_be_pickled_and_hashed():
    learner = Learner(**FORMULA, priors={"x": "normal(0, 1)"})
    restored = pickle.loads(pickle.dumps(learner))
    assert vars(restored) == vars(learner)
    assert len({learner, restored}) == 2


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        *(
            ({"share": share}, "It must be a parameter name")
            for share in (None, 3, "", [], {}, ["a", 3], {"A": []}, {"A": None}, {"a", "b"})
        ),
        ({"share": {"A": "a", "B": ["a", "b"]}}, "the same number of names"),
        ({"among": "AB"}, "Link('b'): among is 'AB'. It must be a list of learner names."),
        ({"among": ["A", "B"], "edges": [["A", "B"]]}, "both among and edges"),
        ({"edges": "edges.csv"}, "It must be a list of pairs"),
        ({"edges": [["A", "B"], ["A", "A"]]}, "edges[1] is ['A', 'A']. It must be a pair"),
        ({"edges": ["AB"]}, "edges[0] is 'AB'"),
        ({"prior": 1}, "prior is 1. It must be text"),
        *(
            ({"sd": sd}, "It must be a number, 0 or more, or a prior")
            for sd in (-1, np.inf, np.nan, True, np.True_, [1], np.ones(2))
        ),
    ],
)
def test_link_raises_one_message_for_one_invalid_argument(arguments, expected):
    (message,) = collect_messages(Link, **{"share": "b"} | arguments)
    assert expected in message


def test_link_lists_every_invalid_argument():
    assert len(collect_messages(Link, share=3, among="A", edges=1, prior=2, sd=-1)) == 6


@pytest.mark.parametrize("sd", [2, 2.0, np.int64(2), np.uint8(2), np.float32(2)])
def test_link_converts_numeric_sd_to_float(sd):
    assert repr(Link("b", sd=sd).sd) == "2.0"


@pytest.mark.parametrize(
    "link",
    [
        Link(("a", "b"), among=("A", "B"), sd="normal(0, 1)"),
        Link("a", edges=(("A", "B"),)),
        TermLink("b[{1}]", title="The link on age"),
    ],
)
def test_link_keeps_equality_and_hash_when_copied(link):
    assert {link, replace(link), pickle.loads(pickle.dumps(link))} == {link}
    assert str(replace(link, sd=1)) == str(link)


def test_options_convert_numpy_scalars():
    options = Options(np.str_("laplace"), np.float64(0.5), np.int32(3), np.int64(200), 100)
    assert repr(options) == repr(Options("laplace", 0.5, 3, 200, 100))


def test_options_list_every_invalid_value():
    assert collect_messages(Options, method="exact", seed=-1) == [
        """method is 'exact'. It must be "bridge" or "laplace".""",
        "seed is -1. It must be an integer, 0 or more.",
    ]


@pytest.mark.parametrize(
    ("name", "valid_values", "invalid_values"),
    [
        ("layout", ["named", "packed"], ["Named", 1]),
        ("max_conflict", [0, 0.99], [-0.1, 1, np.nan, False, "0"]),
        ("inclusion", [0.5], [0, 1, np.nan]),
        ("error", [1e-9, 2, np.inf], [0, np.nan]),
        ("seed", [0, 2**70], [-1, 1.0, True]),
        ("min_rows", [1], [0]),
        ("replications", [2], [1]),
        ("max_draws", [200, 10**7], [199, 10**7 + 1]),
        ("draws", [100, 10**6], [99, 10**6 + 1]),
    ],
)
def test_validate_option_enforces_range(name, valid_values, invalid_values):
    for value in valid_values:
        validate_option(name, value)
    for value in [*invalid_values, None]:
        with pytest.raises(InputError, match=f"^{name} is {value!r}. It must be"):
            validate_option(name, value)


def test_validation_imports_pydantic_on_first_use_and_never_pandas():
    script = (
        "import sys; from mlstan import Learner, Link; assert 'pydantic' not in sys.modules;"
        " Learner('A', 'a.stan'), Link('b'); assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=PROJECT_ROOT)
