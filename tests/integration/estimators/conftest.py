import json
from pathlib import Path

import pytest

from mlstan.backend.compiler import compile_program
from mlstan.backend.model import BoundModel

# The branches of shapes.stan, in order.
SHAPES = (
    "gaussian",
    "skewed",
    "banana",
    "funnel",
    "mirrored",
    "truncated",
    "ridge",
    "separated",
    "scaled",
    "heavy",
    "noisy",
    "overdispersed",
    "multivariate_heavy",
    "one_sided",
)


@pytest.fixture(scope="session")
def create_model():
    """A factory of the densities in shapes.stan. Its data `a` and `s` are `vector` and `scalar`."""
    program = compile_program(Path(__file__).with_name("shapes.stan").read_text())

    def bind_data(shape, vector, scalar=1.0):
        data = {
            "shape": SHAPES.index(shape) + 1,
            "D": len(vector),
            "a": [float(value) for value in vector],
            "s": scalar,
        }
        return BoundModel(program, json.dumps(data))

    return bind_data
