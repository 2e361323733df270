"""The toolchain, the compile cache, BridgeStan, CmdStan and executors."""

import sys

from mlstan.exceptions import ComputationError

# This check runs before any module of the package imports a POSIX-only module such as fcntl.
if sys.platform == "win32":
    raise ComputationError(
        "mlstan does not run on native Windows. Install and run it under WSL (Windows Subsystem"
        " for Linux)."
    )
