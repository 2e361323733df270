"""Overriding templates, the errors that they raise, and their sandbox."""

import shutil
from collections.abc import Mapping
from dataclasses import replace

import pytest

from mlstan import InputError, Link, Study
from mlstan.codegen.templates import Templates
from tests.support import CASE_STUDY_DIRECTORY

LAYOUTS = ["named", "packed"]


@pytest.fixture
def study(tmp_path):
    """A copy of the case study whose template tempers the likelihood."""
    shutil.copytree(CASE_STUDY_DIRECTORY / "power", tmp_path, dirs_exist_ok=True)
    return Study.from_file(tmp_path / "study.toml")


@pytest.fixture
def template_path(study, tmp_path):
    return tmp_path / "templates" / "program.stan.jinja"


def emit_text(study, output_directory, layout="named"):
    model_path, _ = study.emit(["NSCLC", "ATC"], output_directory, layout=layout)
    return model_path.read_text()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_program_text_changes_with_template_or_values(study, template_path, tmp_path, layout):
    assert "(0.5 - 1)" in emit_text(study, tmp_path / "original", layout)
    modified_study = replace(study, template_values={"power": 0.25})
    assert "(0.25 - 1)" in emit_text(modified_study, tmp_path / "new_value", layout)
    template_path.write_text(template_path.read_text().replace("- 1)", "- 1.0)"))
    assert "(0.5 - 1.0)" in emit_text(study, tmp_path / "new_template", layout)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_blocks_see_top_level_variables_and_macros(study, template_path, tmp_path, layout):
    template_path.write_text(
        "{% extends layout %}\n"
        "{% set scale = 3 %}\n"
        "{% macro multiply(value) %}{{ scale }} * {{ value }}{% endmacro %}\n"
        "{% block transformed_data %}\nreal constant = {{ multiply(2) }};\n{% endblock %}\n"
        "{% block likelihood %}\n{{ super() }} // {{ scale }}\n{% endblock %}\n"
        "{% block generated_quantities %}\nint has_atc = {{ is_member('ATC') }};\n{% endblock %}\n"
    )
    text = emit_text(study, tmp_path / "output", layout)
    assert "real constant = 3 * 2;" in text
    assert "); // 3\n" in text
    assert "int has_atc = " in text


def test_template_file_replaces_builtin_of_same_name(study, template_path, tmp_path):
    template_path.write_text(
        '{% extends "builtin/program.stan.jinja" %}'
        "{% block functions %}real custom() { return 1; }{% endblock %}"
    )
    template_path.with_name("statements.stan.jinja").write_text(
        "{% macro write_lines(lines, role=0) %}"
        "{% for line in lines %}\n{{ line }} // replaced\n{% endfor %}{% endmacro %}"
    )
    text = emit_text(study, tmp_path / "output")
    assert "real custom()" in text
    assert "p ~ beta(0.5, 0.5); // replaced" in text


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("is_target", "is_targt", r"program.stan.jinja, line 8: 'is_targt' is undefined"),
        ("values.power", "values.pwer", r"line 9: .*'pwer'"),
        ("block likelihood", "block likelyhood", r"line 4: there is no block .*'likelihood'"),
        ("{% endblock %}", "{% endblok %}", r"program.stan.jinja, line 12"),
        (
            "is_target",
            "is_learner('ATX')",
            r"line 8: there is no learner 'ATX'. Did you mean 'ATC'",
        ),
        ("is_target", "value_of('ATC', 'q')", r"line 8: .*'ATC' has no output variable 'q'"),
        ("is_target", "value_of('ATC', 'p[1]')", r"line 8: 'p\[1\]' .* is not one real number"),
        ("is_target", "1 / 0", r"program.stan.jinja, line 8: ZeroDivisionError"),
        ("is_target", "'a'.index('b')", r"program.stan.jinja, line 8: ValueError"),
        ("is_target", "range(10 ** 9)", r"program.stan.jinja, line 8: OverflowError"),
        ("is_target", "is_member()", r"program.stan.jinja, line 8: TypeError"),
        ("real before", "{% include 'absent' %}", r"line 6: there is no template 'absent'"),
        ("real before", "reel before", r"templates produce Stan that is not valid"),
    ],
)
def test_invalid_template_raises_input_error_with_location(
    study, template_path, tmp_path, original, replacement, message
):
    template_path.write_text(template_path.read_text().replace(original, replacement))
    with pytest.raises(InputError, match=message):
        study.check()
    with pytest.raises(InputError, match=message):
        emit_text(study, tmp_path / "output")


def test_error_in_included_file_is_located_in_that_file(study, template_path):
    template_path.with_name("constants.txt").write_text("real one = 1;\n{{ 1 / 0 }}\n")
    template_path.write_text(
        "{% extends layout %}{% block transformed_data %}"
        "{% include 'constants.txt' %}{% endblock %}"
    )
    with pytest.raises(InputError, match=r"constants.txt, line 2: ZeroDivisionError"):
        study.check()


def test_check_raises_if_template_is_not_utf8(study, template_path):
    template_path.write_text("{# modèle #}{% extends layout %}", encoding="latin-1")
    with pytest.raises(InputError, match=r"program.stan.jinja: .*Save it as UTF-8"):
        study.check()


def test_check_raises_if_directory_overrides_no_template(study, template_path):
    template_path.rename(template_path.with_name("power.jinja"))
    with pytest.raises(InputError, match="overrides no template"):
        study.check()


@pytest.mark.parametrize(
    "expression",
    [
        "cycler.__init__.__globals__.__builtins__.open(values.marker, 'w').close()",
        "is_member.__globals__.__builtins__.open(values.marker, 'w').close()",
        "values.clear()",
    ],
)
def test_sandbox_violation_raises_input_error_with_location(
    study, template_path, tmp_path, expression
):
    marker_path = tmp_path / "marker.txt"
    study = replace(study, template_values={"marker": str(marker_path)})
    template_path.write_text("{% extends layout %}\n{% set _ = " + expression + " %}\n")
    message = r"program.stan.jinja, line 2: .*unsafe.*sandbox"
    with pytest.raises(InputError, match=message):
        study.check()
    with pytest.raises(InputError, match=message):
        emit_text(study, tmp_path / "output")
    assert not marker_path.exists()


def collect_reachable_types(value, depth=0):
    """Return the types that a template can reach from `value` through public attributes."""
    if callable(value) or depth > 8:
        return set()
    if type(value).__module__.startswith("mlstan.codegen."):
        children = [getattr(value, name) for name in dir(value) if not name.startswith("_")]
    elif isinstance(value, Mapping):
        children = [*value, *value.values()]
    elif isinstance(value, list | tuple):
        children = value
    else:
        return {type(value)}
    return set().union(*(collect_reachable_types(child, depth + 1) for child in children))


def test_template_context_holds_only_plain_values(study, tmp_path, monkeypatch):
    # The sandbox would let a template call, for example, the method `tofile` of a NumPy array.
    contexts, render = {}, Templates.render

    def record_context(templates, layout, context):
        contexts[layout] = context
        return render(templates, layout, context)

    monkeypatch.setattr(Templates, "render", record_context)
    study = replace(study, links=[Link("p", prior="normal(0.3, 1)", sd="normal(0, 1)")])
    study.check()
    emit_text(study, tmp_path / "output")
    assert sorted(contexts) == LAYOUTS
    assert collect_reachable_types(contexts) == {str, int, float, bool, type(None)}
