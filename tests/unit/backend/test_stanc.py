import pytest

from mlstan.backend import stanc
from mlstan.exceptions import InputError


def test_check_file_resolves_includes_and_writes_nothing(tmp_path):
    directory = tmp_path / "a, b"
    directory.mkdir()
    program = directory / "my model.stan"
    program.write_text("#include part.stan\nmodel { x ~ normal(0, 1); }\n")
    (directory / "part.stan").write_text("parameters { real x; }\n")
    stanc.check_file(program, program.read_text())
    assert len(list(directory.iterdir())) == 2
    (directory / "part.stan").write_text("parameters { real y; }\n")
    with pytest.raises(InputError, match=r"(?s)my model.stan', line 2.*\"x\" not in scope"):
        stanc.check_file(program, program.read_text())


def test_check_text_raises_with_line_number_if_program_is_invalid():
    with pytest.raises(InputError, match=r"'model.stan', line 1"):
        stanc.check_text("data { int n }")
