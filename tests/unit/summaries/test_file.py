"""The summary file format."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest

from mlstan import InputError, __version__
from mlstan.summaries.file import compute_checksum, read_summary, serialise_summary
from tests.integration.share import sites
from tests.support import PROJECT_ROOT, RELEASE_FIXTURE_DIRECTORY

VERSION_1_FILES = [RELEASE_FIXTURE_DIRECTORY / "summary.json", sites.SUMMARY_FIXTURE]


def evaluate_stored_ratio(ratio, point):
    """Evaluate the log ratio that version 1 defines, directly from the JSON values."""
    z = np.append(np.dot(ratio["whitening"], point - ratio["centre"]), 1)
    energy = (np.dot(ratio["quadratic"], z) ** 2).sum() / 2
    for term, weight in enumerate(ratio["weights"]):
        norm = math.hypot(1, *(np.dot(matrix[term], z) for matrix in ratio["bends"]))
        energy += weight * np.logaddexp(0, np.dot(ratio["slopes"][term], z) + norm)
    return ratio["level"] - math.log1p(ratio["tail_weight"] * energy) / ratio["tail_weight"]


@pytest.mark.parametrize("path", VERSION_1_FILES, ids=lambda path: path.name)
def test_version_1_file_serialises_to_same_values(path):
    expected = json.loads(path.read_text()) | {"mlstan": __version__}
    expected["checksum"] = compute_checksum(expected)
    assert json.loads(serialise_summary(read_summary(path))) == expected


@pytest.mark.parametrize("path", VERSION_1_FILES, ids=lambda path: path.name)
def test_version_1_keys_keep_their_meaning(path):
    content, summary = json.loads(path.read_text()), read_summary(path)
    points = np.random.default_rng(0).normal(1, 2, (20, 2))
    expected = [evaluate_stored_ratio(content["ratio"], point) for point in points]
    assert summary.surrogate(points) == pytest.approx(expected)
    accuracy, fit = summary.accuracy, content["fit"]
    assert (accuracy.error, accuracy.max_distance) == (fit["error"], fit["reach"])
    assert (list(accuracy.bin_edges), list(accuracy.bin_errors)) == (fit["drops"], fit["errors"])


def test_bounds_sizes_scalars_and_empty_variables_survive_round_trip(tmp_path):
    content = sites.read_fixture_content()
    variables = {"b": [2], "rate": [], "empty": [0]}
    content |= {"formula": None, "variables": variables, "sizes": {"K": 2}}
    content["parameters"][0] |= {"variable": "rate", "index": [], "bounds": [0.0, None]}
    content["mlstan"] = __version__
    path = sites.write_summary_content(tmp_path / "b.json", content)
    summary = read_summary(path)
    assert summary.elements[0].prior.truncation == (0, math.inf)
    assert json.loads(serialise_summary(summary)) == json.loads(path.read_text())


def test_read_summary_accepts_integers_rewritten_as_floats(tmp_path):
    content = json.loads(sites.SUMMARY_FIXTURE.read_text(), parse_int=float)
    (path := tmp_path / "b.json").write_text(json.dumps(content))
    expected_text = serialise_summary(read_summary(sites.SUMMARY_FIXTURE))
    assert serialise_summary(read_summary(path)) == expected_text


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (("parameters", 0, "prior"), "normal(0, 1); print", "no distribution"),
        (("parameters", 0, "arguments"), [0, -1], "above 0"),
        (("parameters", 0, "arguments"), [0], "takes 2 arguments"),
        (("parameters", 0, "index"), [3], "out of range"),
        (("parameters", 0, "index"), [1, 1], "out of range"),
        (("parameters", 0, "index"), [0], "'parameters.0.index.0' is 0"),
        (("parameters", 0, "index"), [2], "each parameter once"),
        (("parameters", 0, "variable"), "c", "has no 'c'"),
        (("parameters", 0, "bounds"), [1, 0], "bounds of Intercept"),
        (("parameters",), [], "at least 1 item"),
        (("variables", "c"), [10**6, 10**6], "more than 10,000 elements"),
        (("formula", "names"), ["Intercept", "x", "z"], "'names' has a wrong size"),
        (("formula", "terms", "x"), [2], "term x is out of range"),
        (("fit", "drops", 0), 99, "not in ascending order"),
        (("fit", "errors"), [0.1], "'errors' has a wrong size"),
        (("ratio", "centre"), [0], "'centre' has a wrong size"),
        (("ratio", "bends", 1, 2), [0, 0], "'bends' has a wrong size"),
        (("ratio", "level"), math.nan, "'ratio.level' is nan"),
        (("ratio", "slopes", 0, 0), math.inf, "'ratio.slopes.0.0' is inf"),
        (("ratio", "tail_weight"), -1, "'ratio.tail_weight' is -1.*greater than 0"),
        (("ratio", "weights", 0), 0, "'ratio.weights.0' is 0.*greater than 0"),
    ],
)
def test_read_summary_raises_if_value_is_invalid(keys, value, message, tmp_path):
    content = container = sites.read_fixture_content()
    for key in keys[:-1]:
        container = container[key]
    container[keys[-1]] = value
    with pytest.raises(InputError, match=f"is damaged or was edited: .*{message}"):
        read_summary(sites.write_summary_content(tmp_path / "b.json", content))


def test_read_summary_raises_if_key_is_missing(tmp_path):
    content = sites.read_fixture_content()
    del content["fit"]
    with pytest.raises(InputError, match="is damaged or was edited: it has no 'fit'"):
        read_summary(sites.write_summary_content(tmp_path / "b.json", content))


def test_importing_study_does_not_build_summary_schema():
    code = "import sys; from mlstan import Study; print('mlstan.summaries.schema' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=PROJECT_ROOT) == b"False\n"
