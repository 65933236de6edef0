"""Where in the space some failures lie, as a `--where` condition."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, permutations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sweepery.tasks.base.outcomes import DONE, FAILED, Chunk
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Array, Column, column_of, concatenate
from sweepery.tasks.tables.rows import Rows, parameters_of
from sweepery.tasks.tables.where import Where, quote

_MOST_TERMS = 3
_MOST_CANDIDATES = 40
_MOST_LISTED = 4
_LONGEST_VALUE = 60


class _Term(NamedTuple):
    text: str
    cost: float  # about how many values it names
    holds: Array  # a bit for each finished point


def region(source: Callable[[], Iterable[Chunk]], failing: ArrayLike) -> str | None:
    """`Regions(source).of(failing)`. For several groups of failures, make `Regions` once."""
    return Regions(source).of(failing)


class Regions:
    """The parameters of the finished (done or failed) points. The chunks' values are not read."""

    def __init__(self, source: Callable[[], Iterable[Chunk]]) -> None:
        indices: list[Array] = []
        parts: dict[str, list[Column]] = {}
        for chunk in source():
            finished = np.flatnonzero((chunk.state == DONE) | (chunk.state == FAILED))
            indices.append(chunk.index[finished])
            for name, column in parameters_of(chunk).items():
                parts.setdefault(name, []).append(column.plain().take(finished))
        self._index = np.concatenate(indices)
        self._axes: dict[str, tuple[Array, list[Any]]] = {}  # each point's rank, and the distinct values in order
        for name in list(parts):
            ranks, distinct = concatenate(parts.pop(name)).unwrapped.ranks()
            if len(distinct) > 1 and name != "_repeat":
                self._axes[name] = ranks.astype(np.min_scalar_type(len(distinct))), distinct

    def of(self, failing: ArrayLike) -> str | None:
        """The simplest condition that holds for the points with these `_index`es and no other finished point.

        None if there is none, or if it would say no more than a list of the points.
        """
        inside = np.isin(self._index, failing)
        count = int(inside.sum())
        if count in (0, len(inside)):
            return None
        wanted, found = np.packbits(inside), []
        for word, join, terms in (
            (" and ", np.bitwise_and, self._covering(inside)),
            (" or ", np.bitwise_or, self._contained(inside)),
        ):
            terms = sorted(terms, key=lambda term: term.cost)[:_MOST_CANDIDATES]
            if not terms or not np.array_equal(join.reduce([term.holds for term in terms]), wanted):
                continue
            for size in range(1, _MOST_TERMS + 1):
                for some in combinations(terms, size):
                    cost = sum(term.cost for term in some)
                    if cost < count + 1 and np.array_equal(join.reduce([term.holds for term in some]), wanted):
                        found.append((cost + (word == " or " and size > 1) / 2, word.join(self._texts(some))))
                if found and min(found)[0] < size + 1:
                    break
        return min(found, key=lambda pair: pair[0])[1] if found else None

    def _texts(self, terms: tuple[_Term, ...]) -> list[str]:
        """In the order of the parameters."""
        names = list(self._axes)
        return sorted((term.text for term in terms), key=lambda text: names.index(Where(text).names[0]))

    def _term(self, name: str, test: str, cost: float) -> _Term:
        """Judged by the interpreter of `--where`, so that the text means exactly what was tested."""
        ranks, distinct = self._axes[name]
        text = f"{quote(name)} {test}"
        holds = Where(text)(Rows(len(distinct), {name: column_of(distinct)}, {}))
        return _Term(text, cost, np.packbits(holds[ranks]))

    def _covering(self, inside: Array) -> list[_Term]:
        """Terms that hold for every failure."""
        terms = []
        for name, (ranks, distinct) in self._axes.items():
            hit = np.bincount(ranks[inside], minlength=len(distinct)) > 0
            first, last = np.flatnonzero(hit)[[0, -1]].tolist()
            tests = [*_listings(distinct, hit, int(inside.sum())), *_bounds(distinct, first, last)]
            terms += [self._term(name, test, cost) for test, cost in tests]
        wanted = np.packbits(inside)
        if inside.sum() >= 6:  # fewer fall on one side of a diagonal by chance
            terms += self._relations()
        return [term for term in terms if np.array_equal(term.holds & wanted, wanted)]

    def _contained(self, inside: Array) -> list[_Term]:
        """Terms that hold for failures only."""
        terms = []
        for name, (ranks, distinct) in self._axes.items():
            pure = np.bincount(ranks[~inside], minlength=len(distinct)) == 0
            first, last = np.flatnonzero(~pure)[[0, -1]].tolist()
            tests = [*_listings(distinct, pure, int(pure[ranks].sum()))]
            for start, stop in ((0, first - 1), (last + 1, len(distinct) - 1)):
                if start <= stop and np.count_nonzero((ranks >= start) & (ranks <= stop)) > 1:
                    tests += _bounds(distinct, start, stop)
            terms += [self._term(name, test, cost) for test, cost in tests]
        others = np.packbits(~inside)
        return [term for term in terms if not (term.holds & others).any()]

    def _relations(self) -> Iterator[_Term]:
        columns = {name: column_of(distinct) for name, (_, distinct) in self._axes.items()}
        numeric = {
            name: Column(column.data, column.missing, self._axes[name][0])
            for name, column in columns.items()
            if column.kind.numeric and not column.boxed
        }
        rows = Rows(len(self._index), numeric, {})
        for a, b in permutations(list(numeric)[:6], 2):
            for sign in (">", ">=", "==") if a < b else (">", ">="):
                text = f"{quote(a)} {sign} {quote(b)}"
                yield _Term(text, 1.9, np.packbits(Where(text)(rows)))


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and value == value)


def _literal(value: Any) -> str | None:
    items = value if type(value) in (tuple, list) else [value]
    if not cells.SCALARS.issuperset(map(type, items)) or len(cells.text(value)) > _LONGEST_VALUE:
        return None
    return repr(value)


def _listings(distinct: list[Any], chosen: Array, points: int) -> Iterator[tuple[str, float]]:
    """Tests that hold for just the chosen values, by naming them or the others, or by a remainder."""
    for flags, one, several, extra in ((chosen, "==", "in", 0.0), (~chosen, "!=", "not in", 0.3)):
        count = int(flags.sum())
        if 1 <= count <= _MOST_LISTED and (count == 1 or points > count):
            literals = [literal for place in np.flatnonzero(flags) if (literal := _literal(distinct[place]))]
            if literals == ["None"] and count == 1:
                yield "is None" if one == "==" else "is not None", 1 + extra
            elif len(literals) == count:
                yield f"{one} {literals[0]}" if count == 1 else f"{several} ({', '.join(literals)})", count + extra
    if 3 <= chosen.sum() <= len(chosen) - 3 and all(type(value) is int for value in distinct):
        values = [distinct[place] for place in np.flatnonzero(chosen)]
        step = math.gcd(*(value - values[0] for value in values))
        if 1 < step < 10**6:
            yield f"% {step} == {values[0] % step}", 2.5


def _bounds(distinct: list[Any], first: int, last: int) -> Iterator[tuple[str, float]]:
    """The tightest bounds on a run of values, where they exclude some other number."""
    if cells.preview_in(distinct) is not None:
        return
    if not all(_is_number(distinct[place]) and _literal(distinct[place]) for place in (first, last)):
        return
    if first > 0:
        yield f">= {_rounded(distinct[first], distinct[first - 1])!r}", 1.1
    if last + 1 < len(distinct) and _is_number(distinct[last + 1]):
        yield f"<= {_rounded(distinct[last], distinct[last + 1])!r}", 1.1


def _rounded(bound: Any, neighbour: Any) -> Any:
    """A sampled bound, cut to as few digits as keep its neighbour outside."""
    if type(bound) is not float or not math.isfinite(bound) or float(f"{bound:.6g}") == bound:
        return bound
    for digits in range(1, 16):
        unit = 10.0 ** (math.floor(math.log10(abs(bound))) - digits)
        for near in (bound, bound + (unit if neighbour > bound else -unit)):
            short = float(f"{near:.{digits}e}")
            if neighbour < short <= bound or bound <= short < neighbour:
                return short
    return bound
