import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cmdstanpy
import pytest

import mlstan
from mlstan.backend.toolchain import (
    Toolchain,
    UnusableToolchainError,
    get_toolchain,
    inspect_toolchain,
)

# mlstan is first imported for real, because its dependencies would look for Windows libraries.
SIMULATED_WINDOWS_SCRIPT = """
import sys
import mlstan
[getattr(mlstan, name) for name in mlstan.__all__]
import mlstan.cli
for name in [name for name in sys.modules if name.partition(".")[0] == "mlstan"]:
    del sys.modules[name]
sys.platform = "win32"
sys.modules["fcntl"] = None
import mlstan
from mlstan.cli import main
for name in ["Study", "evidence", "simulate", "load", "configure_cmdstanpy"]:
    try:
        getattr(mlstan, name)
    except mlstan.ComputationError as error:
        print(error)
sys.exit(main(["doctor"]))
"""


@pytest.fixture
def environment(monkeypatch):
    """Replace os.environ with a copy, and return it."""
    monkeypatch.setattr(os, "environ", dict(os.environ))
    return os.environ


@pytest.mark.parametrize(
    ("makefile", "reason"),
    [
        ("", "no CmdStan"),
        ("CMDSTAN_VERSION := 2.9.0\n", "older"),
        ("CMDSTAN_VERSION := 2.100.0\n", "not been built"),
    ],
)
def test_inspect_toolchain_raises_with_reason_if_cmdstan_is_unusable(tmp_path, makefile, reason):
    (tmp_path / "makefile").write_text(makefile)
    with pytest.raises(UnusableToolchainError, match=reason):
        inspect_toolchain(tmp_path, "")


def test_get_toolchain_prefers_cmdstan_variable(monkeypatch):
    directory = get_toolchain().cmdstan
    monkeypatch.setenv("CMDSTAN", str(directory))
    toolchain = get_toolchain.__wrapped__()
    assert isinstance(toolchain, Toolchain)
    assert f"{directory} (from $CMDSTAN)" in toolchain.describe()["CmdStan"]


def test_configure_cmdstanpy_points_cmdstanpy_at_toolchain(environment):
    toolchain = get_toolchain()
    assert mlstan.configure_cmdstanpy() == Path(cmdstanpy.cmdstan_path()) == toolchain.cmdstan
    if toolchain.conda_prefix:
        assert environment["CXX"] == str(toolchain.compiler)
        assert os.access(environment["MAKE"], os.X_OK)


def test_configure_cmdstanpy_raises_if_path_contains_space(environment, monkeypatch):
    toolchain = replace(get_toolchain(), cmdstan=Path("/with space/cmdstan"))
    monkeypatch.setattr("mlstan.backend.toolchain.get_toolchain", lambda: toolchain)
    with pytest.raises(mlstan.ComputationError, match="MLSTAN_HOME"):
        mlstan.configure_cmdstanpy()


def test_entry_points_recommend_wsl_on_windows():
    command = [sys.executable, "-c", SIMULATED_WINDOWS_SCRIPT]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stderr.startswith("mlstan: mlstan does not run on native Windows")
    assert (result.returncode, result.stdout.count("under WSL")) == (1, 5)
