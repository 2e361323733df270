"""Self-contained units of Stan work, which any worker can run and a later run can reuse."""

import hashlib
import inspect
import os
import pickle
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple

import numpy as np

from mlstan import backend, estimators
from mlstan.backend.cache import get_cache_size_limit, prune_cache
from mlstan.backend.compiler import compile_program, compute_program_key
from mlstan.backend.directories import get_cache_directory
from mlstan.backend.executors import limit_blas_threads
from mlstan.backend.model import BoundModel, CompiledProgram
from mlstan.exceptions import MlstanError
from mlstan.utils.types import IntArray

# A quicker job costs less to repeat than to cache.
_MIN_CACHED_SECONDS = 0.01
# Listing the cache is slow, so it is pruned about this many times while it fills up once.
_PRUNES_PER_CACHE_SIZE = 100


@dataclass(frozen=True, eq=False)
class Job:
    """The call `function(model, *args, **options)`, where the model is `text` bound to `data`.

    `members` and `keys` name the model's learners and coordinates in an error message.
    """

    text: str
    data: str
    hessian_blocks: tuple[int, ...]
    members: tuple[str, ...]
    keys: IntArray
    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def cache_path(self) -> Path:
        """The file of the cached outcome. Its name is a hash of all that the outcome depends on."""
        digest = hashlib.sha256()
        code_key = _hash_source_code(self.function), compute_program_key(self.text)
        _update_digest(digest, (code_key, self.data, self.hessian_blocks, self.args, self.options))
        return get_cache_directory() / "evidences" / f"{digest.hexdigest()[:32]}.estimate"


class JobResult(NamedTuple):
    """The return value of a job's function, or the MlstanError that it raised, and its duration."""

    outcome: Any
    seconds: float


def run_job(job: Job) -> JobResult:
    """Run `job`, compiling its program first if this machine's cache lacks it."""
    start_time = time.perf_counter()
    try:
        with limit_blas_threads():
            model = _bind_model(compile_program(job.text), job.data, job.hessian_blocks)
            outcome = job.function(model, *job.args, **job.options)
    except MlstanError as error:
        outcome = error
    return JobResult(outcome, time.perf_counter() - start_time)


def load_cached_outcome(job: Job) -> Any:
    """Return the outcome that an earlier run cached for `job`, or None."""
    with suppress(OSError, EOFError, pickle.UnpicklingError), job.cache_path.open("rb") as file:
        # Unpickling runs code, so a file that another user owns is not trusted.
        if os.fstat(file.fileno()).st_uid == os.getuid():
            os.utime(job.cache_path)
            return pickle.load(file)
    return None


def cache_outcome(job: Job, result: JobResult) -> None:
    """Cache a successful outcome, readable by its owner alone. A failure to write is ignored."""
    if result.seconds < _MIN_CACHED_SECONDS or isinstance(result.outcome, MlstanError):
        return
    with suppress(OSError):
        directory = job.cache_path.parent
        directory.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=directory, suffix=".estimate-part", delete=False) as file:
            pickle.dump(result.outcome, file)
            byte_count = file.tell()
        Path(file.name).replace(job.cache_path)
        # The hash serves as a random number, so a write prunes in proportion to its size.
        prune_interval = get_cache_size_limit() // _PRUNES_PER_CACHE_SIZE + 1
        if int(job.cache_path.stem[:8], 16) % prune_interval < byte_count:
            prune_cache(get_cache_size_limit())


@lru_cache(8)
def _bind_model(
    compiled: CompiledProgram, data: str, hessian_blocks: tuple[int, ...]
) -> BoundModel:
    return BoundModel(compiled, data, hessian_blocks)


@cache
def _hash_source_code(function: Callable[..., Any]) -> str:
    """Hash the module of `function`, the estimators, the backend and NumPy's version."""
    paths = [Path(inspect.getfile(function))]
    for package in (estimators, backend):
        paths += sorted(Path(inspect.getfile(package)).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths))
    return f"{digest.hexdigest()} {function.__name__} {np.__version__}"


def _update_digest(digest: Any, value: Any) -> None:
    """Hash `value` by content. Unlike pickle's, the bytes do not depend on object identity."""
    if isinstance(value, np.ndarray):
        digest.update(str(value.shape).encode() + value.tobytes())
    elif isinstance(value, tuple | list):
        for entry in value:
            _update_digest(digest, entry)
    elif isinstance(value, Mapping):
        _update_digest(digest, tuple(value.items()))
    elif is_dataclass(value):
        _update_digest(digest, [getattr(value, entry.name) for entry in fields(value)])
    else:
        digest.update(str(value).encode())
    digest.update(b",")
