"""How much memory rows take, and cutting them into pieces by that."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from sweepery.tasks.tables.columns import Array, Column
from sweepery.tasks.tables.rows import Rows

_SAMPLED = 8


def weigh(rows: Rows) -> int:
    """Bytes, as they are held."""
    weight = 0
    for column in rows.columns.values():
        weight += column.data.nbytes + column.missing.nbytes + (0 if column.codes is None else column.codes.nbytes)
        if column.boxed:
            weight += int(_sizes(column, written=False).sum())
    return weight


def row_weights(rows: Rows) -> Array:
    """The bytes of each row as a table has it: with its labels spelt out, and every number in eight bytes."""
    weights = np.full(rows.length, 8 * len(rows.columns), np.int64)
    for column in rows.columns.values():
        if column.boxed:
            weights += column.spread(_sizes(column, written=True))
    return weights


def pieces(rows: Rows, most_bytes: int) -> Iterator[Rows]:
    """Each of at most that many bytes by `row_weights`, and one row more."""
    weights = row_weights(rows)
    starts = np.flatnonzero(np.diff((np.cumsum(weights) - weights) // most_bytes, prepend=-1)).tolist()
    if len(starts) < 2:
        yield rows
        return
    for start, stop in zip(starts, [*starts[1:], rows.length], strict=True):
        yield rows.take(slice(start, stop))


def _sizes(column: Column, *, written: bool) -> Array:
    def size(cell: Any) -> int:
        if isinstance(cell, np.ndarray):
            return 200 + (8 * cell.size if written else cell.nbytes)
        if not isinstance(cell, dict | list | tuple) or not cell:
            return sys.getsizeof(cell)
        # The items of a list are mostly alike, and the fields of a dict are not.
        sample = list(cell.values()) if isinstance(cell, dict) else cell[:: len(cell) // _SAMPLED + 1]
        return sys.getsizeof(cell) + sum(map(size, sample)) * len(cell) // len(sample)

    is_flat = {np.ndarray, dict, list, tuple}.isdisjoint(map(type, column.data))
    return np.fromiter(map(sys.getsizeof if is_flat else size, column.data), np.int64, len(column.data))
