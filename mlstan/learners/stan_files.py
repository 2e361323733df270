"""Read a user's Stan programs and their data files."""

from collections.abc import Mapping
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

from mlstan.backend import stanc
from mlstan.config.learner import LearnerData, is_table
from mlstan.exceptions import InputError
from mlstan.stan.analysis import ProgramAnalysis
from mlstan.stan.data import read_json_data
from mlstan.stan.parser import parse_program
from mlstan.stan.tokens import read_stan_file

type ProgramCache = dict[object, ProgramAnalysis | None]
"""The programs that one study has read, by their text. An invalid program maps to None."""


def read_data(data: LearnerData) -> Mapping[str, Any]:
    """Return the entries of Stan data that is given as a mapping or as a JSON file."""
    if isinstance(data, str | PathLike):
        if is_table(data):
            raise InputError(
                f"{data} is a table. Give a formula, or say which columns the program's data comes"
                ' from, as in variables = { N = "@rows", y = "died" }.'
            )
        return read_json_data(Path(data))
    if not hasattr(data, "keys"):
        raise InputError(
            f"The data is a {type(data).__name__}. Give a dict, or the path of a JSON file."
        )
    return {str(key): data[key] for key in data.keys()}  # noqa: SIM118 - a Series yields its values


@lru_cache(64)
def analyse_program(text: str, path: Path, trusted: bool = False) -> ProgramAnalysis:
    """Parse and analyse `text`. stanc validates it first, unless it is `trusted`.

    The result is cached, because a simulation builds thousands of studies from a few programs.
    """
    if not trusted:
        stanc.check_file(path, text)
    return ProgramAnalysis(parse_program(text, str(path), path.parent))


def read_program(path: Path, programs: ProgramCache) -> ProgramAnalysis | None:
    """Read the program at `path`. Files with equal text share one analysis.

    An invalid program raises InputError the first time, and gives None after that.
    """
    text = read_stan_file(path, "The Stan file")
    has_includes = "#include" in text
    key = (text, path.resolve().parent if has_includes else None)
    if key not in programs:
        programs[key] = None
        # An included file can change while `text` does not, so the process-wide cache is bypassed.
        analyse = analyse_program.__wrapped__ if has_includes else analyse_program
        programs[key] = analyse(text, path)
    return programs[key]
