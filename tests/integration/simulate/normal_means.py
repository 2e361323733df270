"""A study of two normal means, for which every result of a simulation has a closed form."""

from mlstan import Learner, Link, Study
from tests.support import CASE_STUDY_DIRECTORY

MODEL_PATH = CASE_STUDY_DIRECTORY / "toy" / "mean.stan"
STUDY = Study([Learner(name, MODEL_PATH, {"y": 0}) for name in "AB"], [Link("mu")], target="A")
FAST_OPTIONS = frozendict(method="laplace", draws=400, progress=False)
MEAN_DIFFERENCE = 2.5


def generate_data(rng):
    return {"A": {"y": rng.normal(0)}, "B": {"y": rng.normal(MEAN_DIFFERENCE)}}
