"""A column of cells in NumPy arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweepery.tasks.base.outcomes import Labels
from sweepery.tasks.codec import File
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.kinds import Kind, kind_of, kind_of_array

Array = NDArray[Any]

_FLOATS = frozenset({float, np.float16, np.float32, np.float64})
_INTEGERS = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
_BOOLEANS = frozenset({bool, np.bool_})
_WRAPPED = (_FLOATS | _INTEGERS | _BOOLEANS | {np.str_, File}) - cells.SCALARS


@dataclass(frozen=True, eq=False)
class Column:
    """Row `i` holds `data[i]`, or `data[codes[i]]` if there are codes.

    `data` is bool, int64 or float64 only if every cell is just that; otherwise it holds the objects themselves.
    Where `missing` is set, it holds zero or None.
    """

    data: Array
    missing: Array
    codes: Array | None = None

    def __len__(self) -> int:
        return len(self.data if self.codes is None else self.codes)

    @property
    def boxed(self) -> bool:
        return bool(self.data.dtype == object)

    @cached_property
    def kind(self) -> Kind:
        """Of a plain column."""
        return kind_of(self.data.tolist()) if self.boxed else kind_of_array(self.data[~self.missing])

    @cached_property
    def unit(self) -> str | None:
        """Of a plain column whose cells are all single numbers: their one unit, empty if they have none. Else None."""
        if not self.boxed:
            return ""
        units = set()
        for cell in self.data[~self.missing]:
            if type(cell) is cells.Quantity:
                units.add(cell.unit)
            elif type(cell) in (bool, int, float) or (type(cell) is np.ndarray and cell.size == 1):
                units.add("")
            else:
                return None
        return units.pop() if len(units) == 1 else None

    @property
    def array_shapes(self) -> set[tuple[int, ...]]:
        """Of the arrays in a plain column that have a dimension."""
        return {cell.shape for cell in self.data if type(cell) is np.ndarray and cell.ndim} if self.boxed else set()

    @cached_property
    def _numbers(self) -> "Column | None":
        if not self.boxed or self.unit is None or {np.ndarray, cells.Quantity}.isdisjoint(map(type, self.data)):
            return None
        numbers = column_of([c.item() if type(c) is np.ndarray else getattr(c, "number", c) for c in self.data])
        return Column(numbers.data, numbers.missing, self.codes)

    @property
    def unwrapped(self) -> "Column":
        """A plain column as bare numbers if it has a `unit`, and otherwise as it is."""
        return self if self._numbers is None else self._numbers

    @cached_property
    def preview(self) -> cells.Preview | None:
        """The first preview of an object in a plain column."""
        return cells.preview_in(self.data.tolist()) if self.boxed else None

    def spread(self, array: Array) -> Array:
        """An array in step with `data`, put in step with the rows."""
        return array if self.codes is None else array[self.codes]

    def flat(self) -> "Column":
        return self if self.codes is None else Column(self.data[self.codes], self.missing[self.codes])

    def absent(self) -> Array:
        return self.spread(self.missing)

    def entries(self) -> list[Any]:
        """`data` as Python objects, with None where it is missing."""
        if self.boxed or not self.missing.any():
            return list(self.data.tolist())
        boxed = self.data.astype(object)
        boxed[self.missing] = None
        return list(boxed.tolist())

    def tolist(self) -> list[Any]:
        return self.flat().entries()

    def each(self, function: Callable[[Any], Any]) -> list[Any]:
        """`function` of every cell, called once for each label."""
        results = list(map(function, self.entries()))
        return results if self.codes is None else objects(results)[self.codes].tolist()

    def take(self, rows: Array | slice) -> "Column":
        if self.codes is None:
            return Column(self.data[rows], self.missing[rows])
        codes = self.codes[rows]
        if len(codes) < len(self.data):
            return Column(self.data[codes], self.missing[codes])
        return Column(self.data, self.missing, codes)

    def scatter(self, rows: Array, length: int) -> "Column":
        """A longer column with these cells at `rows`, and the rest missing."""
        flat = self.flat()
        data = np.full(length, None if self.boxed else 0, self.data.dtype)
        missing = np.ones(length, bool)
        data[rows], missing[rows] = flat.data, flat.missing
        return Column(data, missing)

    def plain(self) -> "Column":
        if not self.boxed or cells.SCALARS.issuperset(map(type, self.data)):
            return self
        shown = column_of([cells.plain(cell) for cell in self.data])
        return Column(shown.data, shown.missing, self.codes)

    def ranks(self, *, typed: bool = False) -> tuple[Array, list[Any]]:
        """Each row's place among the distinct cells of a plain column, and those in order: NaN, then None, last."""
        if self.boxed:
            entries = self.entries()
            keys: list[Any] = [cells.identity(cell, typed=typed) for cell in entries]
            by_key = dict(zip(keys, entries, strict=True))
            places = {key: place for place, key in enumerate(sorted(by_key))}
            ranks = np.array([places[key] for key in keys], np.int64)
            distinct = [by_key[key] for key in places]
        else:
            unique, inverse = np.unique(self.data[~self.missing], return_inverse=True)
            ranks = np.full(len(self.data), len(unique), np.int64)
            ranks[~self.missing] = inverse
            distinct = unique.tolist()
            if self.missing.any():
                distinct.append(None)
        if self.codes is None:
            return ranks, distinct
        used, ranks = _in_use(ranks[self.codes], len(distinct))
        return ranks, [distinct[place] for place in used.tolist()]


def objects(items: Sequence[Any]) -> Array:
    """A one-dimensional array of the items, even if they are sequences."""
    return np.fromiter(items, object, len(items))


def nothing(length: int) -> Column:
    return Column(objects([None]), np.ones(1, bool), np.zeros(length, np.uint8))


def dense(data: Array, missing: Array | None = None) -> Column:
    if missing is None:
        return Column(data, np.zeros(len(data), bool))
    return Column(np.where(missing, data.dtype.type(0), data), missing)


def column_of(items: list[Any], types: set[type] | None = None) -> Column:
    types = set(map(type, items)) if types is None else types
    if type(None) in types:
        present = [row for row, item in enumerate(items) if item is not None]
        filled = column_of([items[row] for row in present], types - {type(None)})
        return filled.scatter(np.array(present, np.int64), len(items))
    if types:
        if types <= _FLOATS:
            return dense(np.fromiter(items, np.float64, len(items)))
        if types <= _BOOLEANS:
            return dense(np.fromiter(items, bool, len(items)))
        if types <= _INTEGERS:
            try:
                return dense(np.fromiter(items if types == {int} else map(int, items), np.int64, len(items)))
            except OverflowError:
                pass
    if types & _WRAPPED:
        items = [cells.plain(item) if type(item) in _WRAPPED else item for item in items]
    return dense(objects(items))


def column_of_labels(labels: Labels) -> Column:
    """Only the labels in use count, so that a view is typed by its own points."""
    values = labels.values
    used, codes = _in_use(np.asarray(labels.codes), len(values))
    if not isinstance(values, np.ndarray):
        column = column_of([values[place] for place in used.tolist()])
    elif values.ndim == 1 and values.dtype in (np.int64, np.float64):
        column = dense(values[used])
    else:
        column = column_of(list(values[used]))
    return Column(column.data, column.missing, codes)


def _in_use(codes: Array, count: int) -> tuple[Array, Array]:
    """The codes that occur, and `codes` renumbered to match."""
    if count > 4 * len(codes):
        return np.unique(codes, return_inverse=True)
    occurs = np.zeros(count, bool)
    occurs[codes] = True
    used = np.flatnonzero(occurs)
    return used, codes if len(used) == count else (np.cumsum(occurs) - 1)[codes]


def concatenate(parts: Sequence[Column]) -> Column:
    if len(parts) == 1:
        return parts[0]
    dtypes = {part.data.dtype for part in parts if not part.missing.all()}
    dtype = dtypes.pop() if len(dtypes) == 1 else np.dtype(object)
    coded = dtype.kind == "O" and any(part.codes is not None for part in parts)
    if not coded:
        parts = [part.flat() for part in parts]
    data = np.concatenate([_as(part, dtype) for part in parts])
    missing = np.concatenate([part.missing for part in parts])
    if not coded:
        return Column(data, missing)
    codes, start, offset = np.empty(sum(map(len, parts)), np.int64), 0, 0
    for part in parts:
        own = np.arange(len(part)) if part.codes is None else part.codes
        np.add(own, offset, out=codes[start : start + len(part)], dtype=np.int64, casting="unsafe")
        start, offset = start + len(part), offset + len(part.data)
    return Column(data, missing, codes)


def _as(part: Column, dtype: np.dtype[Any]) -> Array:
    if part.data.dtype == dtype:
        return part.data
    return objects(part.entries()) if dtype.kind == "O" else np.zeros(len(part.data), dtype)


def combine(ranks: Sequence[Array], length: int) -> tuple[Array, Array]:
    """Numbers the distinct combinations of several rankings, in order. Gives each one's first row, and each row's."""
    combined, size = np.zeros(length, np.int64), 1
    for rank in ranks:
        count = int(rank.max(initial=0)) + 1
        if size * count >= 2**62:
            combined, size = np.unique(combined, return_inverse=True)[1], length
        combined, size = combined * count + rank, size * count
    _, first, inverse = np.unique(combined, return_index=True, return_inverse=True)
    return first, inverse
