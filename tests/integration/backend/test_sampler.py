"""Sampling by a direct call of the executable, and through CmdStanPy."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import cmdstanpy
import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlstan.backend.processes import cancel_running_work, share_cores
from mlstan.estimators.protocols import SamplerTuning
from mlstan.exceptions import ComputationError

CONSTRAINED, NORMAL = 1, 2
ENDLESS_TUNING = SamplerTuning(np.ones(2), warmup_count=10**9)
# A value in the data that no other file contains.
SECRET_SCALE = "1.2345678987"

SCRIPT_HEADER = f"""
import logging, os, signal, sys
from pathlib import Path
import numpy as np
from mlstan.backend.model import BoundModel, CompiledProgram
from mlstan.estimators.protocols import SamplerTuning
signal.signal(signal.SIGINT, signal.default_int_handler)
compiled = CompiledProgram(Path(sys.argv[1]), Path(sys.argv[2]))
model = BoundModel(compiled, '{{"part": 2, "scale": {SECRET_SCALE}}}')
def sample(model, warmup_count, start=0.0):
    tuning = SamplerTuning(np.ones(2), warmup_count)
    model.sample(np.full((2, 2), start), tuning, draws=5, seed=1)
"""
each_sampler_expression = pytest.mark.parametrize("sampler", ["model", "model.with_cmdstanpy()"])


@pytest.fixture(params=["direct", "cmdstanpy"])
def bind_sampler(request, bind_model):
    if request.param == "direct":
        return bind_model
    return lambda *arguments: bind_model(*arguments).with_cmdstanpy()


@pytest.fixture
def start_script(bind_model, tmp_path):
    """Return a function that runs code after SCRIPT_HEADER, with `tmp_path` as TMPDIR."""
    compiled = bind_model(NORMAL).compiled
    return lambda code: subprocess.Popen(
        [sys.executable, "-c", SCRIPT_HEADER + code, compiled.executable, compiled.library],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_sampler_process(parent_pid, timeout=120):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        for child in psutil.Process(parent_pid).children():
            with suppress(psutil.Error):
                if "method=sample" in child.cmdline():
                    return child
        time.sleep(0.02)
    pytest.fail("The sampler did not start.")


def test_sample_returns_exact_unconstrained_posterior_draws(bind_sampler, capfd):
    model = bind_sampler(CONSTRAINED)
    tuning = SamplerTuning(np.ones(model.dimension), warmup_count=300, adapt_metric=True)
    chains = model.sample(np.zeros((2, model.dimension)), tuning, draws=500, seed=1)
    points = chains.draws.reshape(1000, model.dimension)
    assert_allclose(chains.log_density.ravel(), model.log_density(points), rtol=1e-14)
    gamma_draws = np.exp(points[:, model.get_unconstrained_names().index("pair.1:1")])
    assert gamma_draws.mean() == pytest.approx(1.5, abs=0.12)
    assert capfd.readouterr() == ("", "")


def test_sample_depends_on_seed_but_not_on_core_count(bind_sampler):
    model, tuning = bind_sampler(NORMAL), SamplerTuning(np.eye(2), warmup_count=30)

    def sample_chains(seed):
        return model.sample(np.zeros((3, 2)), tuning, draws=20, seed=seed)

    with share_cores():
        one_core_draws = sample_chains(1).draws
    assert_array_equal(sample_chains(1).draws, one_core_draws)
    other_chains = sample_chains(2)
    assert not np.isin(one_core_draws, other_chains.draws).any()
    # With any seed, the executable has the same random transformed data as the library.
    expected = model.log_density(other_chains.draws[0])
    assert_allclose(other_chains.log_density[0], expected, rtol=1e-14)


def test_sample_starts_each_chain_at_its_initial_point(bind_sampler):
    starts = np.array([[-3.0, 1.0], [2.0, 4.0]])
    tuning = SamplerTuning(np.ones(2), warmup_count=0, step_size=1e-8)
    chains = bind_sampler(NORMAL).sample(starts, tuning, draws=1, seed=1)
    assert_allclose(chains.draws[:, 0], starts, atol=1e-3)


def test_sample_raises_stan_message_if_initial_point_is_rejected(bind_sampler):
    tuning = SamplerTuning(np.ones(2), 10)
    with pytest.raises(ComputationError, match="too large"):
        bind_sampler(NORMAL).sample(np.full((1, 2), 9.0), tuning, draws=5, seed=1)


def test_sample_leaves_no_files_and_accepts_any_temporary_path(bind_sampler, tmp_path, monkeypatch):
    cmdstanpy_files = set(Path(cmdstanpy._TMPDIR).iterdir())
    directory = tmp_path / "a, b.c"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    tuning = SamplerTuning(np.ones(2), 10)
    chains = bind_sampler(NORMAL).sample(np.zeros((2, 2)), tuning, draws=5, seed=1)
    assert chains.draws.shape == (2, 5, 2)
    assert not list(directory.iterdir())
    assert set(Path(cmdstanpy._TMPDIR).iterdir()) == cmdstanpy_files


@pytest.mark.parametrize("chain_count", [1, 3])
@pytest.mark.parametrize(
    "tuning",
    [
        SamplerTuning(np.array([[2, 0.5], [0.5, 1]]), 40, step_size=0.3, target_acceptance=0.95),
        SamplerTuning(np.array([2.0, 0.5]), 150, adapt_metric=True),
        SamplerTuning(np.ones(2), 0, step_size=1.9),
    ],
)
def test_cmdstanpy_view_gives_same_draws_as_direct_call(bind_model, tuning, chain_count):
    model = bind_model(NORMAL)
    view = model.with_cmdstanpy()
    starts = np.linspace(-1, 1, 2 * chain_count).reshape(chain_count, 2)
    expected = model.sample(starts, tuning, draws=30, seed=2**40 + 1)
    actual = view.sample(starts, tuning, draws=30, seed=2**40 + 1)
    assert_array_equal(actual.draws, expected.draws)
    assert (actual.divergences, actual.step_size) == (expected.divergences, expected.step_size)

    names = ["lp", "accept_stat", "stepsize", "treedepth", "n_leapfrog", "divergent", "energy"]
    shapes = {name: values.shape for name, values in view.sampler_statistics.items()}
    assert shapes == {f"{name}__": (chain_count, 30) for name in names}
    assert_array_equal(view.sampler_statistics["lp__"], expected.log_density)
    assert model.sampler_statistics == {}


@pytest.mark.parametrize("user_thread_count", [None, "7"])
def test_cancel_stops_sampler_in_another_thread(bind_sampler, monkeypatch, user_thread_count):
    monkeypatch.delenv("STAN_NUM_THREADS", raising=False)
    if user_thread_count:
        monkeypatch.setenv("STAN_NUM_THREADS", user_thread_count)
    model = bind_sampler(NORMAL)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(model.sample, np.zeros((2, 2)), ENDLESS_TUNING, draws=1, seed=1)
        sampler_process = wait_for_sampler_process(os.getpid())
        thread_count_during_run = os.environ.get("STAN_NUM_THREADS")
        with cancel_running_work():
            assert isinstance(future.exception(), KeyboardInterrupt)
    assert not sampler_process.is_running()
    assert thread_count_during_run == user_thread_count


@each_sampler_expression
def test_sigint_stops_sampler_and_removes_its_files(start_script, tmp_path, sampler):
    process = start_script(f"sample({sampler}, 10**9)")
    sampler_process = wait_for_sampler_process(process.pid)
    process.send_signal(signal.SIGINT)
    assert process.communicate()[1].endswith("KeyboardInterrupt\n")
    assert not sampler_process.is_running()
    assert not list(tmp_path.iterdir())


@each_sampler_expression
def test_sigkill_leaves_no_data_and_next_run_removes_directory(start_script, tmp_path, sampler):
    process = start_script(f"sample({sampler}, 10**9)")
    sampler_process = wait_for_sampler_process(process.pid)
    process.kill()
    with suppress(psutil.NoSuchProcess):
        sampler_process.kill()
    process.communicate()
    files = [path for path in tmp_path.rglob("*") if not path.is_symlink() and path.is_file()]
    assert files
    assert not [path for path in files if SECRET_SCALE in path.read_text()]

    assert start_script("sample(model, 10)").communicate() == ("", "")
    assert not [path for path in tmp_path.rglob("*") if not path.is_dir()]


def test_cmdstanpy_view_is_silent_and_preserves_user_settings(start_script):
    code = """
environment, logger = dict(os.environ), logging.getLogger("cmdstanpy")
sample(model.with_cmdstanpy(), 10)
assert (dict(os.environ), logger.level, logger.handlers) == (environment, logging.NOTSET, [])
logging.basicConfig(level=logging.DEBUG, format="%(message)s")
sample(model.with_cmdstanpy(), 10)
try:
    sample(model.with_cmdstanpy(), 10, start=9.0)
except RuntimeError:
    logger.info("logged by the user")
"""
    assert start_script(code).communicate() == ("", "logged by the user\n")
