import json
from pathlib import Path

import pytest

from mlstan.backend.compiler import compile_program
from mlstan.backend.model import BoundModel


@pytest.fixture(scope="session")
def features_text():
    return Path(__file__).with_name("features.stan").read_text()


@pytest.fixture(scope="session")
def bind_model(features_text):
    """Return a function that binds features.stan to the data `part` and `scale`."""
    compiled = compile_program(features_text)
    return lambda part, scale=1.0: BoundModel(compiled, json.dumps({"part": part, "scale": scale}))
