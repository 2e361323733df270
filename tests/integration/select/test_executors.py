"""Executors, resuming, sharing evidences between targets, and the cache's size."""

import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from distributed import Client, Nanny, Scheduler, SpecCluster

from mlstan import InputError, Learner, Study
from mlstan.backend import cache
from mlstan.backend.directories import get_cache_directory
from mlstan.backend.executors import limit_to_one_core
from mlstan.estimators.laplace import run_laplace
from tests.support import CASE_STUDY_DIRECTORY, PROJECT_ROOT

STUDY_PATH = CASE_STUDY_DIRECTORY / "baskets" / "study.toml"
BASKETS = Study.from_file(STUDY_PATH)


class RecordingExecutor(ThreadPoolExecutor):
    """Records each job, and calls `on_submit` with its index before `delegate` gets it."""

    def __init__(self, on_submit=lambda index: None, delegate=None):
        super().__init__(1)
        self.jobs, self._on_submit, self._delegate = [], on_submit, delegate or super()

    def submit(self, function, job):
        self._on_submit(len(self.jobs))
        self.jobs.append(job)
        return self._delegate.submit(function, job)


@pytest.fixture
def switch_cache(tmp_path, monkeypatch):
    """Return a function that switches to a new cache, which holds only the compiled baskets."""
    BASKETS.select(method="laplace")
    programs = (marker.parent for marker in get_cache_directory().glob("programs/*/complete"))
    basket_programs = [
        program for program in programs if "d1_responders" in (program / "model.stan").read_text()
    ]

    def create_cache(name):
        for program in basket_programs:
            shutil.copytree(program, tmp_path / name / "programs" / program.name)
        monkeypatch.setenv("MLSTAN_CACHE", str(tmp_path / name))
        return tmp_path / name

    return create_cache


@pytest.fixture
def single_core_result(switch_cache):
    switch_cache("alone")
    with limit_to_one_core():
        return BASKETS.select(seed=7).to_dict()


def test_select_gives_single_core_result_with_threads_and_processes(
    single_core_result, switch_cache
):
    switch_cache("threads")
    assert BASKETS.select(seed=7).to_dict() == single_core_result
    switch_cache("processes")
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        result = BASKETS.select(seed=7, executor=pool)
    assert result.to_dict() == single_core_result
    assert len(result.summary()) == 2  # The result outlives its executor.


def test_select_gives_single_core_result_if_dask_worker_dies(
    single_core_result, switch_cache, tmp_path
):
    loopback_options = {"host": "127.0.0.1", "dashboard_address": None}
    directories = [switch_cache("first"), tmp_path / "empty"]
    workers = {
        index: {
            "cls": Nanny,
            "options": loopback_options | {"nthreads": 1, "env": {"MLSTAN_CACHE": str(directory)}},
        }
        for index, directory in enumerate(directories)
    }
    scheduler = {
        "cls": Scheduler,
        "options": loopback_options | {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        SpecCluster(workers, scheduler) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.wait_for_workers(2)
        pids = client.run(os.getpid)

        def kill_worker(job_index):
            if job_index == 30:
                os.kill(next(iter(pids.values())), signal.SIGKILL)

        switch_cache("client")
        executor = RecordingExecutor(kill_worker, client.get_executor(pure=False))
        assert BASKETS.select(seed=7, executor=executor).to_dict() == single_core_result
        assert len(executor.jobs) > 40
        assert list(directories[1].glob("programs/*/model.so"))

        switch_cache("direct")
        assert BASKETS.select(seed=7, executor=client).to_dict() == single_core_result

        switch_cache("command")
        command = [
            "select",
            STUDY_PATH,
            "--seed",
            "7",
            "--json",
            "--scheduler",
            cluster.scheduler_address,
        ]
        assert json.loads(run_command(*command)) == single_core_result


def run_command(*arguments):
    command = [sys.executable, "-m", "mlstan", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=PROJECT_ROOT, check=True
    ).stdout


def list_bridge_cache_names(executor):
    return [
        job.cache_path.name
        for job in executor.jobs
        if job.function.__name__ == "run_bridge_sampling"
    ]


def test_select_resumes_from_cache_after_interruption(
    single_core_result, switch_cache, monkeypatch
):
    monkeypatch.setattr("mlstan.inference.jobs._MIN_CACHED_SECONDS", 0)
    switch_cache("whole")
    BASKETS.select(seed=7, executor=(complete := RecordingExecutor()))

    def interrupt_search(job_index):
        if job_index == len(complete.jobs) * 2 // 3:
            raise KeyboardInterrupt

    directory = switch_cache("interrupted")
    with pytest.raises(KeyboardInterrupt):
        BASKETS.select(seed=7, executor=RecordingExecutor(interrupt_search))
    finished = {path.name for path in directory.glob("evidences/*")}
    assert (
        BASKETS.select(seed=7, executor=(resumed := RecordingExecutor())).to_dict()
        == single_core_result
    )
    assert finished & set(list_bridge_cache_names(complete))
    assert len(resumed.jobs) == len(complete.jobs) - len(finished)

    # No cached outcome is used for another seed or other data.
    BASKETS.select(seed=8, executor=(other := RecordingExecutor()))
    assert finished.isdisjoint(job.cache_path.name for job in other.jobs)
    changed = Learner("NSCLC", BASKETS.learners[0].model, {"responders": 1, "patients": 19})
    assert (
        Study([changed, *BASKETS.learners[1:]], BASKETS.links).select("NSCLC", seed=7).selected[1]
        != "ECD_LCH"
    )


def test_select_all_reuses_evidences_across_targets(monkeypatch):
    monkeypatch.setattr("mlstan.inference.engine.load_cached_outcome", lambda job: None)
    results = BASKETS.select_all(method="laplace", executor=(shared := RecordingExecutor()))
    separate = RecordingExecutor()
    for name, result in results.items():
        assert result.selected == BASKETS.select(name, method="laplace", executor=separate).selected
    shared_sets, separate_sets = (
        [job.data for job in executor.jobs if job.function is run_laplace]
        for executor in (shared, separate)
    )
    assert len(set(shared_sets)) == len(shared_sets) < len(separate_sets) / 2
    output = json.loads(
        run_command("select", STUDY_PATH, "--target", "all", "--method", "laplace", "--json")
    )
    assert {name: entry["selected"] for name, entry in output["results"].items()} == {
        name: result.selected for name, result in results.items()
    }


def test_prune_cache_enforces_size_limit_and_keeps_pinned_programs(switch_cache, monkeypatch):
    directory = switch_cache("small")
    stale = directory / "programs" / "stale"
    stale.mkdir()
    (stale / "model").write_bytes(bytes(10**6))
    (stale / "complete").touch()
    os.utime(stale / "complete", (0, 0))
    assert "program stale" in run_command("cache")
    cache.prune_cache(sum(entry.byte_count for entry in cache.list_cache_entries()) - 1)
    assert not stale.exists()
    assert list(cache.list_cache_entries())

    BASKETS.select(seed=9)
    assert "finished evidences" in run_command("cache")
    run_command("cache", "--clear")
    assert [entry.kind for entry in cache.list_cache_entries()] == [
        "programs"
    ]  # This process has it pinned.
    monkeypatch.setenv("MLSTAN_CACHE_MB", "0")
    BASKETS.select(seed=10)
    assert [entry.kind for entry in cache.list_cache_entries()] == ["programs"]


def test_study_raises_if_learner_limit_is_exceeded():
    with pytest.raises(InputError, match="5,001 learners, and the limit is 5,000"):
        Study([Learner(str(index), "model.stan") for index in range(5001)])


def test_fit_samples_on_the_executor(monkeypatch):
    monkeypatch.setattr("mlstan.inference.engine.load_cached_outcome", lambda job: None)
    fit = BASKETS.fit(["NSCLC", "ATC"], executor=(executor := RecordingExecutor()))
    assert executor.jobs[-1].members == ("NSCLC", "ATC")
    assert "draws_per_chain" in executor.jobs[-1].options
    assert fit.summary().equals(BASKETS.fit(["NSCLC", "ATC"]).summary())
