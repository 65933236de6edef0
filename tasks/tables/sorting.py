"""Ordering rows. Only the columns to sort by need fit in memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from sweepery.tasks.tables.columns import Array, Column
from sweepery.tasks.tables.comparable import comparable
from sweepery.tasks.tables.rows import Rows, join_rows
from sweepery.tasks.tables.spool import Kept, Spool
from sweepery.tasks.tables.weights import row_weights

Order = list[tuple[str, bool]]  # names, and whether each descends

SORTED_BYTES = 32 * 2**20  # of rows that are put in order at once


def _sort_key(column: Column, descending: bool) -> list[Array]:
    """Most significant first. NaN and then missing cells come last in either direction."""
    if not column.boxed:
        flat = column.flat()
        nan = flat.data != flat.data
        data = np.where(nan, flat.data.dtype.type(0), flat.data)
        return [
            nan + 2 * flat.missing.astype(np.uint8),
            (-data if data.dtype == float else ~data) if descending else data,
        ]
    ranks, distinct = column.ranks()
    ordinary = sum(cell is not None and not (type(cell) is float and cell != cell) for cell in distinct)
    return [np.where(ranks < ordinary, -ranks, ranks + 1) if descending else ranks]


def _places(rows: Rows, order: Order) -> Array:
    keys = [key for name, descending in order for key in _sort_key(rows[name].unwrapped, descending)]
    return np.lexsort(keys[::-1])


def sort_rows(rows: Rows, order: Order, most: int | None = None) -> Rows:
    return rows.take(_places(rows, order)[:most])


def sortable(rows: Rows, order: Order) -> Rows:
    for name, _ in order:
        comparable(rows[name], f"--sort names {name!r}")
    return rows


def in_sorted_parts(parts: Iterable[Rows], order: Order, window: slice, scratch: Path | None) -> Iterator[Rows]:
    """The rows that have these places in the order."""
    held: list[Rows] = []
    parts, most, weight = iter(parts), window.stop, 0
    for rows in parts:
        held.append(rows)
        weight += int(row_weights(rows).sum())
        if most is not None and sum(part.length for part in held) > 2 * most:
            held = [sort_rows(sortable(join_rows(held), order), order, most)]
            weight = int(row_weights(held[0]).sum())
        if weight > SORTED_BYTES:
            yield from _through_files(_drained(held, parts), order, window, scratch)
            return
    yield sort_rows(sortable(join_rows(held), order), order, most).take(window)


def _drained(held: list[Rows], rest: Iterator[Rows]) -> Iterator[Rows]:
    while held:
        yield held.pop(0)
    yield from rest


def _through_files(parts: Iterable[Rows], order: Order, window: slice, scratch: Path | None) -> Iterator[Rows]:
    """Sort the keys alone, deal the rows out to the bins that their places lie in, and then order each bin."""
    spool, kept, keys, weights = Spool(scratch), [], [], []
    for rows in parts:
        kept.append(spool.put(rows))
        keys.append(rows.only([name for name, _ in order]))
        weights.append(row_weights(rows))
    starts = np.cumsum([0, *map(len, weights)])
    chosen = _places(sortable(join_rows(keys), order), order)[window]
    del keys
    bin_of = np.full(starts[-1], -1, np.int32)
    bin_of[chosen] = np.cumsum(np.concatenate(weights)[chosen]) // SORTED_BYTES
    del weights

    dealt, bins = Spool(scratch), dict[int, list[Kept]]()
    for start, each in zip(starts.tolist(), kept, strict=False):
        rows = spool.get(each)
        own = bin_of[start : start + rows.length]
        for number in np.unique(own[own >= 0]).tolist():
            bins.setdefault(number, []).append(dealt.put(rows.take(np.flatnonzero(own == number))))
    yield rows.take(np.zeros(0, np.int64))  # for its columns, should no row be chosen
    del spool, kept
    first = 0
    for number in sorted(bins):
        rows = join_rows([dealt.get(each) for each in bins.pop(number)])
        yield rows.take(np.argsort(np.argsort(chosen[first : first + rows.length])))
        first += rows.length
