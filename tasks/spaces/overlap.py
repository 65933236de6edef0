"""The points that two boxes share, found factor by factor and so without listing them."""

import math
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from sweepery.tasks.spaces import indexes
from sweepery.tasks.spaces.boxes import Box, Factor, sums
from sweepery.tasks.spaces.columns import Column, Key, Steps
from sweepery.tasks.spaces.indexes import SHORT, Indexes
from sweepery.tasks.spaces.limits import MAX_LISTED, check_listed

if TYPE_CHECKING:
    from sweepery.tasks.spaces.numbers import Finder

H = TypeVar("H", bound=Hashable)

_finders: "WeakKeyDictionary[Factor[Column], dict[str, Finder]]" = WeakKeyDictionary()


class Link(NamedTuple):
    """Where some factors of a box agree with another box.

    `positions`, ascending, are what those factors contribute to a position in this box; `offsets` are what the same
    values contribute to a position in the other.
    """

    factors: tuple[int, ...]
    positions: Indexes
    offsets: Indexes


class Overlap(NamedTuple):
    """A shared point takes one entry from each link, and is at `start` plus their offsets in the other box.

    Each factor with more than one row is in exactly one link.
    """

    start: int
    links: list[Link]

    @property
    def size(self) -> int:
        return math.prod(len(link.positions) for link in self.links)


def overlap(box: Box[Column], other: Box[Column]) -> Overlap | None:
    """The boxes must have the same parameters, but may order and group them differently."""
    groups = connected([factor.names for factor in box.factors], [factor.names for factor in other.factors])
    start, links = 0, []
    for ours, theirs in sorted(groups, key=lambda group: _size(other, group[1])):
        positions, offsets = indexes.ascending(*_pairs(box, ours, other, theirs))
        if not positions:
            return None
        if varying := tuple(at for at in ours if box.sizes[at] > 1):
            links.append(Link(varying, positions, offsets))
        else:
            start += offsets[0]
    return Overlap(start, links)


def connected(ours: Sequence[Collection[H]], theirs: Sequence[Collection[H]]) -> list[tuple[list[int], list[int]]]:
    """Given two partitions of one set, the smallest groups of parts from each that cover the same members."""
    our_part = {member: at for at, part in enumerate(ours) for member in part}
    group_of: dict[int, tuple[list[int], list[int]]] = {at: ([at], []) for at in range(len(ours))}
    for at, part in enumerate(theirs):
        group, *others = (our_part[member] for member in part)
        joint = group_of[group]
        joint[1].append(at)
        for own in others:
            if (apart := group_of[own]) is not joint:
                joint[0].extend(apart[0])
                joint[1].extend(apart[1])
                group_of.update(dict.fromkeys(apart[0], joint))
    return [(sorted(group[0]), sorted(group[1])) for at, group in group_of.items() if at == group[0][0]]


def _size(box: Box[Column], factors: Iterable[int]) -> int:
    return math.prod(box.sizes[at] for at in factors)


def _pairs(box: Box[Column], ours: list[int], other: Box[Column], theirs: list[int]) -> tuple[Indexes, Indexes]:
    a, b = box.factors[ours[0]], other.factors[theirs[0]]
    if len(ours) == len(theirs) == 1 and (rows := _number_pairs(a, b) or _same_start(a, b)):
        return indexes.scaled(rows[0], box.strides[ours[0]]), indexes.scaled(rows[1], other.strides[theirs[0]])
    if _size(box, ours) < _size(other, theirs):
        return _look_up(box, ours, other, theirs)
    offsets, positions = _look_up(other, theirs, box, ours)
    return positions, offsets


def _number_pairs(a: Factor[Column], b: Factor[Column]) -> tuple[Indexes, Indexes] | None:
    """The rows at which two single columns agree, if there is a quicker way than looking up keys."""
    if len(a.names) > 1:
        return None
    (ours,), (theirs,) = a.columns.values(), b.columns.values()
    if isinstance(ours, Steps) and isinstance(theirs, Steps):
        both = indexes.common(ours.steps, theirs.steps)
        return indexes.places(both, ours.steps), indexes.places(both, theirs.steps)
    if not theirs.kind or theirs.size <= SHORT or isinstance(theirs, Steps):
        if not (isinstance(theirs, Steps) and ours.kind == "q" and ours.size > SHORT):
            return None
        there, here = _finder(b, theirs).pairs(ours)
        return here, there
    if ours.kind not in (None, theirs.kind):
        return range(0), range(0)
    return _finder(a, theirs).pairs(theirs)


def _same_start(a: Factor[Column], b: Factor[Column]) -> tuple[Indexes, Indexes] | None:
    """Match two tables row for row, which is quick and usual: one that is run again has mostly the same rows."""
    if not SHORT < b.size <= a.size <= min(2 * b.size, MAX_LISTED):
        return None
    same = all(column.keys[: b.size] == b.columns[name].keys for name, column in a.columns.items())
    return (range(b.size), range(b.size)) if same else None


def _finder(factor: Factor[Column], like: Column) -> "Finder":
    from sweepery.tasks.spaces.numbers import Finder

    assert like.kind
    (column,) = factor.columns.values()
    return _finders.setdefault(factor, {}).setdefault(like.kind, Finder(column, like.kind))


def _look_up(box: Box[Column], ours: list[int], other: Box[Column], theirs: list[int]) -> tuple[Indexes, Indexes]:
    """List the product of our factors, and look each combination up in theirs."""
    check_listed(_size(box, ours), "Comparing points whose parameters are grouped differently")
    positions = sums(range(0, box.sizes[at] * box.strides[at], box.strides[at]) for at in ours)
    keys: dict[str, Sequence[Key]] = {}
    for at in ours:
        stride, size = box.strides[at], box.sizes[at]
        for name, column in box.factors[at].columns.items():
            own = column.keys
            keys[name] = own if len(ours) == 1 else [own[position // stride % size] for position in positions]
    offsets = [0] * len(positions)
    for at in theirs:
        stride = other.strides[at]
        rows = zip(offsets, _rows(other.factors[at], keys), strict=True)
        offsets = [-1 if offset < 0 or row < 0 else offset + row * stride for offset, row in rows]
    shared = (position for position, offset in zip(positions, offsets, strict=True) if offset >= 0)
    return indexes.tidy(shared), indexes.tidy(offset for offset in offsets if offset >= 0)


def _rows(factor: Factor[Column], keys: dict[str, Sequence[Key]]) -> list[int]:
    """The factor's row for each combination of keys, or -1."""
    wanted = factor.row_keys(keys)
    column, *more = factor.columns.values()
    if not more and isinstance(column, Steps):
        steps = column.steps
        return [steps.index(key) if type(key) is int and key in steps else -1 for key in wanted]
    if not more and column.kind and column.size > SHORT:
        from sweepery.tasks.spaces.numbers import of_kind

        at, numbers = of_kind(wanted, column.kind)
        found = dict(zip(at.tolist(), _finder(factor, column).rows(numbers).tolist(), strict=True))
        return [found.get(row, -1) for row in range(len(wanted))]
    row_of = factor.row_of
    return [row_of.get(key, -1) for key in wanted]
