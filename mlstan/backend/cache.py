"""Eviction of compiled programs, finished evidences and adapter builds.

A process holds a shared lock on the completion marker of each build that it uses, and no process
evicts a build that is locked. The marker's modification time is the time of the last use.
"""

import fcntl
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mlstan.backend.directories import (
    COMPLETION_MARKER,
    create_build_lock,
    get_adapter_directory,
    get_cache_directory,
)
from mlstan.exceptions import InputError

_DEFAULT_CACHE_MEGABYTES = 2000
_MAX_ADAPTER_COUNT = 3
_MAX_ADAPTER_IDLE_SECONDS = 14 * 24 * 3600

# The locked descriptor of each pinned build's marker. It stays open until the process exits.
_pin_descriptors: dict[Path, int] = {}
_pin_lock = threading.Lock()


@dataclass(frozen=True)
class CacheEntry:
    """A compiled program or a finished evidence. `last_used` is a POSIX timestamp."""

    kind: Literal["programs", "evidences"]
    path: Path
    byte_count: int
    last_used: float


def get_cache_size_limit() -> int:
    """Return the limit that MLSTAN_CACHE_MB sets, in bytes."""
    megabytes = os.environ.get("MLSTAN_CACHE_MB") or str(_DEFAULT_CACHE_MEGABYTES)
    if not megabytes.isdecimal():
        raise InputError(
            f"MLSTAN_CACHE_MB is '{megabytes}'. It must be a whole number of megabytes."
        )
    return int(megabytes) * 10**6


def pin_cache_entry(directory: Path) -> bool:
    """Protect the build in `directory` from eviction until this process exits.

    Returns False if there is no complete build, as when another process has just evicted it.
    """
    marker = directory / COMPLETION_MARKER
    with suppress(OSError):  # The directory may be read-only.
        os.utime(marker)
    with _pin_lock:
        if directory in _pin_descriptors and os.fstat(_pin_descriptors[directory]).st_nlink == 0:
            os.close(_pin_descriptors.pop(directory))
        if directory not in _pin_descriptors:
            try:
                _pin_descriptors[directory] = os.open(marker, os.O_RDONLY)
            except FileNotFoundError, NotADirectoryError:
                return False
        fcntl.flock(_pin_descriptors[directory], fcntl.LOCK_SH)
    return marker.exists()


def list_cache_entries() -> Iterator[CacheEntry]:
    """Yield the compiled programs, and then the finished evidences."""
    for marker in (get_cache_directory() / "programs").glob(f"*/{COMPLETION_MARKER}"):
        with suppress(FileNotFoundError):
            byte_count = sum(path.stat().st_size for path in marker.parent.iterdir())
            yield CacheEntry("programs", marker.parent, byte_count, marker.stat().st_mtime)
    for path in (get_cache_directory() / "evidences").glob("*.estimate*"):
        with suppress(FileNotFoundError):
            status = path.stat()
            yield CacheEntry("evidences", path, status.st_size, status.st_mtime)


def prune_cache(max_bytes: int) -> None:
    """Evict the least recently used entries, unless pinned, until the rest fit in `max_bytes`."""
    entries = sorted(list_cache_entries(), key=lambda entry: entry.last_used)
    excess_bytes = sum(entry.byte_count for entry in entries) - max_bytes
    for entry in entries:
        if excess_bytes <= 0 and max_bytes > 0:
            break
        with suppress(OSError):
            if entry.kind == "evidences":
                entry.path.unlink()
            else:
                _evict_build(entry.path)
            excess_bytes -= entry.byte_count


def prune_adapter_builds() -> None:
    """Evict the adapter builds that are idle for too long or not among the most recently used.

    Interrupted builds are evicted too. A build that is pinned or in progress is kept.
    """
    last_used: dict[Path, float] = {}
    for directory in get_adapter_directory().glob("*/"):
        try:
            last_used[directory] = (directory / COMPLETION_MARKER).stat().st_mtime
        except OSError:
            last_used[directory] = 0
    newest_first = sorted(last_used, key=last_used.__getitem__, reverse=True)
    for rank, directory in enumerate(newest_first):
        idle_seconds = time.time() - last_used[directory]
        if rank >= _MAX_ADAPTER_COUNT or idle_seconds > _MAX_ADAPTER_IDLE_SECONDS:
            with suppress(OSError):
                _evict_build(directory)


def _evict_build(directory: Path) -> None:
    """Delete `directory`, or raise OSError if a process is building it or has pinned it."""
    marker = directory / COMPLETION_MARKER
    with create_build_lock(directory).acquire(timeout=0):
        with suppress(FileNotFoundError), marker.open("r+b") as marker_file:
            fcntl.flock(marker_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            marker.unlink()
        shutil.rmtree(directory)
