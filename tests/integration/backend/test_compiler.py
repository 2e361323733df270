"""The compile cache, with concurrent, interrupted and damaged builds."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from mlstan.backend import stanc
from mlstan.backend.compiler import compile_program
from mlstan.exceptions import ComputationError, InputError

SCRIPT = """
import signal
from mlstan.backend.compiler import compile_program
from mlstan.backend.model import BoundModel
signal.signal(signal.SIGINT, signal.default_int_handler)
compiled = compile_program("parameters { real x; } model { target += -x * x; }")
print(BoundModel(compiled, "{}").log_density([[3.0]])[0])
"""
# Python, the compiler's driver and the compiler proper.
COMPILING_PROCESS_COUNT = 3


@pytest.fixture
def start_script(tmp_path, bind_model):
    """Return a function that starts SCRIPT with an empty cache. `bind_model` builds the adapter."""
    directory = tmp_path / "with spaces"
    directory.mkdir()
    return lambda: subprocess.Popen(
        [sys.executable, "-W", "always::ResourceWarning", "-c", SCRIPT],
        cwd=directory,
        env={**os.environ, "MLSTAN_CACHE": str(directory / "the cache")},
        start_new_session=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def list_live_processes(session_id):
    processes = []
    for process in psutil.process_iter():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getsid(process.pid) == session_id and process.status() != psutil.STATUS_ZOMBIE:
                processes.append(process)
    return processes


def wait_for_compiler(script_process):
    """Return the processes of the script's session once the compiler is running."""
    assert "Compiling" in script_process.stderr.readline()
    while len(processes := list_live_processes(script_process.pid)) < COMPILING_PROCESS_COUNT:
        assert script_process.poll() is None
        time.sleep(0.02)
    return processes


def test_concurrent_processes_share_one_rebuild_of_killed_compile(start_script, tmp_path):
    killed_script = start_script()
    for process in wait_for_compiler(killed_script):
        process.kill()
    killed_script.communicate()
    assert list(tmp_path.rglob("model.cpp"))

    outputs = [process.communicate() for process in [start_script(), start_script()]]
    assert [stdout for stdout, _ in outputs] == ["-9.0\n", "-9.0\n"]
    assert sum("Compiling" in stderr for _, stderr in outputs) == 1
    assert start_script().communicate() == ("-9.0\n", "")


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg])
def test_sigint_leaves_no_process_and_no_cache_entry(start_script, tmp_path, send_signal):
    script = start_script()
    wait_for_compiler(script)
    send_signal(script.pid, signal.SIGINT)
    assert "KeyboardInterrupt" in script.communicate()[1]
    psutil.wait_procs(list_live_processes(script.pid), timeout=1)
    assert not list_live_processes(script.pid)
    assert not list(tmp_path.rglob("model.*"))


@pytest.mark.parametrize("file_name", ["model", "model.so", "checksums"])
@pytest.mark.parametrize("damage", ["truncate", "empty", "overwrite", "delete"])
def test_compile_starts_rebuild_if_cached_file_is_damaged(
    features_text, tmp_path, monkeypatch, file_name, damage
):
    class RebuildStartedError(Exception):
        pass

    def abort_rebuild(text):
        raise RebuildStartedError

    source_directory = compile_program(features_text).library.parent
    directory = shutil.copytree(source_directory, tmp_path / "programs" / source_directory.name)
    monkeypatch.setenv("MLSTAN_CACHE", str(tmp_path))
    monkeypatch.setattr(stanc, "translate_to_cpp", abort_rebuild)
    assert compile_program(features_text).library.parent == directory

    path = directory / file_name
    content = path.read_bytes()
    path.unlink()
    if damage != "delete":
        half = content[: len(content) // 2]
        damaged = {"truncate": half, "empty": b"", "overwrite": half.ljust(len(content), b"\0")}
        path.write_bytes(damaged[damage])
    with pytest.raises(RebuildStartedError):
        compile_program(features_text)


def test_compile_raises_and_caches_nothing_if_program_is_invalid(tmp_path, monkeypatch):
    monkeypatch.setenv("MLSTAN_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"'model.stan', line 2"):
        compile_program("model {\n y ~ normal(0, 1); }")
    assert not list(tmp_path.rglob("model.*"))


def test_compile_raises_with_remedy_if_cache_is_not_writable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MLSTAN_CACHE", str(tmp_path / "file"))
    with pytest.raises(ComputationError, match="MLSTAN_CACHE"):
        compile_program("model { }")
