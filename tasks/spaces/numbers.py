"""Searches in long numeric columns, vectorised and a step at a time."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweepery.tasks.spaces import indexes
from sweepery.tasks.spaces.columns import STEP, Column, Key, Kind, Steps, bits
from sweepery.tasks.spaces.indexes import Indexes, Ints


def of_kind(keys: Sequence[Key], kind: Kind) -> tuple[Ints, NDArray[Any]]:
    """Which keys are those of numbers of this kind, and the numbers."""
    if kind == "q":
        rows = [row for row, key in enumerate(keys) if type(key) is int]
        return np.array(rows, np.int64), np.array([keys[row] for row in rows], np.int64)
    floats = {row: key for row, key in enumerate(keys) if type(key) is bytes and len(key) == 8}
    return np.array(list(floats), np.int64), np.frombuffer(b"".join(floats.values()), "<d")


def rising(numbers: NDArray[Any]) -> bool:
    return bool((numbers[1:] > numbers[:-1]).all())


def first_repeat(numbers: NDArray[Any]) -> tuple[int, int] | None:
    """Two rows that hold the same number."""
    if rising(numbers) or rising(numbers[::-1]):
        return None
    ordered = np.sort(bits(numbers))
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return None
    rows = np.flatnonzero(bits(numbers) == repeated[0])
    return int(rows[0]), int(rows[1])


class Finder:
    """Finds numbers of one kind in a column."""

    def __init__(self, column: Column, kind: Kind) -> None:
        self._column = column
        self._kind = kind

    @cached_property
    def _table(self) -> "tuple[NDArray[Any], range | Ints]":
        """What to search, sorted, and the row of each entry. A column that is in order is searched as it is."""
        if self._column.kind:
            rows, numbers = None, self._column.numbers(0, self._column.size)
            for way in (1, -1):
                if rising(numbers[::way]):
                    return numbers[::way], range(len(numbers))[::way]
        else:
            rows, numbers = of_kind(self._column.keys, self._kind)
        order = np.argsort(bits(numbers))
        return bits(numbers)[order], order if rows is None else rows[order]

    def rows(self, wanted: NDArray[Any]) -> Ints:
        """The row of each number, or -1."""
        if isinstance(self._column, Steps):
            return indexes.locate(self._column.steps, wanted)
        table, rows = self._table
        if not len(table):
            return np.full(len(wanted), -1, np.int64)
        at = np.minimum(np.searchsorted(table, wanted if isinstance(rows, range) else bits(wanted)), len(table) - 1)
        found = indexes.pick(rows, at) if isinstance(rows, range) else rows[at]
        return np.where(bits(table[at]) == bits(wanted), found, -1)

    def pairs(self, other: Column) -> tuple[Indexes, Indexes]:
        """The rows here and the rows of `other`, a numeric column, that hold the same numbers."""
        here: list[Indexes] = []
        there: list[Indexes] = []
        guess = 0  # a sweep that is run again mostly has the same numbers in the same order
        for start in range(0, other.size, STEP):
            wanted = other.numbers(start, min(start + STEP, other.size))
            stop = guess + len(wanted)
            fits = self._column.kind and stop <= self._column.size
            if fits and np.array_equal(bits(self._column.numbers(guess, stop)), bits(wanted)):
                here.append(range(guess, stop))
                there.append(range(start, start + len(wanted)))
            else:
                rows = self.rows(wanted)
                found = np.flatnonzero(rows >= 0)
                here.append(indexes.from_numpy(rows[found]))
                there.append(indexes.from_numpy(found + start))
            guess = here[-1][-1] + 1 if here[-1] else guess
        return indexes.joined(here), indexes.joined(there)
