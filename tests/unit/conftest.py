import pytest

from mlstan.backend.compiler import AdapterBuild


@pytest.fixture(autouse=True)
def forbid_compilation(monkeypatch):
    """Fail a unit test that compiles a Stan program into an empty cache."""

    def fail_test(*arguments):
        pytest.fail("This test compiles a Stan program. Move it to tests/integration.")

    monkeypatch.setattr(AdapterBuild, "compile_object", fail_test)
