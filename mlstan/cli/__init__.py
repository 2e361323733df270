"""The command-line interface."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from enum import IntEnum

from mlstan.cli.arguments import build_parser
from mlstan.exceptions import InputError, MlstanError
lazy from mlstan.cli.dispatch import run_command  # `--help` must not import NumPy.


class ExitStatus(IntEnum):
    """The exit statuses. Those for signals are 128 plus the signal's number, as in a shell."""

    SUCCESS = 0
    COMPUTATION_ERROR = 1
    INPUT_ERROR = 2
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> ExitStatus:
    """Run the command in `argv`, or by default in `sys.argv`, and return its exit status."""
    options = vars(build_parser().parse_args(argv))
    # SIGTERM must raise, so that child processes are stopped and partial builds are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The terminal's encoding may lack some characters of a learner's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        run_command(**options)
        sys.stdout.flush()
    except MlstanError as error:
        print(f"mlstan: {error}", file=sys.stderr)
        if isinstance(error, InputError):
            return ExitStatus.INPUT_ERROR
        return ExitStatus.COMPUTATION_ERROR
    except KeyboardInterrupt:
        print("mlstan: interrupted", file=sys.stderr)
        return ExitStatus.INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout at exit, which would raise the error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitStatus.BROKEN_PIPE
    return ExitStatus.SUCCESS
