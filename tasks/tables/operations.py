"""Comparisons, arithmetic and functions of plain columns. A constant is a column of one cell.

NumPy does what it can do exactly; the rest is done cell by cell, with Python's numbers.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Array, Column, column_of, dense
from sweepery.tasks.tables.kinds import EXACT

Operator = Callable[[Any, Any], Any]

_NUMBERS = (int, float, bool)
_MOST_BITS = 4096  # an integer beyond this becomes infinite, so that no expression can exhaust the machine


def families(column: Column) -> set[str]:
    """Which of numbers, text and lists the column holds."""
    if not column.boxed:
        return set() if column.missing.all() else {"numbers"}
    return {_family(kind) for kind in set(map(type, column.data)) - {type(None)}}


def _family(kind: type) -> str:
    if kind in _NUMBERS:
        return "numbers"
    if kind in cells.TEXTS:
        return "text"
    return "lists" if kind in cells.SEQUENCES else "objects"


def cellwise(function: Callable[..., Any], *columns: Column) -> Column:
    varying = [column for column in columns if len(column) != 1] or [columns[0]]
    if len(varying) > 1 and any(column.codes is not None for column in varying):
        return cellwise(function, *(column.flat() for column in columns))
    count = len(varying[0].data)
    lists = [column.entries() if column in varying else column.tolist() * count for column in columns]
    result = column_of(list(map(function, *lists)))
    return Column(result.data, result.missing, varying[0].codes)


def truth(column: Column) -> Array:
    if column.boxed:
        flags = [len(cell) > 0 if isinstance(cell, np.ndarray) else bool(cell) for cell in column.data]
        return column.spread(np.array(flags, bool))
    return column.spread(column.data.astype(bool) & ~column.missing)


def as_float(cell: Any) -> float | None:
    if type(cell) not in _NUMBERS:
        return None
    try:
        return float(cell)
    except OverflowError:
        return math.inf if cell > 0 else -math.inf


def floats(column: Column) -> Column:
    """The column's numbers, flat; any other cell is missing."""
    flat = (cellwise(as_float, column) if column.boxed else column).flat()
    return Column(np.where(flat.missing, 0, flat.data).astype(np.float64), flat.missing)


def _magnitude(column: Column) -> int:
    """Of its largest integer."""
    if column.data.dtype != np.int64:
        return 1
    return max(-int(column.data.min(initial=0)), int(column.data.max(initial=0)))


def compare(test: Operator, left: Column, right: Column) -> Array:
    """None equals only None, NaN equals NaN, and neither is less or greater than anything."""
    if test is operator.ne:
        return ~compare(operator.eq, left, right)
    alike = left.data.dtype == right.data.dtype
    if left.boxed or right.boxed or not (alike or max(_magnitude(left), _magnitude(right)) <= EXACT):
        return truth(cellwise(_equal if test is operator.eq else lambda a, b: _ordered(test, a, b), left, right))
    a, b = left.flat(), right.flat()
    result: Array = test(a.data, b.data) & ~a.missing & ~b.missing
    if test is operator.eq:
        result |= (a.missing & b.missing) | ((a.data != a.data) & (b.data != b.data))
    return result


def _equal(a: Any, b: Any) -> bool:
    if type(a) in cells.SCALARS and type(b) in cells.SCALARS:
        return bool(a == b or (a != a and b != b))
    return _family(type(a)) == _family(type(b)) and cells.identity(a) == cells.identity(b)


def _ordered(test: Operator, a: Any, b: Any) -> bool:
    if (type(a) in _NUMBERS and type(b) in _NUMBERS) or (type(a) is str and type(b) is str):
        return bool(test(a, b))
    both_lists = isinstance(a, cells.SEQUENCES) and isinstance(b, cells.SEQUENCES)
    return both_lists and test(cells.identity(a), cells.identity(b))


def contains(item: Any, whole: Any) -> bool:
    if isinstance(whole, str | dict):
        return isinstance(item, str) and item in whole
    return isinstance(whole, cells.SEQUENCES) and any(_equal(item, cells.plain(each)) for each in whole)


def calculate(operation: Operator, left: Column, right: Column) -> Column:
    """Missing where either side is no number. Dividing by zero gives inf or NaN."""
    if not (left.boxed or right.boxed):
        a, b = left.flat(), right.flat()
        missing = a.missing | b.missing
        sizes = _magnitude(a), _magnitude(b)
        whole = "f" not in (a.data.dtype.kind, b.data.dtype.kind)
        with np.errstate(all="ignore"):
            if not whole or (operation is operator.truediv and max(sizes) <= EXACT):
                return dense(operation(a.data.astype(float), b.data.astype(float)), missing)
            divides = operation in (operator.floordiv, operator.mod)
            fits = (sizes[0] + 1) * (sizes[1] + 1) < 2**63 and operation not in (operator.pow, operator.truediv)
            if fits and not (divides and (b.data[~b.missing] == 0).any()):
                return dense(operation(a.data.astype(np.int64), b.data.astype(np.int64)), missing)
    return cellwise(lambda x, y: _calculate(operation, x, y), left, right)


def _calculate(operation: Operator, a: Any, b: Any) -> Any:
    if type(a) not in _NUMBERS or type(b) not in _NUMBERS:
        return None
    if float not in (type(a), type(b)):
        bits = (a.bit_length() - 1) * b if operation is operator.pow else 0
        if operation is operator.mul:
            bits = a.bit_length() + b.bit_length()
        if bits <= _MOST_BITS and not (operation is operator.pow and b.bit_length() > 64):
            try:
                return operation(a, b)
            except ArithmeticError:
                pass
    with np.errstate(all="ignore"):
        return float(operation(np.float64(as_float(a)), np.float64(as_float(b))))


def _of_floats(function: Callable[[Array], Array]) -> Callable[[Column], Column]:
    def apply(column: Column) -> Column:
        numbers = floats(column)
        with np.errstate(all="ignore"):
            return dense(function(numbers.data), numbers.missing)

    return apply


def _of_cells(function: Callable[..., Any], *types: type) -> Callable[..., Column]:
    def guarded(*arguments: Any) -> Any:
        return function(*arguments) if all(type(argument) in types for argument in arguments) else None

    return lambda *columns: cellwise(guarded, *columns)


def _rounding(function: Callable[[float], int]) -> Callable[..., Column]:
    return _of_cells(lambda x: function(x) if type(x) is not float or math.isfinite(x) else x, *_NUMBERS)


def _round(number: Any, digits: Any = 0) -> Any:
    try:
        return round(number, digits) if type(digits) is int and abs(digits) < 400 else None
    except OverflowError:
        return math.copysign(math.inf, number)


def _extreme(function: Callable[[list[Any]], Any]) -> Callable[..., Column]:
    def pick(*arguments: Any) -> Any:
        items = arguments[0] if len(arguments) == 1 else arguments
        items = items.ravel().tolist() if isinstance(items, np.ndarray) else items
        if not isinstance(items, list | tuple) or not items or any(type(item) not in _NUMBERS for item in items):
            return None
        return math.nan if any(item != item for item in items) else function(list(items))

    return lambda *columns: cellwise(pick, *columns)


def _absolute(column: Column) -> Column:
    return _of_floats(np.abs)(column) if column.data.dtype == float else _of_cells(abs, *_NUMBERS)(column)


def element(whole: Any, key: Any) -> Any:
    if isinstance(whole, dict):
        return whole.get(cells.text(key))
    if isinstance(whole, (str, *cells.SEQUENCES)) and type(key) is int and -len(whole) <= key < len(whole):
        return cells.plain(whole[key])
    return None


_NUMERIC, _TEXTUAL = frozenset({"numbers"}), frozenset({"text"})


class Function(NamedTuple):
    apply: Callable[..., Column]
    least: int  # arguments
    most: int
    takes: frozenset[str]  # families of cells


FUNCTIONS = {
    "abs": Function(_absolute, 1, 1, _NUMERIC),
    "round": Function(_of_cells(_round, *_NUMBERS), 1, 2, _NUMERIC),
    "floor": Function(_rounding(math.floor), 1, 1, _NUMERIC),
    "ceil": Function(_rounding(math.ceil), 1, 1, _NUMERIC),
    "min": Function(_extreme(min), 1, 16, _NUMERIC | {"lists"}),
    "max": Function(_extreme(max), 1, 16, _NUMERIC | {"lists"}),
    "len": Function(_of_cells(len, *cells.TEXTS, bytes, dict, *cells.SEQUENCES), 1, 1, _TEXTUAL | {"lists", "objects"}),
    "lower": Function(_of_cells(str.lower, *cells.TEXTS), 1, 1, _TEXTUAL),
    "startswith": Function(_of_cells(str.startswith, *cells.TEXTS), 2, 2, _TEXTUAL),
    "endswith": Function(_of_cells(str.endswith, *cells.TEXTS), 2, 2, _TEXTUAL),
} | {
    name: Function(_of_floats(getattr(np, name)), 1, 1, _NUMERIC)
    for name in ("sqrt", "exp", "log", "log2", "log10", "isnan", "isinf", "isfinite")
}
