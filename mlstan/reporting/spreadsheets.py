"""Encode tables as CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

lazy import pandas as pd

from mlstan.utils.serialization import replace_nonfinite

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def encode_csv(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> bytes:
    """Return `header` and `rows` as UTF-8 CSV with a byte order mark.

    A non-finite number is an empty cell. Text that a spreadsheet would evaluate as a formula
    gets a leading apostrophe.
    """
    buffer = io.BytesIO()
    with io.TextIOWrapper(buffer, "utf-8-sig", newline="", write_through=True) as file:
        write_csv(file, header, rows, "\r\n")
        return buffer.getvalue()


def write_csv(
    file: TextIO, header: Sequence[str], rows: Iterable[Iterable[Any]], line_terminator: str
) -> None:
    """Write `header` and `rows` to `file`, with the cells that `encode_csv` describes."""
    writer = csv.writer(file, lineterminator=line_terminator)
    writer.writerow(map(_escape_cell, header))
    writer.writerows(map(_escape_cell, row) for row in rows)


def encode_dataframe_csv(table: pd.DataFrame) -> bytes:
    """Return the columns of `table`, without its index, as `encode_csv` does."""
    return encode_csv(list(table.columns), table.itertuples(index=False))


def _escape_cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return replace_nonfinite(value)
