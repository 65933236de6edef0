"""Finding the table in rows of cells: its header, below any title, and its data."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs import limits
from sweepery.tasks.inputs.names import fold, tidy
from sweepery.tasks.inputs.values import shown

SPACES = " "  # as a separator: any run of spaces and tabs

_MAX_ROWS_ABOVE = 50
_NUMERIC = re.compile(r"[-+\u2212]?[.,]?\d[\d.,]*([eE][-+]?\d+|[dD][-+]\d+|(?<=\d)[dD]0+)?|true|false", re.IGNORECASE)
_UNIT = re.compile(r"[(\[].*[)\]]|-")
_ERROR = re.compile(r"#(N/A|NV|(DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC|WERT|BEZUG|ZAHL|VALEUR)!|NAME\?|#{3,})|Err:5\d\d")
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|totale|sum|summe|gesamt)\s*:?", re.IGNORECASE)


def is_numeric(cell: Any) -> bool:
    return cell is not None and (not isinstance(cell, str) or bool(_NUMERIC.fullmatch(cell)))


def is_error(cell: str) -> bool:
    """Whether it is what a spreadsheet shows for a formula that failed."""
    return bool(_ERROR.fullmatch(cell))


class Row(NamedTuple):
    number: int
    cells: list[Any]  # None where empty; at least one is not
    after_gap: bool

    def filled(self) -> list[int]:
        return [at for at, cell in enumerate(self.cells) if cell is not None]

    def at(self, column: int) -> Any:
        return self.cells[column] if column < len(self.cells) else None

    def first(self) -> str:
        return str(next(cell for cell in self.cells if cell is not None))

    def is_words(self) -> bool:
        return not any(map(is_numeric, self.cells))


@dataclass(frozen=True)
class Sheet:
    rows: list[Row]
    unit: str  # what a row is called: "line" or "row"
    separator: str = ""  # none in a workbook
    is_from_r: bool = False  # so every NA is a missing value

    def place(self, row: Row) -> str:
        return f"{self.unit} {row.number}"


def find_table(
    sheet: Sheet, names: Sequence[str] | None, warn: Callable[[str], None]
) -> tuple[dict[str, int], list[Row]]:
    """The position of each named column, and the rows of data."""
    if not sheet.rows:
        raise InputError("it is empty. Write a row of parameter names, then a row for each point.")
    limits.check_size(len(sheet.rows) - _MAX_ROWS_ABOVE, max(len(row.filled()) for row in sheet.rows[:100]))
    start = _header_by_names(sheet.rows, names or ())
    if start is None:
        start = _header_by_shape(sheet)
    header = sheet.rows[start]
    columns = _columns(sheet, header, names or ())
    rows = [row for row in sheet.rows[start + 1 :] if row.cells != header.cells and not _is_comment(row, columns)]
    limits.check_size(len(rows), len(columns))
    rows = _without_commented_rows(sheet, rows, warn)
    _check_header_is_no_point(sheet, header, rows, names or ())
    _check_widths(sheet, header, columns, rows)
    _check_one_header(sheet, header, columns, rows)
    _check_no_total(sheet, columns, rows)
    return columns, rows


def _header_by_names(rows: list[Row], names: Sequence[str]) -> int | None:
    known = set(map(fold, names))
    for at, row in enumerate(rows[:_MAX_ROWS_ABOVE]):
        cells = [fold(str(row.cells[column])) for column in row.filled()]
        below = rows[at + 1 : at + 2]
        if known.issuperset(cells) and all(len(other.filled()) <= len(cells) for other in below):
            return at
        if known.intersection(cells):
            break
    return None


def _header_by_shape(sheet: Sheet) -> int:
    """The first row that is not a title. What stands above a row of names that spans the data may be one."""
    rows = sheet.rows
    for at, row in enumerate(rows[:_MAX_ROWS_ABOVE]):
        below = rows[at + 1 : at + 200]
        used = {column for other in below for column in other.filled()}
        spans = used - {0} <= set(row.filled())
        is_remark = bool(below) and bool(re.search(r"^#|\s|:$", row.first())) and _heads(below[0], below[1:]) > 0
        if is_remark and (row.first().startswith("#") or (below[0].after_gap and len(row.filled()) == 1)):
            continue
        if spans and row.is_words():
            above = rows[:at]
            gap = max((place for place in range(at + 1) if rows[place].after_gap), default=0)
            for place, title in enumerate(above):
                is_title = len(title.filled()) == 1 and (_heads(row, below) or " " in title.first())
                if not (place < gap or is_title or re.search(r"^#|:$", title.first())):
                    return place
            return at
    return next((at for at, row in enumerate(rows[:2]) if len(row.filled()) > 1 and row.is_words()), 0)


def _heads(row: Row, below: list[Row]) -> int:
    """If the row is all words, how many of them stand over a column of numbers."""
    if not row.is_words():
        return 0
    columns = ([other.at(column) for other in below if other.at(column) is not None] for column in row.filled())
    return sum(bool(cells) and all(map(is_numeric, cells)) for cells in columns)


def _columns(sheet: Sheet, header: Row, names: Sequence[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for column in header.filled():
        cell = header.cells[column]
        if is_numeric(cell) or (re.fullmatch(r"[-+\d.eE\s]*\d", cell) and not cell[0].isalpha()):
            raise InputError(
                f"{sheet.place(header)} should name the parameters, but holds {shown(cell)}. "
                "Put a header, which is a row of names, above the data."
            )
        name = tidy(cell if columns else re.sub(r"^#\s*(?=\S)", "", cell))  # as numpy.savetxt writes a header
        if not columns and name.startswith("%") and fold(name[1:]) in map(fold, names):  # as Dakota and MATLAB do
            name = tidy(name[1:])
        if name in columns:
            raise InputError(f"{sheet.place(header)} names {shown(name)} twice. Rename or remove one of the columns.")
        columns[name] = column
    return columns


def _is_comment(row: Row, columns: dict[str, int]) -> bool:
    return len(row.cells) == 1 < len(columns) and row.first().startswith(("#", "%"))


def _without_commented_rows(sheet: Sheet, rows: list[Row], warn: Callable[[str], None]) -> list[Row]:
    """A row that starts with # or % is left out if that cannot be a value, as it can in `#ff0000`. Either is said."""
    marked = [row for row in rows if type(first := row.cells[0]) is str and first[0] in "#%" and not is_error(first)]
    if not marked:
        return rows
    numbers = {row.number for row in marked}
    others = [row.cells[0] for row in rows if row.number not in numbers]
    is_never_value = sheet.separator == SPACES or (bool(others) and all(map(is_numeric, others)))
    comments = {row.number: row for row in marked if is_never_value or (others and re.match(r"[#%]+\s", row.first()))}
    if points := [row for row in comments.values() if any(is_numeric(str(cell).lstrip("#% ")) for cell in row.cells)]:
        warn(f"{sheet.place(points[0])} is commented out, and was left out ({len(points):,} in all).")
    if others and (kept := next((row for row in marked if row.number not in comments), None)):
        warn(
            f"{sheet.place(kept)} runs as a point, with the value {shown(kept.first())}. To comment it out, "
            f"put a space after the {kept.first()[0]}. If it is a value, put it in single quotes."
        )
    return [row for row in rows if row.number not in comments]


def _check_header_is_no_point(sheet: Sheet, header: Row, rows: list[Row], names: Sequence[str]) -> None:
    """Refuse a first row that looks like those below it, as S01 does above S02, or a.h5 above b.h5."""
    if not rows or not set(map(fold, names)).isdisjoint(fold(str(cell)) for cell in header.cells):
        return
    for column in header.filled():
        pattern = _pattern(header.cells[column])
        below = [_pattern(row.at(column)) for row in rows[:200]]
        if pattern and 2 * below.count(pattern) > len(below):
            raise InputError(
                f"{sheet.place(header)} should name the parameters, but {shown(header.cells[column])} looks like the "
                "values below it. Put a header, which is a row of names, above the data."
            )


def _pattern(cell: Any) -> str:
    """A file's ending or folder, or a label with its digits blanked out. Empty for other text."""
    text = str(cell)
    if path := re.search(r"\.[A-Za-z]\w{0,4}$|^.*/", text):
        return path[0]
    return re.sub(r"\d+", "0", text) if re.search(r"\d", text) else ""


def _check_widths(sheet: Sheet, header: Row, columns: dict[str, int], rows: list[Row]) -> None:
    width, named = max(columns.values()) + 1, set(columns.values())
    if 0 not in named and all(str(row.at(0)).isdigit() for row in rows):
        named.add(0)  # the row numbers that pandas and R write
    for row in rows:
        if len(row.cells) == width == len(named):
            continue
        if sheet.separator and len(row.cells) < width:
            how = (
                'with "" for an empty cell' if sheet.separator == SPACES else f"with {sheet.separator!r} between cells"
            )
            raise InputError(
                f"{sheet.place(row)} has only {len(row.cells)} of the {width} cells that {sheet.place(header)} "
                f"names. Complete it, {how}, or remove it."
            )
        if stray := [column for column in row.filled() if column not in named]:
            advice = "Name the column, or remove the cell."
            if sheet.separator == ",":
                advice += " Write decimals with a point, and put text that holds a comma in double quotes."
            elif sheet.separator == SPACES:
                advice += " Put text that holds a space in double quotes."
            raise InputError(
                f"{sheet.place(row)} has {shown(row.cells[stray[0]])} in column {stray[0] + 1}, "
                f"which has no name in {sheet.place(header)}. {advice}"
            )
    if len(columns) == 1 and rows and (count := len(next(iter(columns)).split())) > 1:
        split = [row.first().split() for row in rows]
        if all(len(words) == count and is_numeric(words[-1]) for words in split):
            raise InputError(
                f"{sheet.place(header)} seems to have spaces between columns. "
                "Use commas or tabs, or give the file the ending .dat or .txt."
            )


def _check_one_header(sheet: Sheet, header: Row, columns: dict[str, int], rows: list[Row]) -> None:
    """Refuse a row of units, a second row of names, or a second table, any of which would run as a point."""
    for at, row in enumerate(rows):
        if (at and not row.after_gap) or not row.is_words():
            continue
        heads = _heads(row, rows[at + 1 : at + 200])
        titled = len(columns) == 1 and " " in header.first() and row.first().isidentifier()
        has_unit = any(_UNIT.fullmatch(row.cells[column]) for column in row.filled())
        if heads > 1 or (heads and (row.after_gap or titled or has_unit)):
            raise InputError(
                f"{sheet.place(row)} ({shown(row.first())}) has words over columns of numbers, like units or a second "
                f"header after {sheet.place(header)}. Keep one row of names; if this is a point, move it to the end."
            )


def _check_no_total(sheet: Sheet, columns: dict[str, int], rows: list[Row]) -> None:
    if len(rows) < 2 or not _TOTAL.fullmatch(rows[-1].first()):
        return
    last, above = rows[-1], rows[:-1]
    label = last.filled()[0]
    # `sum` may well be a value, so the word alone is not enough.
    is_total = len(columns) > 1 and all(is_numeric(row.at(label)) for row in above)
    is_total |= any(last.at(at) is None and all(row.at(at) is not None for row in above) for at in columns.values())
    for column in last.filled()[1:] if len(above) > 1 else ():
        numbers = [_number(row.at(column)) for row in rows]
        is_total |= numbers[-1] != 0 and math.isclose(sum(numbers[:-1]), numbers[-1], rel_tol=1e-6)
    if is_total and last.first() != "sum":
        raise InputError(f"{sheet.place(last)} is a row of totals, not a point. Remove it, or move it up if it is one.")


def _number(cell: Any) -> float:
    try:
        return float(str(cell).replace(",", "."))
    except ValueError:
        return math.nan
