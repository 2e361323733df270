"""`fit`, `compare` and `sensitivity` run on the executor that they are given."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import mlstan
from mlstan.inference import engine


class CountingExecutor(ThreadPoolExecutor):
    submission_count = 0

    def submit(self, *arguments):
        self.submission_count += 1
        return super().submit(*arguments)


@pytest.fixture(autouse=True)
def job_executors(monkeypatch):
    """Disable the cache of outcomes, and record the executor of each job that runs."""
    executors = []
    map_with_callback = engine.map_with_callback

    def record_executor(function, jobs, callback, executor, *arguments, **options):
        executors.extend([executor] * len(jobs))
        map_with_callback(function, jobs, callback, executor, *arguments, **options)

    monkeypatch.setattr(engine, "load_cached_outcome", lambda job: None)
    monkeypatch.setattr(engine, "map_with_callback", record_executor)
    return executors


def test_fit_samples_on_executor_before_it_returns(study, names, job_executors):
    expected = study.fit(names[:2], draws=2000, progress=False).summary()
    job_executors.clear()
    with CountingExecutor(1) as executor:
        fit = study.fit(names[:2], draws=2000, executor=executor, progress=False)
    pd.testing.assert_frame_equal(fit.summary(), expected)
    assert set(job_executors) == {executor}
    assert executor.submission_count == len(job_executors)


@pytest.mark.parametrize(
    "compute_table",
    [
        lambda result, executor: result.compare(sd=0.5, executor=executor).estimates,
        lambda result, executor: result.sensitivity(refit=True, executor=executor),
    ],
    ids=["compare", "sensitivity"],
)
def test_analysis_runs_every_job_on_executor(study, job_executors, compute_table):
    first, second = (study.select(method="laplace", draws=2000, progress=False) for _ in range(2))
    expected = compute_table(first, None)
    job_executors.clear()
    with CountingExecutor(1) as executor:
        pd.testing.assert_frame_equal(compute_table(second, executor), expected)
    assert set(job_executors) == {executor}
    assert executor.submission_count == len(job_executors)


def test_compare_raises_if_executor_is_invalid(study):
    result = study.select(method="laplace", progress=False)
    with pytest.raises(mlstan.InputError, match="executor is 4"):
        result.compare(executor=4)
