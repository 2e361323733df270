"""Run independent tasks in threads or on the user's executor."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from threadpoolctl import ThreadpoolController

from mlstan.backend.processes import get_available_core_count, open_thread_pool, share_cores
from mlstan.exceptions import ComputationError, InputError


@contextmanager
def limit_to_one_core() -> Iterator[None]:
    """Limit each task to one core, for use when every core has its own process or thread."""
    with share_cores(), limit_blas_threads():
        yield


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread in a block.

    Additional threads busy-wait on small matrices, and their number can change the last digits.
    """
    with _get_threadpool_controller(len(sys.modules)).limit(limits=1):
        yield


def resolve_executor(executor: Any) -> Executor | None:
    """Convert the user's `executor` argument, which may be a Dask client, to an Executor."""
    resolved = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
    if resolved is not None and not isinstance(resolved, Executor):
        raise InputError(
            f"executor is {executor!r}. It must be a concurrent.futures executor or a Dask client."
        )
    return resolved


def map_with_callback[T, R](
    function: Callable[[T], R],
    items: Sequence[T],
    callback: Callable[[T, R], None],
    executor: Executor | None = None,
    threads: bool = True,
) -> None:
    """Call ``callback(item, function(item))`` for each of `items`, in order.

    Parameters
    ----------
    function
        The task. Its calls may run concurrently.
    items
        The argument of each call of `function`.
    callback
        Receives each item and its result, in the calling thread.
    executor
        Runs the calls of `function`, each on one core.
    threads
        Whether the calls may run in threads when `executor` is None.

    Raises
    ------
    ComputationError
        If a worker process of `executor` dies.
    """
    if executor is not None:
        with limit_blas_threads():
            _map_on_executor(executor, partial(_call_on_one_core, function), items, callback)
    elif len(items) < 2 or not threads or get_available_core_count() == 1:
        for item in items:
            callback(item, function(item))
    else:
        _map_in_threads(function, items, callback)


@lru_cache(1)
def _get_threadpool_controller(module_count: int) -> ThreadpoolController:
    """Find the loaded BLAS libraries.

    The search is slow, so it is repeated only when an import changes `module_count`. SciPy, for
    example, loads its own BLAS.
    """
    return ThreadpoolController()


def _call_on_one_core[T, R](function: Callable[[T], R], item: T) -> R:
    with share_cores():
        return function(item)


def _map_in_threads[T, R](
    function: Callable[[T], R], items: Sequence[T], callback: Callable[[T, R], None]
) -> None:
    """Use one thread for each core. The last tasks to run divide the idle cores among them."""
    # A list serves as the counter because `pop` is atomic.
    unfinished = [None] * len(items)

    def run_task(item: T) -> R:
        try:
            return function(item)
        finally:
            unfinished.pop()

    thread_count = get_available_core_count()
    with (
        share_cores(lambda: len(unfinished)),
        limit_blas_threads(),
        open_thread_pool(thread_count) as pool,
    ):
        _map_on_executor(pool, run_task, items, callback)


def _map_on_executor[T, R](
    executor: Executor,
    function: Callable[[T], R],
    items: Sequence[T],
    callback: Callable[[T, R], None],
) -> None:
    futures: list[Future[R]] = []
    try:
        for item in items:
            futures.append(executor.submit(function, item))
        for item, future in zip(items, futures, strict=True):
            callback(item, future.result())
    except _get_dead_worker_errors() as error:
        raise ComputationError(
            "A worker process died, most often because memory ran out. Run again with an executor"
            f" that has fewer workers. The executor reported: {error}"
        ) from None
    finally:
        for future in futures:
            future.cancel()


def _get_dead_worker_errors() -> tuple[type[Exception], ...]:
    # Dask is optional, and can raise its exception only if it has been imported.
    if distributed := sys.modules.get("distributed"):
        return BrokenExecutor, distributed.KilledWorker
    return (BrokenExecutor,)
