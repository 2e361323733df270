"""Read the user's text files, and write output files without overwriting any."""

import uuid
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from mlstan.exceptions import InputError
from mlstan.utils.messages import format_names


def read_text(path: Path, description: str, errors: str = "strict") -> str:
    """Return the text of the UTF-8 file `path`, or raise InputError.

    `description` starts the error message, as in "The study file". `errors` is as for `open`.
    """
    try:
        return path.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{description} {path} is not UTF-8 text (byte {error.start}). Save it as UTF-8."
        ) from None
    except OSError as error:
        raise InputError(
            f"{description} {path} cannot be read: {error.strerror}. Check the path."
        ) from None


def write_new_files(directory: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Write all of `files` into `directory`, or none of them.

    Parameters
    ----------
    directory
        The output directory, which is created if necessary.
    files
        The content of each file, by its path relative to `directory`.

    Returns
    -------
    list of Path
        The path of each file.

    Raises
    ------
    InputError
        If a file exists with different content, or if a file cannot be written.
    """
    contents = {directory / name: content for name, content in files.items()}
    temporary_paths: dict[Path, Path] = {}
    conflicts = []
    path = directory
    try:
        for path, content in contents.items():
            if not path.exists():
                temporary_paths[path] = path.with_name(f".mlstan-{uuid.uuid4().hex}")
            elif path.read_bytes() != content:
                conflicts.append(str(path))
        if conflicts:
            raise InputError(
                f"Writing to {directory} would replace {format_names(conflicts)}. Move or delete"
                " the existing files, or choose another directory."
            )
        with ExitStack() as rollback:
            for path, temporary_path in temporary_paths.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                rollback.callback(_remove_file, temporary_path)
                temporary_path.write_bytes(contents[path])
            for path, temporary_path in temporary_paths.items():
                temporary_path.rename(path)
                rollback.callback(_remove_file, path)
            rollback.pop_all()
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. No file was written. Check the disk space and"
            " the permissions, or choose another directory."
        ) from None
    return list(contents)


def _remove_file(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
