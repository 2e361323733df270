"""The cells of xlsx, xls and ods workbooks."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from mlstan.exceptions import InputError
from mlstan.utils.messages import format_suggestion

_ODS_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

type _MergedRange = tuple[tuple[int, int], tuple[int, int]]


def load_sheets(path: Path, sheet: str | None) -> dict[str, list[list[Any]]]:
    """Load the rows of `sheet`, or of every visible worksheet if it is None.

    A vertically merged cell is repeated in each row that it spans, and an error value is text.
    """
    is_ods = path.suffix.lower() == ".ods"
    rows_by_sheet = {}
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            if sheet is not None and sheet not in workbook.sheet_names:
                suggestion = format_suggestion(sheet, workbook.sheet_names)
                raise InputError(f"There is no sheet '{sheet}' in {path}. {suggestion}")
            visible_names = [
                entry.name
                for entry in workbook.sheets_metadata
                if (entry.typ, entry.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            ]
            for name in [sheet] if sheet else visible_names:
                cells = workbook.get_sheet_by_name(name, load_merged_cells=not is_ods)
                rows = rows_by_sheet[name] = [
                    [cell.value if isinstance(cell, CellError) else cell for cell in row]
                    for row in cells.to_python(skip_empty_area=False, preserve_errors=True)
                ]
                ranges = _iter_ods_merges(path, name) if is_ods else cells.merged_cell_ranges
                for (first_row, column), (last_row, _) in ranges:
                    for row in rows[first_row + 1 : last_row + 1]:
                        row[column : column + 1] = rows[first_row][column : column + 1]
    except (CalamineError, OSError, ElementTree.ParseError) as error:
        raise InputError(f"The workbook {path} cannot be read: {error}. Check the file.") from None
    return rows_by_sheet


def _iter_ods_merges(path: Path, sheet: str) -> Iterator[_MergedRange]:
    """Yield the vertically merged ranges of an ods sheet, which calamine does not report."""

    def get_count(element: ElementTree.Element, attribute: str) -> int:
        return int(element.get(f"{_ODS_NAMESPACE}number-{attribute}", 1))

    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml")
    if b"number-rows-spanned" not in content:
        return
    tables = ElementTree.fromstring(content).iter(f"{_ODS_NAMESPACE}table")
    table = next(table for table in tables if table.get(f"{_ODS_NAMESPACE}name") == sheet)
    row_index = 0
    for row in table.iter(f"{_ODS_NAMESPACE}table-row"):
        column_index = 0
        for cell in row:
            if (span := get_count(cell, "rows-spanned")) > 1:
                yield (row_index, column_index), (row_index + span - 1, column_index)
            column_index += get_count(cell, "columns-repeated")
        row_index += get_count(row, "rows-repeated")
