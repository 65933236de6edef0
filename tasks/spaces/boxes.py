"""Boxes: products of factors, where a factor is one axis or several that vary together."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Generic, TypeVar

from sweepery.tasks.spaces import indexes
from sweepery.tasks.spaces.columns import Column, Given, Key
from sweepery.tasks.spaces.indexes import SHORT, Indexes

C = TypeVar("C", bound=Column, covariant=True)

_BLOCK = 1024


class Factor(Generic[C]):
    """Columns of one length, read row by row."""

    def __init__(self, columns: Mapping[str, C]) -> None:
        self.columns = columns
        self.size = next(iter(columns.values())).size

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    @cached_property
    def row_of(self) -> dict[Any, int]:
        """The first row that has each key, as `row_keys` spells it."""
        keys = self.row_keys({name: column.keys for name, column in self.columns.items()})
        return dict(zip(reversed(keys), range(self.size - 1, -1, -1), strict=True))

    def row_keys(self, keys: Mapping[str, Sequence[Key]]) -> Sequence[Any]:
        if len(self.names) == 1:
            return keys[self.names[0]]
        return list(zip(*(keys[name] for name in self.names), strict=True))


class Box(Generic[C]):
    """Every combination of one row from each factor, the last factor varying fastest."""

    def __init__(self, factors: Iterable[Factor[C]]) -> None:
        self.factors = tuple(factors)
        self.sizes = [factor.size for factor in self.factors]
        self.size = math.prod(self.sizes)
        self.strides = [math.prod(self.sizes[at + 1 :]) for at in range(len(self.sizes))]
        self.factor_of = {name: at for at, factor in enumerate(self.factors) for name in factor.columns}

    def column(self, name: str) -> tuple[C, int]:
        """A parameter's column and stride: position `p` has row `p // stride % column.size`."""
        at = self.factor_of[name]
        return self.factors[at].columns[name], self.strides[at]

    def blocks(self, names: Sequence[str], start: int, stop: int) -> Iterator[list[dict[str, Any]]]:
        """The points at these positions, a dict for each. Filling a column at a time is what makes it quick."""
        columns = [(name, *self.column(name)) for name in names]
        for low in range(start, stop, _BLOCK):
            high = min(low + _BLOCK, stop)
            shared, varying = dict.fromkeys(names), []
            for name, column, stride in columns:
                if column.size == 1 or low // stride == (high - 1) // stride:
                    row = low // stride % column.size
                    shared[name] = column.values(row, row + 1)[0]
                else:
                    varying.append((name, _spread(column, stride, low, high)))
            block = list(map(dict.copy, repeat(shared, high - low)))
            for name, values in varying:
                for point, value in zip(block, values, strict=False):
                    point[name] = value
            yield block

    def part(self, positions: Iterable[int], factors: Iterable[int]) -> list[int]:
        """What these factors contribute to each position."""
        positions, parts = list(positions), None
        for at in factors:
            stride, size = self.strides[at], self.sizes[at]
            own = [position // stride % size * stride for position in positions]
            parts = own if parts is None else list(map(int.__add__, parts, own))
        return [0] * len(positions) if parts is None else parts


def _spread(column: Column, stride: int, low: int, high: int) -> Iterable[Any]:
    """A column's value at each position from `low`, at least up to `high`."""
    count = (high - 1) // stride - low // stride + 1
    first = low // stride % column.size
    values = column.values(first, min(first + count, column.size))
    if (missing := count - len(values)) > 0:
        values += column.values(0, min(missing, column.size)) * -(-missing // column.size)
    if stride == 1:
        return values
    return chain.from_iterable(map(repeat, values, chain([stride - low % stride], repeat(stride))))


def merged(box: Box[Given], factors: Sequence[int], positions: Indexes) -> Factor[Given]:
    """One factor in place of several, with a row for each position. The other factors contribute 0 to the positions."""
    columns: dict[str, Given] = {}
    for at in factors:
        factor, stride = box.factors[at], box.strides[at]
        if len(factors) == 1:
            rows = indexes.scaled(positions, 1, stride)
            if rows == range(factor.size):
                return factor
        elif len(positions) > SHORT:
            rows = indexes.from_numpy(indexes.to_numpy(positions) // stride % factor.size)
        else:
            rows = indexes.tidy(position // stride % factor.size for position in positions)
        columns |= {name: column.take(rows) for name, column in factor.columns.items()}
    return Factor(columns)


def restricted(box: Box[Given], first: int, last: int, rows: Indexes) -> Box[Given]:
    """The box in the same order, keeping only these rows of the product of its factors `first` to `last`."""
    kept = merged(box, range(first, last + 1), indexes.scaled(rows, box.strides[last]))
    return Box([*box.factors[:first], kept, *box.factors[last + 1 :]])


def sums(parts: Iterable[Iterable[int]]) -> list[int]:
    """Every sum of one number from each part."""
    totals = [0]
    for part in parts:
        totals = [total + item for total in totals for item in part]
    return totals
