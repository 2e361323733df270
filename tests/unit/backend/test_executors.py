import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from distributed import KilledWorker
from distributed.scheduler import WorkerState

from mlstan.backend.executors import map_with_callback
from mlstan.exceptions import ComputationError


def test_map_passes_results_to_callback_in_order():
    results = []
    map_with_callback(abs, [-3, 1, -2], lambda item, result: results.append((item, result)))
    assert results == [(-3, 3), (1, 1), (-2, 2)]


def test_map_raises_computation_error_if_worker_process_dies():
    with ProcessPoolExecutor(1) as pool, pytest.raises(ComputationError, match="worker process"):
        map_with_callback(os._exit, [1], print, pool)


def test_map_raises_computation_error_if_dask_reports_killed_worker():
    def raise_killed_worker(item):
        worker = WorkerState.__new__(WorkerState)
        worker.address = "worker-1"
        raise KilledWorker("task", worker, 3)

    with ThreadPoolExecutor(1) as pool, pytest.raises(ComputationError, match="worker-1"):
        map_with_callback(raise_killed_worker, [1], print, pool)


def test_map_propagates_exception_of_function():
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="invalid literal"):
        map_with_callback(int, ["text"], print, pool)
