"""Validate Stan programs and translate them to C++, with the stanc compiler."""

from pathlib import Path

from mlstan.backend.processes import run_commands
from mlstan.backend.scratch import create_scratch_directory
from mlstan.backend.toolchain import get_toolchain
from mlstan.exceptions import ComputationError, InputError

_PROGRAM_FILE = "model.stan"
_INVALID_PROGRAM_STATUS = 1


def check_file(path: Path, text: str) -> None:
    """Raise InputError with stanc's message unless `text`, read from `path`, is valid Stan."""
    # stanc splits include paths at commas, so the file's directory is the working directory.
    options = ["--info", "--include-paths=.", f"--filename-in-msg={path}"]
    _run_stanc(text, options, path)


def check_text(text: str) -> None:
    """Raise InputError with stanc's message about 'model.stan' unless `text` is valid Stan."""
    _run_stanc(text, ["--info"])


def translate_to_cpp(text: str) -> str:
    """Return the C++ code of the Stan program `text`."""
    return _run_stanc(text, ["--print-cpp"])


def _run_stanc(text: str, options: list[str], source_path: Path | None = None) -> str:
    """Return stanc's output for `text`, which was read from `source_path` if that is given."""
    command: list[str | Path] = [get_toolchain().stanc, "--color=never", *options]
    with create_scratch_directory() as directory:
        (directory / _PROGRAM_FILE).write_text(text, encoding="utf-8")
        if source_path:
            [result] = run_commands([*command, directory / _PROGRAM_FILE], cwd=source_path.parent)
        else:
            [result] = run_commands([*command, _PROGRAM_FILE], cwd=directory)
    name = source_path or _PROGRAM_FILE
    if result.returncode == _INVALID_PROGRAM_STATUS:
        raise InputError(f"{name} is not a valid Stan program.\n{result.stderr.strip()}")
    if result.returncode:
        raise ComputationError(
            f"stanc failed on {name} (status {result.returncode}). Run `mlstan doctor` to check "
            f"the toolchain.\n{result.stderr.strip()}"
        )
    return result.stdout
