"""The directories of build products, and the locking that lets several processes share them."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

# filelock imports asyncio, which a cache hit does not need.
lazy import filelock

from mlstan.backend.processes import raise_if_cancelled
from mlstan.exceptions import ComputationError
from mlstan.utils.progress import log_info

COMPLETION_MARKER = "complete"

_LOCK_POLL_SECONDS = 0.3


def get_cache_directory() -> Path:
    """Return the directory of compiled programs and finished evidences."""
    return _get_configured_path("MLSTAN_CACHE", platformdirs.user_cache_path("mlstan"))


def get_toolchain_directory() -> Path:
    """Return the directory of the installed toolchain and of the adapter builds."""
    return _get_configured_path("MLSTAN_HOME", platformdirs.user_data_path("mlstan"))


def get_adapter_directory() -> Path:
    """Return the directory that holds a build for each toolchain and version of the adapter."""
    return get_toolchain_directory() / "adapters"


def compute_digest(*parts: object) -> str:
    """Return a hash of the `repr` of `parts`, for use as a directory name."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def is_build_complete(directory: Path) -> bool:
    """Return whether the build in `directory` ran to its end."""
    return (directory / COMPLETION_MARKER).exists()


def create_build_lock(directory: Path) -> filelock.BaseFileLock:
    """Return the lock that a process must hold to build or delete `directory`."""
    return filelock.FileLock(f"{directory}.lock")


@contextmanager
def lock_build_directory(
    directory: Path, is_usable: Callable[[Path], bool] = is_build_complete
) -> Iterator[bool]:
    """Yield whether the caller must build `directory`, which is then empty and locked.

    An existing build is kept if `is_usable(directory)` is true. The completion marker is written
    last, so a build that a killed process left behind is done again.
    """
    if is_usable(directory):
        yield False
        return
    with _wait_for_build_lock(directory):
        if is_usable(directory):
            yield False
            return
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        try:
            yield True
        except BaseException:
            shutil.rmtree(directory, ignore_errors=True)
            raise
        (directory / COMPLETION_MARKER).touch()


def _get_configured_path(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


@contextmanager
def _wait_for_build_lock(directory: Path) -> Iterator[None]:
    lock = create_build_lock(directory)
    has_logged = False
    while not lock.is_locked:
        try:
            directory.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=_LOCK_POLL_SECONDS)
        except filelock.Timeout:
            raise_if_cancelled()
            if not has_logged:
                log_info(f"Waiting for another run of mlstan to finish building {directory}")
            has_logged = True
        except OSError as error:
            raise ComputationError(
                f"Cannot write to {directory.parent}: {error.strerror}. Set MLSTAN_CACHE (compiled"
                " programs) or MLSTAN_HOME (the toolchain) to a writable directory."
            ) from error
    try:
        yield
    finally:
        lock.release()
