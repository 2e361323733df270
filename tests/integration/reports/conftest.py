import numpy as np
import pandas as pd
import pytest

import mlstan


def simulate_site(rng, site, slope, row_count):
    x = rng.normal(size=row_count)
    y = 1 + slope * x + rng.normal(size=row_count)
    return pd.DataFrame({"site": site, "x": x, "y": y, "s": 1.0})


@pytest.fixture(scope="session")
def names():
    """The target, a similar learner and a different one, with HTML, Stan and Excel syntax."""
    return "<b>$x_$</b>", '=1+1 */ "東京"', "far"


@pytest.fixture(scope="session")
def table(names):
    rng = np.random.default_rng(5)
    sites = zip(names, (0.5, 0.5, -2), (20, 60, 60), strict=True)
    return pd.concat([simulate_site(rng, *site) for site in sites], ignore_index=True)


@pytest.fixture(scope="session")
def study(table, names):
    """A regression with known noise and normal priors, so every quantity has a closed form."""
    priors = {"Intercept": "normal(0, 2)", "x": "normal(0, 2)"}
    learner = mlstan.Learner(split_by="site", data=table, formula="y | se(s) ~ x", priors=priors)
    return mlstan.Study([learner], [mlstan.Link("x")], target=names[0])


@pytest.fixture(scope="session")
def result(study):
    return study.select(borrowing="selected", progress=False)


@pytest.fixture(scope="session")
def robust_result(study):
    return study.select(progress=False)
