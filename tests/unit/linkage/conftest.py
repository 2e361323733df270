import pytest

from mlstan import Learner
from mlstan.learners.factory import resolve_learners
from mlstan.linkage.planning import build_plan
from mlstan.linkage.structure import build_structure

VECTOR_PROGRAM = """
data { vector[3] y; }
parameters { vector[3] b; real<lower=0> sigma; }
model { b ~ normal(0, 1); sigma ~ normal(0, 1); y ~ normal(b, sigma); }
"""


@pytest.fixture
def create_plan(tmp_path):
    """Return a function that plans `links` among the learners A, B, C and D of one `program`."""

    def create(*links, program=VECTOR_PROGRAM):
        path = tmp_path / "model.stan"
        path.write_text(program)
        configs = [Learner(name, path, {"y": [1, 2, 3]}) for name in "ABCD"]
        return build_plan(build_structure(resolve_learners(configs).learners, links), None)

    return create
