"""A study from someone else can bring in Stan code, but no C++, compiler flag or Python."""

import re

import pytest

from mlstan import InputError, Study
from mlstan.backend import compiler, stanc
from mlstan.cli import main

MARKER = "injected_by_study"
CPP_CODE = f"int {MARKER} = 1;"
STUDY = """
target = "A"
{settings}
[[learners]]
name = "A"
model = "model.stan"
data = {{ y = 1 }}
[[learners]]
name = '''{name}'''
model = '''{file_name}'''
data = {{ y = 2 }}
[[links]]
share = "mu"
"""
PROGRAM = """functions {{
{functions}
}}
data {{ real y; }}
parameters {{ real mu; }}
model {{ mu ~ normal(0, 1); y ~ normal(mu, 1); {statement} }}
"""
CPP_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')


@pytest.fixture(autouse=True)
def study_directory(tmp_path, monkeypatch):
    """Work in a directory with the files that CmdStan's makefile would use."""
    monkeypatch.chdir(tmp_path)
    for name in ("user_header.hpp", "model.hpp", "prelude.hpp"):
        (tmp_path / name).write_text(CPP_CODE)
    (tmp_path / "make").mkdir()
    (tmp_path / "make" / "local").write_text(
        f"CXXFLAGS += -D{MARKER}\nSTANCFLAGS += --allow-undefined\n"
    )


def write_study(directory, functions="", statement="", name="B", file_name="b.stan", template=None):
    (directory / "model.stan").write_text(PROGRAM.format(functions="", statement=""))
    (directory / file_name).write_text(PROGRAM.format(functions=functions, statement=statement))
    settings = ""
    if template:
        (directory / "templates").mkdir()
        (directory / "templates" / "program.stan.jinja").write_text(
            "{% extends layout %}\n" + template
        )
        settings = f"""templates = "templates"\ntemplate_values.text = '''\\"); {MARKER}; //'''"""
    path = directory / "study.toml"
    path.write_text(STUDY.format(settings=settings, name=name, file_name=file_name))
    return path


def translate_study(path, layout="packed"):
    """Return the C++ of the study at `path`, without its string literals."""
    study = Study.from_file(path)
    names = [learner.name for learner in study.learners]
    program_path, _ = study.emit(names, path.parent / "output", layout=layout)
    return CPP_STRING.sub("", stanc.translate_to_cpp(program_path.read_text()))


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ("real external(real x);", "declared without specifying a definition"),
        ("#include user_header.hpp", "not a valid Stan program"),
        ("#include make/local", "not a valid Stan program"),
    ],
)
def test_check_rejects_external_code_in_program(functions, message, tmp_path):
    with pytest.raises(InputError, match=message):
        Study.from_file(write_study(tmp_path, functions)).check()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("real external(real x);", "declared without specifying a definition"),
        ("#include user_header.hpp", "(?i)could not find include file"),
    ],
)
def test_external_code_in_template_is_rejected(code, message, tmp_path):
    path = write_study(tmp_path, template=f"{{% block functions %}}\n{code}\n{{% endblock %}}")
    with pytest.raises(InputError, match=message):
        translate_study(path)


@pytest.mark.parametrize("layout", ["packed", "named"])
@pytest.mark.parametrize(
    "arguments",
    [
        {"statement": f'print("\\", "); {MARKER}; //");'},
        {"statement": f'if (mu > 99) reject("*/ {MARKER}; /* \\x22); {MARKER};");'},
        {"name": f'B"); {MARKER}; /*\\'},
        {"file_name": f'--allow-undefined "; {MARKER}; $(x).stan'},
    ],
    ids=["backslash", "escape", "learner", "file"],
)
def test_text_of_study_stays_inside_cpp_strings(arguments, layout, tmp_path):
    code = translate_study(write_study(tmp_path, **arguments), layout)
    assert "class model_model" in code
    assert f"{MARKER};" not in code


def test_template_value_is_checked_as_stan_code(tmp_path):
    template = '{% block transformed_data %}\nprint("{{ values.text }}");\n{% endblock %}'
    with pytest.raises(InputError, match=r"Syntax error|Semantic error|not a valid Stan"):
        translate_study(write_study(tmp_path, template=template))


def test_compiler_commands_use_nothing_from_study_directory(tmp_path):
    adapter = compiler._get_adapter_build.__wrapped__()
    commands = [adapter._build_model_command(adapter.directory), *adapter._build_adapter_commands()]
    assert {command[0] for command in commands} == {adapter.toolchain.compiler}
    assert MARKER not in str(commands)
    assert str(tmp_path) not in str(commands)


def test_check_command_does_not_run_python_in_template(tmp_path, capsys):
    template = '{% set _ = cycler.__init__.__globals__.__builtins__.open("marker", "w") %}'
    assert main(["check", str(write_study(tmp_path, template=template))]) == 2
    assert "sandbox" in capsys.readouterr().err
    assert not (tmp_path / "marker").exists()
