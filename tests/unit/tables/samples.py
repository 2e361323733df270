"""A small table and a formula, shared by the tests of tables and formulas."""

import pandas as pd

from mlstan import Learner
from mlstan.learners.factory import resolve_learners

PATIENTS = pd.DataFrame(
    {
        "site": ["Tromsø", "Tromsø", "Tromsø", "東京", "東京", "東京"],
        "body mass": [61.5, 70.25, 82.0, 55.5, 64.0, 90.75],
        "arm": ["a", "b", "c", "b", "c", "c"],
        "died": [1, 0, 0, 1, 1, 0],
    }
)
FORMULA = "died ~ `body mass` + arm"


def resolve_sites(data, formula=FORMULA, links=(), template_directory=None, **arguments):
    """Split `data` by site, and return the resolved learners by name."""
    arguments = {"family": "bernoulli", "split_by": "site"} | arguments
    learner = Learner(data=data, formula=formula, **arguments)
    return resolve_learners([learner], links, template_directory).learners
