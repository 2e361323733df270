"""Temporary files that do not accumulate or expose data when a process is killed."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_DIRECTORY_PREFIX = "mlstan-"
# The process that owns a scratch directory holds a lock on this file in it.
_LOCK_FILE = "mlstan-scratch.lock"


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a temporary directory. If this process is killed, a later one deletes it."""
    _remove_stale_directories(tempfile.gettempdir())
    with tempfile.TemporaryDirectory(prefix=_DIRECTORY_PREFIX) as name:
        directory = Path(name).resolve()
        # The file gets its final name only once it is locked, so it is never taken for stale.
        new_lock_path = directory / f"{_LOCK_FILE}.new"
        with new_lock_path.open("wb") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            new_lock_path.rename(directory / _LOCK_FILE)
            yield directory


@contextmanager
def create_unlinked_file(link: Path, text: str) -> Iterator[int]:
    """Write `text` to a file with no directory entry, and yield its descriptor.

    `link` becomes a symbolic link through which a child process that inherits the descriptor can
    read the file. The system frees the file when both processes end, even by SIGKILL.
    """
    with tempfile.TemporaryFile(dir=link.parent) as file:
        file.write(text.encode())
        file.flush()
        file.seek(0)
        link.symlink_to(f"/dev/fd/{file.fileno()}")
        yield file.fileno()


@cache
def _remove_stale_directories(parent: str) -> None:
    """Delete this user's scratch directories in `parent` that no live process has locked."""
    for directory in Path(parent).glob(f"{_DIRECTORY_PREFIX}*"):
        with suppress(OSError):
            if directory.lstat().st_uid != os.getuid():
                continue
            with (directory / _LOCK_FILE).open("r+b") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(directory, ignore_errors=True)
