"""Saving is atomic, and never replaces a file of the user's."""

import shutil
from pathlib import Path

import pytest

import mlstan
from mlstan.storage.reader import read_snapshot
from mlstan.storage.writer import ResultViews, check_output_directory, write_snapshot
from tests.support import RELEASE_FIXTURE_DIRECTORY

VIEWS = ResultViews(b"report", b"steps", b"summary")


@pytest.fixture(scope="module")
def snapshot():
    return read_snapshot(RELEASE_FIXTURE_DIRECTORY / "stan_result")


@pytest.fixture
def output_directory(tmp_path):
    """A directory with an earlier result, which selected north and south."""
    return shutil.copytree(RELEASE_FIXTURE_DIRECTORY.parent / "saved_v1", tmp_path / "output")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("file_name", ["report.html", "result.json", "model.stan"])
def test_save_raises_if_output_file_was_modified(output_directory, file_name):
    result = mlstan.load(RELEASE_FIXTURE_DIRECTORY / "stan_result")
    (output_directory / file_name).write_text("modified")
    expected_files = read_files(output_directory)
    with pytest.raises(mlstan.InputError, match=file_name):
        result.save(output_directory)
    assert read_files(output_directory) == expected_files


def test_write_raises_if_earlier_result_has_later_format_version(snapshot, output_directory):
    path = output_directory / "result.json"
    path.write_bytes(path.read_bytes().replace(b'version": 1', b'version": 99'))
    with pytest.raises(mlstan.InputError, match=r"would replace result\.json"):
        write_snapshot(output_directory, snapshot, VIEWS)


def test_write_removes_draws_of_earlier_result(snapshot, output_directory):
    (old_path,) = output_directory.glob("*.npz")
    write_snapshot(output_directory, snapshot, VIEWS)
    (new_path,) = output_directory.glob("*.npz")
    assert new_path != old_path


def test_write_removes_what_killed_saves_left(snapshot, output_directory):
    other_draws = next((RELEASE_FIXTURE_DIRECTORY / "formula_result").glob("*.npz"))
    (output_directory / ".mlstan-abc").mkdir()
    for name in ("{}", "{}.mlstan-partial", ".mlstan-abc/{}"):
        shutil.copy(other_draws, output_directory / name.format(other_draws.name))
    (user_path := output_directory / "draws-000000000000.npz").write_text("the user's")
    write_snapshot(output_directory, snapshot, VIEWS)
    assert len(set(output_directory.rglob("*draws-*")) - {user_path}) == 1
    assert user_path.exists()


def test_check_output_directory_raises_if_path_is_file(output_directory):
    with pytest.raises(mlstan.InputError, match="is a file"):
        check_output_directory(output_directory / "model.stan")


@pytest.mark.parametrize("move_count", range(6))
def test_interrupted_write_leaves_whole_result_and_can_be_repeated(
    snapshot, output_directory, monkeypatch, move_count
):
    (output_directory / "notes.txt").write_text("notes")
    replace, moved_paths = Path.replace, []

    def replace_or_interrupt(path, destination):
        if len(moved_paths) == move_count:
            raise KeyboardInterrupt
        assert not list(output_directory.glob(".*"))  # A kill here would leave nothing hidden.
        moved_paths.append(replace(path, destination))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_or_interrupt)
        write_snapshot(output_directory, snapshot, VIEWS)
    expected = snapshot.selection.selected if move_count > 1 else ["north", "south"]
    assert mlstan.load(output_directory).selected == expected
    write_snapshot(output_directory, snapshot, VIEWS)
    assert mlstan.load(output_directory).selected == snapshot.selection.selected
    assert (output_directory / "notes.txt").read_text() == "notes"
