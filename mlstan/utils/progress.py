"""Progress messages: records of the logger "mlstan", and a tqdm timer for long tasks.

The logger writes to standard error and does not propagate, so that a program which configures the
root logger does not get each message twice.
"""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, override

lazy from tqdm import tqdm

_REFRESH_SECONDS = 1
_MIN_REPORTED_SECONDS = 1

_is_progress_enabled = True


class _StandardErrorHandler(logging.Handler):
    """Writes to the current `sys.stderr`, above any running timer."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if _is_interactive():
            _get_timer_class().write(self.format(record), file=sys.stderr)
        else:
            sys.stderr.write(f"{self.format(record)}\n")
        sys.stderr.flush()


logger = logging.getLogger("mlstan")
logger.addHandler(_StandardErrorHandler())
logger.propagate = False
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


@contextmanager
def show_progress(enabled: bool) -> Iterator[None]:
    """Enable or disable progress messages, in every thread, until the block exits."""
    global _is_progress_enabled
    was_enabled, _is_progress_enabled = _is_progress_enabled, enabled
    try:
        yield
    finally:
        _is_progress_enabled = was_enabled


def log_info(message: str) -> None:
    """Log `message` at level INFO, unless progress is disabled."""
    if _is_progress_enabled:
        logger.info(message)


@contextmanager
def track_task(description: str) -> Iterator[None]:
    """Report that the task `description` is running, and then how long it took."""
    start_time = time.monotonic()
    if _is_progress_enabled and logger.isEnabledFor(logging.INFO) and _is_interactive():
        with _show_timer(description):
            yield
        log_info(f"{description} ... {time.monotonic() - start_time:.1f} s")
    else:
        log_info(f"{description} ...")
        yield
        if (elapsed_seconds := time.monotonic() - start_time) >= _MIN_REPORTED_SECONDS:
            log_info(f"  done in {elapsed_seconds:.0f} s")


def _is_interactive() -> bool:
    # A notebook's stream is not a terminal, but it supports carriage returns.
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


@cache
def _get_timer_class() -> Any:
    """Return a tqdm subclass that starts no monitor thread and no multiprocessing lock."""
    timer_class: Any = type("Timer", (tqdm,), {"monitor_interval": 0})
    timer_class.set_lock(threading.RLock())
    return timer_class


@contextmanager
def _show_timer(description: str) -> Iterator[None]:
    """Show `description` and the elapsed time on a line that is erased when the block exits."""
    finished = threading.Event()
    bar_format = "{desc} ... {elapsed_s:.0f} s"
    with _get_timer_class()(desc=description, bar_format=bar_format, leave=False) as timer:

        def refresh_until_finished() -> None:
            while not finished.wait(_REFRESH_SECONDS):
                timer.refresh()

        refresher = threading.Thread(target=refresh_until_finished, daemon=True)
        refresher.start()
        try:
            yield
        finally:
            finished.set()
            refresher.join()
