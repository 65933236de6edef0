"""Stored columns read at many positions at once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweepery.tasks.base.outcomes import Labels
from sweepery.tasks.layout import seeds
from sweepery.tasks.layout.pieces import Paged, cell_key
from sweepery.tasks.spaces import indexes
from sweepery.tasks.spaces.boxes import Box
from sweepery.tasks.spaces.columns import Column, Key, Steps, bits
from sweepery.tasks.spaces.indexes import Ints


class Picked(NamedTuple):
    """The cells of a column that some points use, and which of them each point has."""

    cells: list[Any] | NDArray[Any]
    codes: Ints


def pick(box: Box[Column], names: Sequence[str], offsets: Ints) -> dict[str, Picked]:
    used: dict[int, tuple[Ints, Ints]] = {}
    picked = {}
    for name in names:
        column, stride = box.column(name)
        if (at := box.factor_of[name]) not in used:
            used[at] = _used(offsets, stride, column.size)
        rows, codes = used[at]
        assert isinstance(column, Steps | Paged)
        picked[name] = Picked(
            indexes.pick(column.steps, rows) if isinstance(column, Steps) else column.pick(rows), codes
        )
    return picked


def _used(offsets: Ints, stride: int, size: int) -> tuple[Ints, Ints]:
    if size == 1:
        return np.zeros(1, np.int64), np.zeros(len(offsets), np.int64)
    rows = offsets // stride % size
    low = rows.min()
    if rows.max() - low > 8 * len(rows):
        distinct, codes = np.unique(rows, return_inverse=True)
        return distinct, codes
    rows -= low
    present = np.bincount(rows) > 0
    return np.flatnonzero(present) + low, rows if present.all() else (present.cumsum() - 1)[rows]


def labels(parts: "Sequence[tuple[Ints | slice, Picked]]", size: int, value: Callable[[Any], Any]) -> Labels:
    """One column from several segments' parts, each with the rows that it fills. No value is listed twice."""
    arrays = [part.cells for _, part in parts if isinstance(part.cells, np.ndarray)]
    values: list[Any] | NDArray[Any]
    if arrays and len(arrays) == len(parts) and len({array.dtype.kind for array in arrays}) == 1:
        values = np.concatenate(arrays)
        if (values[1:] > values[:-1]).all():
            merged = np.arange(len(values))
        else:
            _, first, merged = np.unique(bits(values), return_index=True, return_inverse=True)
            order = np.argsort(first)  # back to the order of the axis
            values, merged = values[first[order]], np.argsort(order)[merged]
    else:
        cells = [c for _, part in parts for c in (part.cells if isinstance(part.cells, list) else part.cells.tolist())]
        code_of: dict[Key, int] = {}
        values, found = [], []
        for cell in cells:
            found.append(code_of.setdefault(cell_key(cell), len(code_of)))
            if found[-1] == len(values):
                values.append(value(cell))
        merged = np.array(found, np.int64)
    codes, at = np.empty(size, np.int64), 0
    for rows, part in parts:
        codes[rows] = merged[at : (at := at + len(part.cells))][part.codes]
    return Labels(values, codes)


def seed_terms(name: str, picked: Picked, neutral: int | None) -> NDArray[np.uint64]:
    if isinstance(picked.cells, list):
        terms = np.array([seeds.term(name, cell_key(cell), neutral) for cell in picked.cells], np.uint64)
    else:
        terms = seeds.number_terms(name, picked.cells, neutral)
    return terms[picked.codes]
