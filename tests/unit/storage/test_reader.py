"""Every saved result of format version 1 loads whole."""

import json
import math
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import mlstan
from mlstan.learners.new_rows import encode_formula_rows
from mlstan.storage.reader import read_snapshot
from mlstan.storage.serialisation import serialise_snapshot
from tests.fixtures.release_0_1_0.studies import describe_result
from tests.support import RELEASE_FIXTURE_DIRECTORY

EARLIEST_DIRECTORY = RELEASE_FIXTURE_DIRECTORY.parent / "saved_v1"
SAVED_DIRECTORIES = [
    RELEASE_FIXTURE_DIRECTORY / "stan_result",
    RELEASE_FIXTURE_DIRECTORY / "formula_result",
    EARLIEST_DIRECTORY,
]
for_each_saved_result = pytest.mark.parametrize(
    "directory", SAVED_DIRECTORIES, ids=lambda path: path.name
)


@pytest.fixture
def copied_directory(tmp_path):
    return shutil.copytree(EARLIEST_DIRECTORY, tmp_path / "copy")


def read_record(directory):
    return json.loads((directory / "result.json").read_bytes())


def read_content(directory):
    """Return the record without the keys that describe the format and the files."""
    manifest_keys = ("format", "format_version", "draws_file", "files")
    return {key: value for key, value in read_record(directory).items() if key not in manifest_keys}


def assert_contains(actual, expected):
    """Assert that `actual` has every key and value of a version 1 record, at any depth."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            if key == "from_rows":  # Version 2 has these names under row_level.
                continue
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


def read_arrays(directory):
    with np.load(directory / read_record(directory)["draws_file"]) as arrays:
        return dict(arrays)


def edit_record(directory, edit):
    record = read_record(directory)
    edit(record)
    (directory / "result.json").write_text(json.dumps(record))


@for_each_saved_result
def test_snapshot_contains_every_key_and_array(directory):
    document, arrays = serialise_snapshot(read_snapshot(directory))
    assert_contains(document, read_content(directory))
    np.testing.assert_equal(arrays, read_arrays(directory))


@for_each_saved_result
def test_load_save_and_load_loses_nothing(directory, tmp_path):
    loaded = mlstan.load(directory)
    reloaded = mlstan.load(loaded.save(tmp_path, keep_rows=True))
    assert read_record(tmp_path)["format_version"] == 2
    assert_contains(read_content(tmp_path), read_content(directory))
    np.testing.assert_equal(read_arrays(tmp_path), read_arrays(directory))
    assert str(reloaded) == str(loaded)
    assert describe_result(reloaded) == describe_result(loaded)


@for_each_saved_result
def test_to_dict_has_keys_and_values_of_release_0_1_0(directory):
    keys = [
        "target", "selected", "warnings", "steps", "notes", "method", "max_conflict", "seed",
        "max_draws", "draws", "sensitivity", "selected_by_width", "rows", "priors",
    ]  # fmt: skip
    record, loaded = read_record(directory), mlstan.load(directory)
    assert list(loaded.to_dict().items())[: len(keys)] == [(key, record[key]) for key in keys]
    if record["comparison"]:
        assert_contains(loaded.compare().to_dict(), record["comparison"])


def test_version_1_loads_as_selected_posterior_with_rows_borrowed(tmp_path):
    loaded = mlstan.load(RELEASE_FIXTURE_DIRECTORY / "formula_result")
    for result in (loaded, mlstan.load(loaded.save(tmp_path))):
        assert result.to_dict()["borrowing"] == "selected"
        assert "rows borrowed" in str(result.compare())
        assert "effective sample size" not in str(result.compare())
        for name in ("heterogeneity", "effective_sample_size"):
            with pytest.raises(mlstan.InputError, match=r"saved by mlstan 0\.1\.0"):
                getattr(result, name)


def test_default_save_of_version_1_keeps_only_shared_variables_of_stan_program(tmp_path):
    with pytest.warns(mlstan.MlstanWarning, match="responders_new"):
        mlstan.load(RELEASE_FIXTURE_DIRECTORY / "stan_result").save(tmp_path)
    assert list(mlstan.load(tmp_path).posterior["ATC"]) == ["p"]


@pytest.mark.parametrize("name", ["stan_result", "formula_result"])
def test_tables_equal_those_of_release_0_1_0(name):
    expected = json.loads((RELEASE_FIXTURE_DIRECTORY / "tables.json").read_bytes())[name]
    tables = describe_result(mlstan.load(RELEASE_FIXTURE_DIRECTORY / name))
    assert tables.keys() == expected.keys()
    assert set(tables["estimates"].pop("fit").values()) == {"selected", "alone"}
    for key, table in tables.items():
        pd.testing.assert_frame_equal(pd.DataFrame(table), pd.DataFrame(expected[key]), rtol=1e-9)


def test_earliest_result_matches_its_csv_files_and_encodes_new_rows():
    loaded = mlstan.load(EARLIEST_DIRECTORY)
    assert loaded.selected == ["north", "south"]
    assert loaded.compare().scores.index.tolist() == ["alone", "selected", "pooled", "soft"]
    summary = pd.read_csv(EARLIEST_DIRECTORY / "summary.csv", index_col=0)
    np.testing.assert_allclose(loaded.summary()["mean"], summary["mean"])
    steps = pd.read_csv(EARLIEST_DIRECTORY / "steps.csv")
    np.testing.assert_allclose(loaded.steps.gain, steps.gain)
    new = pd.read_csv(EARLIEST_DIRECTORY.with_name("saved_v1_rows.csv"))
    spec = read_snapshot(EARLIEST_DIRECTORY).model.regression_spec
    design_matrix = encode_formula_rows(spec, new).data["X"]
    np.testing.assert_allclose(design_matrix, new.filter(like="coded"), atol=1e-9)


def test_load_needs_neither_toolchain_nor_cache(tmp_path):
    code = (
        "import sys, mlstan\n"
        "result = mlstan.load(sys.argv[1])\n"
        "result.summary(), result.plot(), str(result)"
    )
    environment = {"MLSTAN_CACHE": str(tmp_path), "CMDSTAN": str(tmp_path / "none")}
    subprocess.run([sys.executable, "-c", code, EARLIEST_DIRECTORY], env=environment, check=True)
    assert not list(tmp_path.iterdir())


def test_load_ignores_unknown_keys(copied_directory):
    def add_keys(record):
        candidate = record["steps"][0]["candidates"][0]
        rows = record["sensitivity"][0], record["comparison"]["fits"][0], candidate["diagnostics"]
        for document in (record, candidate, record["comparison"], *rows):
            document["added_later"] = 1

    edit_record(copied_directory, add_keys)
    assert mlstan.load(copied_directory).to_dict() == mlstan.load(EARLIEST_DIRECTORY).to_dict()


def test_null_number_loads_as_nan_and_is_saved_as_null(copied_directory, tmp_path):
    def remove_numbers(record):
        record["steps"][0]["candidates"][1]["conflict"] = None
        record["steps"][0]["target_gain"] = None
        record["estimates"][1]["sd"] = None

    edit_record(copied_directory, remove_numbers)
    loaded = mlstan.load(copied_directory)
    assert math.isnan(loaded.steps.conflict[1])
    assert math.isnan(loaded.estimates.sd[1])
    saved_content = read_content(loaded.save(tmp_path / "again", keep_rows=True))
    assert_contains(saved_content, read_content(copied_directory))


@pytest.mark.parametrize(
    ("pattern", "message"), [("*.npz", "missing or damaged"), ("*.json", "is damaged")]
)
def test_load_raises_if_file_is_truncated(copied_directory, pattern, message):
    path = next(copied_directory.glob(pattern))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(mlstan.InputError, match=message):
        mlstan.load(copied_directory)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda record: record.update(format_version=99, files=None), "version 99.*Upgrade"),
        (lambda record: record.update(format="other"), r"is damaged.*\(format: "),
        (lambda record: record.update(selected=[]), r"is damaged.*\(selected: "),
        (lambda record: record["steps"][0].pop("forced"), r"is damaged.*steps\.0\.forced"),
        (lambda record: record["estimates"][0].update(sd="x"), r"is damaged.*estimates\.0\.sd"),
        (lambda record: record["posterior"]["learners"].pop("south"), "no entry 'south'"),
        (lambda record: record["posterior"]["quantities"].update(tau="v99"), "no entry 'v99'"),
    ],
)
def test_load_raises_and_names_key_if_record_is_invalid(copied_directory, edit, message):
    edit_record(copied_directory, edit)
    with pytest.raises(mlstan.InputError, match=message):
        mlstan.load(copied_directory)
