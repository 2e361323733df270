"""Compile a Stan program once, and link it into a CmdStan executable and a BridgeStan library."""

import sys
import zlib
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from mlstan.backend import stanc
from mlstan.backend.cache import (
    get_cache_size_limit,
    pin_cache_entry,
    prune_adapter_builds,
    prune_cache,
)
from mlstan.backend.directories import (
    compute_digest,
    get_adapter_directory,
    get_cache_directory,
    is_build_complete,
    lock_build_directory,
)
from mlstan.backend.model import BRIDGESTAN_VERSION, CompiledProgram
from mlstan.backend.processes import Command, run_commands
from mlstan.backend.substitutions import substitute_unstable_functions
from mlstan.backend.toolchain import Toolchain, get_toolchain
from mlstan.exceptions import ComputationError
from mlstan.utils.progress import track_task

_SOURCE_DIRECTORY = Path(__file__).with_name("cpp")

# Hidden symbols keep the autodiff tapes of different loaded programs apart. Separate sections
# let the linker drop from the library what only CmdStan needs.
_FLAGS = ("-O2", "-w", "-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections")

_EXECUTABLE_FILE = "model"
_LIBRARY_FILE = "model.so"
_CHECKSUM_FILE = "checksums"
_MAX_ERROR_LINES = 5
_MAX_ERROR_LINE_LENGTH = 300


def compile_program(text: str) -> CompiledProgram:
    """Compile a Stan program, unless the cache has an intact build of it.

    Parameters
    ----------
    text
        The program, without ``#include`` directives.

    Returns
    -------
    CompiledProgram
        The paths of the build, which stays in the cache at least until this process exits.

    Raises
    ------
    InputError
        If stanc rejects `text`.
    ComputationError
        If the toolchain cannot be installed, the cache is not writable or the compiler fails.
    """
    adapter = _get_adapter_build()
    directory = get_cache_directory() / "programs" / compute_program_key(text)
    with lock_build_directory(directory, _is_program_intact) as must_build:
        if must_build:
            source = substitute_unstable_functions(text)
            (directory / "model.stan").write_text(source, encoding="utf-8")
            (directory / "model.cpp").write_text(stanc.translate_to_cpp(source), encoding="utf-8")
            description = "Compiling the Stan program"
            if not is_build_complete(adapter.directory):
                description += " and the adapter (once)"
            with track_task(description):
                adapter.compile_object(directory)
                adapter.link_program(directory)
            (directory / _CHECKSUM_FILE).write_bytes(_compute_checksums(directory))
    if not pin_cache_entry(directory):
        return compile_program(text)
    if must_build:
        prune_cache(get_cache_size_limit())
        prune_adapter_builds()
    return CompiledProgram(directory / _EXECUTABLE_FILE, directory / _LIBRARY_FILE)


@lru_cache(16)
def compute_program_key(text: str) -> str:
    """Return a cache key that covers `text`, the toolchain, the flags and the adapter."""
    return compute_digest(substitute_unstable_functions(text), _get_adapter_build().directory.name)


@dataclass(frozen=True)
class AdapterBuild:
    """The adapter and the precompiled header, built once in `directory` for a toolchain."""

    toolchain: Toolchain
    flags: list[str]
    directory: Path

    def compile_object(self, program_directory: Path) -> None:
        """Compile model.cpp to model.o, concurrently with the adapter if that is not built."""
        is_compiled = False
        while not pin_cache_entry(self.directory):
            with lock_build_directory(self.directory) as must_build:
                if must_build:
                    for source in _list_adapter_sources():
                        (self.directory / source.name).write_bytes(source.read_bytes())
                    model_command = self._build_model_command(_SOURCE_DIRECTORY)
                    _run_compiler(program_directory, model_command, *self._build_adapter_commands())
                    is_compiled = True
        if not is_compiled:
            _run_compiler(program_directory, self._build_model_command(self.directory))

    def link_program(self, program_directory: Path) -> None:
        """Link model.o into the executable and the library, and delete the intermediate files."""
        toolchain = self.toolchain
        linker: list[str | Path] = [toolchain.compiler, "-pthread"]
        linker += ["model.o", self.directory / "adapter.o"]
        # Every use of SUNDIALS begins with a call of this function.
        if b"SUNContext_Create" in (program_directory / "model.o").read_bytes():
            linker += self._compile_solvers()
        main_object = toolchain.prebuilt_main or self.directory / "main.o"
        strip_flag = "-Wl,-dead_strip" if sys.platform == "darwin" else "-Wl,--gc-sections"
        library_flags = ["-shared", strip_flag]
        if toolchain.conda_prefix and sys.platform == "linux":
            linker.append(f"-specs={self._write_builtin_specs(program_directory)}")
            # Python has usually loaded the system's C++ runtime, which may be too old.
            library_flags += ["-static-libstdc++", "-Wl,--exclude-libs,ALL", "-Wl,--strip-debug"]
        _run_compiler(
            program_directory,
            [*linker, main_object, *toolchain.tbb_flags, "-o", _EXECUTABLE_FILE],
            [*linker, *library_flags, "-o", _LIBRARY_FILE],
        )
        for file_name in ("model.cpp", "model.o"):
            (program_directory / file_name).unlink()

    def _build_command(self, output: str | Path, *arguments: str | Path) -> Command:
        return [self.toolchain.compiler, *self.flags, *arguments, "-o", output]

    def _build_model_command(self, header_directory: Path) -> Command:
        prelude = header_directory / "prelude.hpp"
        return self._build_command("model.o", "-include", prelude, "-c", "model.cpp")

    def _build_adapter_commands(self) -> list[Command]:
        prelude, adapter = self.directory / "prelude.hpp", self.directory / "adapter.cpp"
        defines = [
            f"-DBRIDGESTAN_{part}={number}"
            for part, number in zip(("MAJOR", "MINOR", "PATCH"), BRIDGESTAN_VERSION, strict=True)
        ]
        commands = [
            self._build_command(f"{prelude}.gch", "-x", "c++-header", prelude),
            self._build_command(adapter.with_suffix(".o"), *defines, "-c", adapter),
        ]
        if not self.toolchain.prebuilt_main:
            main_source = self.toolchain.cmdstan / "src/cmdstan/main.cpp"
            commands.append(self._build_command(self.directory / "main.o", "-c", main_source))
        return commands

    def _compile_solvers(self) -> list[Path]:
        """Return the object files of SUNDIALS, and compile them on first use.

        CmdStan's own build of SUNDIALS cannot be linked into a shared library.
        """
        directory = self.directory / "solvers"
        with lock_build_directory(directory) as must_build:
            if must_build:
                toolchain = self.toolchain
                command: Command = [toolchain.compiler, *_FLAGS, *toolchain.solver_flags, "-c"]
                sources = toolchain.solver_sources
                with track_task("Building Stan's equation solvers (once)"):
                    _run_compiler(directory, [*command, *sources[::2]], [*command, *sources[1::2]])
        return sorted(directory.glob("*.o"))

    def _write_builtin_specs(self, program_directory: Path) -> str:
        """Write GCC's built-in specs to a file in `program_directory`, and return its name.

        The specs of conda's GCC contain its own directory without quotes, so a space in that path
        breaks the link. The built-in specs lack only that rpath, which `tbb_flags` supplies.
        """
        [result] = run_commands([self.toolchain.compiler, "-dumpspecs"])
        specs_path = program_directory / "link.specs"
        specs_path.write_text(result.stdout)
        return specs_path.name


@cache
def _get_adapter_build() -> AdapterBuild:
    toolchain = get_toolchain()
    flags = [*toolchain.compile_flags, *_FLAGS]
    binary_statuses = [path.stat() for path in (toolchain.compiler, toolchain.stanc)]
    key = compute_digest(
        [toolchain.version, toolchain.compiler, flags, BRIDGESTAN_VERSION],
        [(status.st_size, status.st_mtime_ns) for status in binary_statuses],
        [source.read_bytes() for source in _list_adapter_sources()],
    )
    return AdapterBuild(toolchain, flags, get_adapter_directory() / key)


def _list_adapter_sources() -> list[Path]:
    return sorted(_SOURCE_DIRECTORY.glob("*.?pp"))


def _compute_checksums(program_directory: Path) -> bytes:
    paths = (program_directory / name for name in (_EXECUTABLE_FILE, _LIBRARY_FILE))
    return b"".join(_compute_checksum(path, path.stat().st_ctime_ns) for path in paths)


@lru_cache(64)
def _compute_checksum(path: Path, change_time: int) -> bytes:
    """Return the checksum of `path`. Every job asks, so it is cached until the file changes."""
    return b"%08x\n" % zlib.crc32(path.read_bytes())


def _is_program_intact(program_directory: Path) -> bool:
    """Return whether a build is complete and unmodified. Loading a truncated one gives SIGBUS."""
    try:
        expected = (program_directory / _CHECKSUM_FILE).read_bytes()
        actual = _compute_checksums(program_directory)
    except OSError:
        return False
    return actual == expected and is_build_complete(program_directory)


def _run_compiler(directory: Path, *commands: Command) -> None:
    # The compiler's temporary files go in `directory`, which is deleted if the build fails.
    for result in run_commands(*commands, cwd=directory, env={"TMPDIR": str(directory)}):
        if result.returncode:
            lines = result.stderr.splitlines()
            error_lines = [line for line in lines if "error" in line or "ld:" in line] or lines
            excerpt = [line[:_MAX_ERROR_LINE_LENGTH] for line in error_lines[:_MAX_ERROR_LINES]]
            raise ComputationError(
                "The C++ compiler failed on a program that stanc accepts. The usual causes are "
                "too little memory (it needs 2 GB) or disk space; `mlstan doctor` checks the "
                "toolchain. Compiler output:\n" + "\n".join(excerpt)
            )
