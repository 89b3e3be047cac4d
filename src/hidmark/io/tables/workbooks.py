"""A workbook's sheet as CSV, so that titles, blank rows and totals are read as in any other table."""

import csv
import datetime
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from hidmark.data.names import find_name
from hidmark.errors import FormatError, file_argument
from hidmark.io.tables.dialect import SAMPLE_LINES, report

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

#: How .xlsx and .ods files begin, and how .xls files do.
WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def sheet_to_csv(workbook: Path, sheet: str | int | None, target: Path, decimal: str) -> None:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with open(workbook, "rb") as source, CalamineWorkbook.from_filelike(source) as book:
            chosen = _choose_sheet(book, sheet)
            rows = cast(list[list[object]], chosen.to_python(skip_empty_area=False, preserve_errors=True))
            _fill_merged_cells(rows, book, chosen.name)
    except CalamineError as error:
        raise FormatError(f"This is an archive, or a workbook that is damaged or locked ({error}).") from None
    with open(target, "w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([_spell(cell, decimal) for cell in row] for row in rows)


def _choose_sheet(book: "CalamineWorkbook", sheet: str | int | None) -> "CalamineSheet":
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names = book.sheet_names
    if sheet is not None:
        numbers = [str(number) for number in range(1, len(names) + 1)]
        index = find_name(str(sheet), names)
        if index is None and str(sheet) not in numbers:
            raise FormatError(f"There is no sheet {sheet!r}. The sheets are: {', '.join(names)}.")
        return book.get_sheet_by_index(numbers.index(str(sheet)) if index is None else index, load_merged_cells=False)
    shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    sheets = (
        book.get_sheet_by_name(one.name, load_merged_cells=False)
        for one in book.sheets_metadata
        if (one.typ, one.visible) == shown
    )
    filled = [one for one in sheets if one.height]
    tables = [one for one in filled if _has_values(one)]
    if len(filled) > len(tables) == 1:
        notes = ", ".join(repr(one.name) for one in filled if one is not tables[0])
        report(f"Left out: the sheets that hold only text ({notes}). Choose another with {file_argument('sheet')}.")
        return tables[0]
    if len(filled) > 1:
        raise FormatError(
            f"The workbook has the sheets {', '.join(repr(one.name) for one in filled)}. "
            f"Choose one, as in {file_argument('sheet', filled[0].name)}."
        )
    if not filled:
        raise FormatError("The workbook is empty.")
    return filled[0]


def _fill_merged_cells(rows: list[list[object]], book: "CalamineWorkbook", name: str) -> None:
    """A cell that is merged down its column, as an id often is, belongs to each of those rows."""
    from python_calamine import MergedCellsNotSupported

    if not any("" in row and any(row) for row in rows):  # finding the merges takes a second pass over the sheet
        return
    with suppress(MergedCellsNotSupported):  # in .ods
        for (top, left), (bottom, right) in book.get_sheet_by_name(name, load_merged_cells=True).merged_cell_ranges:
            for row in rows[top + 1 : bottom + 1] if left == right else ():
                if left < len(row) and any(cell != "" for cell in row):
                    row[left] = rows[top][left]


def _has_values(sheet: "CalamineSheet") -> bool:
    return any(not isinstance(cell, str) for row in sheet.to_python(nrows=SAMPLE_LINES) for cell in row)


def _spell(cell: object, decimal: str) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.timedelta):
        return _spell(cell.total_seconds(), decimal)
    return str(getattr(cell, "value", cell))  # an error's value is its text, such as #N/A
