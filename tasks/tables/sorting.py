"""Ordering rows, through temporary files if they do not fit in memory."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from sweepery.tasks.tables.columns import Array, Column, dense
from sweepery.tasks.tables.comparable import Units, check_order, refuse_preview
from sweepery.tasks.tables.previews import Previews
from sweepery.tasks.tables.rows import Role, Rows, join_rows
from sweepery.tasks.tables.spool import Kept, Spool
from sweepery.tasks.tables.weights import row_weights

Order = list[tuple[str, bool]]  # names, and whether each descends

SORTED_BYTES = 32 * 2**20  # of rows that are put in order at once
_SAMPLES_A_BIN = 64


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


def _places(columns: Iterable[tuple[Column, bool]]) -> Array:
    keys = [key for column, descending in columns for key in _sort_key(column, descending)]
    return np.lexsort(keys[::-1])


def sort_rows(rows: Rows, order: Order, most: int | None = None) -> Rows:
    return rows.take(_places((rows[name].unwrapped, descending) for name, descending in order)[:most])


def sortable(rows: Rows, order: Order) -> Rows:
    for name, _ in order:
        check_order(rows[name], rows.roles.get(name), f"--sort names {name!r}")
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


class _Bins:
    """Consecutive parts of the order, of about SORTED_BYTES each. `note` all the rows before anything else."""

    _ROW = "\0"  # among the keys, each row's place in the table: so a bin can end among rows that are otherwise equal

    def __init__(self, order: Order) -> None:
        self._order, self._units = order, Units()
        self._previews: dict[str, Previews] = {}  # of the keys that may have any
        self._roles: dict[str, Role] = {}
        self._chance = np.random.default_rng(0)  # a regular sample could fall into step with a grid
        self._sample: list[Rows] = []
        self._weights: list[Array] = []  # that the sampled rows stand for

    def note(self, rows: Rows, start: int) -> None:
        for name, _ in self._order:
            self._units.note(name, rows[name])
            if rows[name].preview is not None:
                self._previews[name], self._roles[name] = Previews(), rows.roles[name]
        weights, step = row_weights(rows), SORTED_BYTES / _SAMPLES_A_BIN
        drawn = np.flatnonzero(step * self._chance.random(rows.length) < weights)
        self._sample.append(self._numbered(rows, start).take(drawn))
        self._weights.append(np.maximum(weights[drawn], step))

    def of(self, rows: Rows, start: int) -> Array:
        """The number of each row's bin."""
        bounds, keys = self._bounds, self._units.unwrap(self._numbered(rows, start))
        for name, previews in self._previews.items():
            if self._units.of(name) is None:
                previews.note(keys[name].tolist())
        places = self._places(join_rows([bounds, keys]), numbered=True)
        numbers = np.empty(len(places), np.int64)
        numbers[places] = np.cumsum(places < bounds.length)
        return numbers[bounds.length :]

    def check(self) -> None:
        """Once all rows have their bins, raise InputError if they cannot be sorted."""
        for name, previews in self._previews.items():
            example = previews.out_of_order(are_parameters=self._roles[name] is Role.PARAMETER)
            refuse_preview(example, f"--sort names {name!r}")

    def sort(self, rows: Rows) -> Rows:
        return rows.take(self._places(self._units.unwrap(rows), numbered=False))

    @cached_property
    def _bounds(self) -> Rows:
        """The keys of the first row of each bin but the first."""
        sample = join_rows([self._units.unwrap(rows) for rows in self._sample])
        places = self._places(sample, numbered=True)
        filled = np.cumsum(np.concatenate(self._weights)[places]) // SORTED_BYTES
        return sample.take(places[np.diff(filled, prepend=0) > 0])

    def _numbered(self, rows: Rows, start: int) -> Rows:
        keys = {name: rows[name] for name, _ in self._order}
        return Rows(rows.length, keys | {self._ROW: dense(np.arange(start, start + rows.length))}, {})

    def _places(self, rows: Rows, *, numbered: bool) -> Array:
        order = [*self._order, (self._ROW, False)] if numbered else self._order
        return _places((rows[name], descending) for name, descending in order)


def _through_files(parts: Iterable[Rows], order: Order, window: slice, scratch: Path | None) -> Iterator[Rows]:
    """Deal the rows out to bins, and then order each bin."""
    spool, bins, kept, length = Spool(scratch), _Bins(order), list[tuple[int, Kept]](), 0
    for rows in parts:
        kept.append((length, spool.put(rows)))
        bins.note(rows, length)
        length += rows.length

    dealt, pieces, counts = Spool(scratch), defaultdict[int, list[Kept]](list), Counter[int]()
    for start, each in kept:
        numbers = bins.of(rows := spool.get(each), start)
        for number in np.unique(numbers).tolist():
            piece = rows.take(np.flatnonzero(numbers == number))
            pieces[number].append(dealt.put(piece))
            counts[number] += piece.length
    bins.check()
    yield rows.take(np.zeros(0, np.int64))  # for its columns, should no row be chosen
    del spool, kept

    chosen, first = range(length)[window], 0
    for number in sorted(pieces):
        own = slice(max(chosen.start - first, 0), min(chosen.stop - first, counts[number]))
        if own.start < own.stop:
            yield bins.sort(join_rows([dealt.get(each) for each in pieces.pop(number)])).take(own)
        first += counts[number]
