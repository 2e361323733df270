"""Run a command, and write its wall time, CPU time and peak memory to a file.

Usage: python -S clock.py REPORT_FILE COMMAND [ARGUMENT ...]

On Linux a process inherits its parent's peak memory. This script is the command's parent, so it
imports as little as possible.
"""

import os
import sys
import time


def main() -> int:
    """Run the command, write the report, and return the command's exit status."""
    report_path, *command = sys.argv[1:]
    start_time = time.perf_counter()
    _, wait_status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    wall_seconds = time.perf_counter() - start_time
    cpu_seconds = usage.ru_utime + usage.ru_stime
    peak_megabytes = usage.ru_maxrss / 1024
    with open(report_path, "w") as report_file:  # noqa: PTH123
        print(wall_seconds, cpu_seconds, peak_megabytes, file=report_file)
    return os.waitstatus_to_exitcode(wait_status)


if __name__ == "__main__":
    sys.exit(main())
