"""Child processes, cancellation across threads, and the allocation of CPU cores."""

import math
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, CompletedProcess, Popen

from mlstan.exceptions import ComputationError

type Command = Sequence[str | Path]

_running_processes: set[Popen[str]] = set()
_cancellation = threading.Event()
_task_counters: list[Callable[[], float]] = []


def run_commands(
    *commands: Command,
    cwd: Path | None = None,
    env: Mapping[str, str] = frozendict(),
    pass_fds: Sequence[int] = (),
) -> list[CompletedProcess[str]]:
    """Run `commands` concurrently and wait for them all. An interrupt kills them.

    Parameters
    ----------
    *commands
        The argument list of each process.
    cwd
        The working directory of the processes.
    env
        Variables to add to the environment of the processes.
    pass_fds
        File descriptors that the processes inherit.

    Returns
    -------
    list of CompletedProcess
        The exit status and the captured output of each command.

    Raises
    ------
    ComputationError
        If a process cannot be started.
    KeyboardInterrupt
        If another thread calls `cancel_running_work`.
    """
    with ExitStack() as stack:
        processes = [
            stack.enter_context(_start_process(command, cwd, env, pass_fds)) for command in commands
        ]
        outputs = [process.communicate() for process in processes]
    raise_if_cancelled()
    return [
        CompletedProcess(process.args, process.returncode, stdout, stderr)
        for process, (stdout, stderr) in zip(processes, outputs, strict=True)
    ]


@contextmanager
def cancel_running_work() -> Iterator[None]:
    """Make Stan work in every thread raise KeyboardInterrupt until the block exits.

    Python delivers Ctrl-C only to the main thread, so code that waits on worker threads must
    shut them down inside this block.
    """
    _cancellation.set()
    try:
        for process in _running_processes.copy():
            _kill_process_group(process)
        yield
    finally:
        _cancellation.clear()


def raise_if_cancelled() -> None:
    """Raise KeyboardInterrupt if any thread is inside `cancel_running_work`."""
    if _cancellation.is_set():
        raise KeyboardInterrupt


@contextmanager
def open_thread_pool(thread_count: int, name_prefix: str = "") -> Iterator[ThreadPoolExecutor]:
    """Yield a pool of `thread_count` threads, and cancel running work if the block raises."""
    with ThreadPoolExecutor(thread_count, name_prefix) as pool:
        try:
            yield pool
        except BaseException:
            with cancel_running_work():
                pool.shutdown()
            raise


def get_available_core_count() -> int:
    """Return the cores that one task may use: this process's, divided among the running tasks."""
    core_count = os.process_cpu_count() or 1
    task_count = sum(count_tasks() for count_tasks in _task_counters.copy())
    return max(int(core_count / max(task_count, 1)), 1)


@contextmanager
def share_cores(count_tasks: Callable[[], float] = lambda: math.inf) -> Iterator[None]:
    """Divide the cores among `count_tasks()` tasks in a block. By default each gets one core."""
    _task_counters.append(count_tasks)
    try:
        yield
    finally:
        _task_counters.remove(count_tasks)


@contextmanager
def _start_process(
    command: Command, cwd: Path | None, env: Mapping[str, str], pass_fds: Sequence[int]
) -> Iterator[Popen[str]]:
    try:
        # A separate process group lets one signal reach the compiler's subprocesses too.
        process = Popen(
            command,
            cwd=cwd,
            env={**os.environ, **env},
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
            encoding="utf-8",
            errors="replace",
            pass_fds=pass_fds,
            process_group=0,
        )
    except OSError as error:
        raise ComputationError(
            f"Could not start {command[0]}: {error.strerror}. Check that it exists and that its "
            "file system allows execution; `mlstan doctor` shows the directories in use."
        ) from error
    with process:
        try:
            _running_processes.add(process)
            raise_if_cancelled()
            yield process
        finally:
            _kill_process_group(process)
            _running_processes.discard(process)
            process.wait()


def _kill_process_group(process: Popen[str]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
