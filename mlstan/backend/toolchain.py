"""Find CmdStan and a C++ compiler, or install them."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mlstan.backend.directories import (
    get_cache_directory,
    get_toolchain_directory,
    lock_build_directory,
)
from mlstan.backend.processes import run_commands
from mlstan.exceptions import ComputationError
from mlstan.utils.progress import log_info, track_task

_MIN_CMDSTAN_VERSION = (2, 39)
_CMDSTAN_RELEASE = ".".join(map(str, _MIN_CMDSTAN_VERSION))
_STAN_MATH = "stan/lib/stan_math"
_ENVIRONMENT_ORIGIN = "from $CMDSTAN"

# Glob patterns, relative to the CmdStan directory.
_INCLUDE_PATTERNS = (
    "src",
    "lib/CLI11*",
    "stan/src",
    "stan/lib/rapidjson*",
    _STAN_MATH,
    f"{_STAN_MATH}/lib/eigen*",
    f"{_STAN_MATH}/lib/boost*",
    f"{_STAN_MATH}/lib/sundials*/include",
    f"{_STAN_MATH}/lib/sundials*/src/sundials",
)
# The parts of SUNDIALS that Stan's stiff ODE, DAE and Newton solvers call.
_SUNDIALS_MODULES = (
    "cvodes",
    "idas",
    "kinsol",
    "sundials",
    "nvector/serial",
    "sunnonlinsol/newton",
    "sunnonlinsol/fixedpoint",
    "sunmatrix/band",
    "sunmatrix/dense",
    "sunlinsol/band",
    "sunlinsol/dense",
)


class UnusableToolchainError(ComputationError):
    """A directory holds no CmdStan that mlstan can use. The message gives the reason."""


@dataclass(frozen=True)
class Toolchain:
    """A built CmdStan, which mlstan only reads, and the C++ compiler that goes with it.

    `conda_prefix` is the conda environment that contains CmdStan, if there is one. `origin` says
    where CmdStan was found.
    """

    cmdstan: Path
    version: str
    compiler: Path
    conda_prefix: Path | None
    origin: str

    @property
    def stanc(self) -> Path:
        """The path of the Stan compiler."""
        return self.cmdstan / "bin/stanc"

    @property
    def compile_flags(self) -> list[str]:
        """The flags that CmdStan's makefile would pass. make cannot take paths with spaces."""
        flags = ["-std=c++17", "-pthread", "-D_REENTRANT", "-DBOOST_DISABLE_ASSERTS"]
        include_directories = self._find_paths(*_INCLUDE_PATTERNS)
        if self.conda_prefix:
            flags += ["-DTBB_INTERFACE_NEW", f"-I{self.conda_prefix / 'include'}"]
        else:
            include_directories += self._find_paths(f"{_STAN_MATH}/lib/tbb_*/include")
        return [*flags, "-DSTAN_THREADS", *(f"-I{path}" for path in include_directories)]

    @property
    def solver_sources(self) -> list[Path]:
        """The C files of SUNDIALS, without its Fortran interfaces and its profiler."""
        sources = self._find_paths(
            *(f"{_STAN_MATH}/lib/sundials*/src/{module}/[!f]*.c" for module in _SUNDIALS_MODULES)
        )
        return [path for path in sources if path.name != "sundials_profiler.c"]

    @property
    def solver_flags(self) -> list[str]:
        """The flags that compile `solver_sources`."""
        [root] = self._find_paths(f"{_STAN_MATH}/lib/sundials*")
        no_output_flags = ["-DNO_FPRINTF_OUTPUT", "-include", "stan_sundials_printf_override.hpp"]
        return ["-x", "c", f"-I{root / 'include'}", f"-I{root / 'src/sundials'}", *no_output_flags]

    @property
    def tbb_flags(self) -> list[str]:
        """The flags that link an executable to TBB."""
        if self.conda_prefix:
            directory = self.conda_prefix / "lib"
        else:
            directory = self.cmdstan / _STAN_MATH / "lib/tbb"
        return [f"-L{directory}", "-ltbb", "-Xlinker", "-rpath", "-Xlinker", str(directory)]

    @property
    def prebuilt_main(self) -> Path | None:
        """The object file of CmdStan's main(), if it is known to be built with compatible flags."""
        main_object = self.cmdstan / "src/cmdstan/main_threads.o"
        return main_object if self.conda_prefix and main_object.is_file() else None

    def describe(self) -> dict[str, str]:
        """Return the labelled versions and paths that `mlstan doctor` prints."""
        [result] = run_commands([self.compiler, "--version"])
        return {
            "CmdStan": f"{self.version} in {self.cmdstan} ({self.origin})",
            "C++ compiler": result.stdout.partition("\n")[0],
            "Toolchain directory": str(get_toolchain_directory()),
            "Compile cache": str(get_cache_directory()),
        }

    def _find_paths(self, *patterns: str) -> list[Path]:
        return [path for pattern in patterns for path in sorted(self.cmdstan.glob(pattern))]


def configure_cmdstanpy() -> Path:
    """Point CmdStanPy at mlstan's toolchain, so that it can compile and sample your own programs.

    The toolchain is installed first if none is found. This function sets the environment variable
    ``CMDSTAN`` in the current process, and also ``CXX`` and ``MAKE`` for a toolchain from conda.

    Returns
    -------
    Path
        The CmdStan directory.

    Raises
    ------
    ComputationError
        If the toolchain cannot be installed, or if its path contains a space.
    """
    toolchain = get_toolchain()
    if " " in str(toolchain.cmdstan):
        raise ComputationError(
            f"CmdStanPy cannot compile with {toolchain.cmdstan}, because make does not support"
            " spaces in paths. Set MLSTAN_HOME or CMDSTAN to a path without spaces, and restart"
            " Python."
        )
    os.environ["CMDSTAN"] = str(toolchain.cmdstan)
    if toolchain.conda_prefix:
        os.environ["CXX"] = str(toolchain.compiler)
        os.environ["MAKE"] = str(toolchain.conda_prefix / "bin/make")
    return toolchain.cmdstan


@cache
def get_toolchain() -> Toolchain:
    """Return the first usable CmdStan on this machine, or else install one for this user."""
    for directory, origin in _list_candidate_directories():
        try:
            return inspect_toolchain(directory, origin)
        except UnusableToolchainError as error:
            if origin == _ENVIRONMENT_ORIGIN:
                log_info(f"Ignoring $CMDSTAN ({directory}): {error}.")
    return _get_installed_toolchain()


def inspect_toolchain(directory: Path, origin: str) -> Toolchain:
    """Return the toolchain of the CmdStan in `directory`, or raise UnusableToolchainError."""
    directory = directory.expanduser().resolve()
    version = _read_cmdstan_version(directory)
    if not version:
        raise UnusableToolchainError("it contains no CmdStan")
    if version < _MIN_CMDSTAN_VERSION:
        raise UnusableToolchainError(f"it is older than CmdStan {_CMDSTAN_RELEASE}")

    prefix = directory.parent.parent
    conda_prefix = prefix if (prefix / "conda-meta").is_dir() else None
    has_tbb = conda_prefix is not None or any(directory.glob(f"{_STAN_MATH}/lib/tbb/libtbb.*"))
    if not has_tbb or not (directory / "bin/stanc").exists():
        raise UnusableToolchainError("it has not been built (run `make build` there)")
    compiler = _find_compiler(conda_prefix)
    if compiler is None:
        raise UnusableToolchainError("no C++ compiler was found for it")
    return Toolchain(directory, ".".join(map(str, version)), compiler, conda_prefix, origin)


def _find_compiler(conda_prefix: Path | None) -> Path | None:
    if conda_prefix:
        patterns = ("bin/*-conda-*-g++", "bin/*-apple-*-clang++")
        return next((path for pattern in patterns for path in conda_prefix.glob(pattern)), None)
    path = shutil.which(os.environ.get("CXX", "c++"))
    return Path(path) if path else None


def _read_cmdstan_version(directory: Path) -> tuple[int, ...]:
    """Return the version in the makefile of `directory`, or () if there is none."""
    try:
        makefile = (directory / "makefile").read_text(errors="replace")
    except OSError:
        return ()
    match = re.search(r"^CMDSTAN_VERSION := (\d+)\.(\d+)\.(\d+)", makefile, re.MULTILINE)
    return tuple(map(int, match.groups())) if match else ()


def _list_candidate_directories() -> Iterator[tuple[Path, str]]:
    """Yield each directory that may hold a CmdStan, with its origin, in order of preference."""
    if cmdstan := os.environ.get("CMDSTAN"):
        yield Path(cmdstan), _ENVIRONMENT_ORIGIN
    if conda_prefix := os.environ.get("CONDA_PREFIX"):
        yield Path(conda_prefix, "bin/cmdstan"), "from the active conda environment"
    installations = Path.home().glob(".cmdstan/cmdstan-*")
    for directory in sorted(installations, key=_read_cmdstan_version, reverse=True):
        yield directory, "from ~/.cmdstan"


def _get_installed_toolchain() -> Toolchain:
    prefix = get_toolchain_directory() / f"cmdstan-{_CMDSTAN_RELEASE}"
    with lock_build_directory(prefix) as must_install:
        if must_install:
            log_info(
                f"No CmdStan {_CMDSTAN_RELEASE} or newer was found, so mlstan will install one in"
                f" {prefix}"
            )
            with track_task("Installing CmdStan and its compiler from conda-forge (210 MB, once)"):
                _install_cmdstan(prefix)
    try:
        return inspect_toolchain(prefix / "bin/cmdstan", "installed by mlstan")
    except UnusableToolchainError as error:
        raise ComputationError(
            f"The toolchain in {prefix} is damaged: {error}. Delete that directory and run again."
        ) from None


def _install_cmdstan(prefix: Path) -> None:
    script = Path(__file__).with_name("install.py")
    [result] = run_commands([sys.executable, "-P", script, f"cmdstan={_CMDSTAN_RELEASE}", prefix])
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or f"status {result.returncode}"
        raise ComputationError(
            f"Could not install CmdStan from conda-forge: {cause}\nCheck the network and the disk "
            f"space and run again, or set CMDSTAN to a built CmdStan {_CMDSTAN_RELEASE} or newer."
        )
