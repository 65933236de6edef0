"""An Excel workbook as rows of cells."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import repeat
from typing import Any

import openpyxl

from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs import limits
from sweepery.tasks.inputs.sheet import Row, Sheet, is_numeric

_MAX_ROWS = 2**20


def read_workbook(data: bytes, warn: Callable[[str], None]) -> Sheet:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no values
            sheets = _sheets(data)
    except InputError:
        raise
    except Exception as error:  # openpyxl raises whatever a damaged part happens to cause
        raise InputError(f"it is not a readable workbook ({error!s:.100}). Save it again as .xlsx or CSV.") from None
    tables = [title for title, rows in sheets.items() if any(_is_data(row) for row in rows)] or list(sheets)
    if len(tables) > 1:
        raise InputError(
            f"the sheets {', '.join(map(repr, tables))} all hold data. Name the one to use 'points', or save it alone."
        )
    if len(sheets) > 1:
        warn(f"only the sheet {tables[0]!r} was read. To use another, name it 'points'.")
    return Sheet(sheets[tables[0]] if tables else [], "row")


def _is_data(row: Row) -> bool:
    return len(row.filled()) > 1 or any(map(is_numeric, row.cells))


def _sheets(data: bytes) -> dict[str, list[Row]]:
    has_formulas = uncalculated = False
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # zipfile never unpacks more than a member declares.
        if sum(member.file_size for member in archive.infolist()) > limits.MAX_BYTES:
            raise limits.too_much(f"more than {format_bytes(limits.MAX_BYTES)} once unpacked")
        for member in archive.infolist():
            if member.filename.endswith((".xml", ".rels")):
                content = archive.read(member)
                if b"<!ENTITY" in content:
                    raise InputError("it declares XML entities, as no spreadsheet does. Save it again as .xlsx.")
                has_formulas |= bool(re.search(rb"<(\w+:)?f[ >/]", content))
                uncalculated |= bool(re.search(rb'fullCalcOnLoad="(1|true)"', content))

    def load(*, values: bool) -> Any:
        return closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=values, keep_links=False))

    with load(values=True) as book, load(values=False) as formulas:
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        chosen = [sheet for sheet in visible if sheet.title.strip().lower() == "points"] or visible
        found = {
            sheet.title: list(_rows(sheet, formulas[sheet.title] if has_formulas else None, uncalculated))
            for sheet in chosen
        }
    return {title: rows for title, rows in found.items() if rows}


def _rows(sheet: Any, formulas: Any, uncalculated: bool) -> Iterator[Row]:
    for each in filter(None, (sheet, formulas)):
        each.reset_dimensions()  # some writers declare too few rows, and others the whole sheet
    gap, count = False, 0
    for number, (cells, sources) in enumerate(
        zip(sheet.rows, formulas.rows if formulas else repeat(()), strict=False), 1
    ):
        count += len(cells)
        if count > limits.MAX_VALUES or number > _MAX_ROWS:
            raise limits.too_much(f"more than {limits.MAX_VALUES:,} cells or {_MAX_ROWS:,} rows")
        for cell, source in zip(cells, sources, strict=False):
            # Libraries that cannot calculate store nothing, or a zero with a request to calculate on opening.
            absent = (cell.value is None and cell.data_type != "str") or (uncalculated and cell.value == 0)
            if source.data_type == "f" and absent:
                raise InputError(
                    f"cell {source.coordinate} of {sheet.title!r} is a formula that was never calculated. "
                    "Open the file in a spreadsheet, recalculate and save it."
                )
        values = [_value(cell, sheet.title) for cell in cells]
        while values and values[-1] is None:
            values.pop()
        if values:
            yield Row(number, values, gap)
        gap = not values


def _value(cell: Any, title: str) -> Any:
    value = cell.value
    if value is None:
        return None
    if cell.data_type == "e":
        raise InputError(f"cell {cell.coordinate} of {title!r} holds the error {value!r:.20}. Correct the cell.")
    if isinstance(value, str):
        return re.sub(r"_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value).strip() or None
    if (
        isinstance(value, datetime.datetime)
        and value.time() == datetime.time()
        and "h" not in cell.number_format.lower()
    ):
        return value.date().isoformat()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(abs(value.total_seconds()), 60)
        sign, padding = "-" if value.days < 0 else "", "0" if seconds < 10 else ""
        return f"{sign}{minutes // 60:02.0f}:{minutes % 60:02.0f}:{padding}{seconds:g}"
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))  # shown as 007
    return value
