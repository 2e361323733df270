"""Reading of a study file, and of the CSV files of edges that it refers to."""

import csv
import io
import tomllib
from collections.abc import Iterable, Set
from itertools import dropwhile
from pathlib import Path
from typing import Any

from mlstan.config.learner import Learner
from mlstan.config.link import Link
from mlstan.config.study_schema import validate_study_document
from mlstan.exceptions import InputError, collect_errors, raise_input_errors
from mlstan.tables.columns import parse_number
from mlstan.tables.raw_table import normalize_text
from mlstan.tables.rows import partition_table
from mlstan.utils.files import read_text

_EDGE_DELIMITERS = ",;\t"


def read_study_file(path: Path) -> dict[str, Any]:
    """Read a study from TOML.

    Parameters
    ----------
    path
        The path of the study file. Paths in the file are relative to its directory.

    Returns
    -------
    dict
        The keyword arguments of `Study`.

    Raises
    ------
    InputError
        If the study file or an edges file cannot be read or is invalid.
    """
    try:
        document = tomllib.loads(read_text(path, "The study file"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The study file {path} is not valid TOML: {error}. Correct it.") from None
    settings = validate_study_document(document, path)
    learners = [Learner(**arguments) for arguments in settings["learners"]]
    links = []
    errors: list[str] = []
    for arguments in settings["links"]:
        with collect_errors(errors):
            if isinstance(edges_path := arguments.get("edges"), Path):
                arguments["edges"] = _read_edges(edges_path, _collect_learner_names(learners))
            links.append(Link(**arguments))
    raise_input_errors(errors)
    return settings | {"learners": learners, "links": links}


def _collect_learner_names(learners: Iterable[Learner]) -> set[str]:
    """Return the names of `learners`, including those that `split_by` takes from a table."""
    names: set[str] = set()
    for learner in learners:
        if learner.name is None:
            names.update(partition_table(learner, []).partitions)
        else:
            names.add(learner.name)
    return names


def _read_edges(path: Path, learner_names: Set[str]) -> list[list[str]]:
    """Read two columns of names, skipping title lines and a header that names no learner."""
    text = read_text(path, "The edges file")
    rows = max(
        (_parse_rows(text, delimiter, learner_names) for delimiter in _EDGE_DELIMITERS),
        key=lambda rows: sum(len(row) == 2 for row in rows),
    )

    def is_title(numbered_row: tuple[int, list[str]]) -> bool:
        _, row = numbered_row
        return len(row) == 1 and row[0] not in learner_names

    non_empty_rows = ((number, row) for number, row in enumerate(rows, start=1) if row)
    numbered_rows = list(dropwhile(is_title, non_empty_rows))
    if numbered_rows and learner_names.isdisjoint(numbered_rows[0][1]):
        _, header = numbered_rows.pop(0)
        numbered_rows = [
            (number, _drop_extra_cells(row, len(header), learner_names))
            for number, row in numbered_rows
        ]
    if not numbered_rows:
        raise InputError(f"The edges file {path} lists no edge. Give two names on each line.")
    for line_number, row in numbered_rows:
        if len(row) != 2:
            raise InputError(
                f"{path}, line {line_number}: an edge needs two names, but the line has {len(row)}."
                " Keep only two columns, because edges have no weights or labels."
            )
    return [row for _, row in numbered_rows]


def _drop_extra_cells(row: list[str], header_length: int, learner_names: Set[str]) -> list[str]:
    """Drop a row number that has no header, or remarks that have one. Weights stay, as an error."""
    if len(row) == header_length + 1 and row[0].isdecimal() and learner_names >= set(row[1:3]):
        row = row[1:]
    are_remarks = all(cell not in learner_names and parse_number(cell) is None for cell in row[2:])
    return row[:2] if len(row) <= header_length and are_remarks else row


def _parse_rows(text: str, delimiter: str, learner_names: Set[str]) -> list[list[str]]:
    """Return the non-blank cells of each row, normalised unless they match a name exactly."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return [
        [cell if cell in learner_names else normalize_text(cell) for cell in row if cell.strip()]
        for row in reader
    ]
