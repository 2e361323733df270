"""The errors that a study raises before it compiles anything."""

import subprocess
import sys

import pytest

from mlstan import InputError, Learner, Link, Study
from tests.support import STAN_DIRECTORY


def build_study(learner_count=3, **link_options):
    data = {"N": 1, "y": [0.0], "prior_sd": 10}
    learners = [
        Learner(f"L{index}", STAN_DIRECTORY / "mean.stan", data) for index in range(learner_count)
    ]
    return Study(learners, [Link("mu", **link_options)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "has no target"),
        ({"target": "l0"}, "no learner 'l0'. Did you mean 'L0'"),
        ({"target": "L0", "exclude": "L0"}, "cannot be excluded, as it is the target"),
        ({"target": "L0", "include": ["L1"], "exclude": ["L1"]}, "cannot be excluded, as it is in"),
        ({"target": "L0", "include": ["L2"]}, "No link leads from 'L0' to 'L2'"),
    ],
)
def test_select_raises_if_names_are_unknown_or_contradictory(arguments, message):
    with pytest.raises(InputError, match=message):
        build_study(among=["L0", "L1"]).select(**arguments)


def test_exhaustive_raises_if_there_are_too_many_sets():
    with pytest.raises(InputError, match="more than 1024 connected sets"):
        build_study(200).exhaustive("L0")


def test_fit_raises_if_set_is_empty():
    with pytest.raises(InputError, match="The set is empty"):
        build_study().fit([])


@pytest.mark.parametrize("learners", [None, ["L0"]])
def test_study_raises_if_learners_have_wrong_type(learners):
    with pytest.raises(InputError, match=r"must be a list of mlstan\.Learner"):
        Study(learners)


def test_check_of_plain_formula_imports_no_heavy_library(tmp_path):
    table_path = tmp_path / "table.csv"
    table_path.write_text("site,x,y\na,1,2\na,2,3\nb,1,3\nb,3,5\n")
    code = (
        "import sys, mlstan, mlstan.cli.commands\n"
        "learner = mlstan.Learner(split_by='site', data=sys.argv[1], formula='y ~ x')\n"
        "mlstan.Study([learner], [mlstan.Link('x')]).check()\n"
        "libraries = {'pandas', 'formulaic', 'matplotlib', 'arviz_stats', 'scipy', 'cmdstanpy'}\n"
        "print(libraries & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, table_path]) == b"set()\n"
