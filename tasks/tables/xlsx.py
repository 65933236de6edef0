"""Excel workbooks, in which text stays text and numbers keep their digits."""

import math
import re
from typing import Any, BinaryIO

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell

from sweepery.tasks.errors import InputError
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.selection import Selection

MOST_ROWS = 1_048_576 - 1  # below the header
MOST_COLUMNS = 16_384
MOST_CHARACTERS = 32_767

# What XML cannot hold is written _xHHHH_, which spreadsheets decode; so text of that form needs its _ escaped.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_ADVICE = "Write .parquet or .csv, or choose less with --where, --group or --columns."


def write_xlsx(selection: Selection, file: BinaryIO) -> None:
    names = selection.names
    for count, most, what in ((len(selection), MOST_ROWS, "rows"), (len(names), MOST_COLUMNS, "columns")):
        if count > most:
            raise InputError(f"The table has {count:,} {what}, and a worksheet holds {most:,}. {_ADVICE}")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("results")
    sheet.freeze_panes = "A2"
    try:
        sheet.append([_cell(sheet, name, name) for name in names])
        for rows in selection.parts():
            for row in zip(*(rows[name].tolist() for name in names), strict=True):
                sheet.append([_cell(sheet, value, name) for value, name in zip(row, names, strict=True)])
    finally:
        book.save(file)  # also after an error: only saving removes openpyxl's temporary file


def _cell(sheet: Any, value: Any, column: str) -> Any:
    if value is None or type(value) is bool or (type(value) is int and abs(value) < 10**15):
        return value
    text = _UNSAFE.sub(lambda match: f"_x{ord(match[0]):04X}_", cells.text(value))
    if len(text) > MOST_CHARACTERS:
        raise InputError(
            f"A cell of {column!r} has {len(text):,} characters, and a worksheet's holds {MOST_CHARACTERS:,}. {_ADVICE}"
        )
    cell = WriteOnlyCell(sheet, text)
    # Left to itself, openpyxl rounds a float to 16 digits, and makes a formula of "=1" and an error of "#N/A".
    cell.data_type = "n" if type(value) is float and math.isfinite(value) else "s"
    return cell
