"""NUTS draws and sampler statistics through CmdStanPy, isolated from the user's own use of it.

CmdStanPy builds the command and reads the output. The process is started by `run_commands`,
because CmdStanPy's own processes cannot be stopped from another thread.
"""

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, override

import numpy as np
from cmdstanpy import CmdStanMCMC, CmdStanModel
from cmdstanpy.stanfit import RunSet
from cmdstanpy.utils import get_logger

from mlstan.backend.processes import open_thread_pool
from mlstan.backend.sampler import (
    DATA_FILE,
    INIT_FILE,
    MAX_TREE_DEPTH,
    METRIC_FILE,
    SIGNIFICANT_DIGITS,
    NutsRequest,
    SamplerWorkspace,
    build_chains,
    create_workspace,
)
from mlstan.estimators.protocols import Chains, SamplerTuning
from mlstan.utils.types import FloatArray

_THREAD_NAME_PREFIX = "mlstan-cmdstanpy"
_THREAD_COUNT_VARIABLE = "STAN_NUM_THREADS"
_environment_lock = threading.Lock()

_cmdstanpy_logger = logging.getLogger("cmdstanpy")
# Only this module's threads are silenced, so the user's own calls of CmdStanPy still log.
_cmdstanpy_logger.addFilter(
    lambda _: not threading.current_thread().name.startswith(_THREAD_NAME_PREFIX)
)


def run_nuts_with_cmdstanpy(request: NutsRequest) -> tuple[Chains, dict[str, FloatArray]]:
    """Return the chains of `request`, and CmdStanPy's method variables as [chains, draws]."""
    # CmdStanPy runs in another thread, so that this one can cancel it at any point on Ctrl-C.
    with open_thread_pool(1, _THREAD_NAME_PREFIX) as pool:
        future = pool.submit(_sample_and_read_output, request)
        # This waits without raising, as a failed run must not cancel the other threads' work.
        future.exception()
    return future.result()


def _sample_and_read_output(request: NutsRequest) -> tuple[Chains, dict[str, FloatArray]]:
    with _preserve_logger_configuration(), create_workspace(request) as workspace:
        fit = _IsolatedModel(request, workspace).sample_request()
        table = np.swapaxes(fit.draws(), 0, 1)
        statistics = {name: values.T.copy() for name, values in fit.method_variables().items()}
    return build_chains(table, statistics), statistics


class _IsolatedModel(CmdStanModel):
    """A CmdStanModel that runs the executable of one request in `workspace`."""

    def __init__(self, request: NutsRequest, workspace: SamplerWorkspace) -> None:
        self._request = request
        self._workspace = workspace
        self._environment_guard = ExitStack()
        self._process_error: BaseException | None = None
        info_output = workspace.run_cmdstan([request.executable, "info"])
        self._executable_info = dict(re.findall(r"(\w+) *= *(\S+)", info_output))
        super().__init__(exe_file=request.executable)

    def sample_request(self) -> CmdStanMCMC:
        """Run the chains, with the settings that `run_nuts` would use."""
        request, directory = self._request, self._workspace.directory
        try:
            with self._environment_guard:
                self._environment_guard.enter_context(_preserve_thread_count_variable())
                return self.sample(
                    data=str(directory / DATA_FILE),
                    inits=str(directory / INIT_FILE),
                    inv_metric=str(directory / METRIC_FILE),
                    metric=request.metric_type,
                    chains=request.chain_count,
                    parallel_chains=self._workspace.thread_count,
                    force_one_process_per_chain=False,
                    seed=request.seed,
                    iter_warmup=request.tuning.warmup_count,
                    iter_sampling=request.draw_count,
                    step_size=request.tuning.step_size,
                    max_treedepth=MAX_TREE_DEPTH,
                    sig_figs=SIGNIFICANT_DIGITS,
                    output_dir=directory,
                    show_progress=False,
                    **_get_adaptation_options(request.tuning),
                )
        finally:
            # CmdStanPy discards an exception from `_run_cmdstan`, and fails on the missing output.
            if self._process_error:
                raise self._process_error from None

    @override
    def exe_info(self) -> dict[str, str]:
        """Return the stored build information. CmdStanPy would start a process for each call."""
        return self._executable_info

    @override
    def _run_cmdstan(self, runset: RunSet, idx: int, *args: Any, **kwargs: Any) -> None:
        # `sample` has just assigned STAN_NUM_THREADS in os.environ. Undo that before the run.
        self._environment_guard.close()
        # CmdStan splits file names at commas, so they are made relative to the workspace.
        executable, *arguments = runset.cmd(idx)
        prefix = f"{self._workspace.directory}{os.sep}"
        command = [executable, *(argument.replace(prefix, "") for argument in arguments)]
        try:
            output = self._workspace.run_cmdstan(command)
            Path(runset.stdout_files[idx]).write_text(output, errors="replace")
            runset._set_retcode(idx, 0)
        except BaseException as error:
            self._process_error = error


def _get_adaptation_options(tuning: SamplerTuning) -> dict[str, Any]:
    if tuning.warmup_count == 0:
        return {"adapt_engaged": False}
    options: dict[str, Any] = {"adapt_delta": tuning.target_acceptance}
    if not tuning.adapt_metric:
        options.update(
            adapt_init_phase=0, adapt_metric_window=0, adapt_step_size=tuning.warmup_count
        )
    return options


@contextmanager
def _preserve_thread_count_variable() -> Iterator[None]:
    with _environment_lock:
        previous_value = os.environ.get(_THREAD_COUNT_VARIABLE)
        try:
            yield
        finally:
            if previous_value is None:
                os.environ.pop(_THREAD_COUNT_VARIABLE, None)
            else:
                os.environ[_THREAD_COUNT_VARIABLE] = previous_value


@contextmanager
def _preserve_logger_configuration() -> Iterator[None]:
    """Defer the level and handler that CmdStanPy gives its logger until the user's first call."""
    handler = logging.NullHandler()
    _cmdstanpy_logger.addHandler(handler)
    try:
        yield
    finally:
        _cmdstanpy_logger.removeHandler(handler)
        get_logger.cache_clear()
