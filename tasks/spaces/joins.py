"""Listed points as arrays: joining them on shared parameters, grouping them, and making a space of them again."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweepery.tasks.base.outcomes import Labels
from sweepery.tasks.spaces import indexes
from sweepery.tasks.spaces.boxes import Box, Factor
from sweepery.tasks.spaces.columns import (
    Given,
    Inherited,
    Key,
    Listed,
    Steps,
    bits,
    from_array,
    keys_of,
    kind_of,
    listed,
    plain_key,
)
from sweepery.tasks.spaces.limits import check_listed
from sweepery.tasks.spaces.space import Space

Positions = NDArray[np.integer[Any]]


class Coded(NamedTuple):
    """A parameter of listed points: point `n` has the value in row `codes[n]` of the column."""

    column: Given
    codes: Positions


@dataclass(frozen=True)
class Listing:
    columns: dict[str, Coded]
    size: int

    @staticmethod
    def of_labels(columns: Mapping[str, Labels], size: int, stored_keys: Callable[[str], Sequence[Key]]) -> "Listing":
        """`stored_keys` gives those of a parameter's values."""
        coded = {
            name: Coded(_given(name, each.values, stored_keys), each.codes.astype(np.int32))
            for name, each in columns.items()
        }
        return Listing(coded, size)

    @staticmethod
    def of_space(space: Space, names: Iterable[str]) -> "Listing":
        return Listing({name: _coded(space, name) for name in names}, space.size)

    def take(self, rows: Positions) -> "Listing":
        return Listing({name: Coded(each.column, each.codes[rows]) for name, each in self.columns.items()}, len(rows))

    def value(self, name: str, row: int) -> Any:
        column, codes = self.columns[name]
        return column.values(int(codes[row]), int(codes[row]) + 1)[0]

    def groups(self) -> tuple[Positions, Positions]:
        """The first row of each set of equal rows, in their order; and for each row, the number of its set."""
        (keys,) = _keys([self], list(self.columns))
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        return firsts[order], np.argsort(order)[numbers]

    def as_space(self) -> Space:
        """Its rows must differ. Where they form a grid, so does the space, which then stores no value twice."""
        factors = []
        for codes in _factored({name: each.codes for name, each in self.columns.items()}):
            rows = {name: indexes.from_numpy(own.astype(np.int64)) for name, own in codes.items()}
            factors.append(Factor({name: self.columns[name].column.take(own) for name, own in rows.items()}))
            if len(codes) > 1:
                check_listed(factors[-1].size, f"A stage over {', '.join(codes)}, which form no grid,")
        return Space(self.columns, [Box(factors)])


class Matches:
    """The pairs of a left and a right row that agree in these parameters, in the order of the left rows."""

    def __init__(self, left: Listing, right: Listing, names: Sequence[str]) -> None:
        ours, theirs = _keys([left, right], names)
        self._order = np.argsort(theirs, kind="stable")
        theirs = theirs[self._order]
        self._firsts = np.searchsorted(theirs, ours)
        self.counts = np.searchsorted(theirs, ours, "right") - self._firsts  # for each left row
        self.size = int(self.counts.sum())

    def first(self) -> Positions:
        """The first right row of each left row, all of which must have one."""
        return self._order[self._firsts]

    def pairs(self) -> tuple[Positions, Positions]:
        skipped = self._firsts - (np.cumsum(self.counts) - self.counts)
        right = self._order[np.repeat(skipped, self.counts) + np.arange(self.size)]
        return np.repeat(np.arange(len(self.counts)), self.counts), right


def twin(a: Given, b: Given) -> int | None:
    """A number that one column has only as an integer, and the other only as a float."""
    ours, theirs = (
        {(int(value), type(value)) for value in each.values(0, min(each.size, indexes.SHORT)) if _is_whole(value)}
        for each in (a, b)
    )
    return min({number for number, _ in ours - theirs} & {number for number, _ in theirs - ours}, default=None)


def _is_whole(value: Any) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def _given(name: str, values: "list[Any] | NDArray[Any]", stored_keys: Callable[[str], Sequence[Key]]) -> Given:
    if isinstance(values, list):
        is_plain = all(plain_key(value) is not None for value in values)
        return listed(name, values) if is_plain else Inherited.of(name, values, stored_keys(name))
    is_small = values.dtype.kind == "i" and values.min() > -(2**62) and values.max() < 2**62
    if is_small and isinstance(steps := indexes.from_numpy(values), range):
        return Steps(steps)
    return from_array(name, values)


def _coded(space: Space, name: str) -> Coded:
    columns, codes, before = [], [], 0
    for box in space.boxes:
        column, stride = box.column(name)
        rows = np.arange(before, before + column.size, dtype=np.int32)
        codes.append(np.tile(np.repeat(rows, stride), box.size // (stride * column.size)))
        columns.append(column)
        before += column.size
    if len(columns) == 1:
        return Coded(columns[0], codes[0])
    values = [value for each in columns for value in each.values(0, each.size)]
    return Coded(Listed(name, values, [key for each in columns for key in each.keys]), np.concatenate(codes))


def _identities(columns: Sequence[Given]) -> tuple[list[Positions], int]:
    """For each value of each column, a number that equal values share; and how many such numbers there are."""
    kinds = {kind_of(each.items, each.types) if isinstance(each, Listed) else each.kind for each in columns}
    if len(kinds) == 1 and None not in kinds:
        numbers = [bits(np.asarray(each.numbers(0, each.size), next(iter(kinds)))) for each in columns]
        distinct = np.concatenate(numbers)
        distinct.sort()
        distinct = distinct[np.append(True, distinct[1:] != distinct[:-1])]
        return [np.searchsorted(distinct, each).astype(np.int32) for each in numbers], len(distinct)
    known: dict[Key, int] = {}
    keys = [columns[0].keys, *(_keyed_like(each, columns[0]) for each in columns[1:])]
    found = [np.array([known.setdefault(key, len(known)) for key in each], np.int32) for each in keys]
    return list(found), len(known)


def _keyed_like(column: Given, other: Given) -> Sequence[Key]:
    """The column's keys, with the other's for a value that both hold under different keys.

    A stored key follows its batch's format, and leaves out a config's backfilled fields.
    """
    if not (isinstance(column, Listed) and isinstance(other, Listed) and Inherited in (type(column), type(other))):
        return column.keys
    ours, theirs = _lacking_in(other, column), _lacking_in(column, other)
    if not (ours and theirs):
        return column.keys
    stored = dict(zip(keys_of(other.name, theirs.values()), theirs, strict=True))
    fresh = dict(zip(ours, keys_of(column.name, ours.values()), strict=True))
    return [stored.get(fresh[key], key) if key in fresh else key for key in column.keys]


def _lacking_in(other: Listed, column: Listed) -> dict[Key, Any]:
    """The column's values whose keys the other does not have."""
    known = set(other.keys)
    return {key: item for key, item in zip(column.keys, column.items, strict=True) if key not in known}


def _keys(listings: Sequence[Listing], names: Sequence[str]) -> list[Positions]:
    """For each row of each listing, a number that rows share exactly if they agree in these parameters."""
    keys, count = [np.zeros(each.size, np.int64) for each in listings], 1
    for name in names:
        identities, more = _identities([each.columns[name].column for each in listings])
        if count * more >= 2**62:
            distinct = np.unique(np.concatenate(keys))
            keys, count = [np.searchsorted(distinct, own) for own in keys], len(distinct)
        for own, listing, identity in zip(keys, listings, identities, strict=True):
            own *= more
            own += identity[listing.columns[name].codes]
        count *= more
    return list(keys)


def _factored(columns: dict[str, Positions]) -> Iterator[dict[str, Positions]]:
    """Sets of columns whose product, the last varying fastest, has these rows."""
    strides = {name: int(np.argmax(codes != codes[0])) for name, codes in columns.items()}  # 0 for a constant
    yield from ({name: columns[name][:1]} for name, stride in strides.items() if not stride)
    varying = {name: codes for name, codes in columns.items() if strides[name]}
    for stride in sorted(set(strides.values()) - {0, 1}):
        if parts := _split(varying, stride):
            for part in parts:
                yield from _factored(part)
            return
    if varying:
        yield varying


def _split(columns: dict[str, Positions], stride: int) -> tuple[dict[str, Positions], dict[str, Positions]] | None:
    """Those that change only every `stride` rows and those that repeat so, if all do one or the other."""
    outer, inner = {}, {}
    for name, codes in columns.items():
        if len(codes) % stride:
            return None
        grid = codes.reshape(-1, stride)
        if (grid == grid[:, :1]).all():
            outer[name] = grid[:, 0]
        elif (grid == grid[:1]).all():
            inner[name] = grid[0]
        else:
            return None
    return outer, inner
