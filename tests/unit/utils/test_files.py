import errno
import os
from pathlib import Path

import pytest

from mlstan.exceptions import InputError
from mlstan.utils.files import write_new_files

FILES = {"model.stan": b"model {}", "data/rows.json": b"{}"}


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def test_write_new_files_accepts_identical_existing_files(tmp_path):
    for _ in range(2):
        assert write_new_files(tmp_path, FILES) == [tmp_path / name for name in FILES]
    assert read_files(tmp_path) == FILES


def test_write_new_files_writes_nothing_if_one_file_differs(tmp_path):
    (tmp_path / "model.stan").write_bytes(b"edited")
    with pytest.raises(InputError, match=r"would replace .*model\.stan"):
        write_new_files(tmp_path, FILES)
    assert read_files(tmp_path) == {"model.stan": b"edited"}


@pytest.mark.parametrize("method_name", ["write_bytes", "rename"])
def test_write_new_files_leaves_no_file_if_disk_is_full(tmp_path, monkeypatch, method_name):
    original_method = getattr(Path, method_name)

    def fail_on_second_file(path, argument):
        if path.parent.name == "data":
            path.touch()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original_method(path, argument)

    with monkeypatch.context() as patch:
        patch.setattr(Path, method_name, fail_on_second_file)
        with pytest.raises(InputError, match=r"Cannot write .*rows\.json: No space left"):
            write_new_files(tmp_path, FILES)
    assert read_files(tmp_path) == {}
    write_new_files(tmp_path, FILES)
    assert read_files(tmp_path) == FILES
