"""A table's cells as values. Where a number could be read in two ways, the whole file must settle which."""

import json
import re
from collections.abc import Callable
from typing import Any

from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs.sheet import is_error
from sweepery.tasks.inputs.values import parse_float, parse_value, plain_digits, shown

Place = Callable[[int], str]

_SPACE = "[\u00a0\u202f\u2009'\u2019]"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,20})\.(?:[0-9]{1,2}|[0-9]{4,30})")
_COMMA = re.compile(rf"[-+]?(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:(?:\.|{_SPACE})\d{{3}})+),\d+{_EXPONENT}")
_POINT = re.compile(rf"[-+]?(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:(?:,|{_SPACE})\d{{3}})+)?\.\d+{_EXPONENT}")
_GROUPED = re.compile(rf"[-+]?[1-9]\d{{0,2}}([.,]|{_SPACE})\d{{3}}(?:\1\d{{3}})*")
_DRESSED = re.compile(
    r"\(\d[\d.,]*\)|\d[\d.,]*-|[-+]?[$€£¥] ?-?\d[\d.,]*|-?\d[\d.,]*\s?[%$€£]|-?\d{1,3}( \d{3})+([.,]\d+)?"
)
_FORTRAN = re.compile(r"[-+]?(?:(?:\d+\.\d*|\.\d+)[dD][-+]?|\d+[dD](?:[-+]|(?=0+$)))\d+")  # 3d2 may be a label
_KEPT_AS_TEXT = re.compile(r"'(.*\d.*|#.*|true|false)'|=\"(.*)\"", re.IGNORECASE)
_TRUTHS = [("WAHR", "FALSCH"), ("VRAI", "FAUX"), ("VERDADERO", "FALSO"), ("VERO", "FALSO"), ("WAAR", "ONWAAR")]
_AS_TEXT = "or in single quotes if it is text"


def typed_columns(
    columns: dict[str, list[Any]], place: Place, separator: str, warn: Callable[[str], None]
) -> dict[str, list[Any]]:
    """The columns with each text cell read as a value. `separator` is empty for a workbook."""
    distinct = {name: [c for c in dict.fromkeys(cells) if type(c) is str] for name, cells in columns.items()}

    def where(name: str, cell: str) -> str:
        return f"{place(columns[name].index(cell))}, column {shown(name)}"

    notation = _Notation(distinct, where, separator)
    if notation.comma and separator == "\t":
        warn(f"{notation.comma} was read as a number with a decimal comma. Put it in single quotes if it is text.")
    typed = {}
    for name, cells in columns.items():
        meanings: dict[Any, Any] = {}
        is_prose = bool(re.search(r"[^\W\deE]", "".join(distinct[name])))
        for cell in distinct[name]:
            try:
                meanings[cell] = _value(cell, notation, is_prose)
            except InputError as error:
                raise InputError(f"{where(name, cell)}: {error}") from None
        for true, false in _TRUTHS:
            if meanings and meanings.keys() <= {true, false}:
                meanings = {true: True, false: False}
        # In 098, 099, 100 the last is a label like the others.
        widths = {len(text) for text in meanings.values() if type(text) is str and re.fullmatch("0[0-9]+", text)}
        if widths and all(str(value).isdigit() and len(str(value)) in widths for value in meanings.values()):
            meanings = {cell: str(value) for cell, value in meanings.items()}
        typed[name] = [meanings[cell] if type(cell) is str else cell for cell in cells]
        if {int, float} & set(map(type, typed[name])):
            for cell in distinct[name]:
                if meanings[cell] == cell and _DRESSED.fullmatch(cell):
                    raise InputError(
                        f"{where(name, cell)}: {shown(cell)} stands among numbers but is not a plain one. "
                        f"Write it like -1234.5, {_AS_TEXT}."
                    )
    return typed


def with_foreign_numbers(cells: list[Any], values: list[Any], *, is_from_r: bool) -> list[Any]:
    """A column's `values` with Fortran's `1.0d-3` as a number and R's `NA` as missing, unless they stand among text."""
    if str not in set(map(type, values)):
        return values
    texts = {cell for cell, value in zip(cells, values, strict=True) if type(value) is str}
    meanings: dict[str, float | None] = {}
    if all(text == "NA" or _FORTRAN.fullmatch(text) for text in texts):
        meanings = {text: parse_float(text.lower().replace("d", "e")) for text in texts - {"NA"}}
        is_from_r = is_from_r or any(value not in ("NA", None) for value in values)
    if is_from_r:
        meanings["NA"] = None
    return [meanings.get(cell, value) for cell, value in zip(cells, values, strict=True)]


def exported_value(cell: Any) -> Any:
    """A cell of a batch's own CSV, which has no local notation and holds lists as JSON."""
    if type(cell) is not str:
        return cell
    if cell.startswith(("[", "{")):
        try:
            return json.loads(cell)
        except (ValueError, RecursionError):
            return cell
    return parse_value(cell)


class _Notation:
    """The file's evidence for a decimal comma or point: the first cell that can be read in only that way."""

    def __init__(self, distinct: dict[str, list[str]], where: Callable[[str, str], str], separator: str) -> None:
        self.allows_comma = separator in (";", "\t", "|")
        self.expects_comma = separator == ";"
        self.comma = self.point = self.groups = ""
        for name, cells in distinct.items():
            for cell in cells:
                if cell.isdigit() or (self.point and "," not in cell and cell.isascii()):
                    continue
                if _EITHER.fullmatch(text := plain_digits(cell)):
                    continue
                if _COMMA.fullmatch(text):
                    self.comma = self.comma or f"{shown(cell)} in {where(name, cell)}"
                    self.groups = "." if "." in text else self.groups
                elif _POINT.fullmatch(text):
                    self.point = self.point or f"{shown(cell)} in {where(name, cell)}"
                    self.groups = "," if "," in text else self.groups
        if not self.allows_comma:
            self.comma = ""
        if self.comma and self.point:
            raise InputError(
                f"{self.comma} has a decimal comma, but {self.point} has a point. "
                "Use one of them throughout, and put text in single quotes."
            )

    def plain(self, text: str, is_prose: bool) -> str:
        """A number as Python writes it. Other text is unchanged."""
        if _EITHER.fullmatch(text):
            if "," in text and self.comma:
                return text.replace(",", ".")
            if "." in text and not self.comma and (self.point or not self.expects_comma):
                return text
        elif _COMMA.fullmatch(text):
            if self.comma:
                return re.sub(rf"\.|{_SPACE}", "", text).replace(",", ".")
        elif _POINT.fullmatch(text):
            return re.sub(rf",|{_SPACE}", "", text)
        grouped = _GROUPED.fullmatch(text)
        if grouped and (grouped[1] == self.groups or grouped[1] not in ".,"):
            return text.replace(grouped[1], "")
        if not (grouped or _COMMA.fullmatch(text)) or (is_prose and not self.expects_comma):
            return text
        if grouped and text.count(".") > 1 and not self.expects_comma:
            return text  # an address or a version
        raise InputError(
            f"{shown(text)} is ambiguous: its {'comma' if ',' in text else 'point'} could mark decimals or thousands, "
            f"or it could be text. Write it like 1234 or 1.2340, {_AS_TEXT}."
        )


def _value(cell: str, notation: _Notation, is_prose: bool) -> Any:
    if cell.isdigit():
        return parse_value(cell)
    if _PLAIN_DECIMAL.fullmatch(cell):  # the common case, and no notation reads it otherwise
        return float(cell)
    if kept := _KEPT_AS_TEXT.fullmatch(cell):
        return kept[1] or kept[2]
    if is_error(cell):
        raise InputError(f"{shown(cell)} is a spreadsheet's error. Correct the cell, or put it in single quotes.")
    value = parse_value(notation.plain(cell if cell.isascii() else plain_digits(cell), is_prose))
    return cell if isinstance(value, str) else value
