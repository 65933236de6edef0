"""The form in which values pass between Python and an interpreter. `serve.R` and `sweepery_serve.m` know it too.

A value begins with doubles: its kind, its number of dimensions, and each dimension. Elements are in Fortran's order.

| Kind | Then follow |
|---|---|
| NOTHING | Nothing |
| 1 to 13 | The elements, of the type that `NUMBERS` names |
| TEXT | Its bytes, in UTF-8 |
| CELLS | A value for each element |
| STRUCT | The names as CELLS; then for each element, a value for each name |
| STRINGS | An int32 length for each element, -1 for NA; then all the bytes |
| LOGICALS | An int32 for each element, since R's may be NA |
| FACTOR | Three values: codes from 1, levels, and whether it is ordered |
| FRAME | Two values: the columns as a STRUCT, and the names of the rows or NOTHING |
| LABELLED | Two values: an array, and CELLS with the labels of each dimension. A vector has no dimensions here |
"""

from typing import Any

NOTHING = 0
NUMBERS = dict(enumerate(["f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "b1", "c16", "c8"], start=1))
DOUBLES, INTEGERS = 1, 7
TEXT, CELLS, STRUCT, STRINGS, LOGICALS, FACTOR, FRAME, LABELLED = range(14, 22)

NA_INTEGER = -(2**31)
NA_DOUBLE = (0x7FF00000000007A2).to_bytes(8, "little")


class Cells(list[Any]):
    """A cell array, struct array or list that a plain list would not give back: `{1, 2}` is not `[1, 2]`."""

    shape: tuple[int, ...] | None = None  # unless it is a row; with more dimensions than one, the lists are nested
    is_struct = False


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex) and not isinstance(value, bool)


def vector_type(items: list[Any], *, for_r: bool) -> type | None:
    """The type of the vector that a plain list becomes: float, bool, str, or dict for a struct array. Else None."""
    known = [item for item in items if item is not None] if for_r else items
    if items and not known:
        return bool
    if all(map(is_number, known)):
        return float
    if for_r:
        return next((kind for kind in (bool, str) if all(isinstance(item, kind) for item in known)), None)
    if all(isinstance(item, dict) and item.keys() == items[0].keys() for item in items):
        return dict
    return bool if all(isinstance(item, bool) for item in items) else None
