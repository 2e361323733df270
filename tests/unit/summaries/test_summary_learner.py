"""A summary file as a learner of a study."""

import json

import pytest

from mlstan import InputError, Learner, Link, Study
from mlstan.inference.summary_checks import check_summary_identity
from mlstan.learners.factory import resolve_learners
from mlstan.linkage.structure import build_structure
from tests.integration.share import sites


def build_study(summary_path, share="x", **overrides):
    learners = [sites.build_formula_learner("A", **overrides), Learner("B", summary=summary_path)]
    return Study(learners, [Link(share)])


def test_learner_raises_if_it_has_summary_and_data():
    with pytest.raises(InputError, match="both summary and data"):
        Learner("A", data=sites.TABLES["clinic"], summary=sites.SUMMARY_FIXTURE)


@pytest.mark.parametrize(
    ("damage_text", "message"),
    [
        (lambda text: text[:500], "not valid JSON"),
        (lambda text: '{"N": 3}', "not a summary file"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "format version 2"),
        (lambda text: text.replace("3.0]", "4.0]"), "checksum does not match"),
    ],
)
def test_check_names_learner_if_summary_file_is_damaged(damage_text, message, tmp_path):
    (path := tmp_path / "b.json").write_text(damage_text(sites.SUMMARY_FIXTURE.read_text()))
    with pytest.raises(InputError, match=f"Learner 'B'.*{message}"):
        build_study(path).check()


def test_check_raises_if_summary_has_different_prior():
    message = (
        r"priors:\n  x of 'A': x ~ normal\(0, 1\)\n  x of 'B': x ~ normal\(0, 3\), in its summary"
    )
    with pytest.raises(InputError, match=message):
        build_study(sites.SUMMARY_FIXTURE, priors={"x": "normal(0, 1)"}).check()


def test_check_raises_if_summary_formula_lacks_linked_term():
    table = sites.TABLES["clinic"].assign(arm=["a", "b"] * 30)
    with pytest.raises(InputError, match="'B' has no coefficient for 'arm'"):
        build_study(sites.SUMMARY_FIXTURE, "arm", data=table, formula="y ~ arm").check()


def test_check_raises_if_linked_element_was_not_summarised(tmp_path):
    content = sites.read_fixture_content() | {"formula": None, "variables": {"b": [3]}}
    path = sites.write_summary_content(tmp_path / "b.json", content)
    with pytest.raises(InputError, match=r"summary of 'B' does not hold 'b\[3\]'"):
        build_study(path, {"A": "x", "B": "b[3]"}).check()


def test_reformatted_summary_in_study_file_ties_to_stan_learner(tmp_path):
    text = json.dumps(sites.read_fixture_content(), sort_keys=True, indent=4)
    (tmp_path / "b.json").write_text(text, newline="\r\n")
    (tmp_path / "study.toml").write_text('[[learners]]\nname = "B"\nsummary = "b.json"\n')
    (summary_learner,) = Study.from_file(tmp_path / "study.toml").learners
    link = Link({"lab": "B[1, 2]", "B": "x"}, prior="normal(0, 1)")
    study = Study([sites.build_stan_learner("lab", 1), summary_learner], [link])
    assert "B[1, 2] in lab = x in B" in str(study.check())


def test_check_summary_identity_warns_of_misnamed_and_duplicate_files():
    learners = [sites.build_formula_learner("kept")]
    learners += [Learner(name, summary=sites.SUMMARY_FIXTURE) for name in "BC"]
    structure = build_structure(*resolve_learners(learners, [Link("x")]))
    misnamed_warning, duplicate_warning = check_summary_identity(structure)
    assert "'B' was made from 'kept'" in misnamed_warning
    assert "'B' and 'C' have the same summary" in duplicate_warning
