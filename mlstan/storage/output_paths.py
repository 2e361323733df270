"""Check an output path before the computation whose result it will hold."""

import tempfile
from pathlib import Path

from mlstan.exceptions import InputError


def check_writable_directory(directory: Path) -> None:
    """Raise InputError unless files can be created in `directory`, which need not exist yet."""
    absolute_path = directory.absolute()
    paths = (absolute_path, *absolute_path.parents)
    existing_path = next(path for path in paths if path.exists(follow_symlinks=False))
    if existing_path.is_file():
        raise InputError(f"{existing_path} is a file. Choose a directory for the output.")
    try:
        with tempfile.TemporaryFile(dir=existing_path):
            pass
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror}. Choose another directory."
        ) from None


def check_output_file(path: Path, signature: bytes) -> None:
    """Raise InputError if `path` cannot be written, or exists and cannot equal the output.

    The output starts with `signature`. A repeated command may write the same content again.
    """
    check_writable_directory(path.parent)
    if not path.exists():
        return
    try:
        with path.open("rb") as file:
            if file.read(len(signature)) == signature:
                return
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another file.") from None
    raise InputError(f"Writing would replace {path}. Move or delete it, or choose another file.")
