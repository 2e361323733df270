"""Measure the time and memory of a subprocess."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

MLSTAN_COMMAND = (sys.executable, "-m", "mlstan")
CLOCK_COMMAND = (sys.executable, "-S", Path(__file__).with_name("clock.py"))


class TimedRun(NamedTuple):
    """The wall time and standard output of a command."""

    wall_seconds: float
    stdout: str

    @property
    def selected_learners(self) -> list[str]:
        """The selected learners, if the command was `mlstan select --json`."""
        return list(json.loads(self.stdout)["selected"])


def time_command(
    label: str | None, *command: object, cwd: Path | None = None, **environment_variables: object
) -> TimedRun:
    """Run `command` in `cwd` with additional `environment_variables`, and exit if it fails.

    Unless `label` is None, print it with the wall time, the CPU time and the peak memory of the
    largest process.
    """
    environment = os.environ | {name: str(value) for name, value in environment_variables.items()}
    with NamedTemporaryFile("r") as report_file:
        arguments = [str(argument) for argument in (*CLOCK_COMMAND, report_file.name, *command)]
        process = subprocess.run(
            arguments, capture_output=True, text=True, env=environment, cwd=cwd
        )
        if process.returncode:
            raise SystemExit(f"Command failed: {' '.join(map(str, command))}\n{process.stderr}")
        wall_seconds, cpu_seconds, peak_megabytes = map(float, report_file.read().split())
    if label is not None:
        print(
            f"{label:56} {wall_seconds:7.2f} s {cpu_seconds:7.2f} s CPU {peak_megabytes:6.0f} MB",
            flush=True,
        )
    return TimedRun(wall_seconds, process.stdout)
