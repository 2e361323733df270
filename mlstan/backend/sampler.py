"""NUTS draws from a program's CmdStan executable, on the unconstrained scale.

Bridge sampling makes many short runs, so `run_nuts` starts the executable directly, without the
cost of CmdStanPy. `cmdstanpy_sampler` runs the same request through CmdStanPy.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import stanio

from mlstan.backend.processes import Command, get_available_core_count, run_commands
from mlstan.backend.scratch import create_scratch_directory, create_unlinked_file
from mlstan.estimators.protocols import Chains, SamplerTuning
from mlstan.exceptions import ComputationError
from mlstan.utils.types import FloatArray

MAX_TREE_DEPTH = 10
# Seventeen significant digits identify a double.
SIGNIFICANT_DIGITS = 17

DATA_FILE = "data.json"
METRIC_FILE = "metric.json"
# With several chains, CmdStan reads init_1.json, init_2.json and so on.
INIT_FILE = "init.json"

# This data entry makes the executable sample one unconstrained vector, theta (see adapter.cpp).
_UNCONSTRAINED_ENTRY = '"unconstrained__": 1'
_MAX_ERROR_LINES = 10


@dataclass(frozen=True, eq=False)
class NutsRequest:
    """One run of `executable` on the JSON text `data`, with a chain for each initial point."""

    executable: Path
    data: str
    initial_points: FloatArray
    tuning: SamplerTuning
    draw_count: int
    seed: int

    @property
    def chain_count(self) -> int:
        return len(self.initial_points)

    @property
    def metric_type(self) -> str:
        return "dense_e" if self.tuning.inverse_metric.ndim == 2 else "diag_e"


@dataclass(frozen=True)
class SamplerWorkspace:
    """A directory with the input files of one run. `data_descriptor` refers to the data file."""

    directory: Path
    data_descriptor: int
    thread_count: int

    def run_cmdstan(self, command: Command) -> str:
        """Run `command` in the directory and return its output, or raise ComputationError."""
        [result] = run_commands(
            command,
            cwd=self.directory,
            env={"STAN_NUM_THREADS": str(self.thread_count)},
            pass_fds=[self.data_descriptor],
        )
        if result.returncode:
            # CmdStan reports why it rejected an initial point on standard output.
            lines = [line.strip() for line in result.stdout.splitlines() if "Exception" in line]
            lines += [line for line in result.stderr.splitlines() if line]
            excerpt = "\n".join(list(dict.fromkeys(lines))[-_MAX_ERROR_LINES:])
            raise ComputationError(
                f"CmdStan could not sample the model (status {result.returncode}). Check that "
                f"its posterior is proper and its gradient finite.\n{excerpt}".strip()
            )
        return result.stdout


def run_nuts(request: NutsRequest) -> Chains:
    """Run all the chains of `request` in one CmdStan process."""
    output_files = [f"draws_{number}.csv" for number in range(1, request.chain_count + 1)]
    with create_workspace(request) as workspace:
        workspace.run_cmdstan(_build_command(request, output_files, workspace.thread_count))
        header, table = stanio.read_csv([str(workspace.directory / name) for name in output_files])
    # read_csv drops the axis of draws if there is only one.
    table = table.reshape(request.chain_count, request.draw_count, -1)
    statistics = {
        name: table[..., variable.start_idx]
        for name, variable in stanio.parse_header(header).items()
        if name.endswith("__")
    }
    return build_chains(table, statistics)


@contextmanager
def create_workspace(request: NutsRequest) -> Iterator[SamplerWorkspace]:
    """Write the input files of `request` to a temporary directory."""
    with create_scratch_directory() as directory:
        metric = {"inv_metric": request.tuning.inverse_metric.tolist()}
        (directory / METRIC_FILE).write_text(json.dumps(metric))
        for number, point in enumerate(request.initial_points, 1):
            init_path = directory / INIT_FILE
            if request.chain_count > 1:
                init_path = init_path.with_stem(f"{init_path.stem}_{number}")
            init_path.write_text(json.dumps({"theta": point.tolist()}))
        data = _add_unconstrained_entry(request.data)
        thread_count = min(request.chain_count, get_available_core_count())
        # The data may be confidential, so a killed run must not leave it on the disk.
        with create_unlinked_file(directory / DATA_FILE, data) as data_descriptor:
            yield SamplerWorkspace(directory, data_descriptor, thread_count)


def build_chains(table: FloatArray, statistics: Mapping[str, FloatArray]) -> Chains:
    """Convert CmdStan's output [chains, draws, columns], whose first columns are `statistics`."""
    return Chains(
        draws=np.ascontiguousarray(table[..., len(statistics) :]),
        log_density=statistics["lp__"].copy(),
        divergences=int(statistics["divergent__"].sum()),
        step_size=float(np.median(statistics["stepsize__"])),
    )


def _add_unconstrained_entry(data: str) -> str:
    # The entry is inserted as text, because parsing large data for each run would be slow.
    members = (data.strip() or "{}").removeprefix("{").lstrip()
    separator = "" if members == "}" else ", "
    return "{" + _UNCONSTRAINED_ENTRY + separator + members


def _build_command(request: NutsRequest, output_files: list[str], thread_count: int) -> Command:
    tuning = request.tuning
    groups = [
        f"method=sample num_samples={request.draw_count} num_chains={request.chain_count}",
        f"num_warmup={tuning.warmup_count}",
        f"adapt engaged={int(tuning.warmup_count > 0)} delta={tuning.target_acceptance}",
    ]
    if not tuning.adapt_metric:
        # With no window for the metric, all of the warm-up tunes the step size.
        groups.append(f"init_buffer=0 window=0 term_buffer={tuning.warmup_count}")
    groups += [
        f"algorithm=hmc engine=nuts max_depth={MAX_TREE_DEPTH} stepsize={tuning.step_size}",
        f"metric={request.metric_type} metric_file={METRIC_FILE}",
        f"data file={DATA_FILE} init={INIT_FILE} random seed={request.seed}",
        f"output file={','.join(output_files)} sig_figs={SIGNIFICANT_DIGITS}",
        f"num_threads={thread_count}",
    ]
    return [request.executable, *" ".join(groups).split()]
