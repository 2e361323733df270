import os
import shutil
import subprocess
import sys
import time

import pytest

from mlstan.backend.cache import pin_cache_entry, prune_adapter_builds
from mlstan.backend.directories import COMPLETION_MARKER, lock_build_directory


@pytest.fixture
def adapter_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MLSTAN_HOME", str(tmp_path))
    return tmp_path / "adapters"


def create_build(directory, idle_days=0):
    with lock_build_directory(directory):
        (directory / "adapter.o").touch()
    set_idle_days(directory, idle_days)
    return directory


def set_idle_days(directory, idle_days):
    timestamp = time.time() - idle_days * 86400
    os.utime(directory / COMPLETION_MARKER, (timestamp, timestamp))


def list_builds(directory):
    return sorted(path.name for path in directory.iterdir() if path.is_dir())


@pytest.mark.parametrize(
    ("idle_days", "expected"),
    [([0, 13, 15], ["0", "13"]), ([4, 3, 2, 1, 0], ["0", "1", "2"])],
)
def test_prune_keeps_three_recently_used_adapters(adapter_directory, idle_days, expected):
    for days in idle_days:
        create_build(adapter_directory / str(days), days)
    prune_adapter_builds()
    assert list_builds(adapter_directory) == expected


def test_prune_keeps_old_adapter_if_it_is_pinned(adapter_directory):
    directory = create_build(adapter_directory / "pinned")
    assert pin_cache_entry(directory)
    set_idle_days(directory, 100)
    prune_adapter_builds()
    assert (directory / "adapter.o").exists()


def test_prune_removes_interrupted_build_but_not_running_one(adapter_directory):
    (adapter_directory / "interrupted").mkdir(parents=True)
    with lock_build_directory(adapter_directory / "running"):
        prune_adapter_builds()
        assert list_builds(adapter_directory) == ["running"]


def test_pin_protects_build_that_was_replaced(adapter_directory):
    directory = create_build(adapter_directory / "replaced")
    assert pin_cache_entry(directory)
    shutil.rmtree(directory)
    assert not pin_cache_entry(directory)
    assert pin_cache_entry(create_build(directory))
    set_idle_days(directory, 100)
    prune_adapter_builds()
    assert list_builds(adapter_directory) == ["replaced"]


def test_pin_updates_last_use_without_resource_warning(adapter_directory):
    directory = create_build(adapter_directory / "used", idle_days=100)
    code = (
        "import pathlib, sys; from mlstan.backend.cache import pin_cache_entry;"
        "print(pin_cache_entry(pathlib.Path(sys.argv[1])))"
    )
    command = [sys.executable, "-X", "dev", "-c", code, directory]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("True\n", "")
    prune_adapter_builds()
    assert list_builds(adapter_directory) == ["used"]
