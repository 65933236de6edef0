"""The Space class: disjoint boxes, one after another, that all have the same parameters."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from sweepery.tasks.base.outcomes import META
from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs.typed import Typed
from sweepery.tasks.spaces import indexes
from sweepery.tasks.spaces.boxes import Box, Factor, restricted
from sweepery.tasks.spaces.columns import ABSENT, Given, Listed, listed
from sweepery.tasks.spaces.deriving import Compute, with_column
from sweepery.tasks.spaces.limits import check_listed, check_points
from sweepery.tasks.spaces.overlap import overlap
from sweepery.tasks.spaces.predicates import Predicate

REPEAT = "_repeat"

_MOST_BOXES = 32
_MOST_SHOWN = 4


class Space:
    """An ordered set of points. Make one with `grid`, `zipped`, `points` or `sample`.

    `a * b` pairs every point of `a` with every point of `b`, `a + b` appends the points of `b` that `a` lacks, and
    iterating gives each point as a dict.
    """

    # A user's function may hold a space, which then counts in its fingerprint and is stored with it. So an attribute
    # that format 1 lacked has a default here, and is left out of the state unless it changes the points.
    typed: tuple[Typed, ...] = ()
    offered: frozenset[str] = frozenset()  # parameters that are passed only to a function that names them
    derived: Mapping[str, tuple[str, ...]] = {}  # each with the parameters that its formula names

    def __init__(
        self,
        names: Iterable[str],
        boxes: Iterable[Box[Given]],
        headers: Iterable[str] = (),
        typed: Iterable[Typed] = (),
        offered: Iterable[str] = (),
        derived: Mapping[str, tuple[str, ...]] | None = None,
    ) -> None:
        self.names = tuple(names)
        self.headers = frozenset(headers)  # the names that were read from a file, and may be spelt loosely
        self.typed = tuple(typed)  # examples of the values that were read from text
        if offered := frozenset(offered):
            self.offered = offered
        if derived:
            self.derived = derived
        self.boxes = tuple(boxes)
        self.size = sum(box.size for box in self.boxes)
        if self.size:
            check_points(self.size, f"The space {self.shape_text()}")

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "typed"}

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for box in self.boxes:
            ragged = any(has_gaps(box.column(name)[0]) for name in self.names)
            for block in box.blocks(self.names, 0, box.size):
                for point in block:
                    yield {name: value for name, value in point.items() if value is not ABSENT} if ragged else point

    def __repr__(self) -> str:
        return f"<Space {self.shape_text()} = {self.size:,} point{'' if self.size == 1 else 's'}>"

    def shape_text(self) -> str:
        """How the size comes about, as in `lr 2 x depth 7`."""
        shapes = [" x ".join(_shape(f) for f in box.factors if f.size > 1) or "1" for box in self.boxes]
        if len(shapes) > _MOST_SHOWN:
            shapes[_MOST_SHOWN - 1 :] = [f"{sum(box.size for box in self.boxes[_MOST_SHOWN - 1 :])} more"]
        return " + ".join(shapes) or "0"

    def __mul__(self, other: "Space") -> "Space":
        if not isinstance(other, Space):
            raise _not_a_space("*", other)
        if shared := [name for name in self.names if name in other.names]:
            raise InputError(
                f"The parameter {shared[0]!r} is given twice. The spaces and axes of a product need different "
                "parameters: to add values to a parameter, join spaces with +."
            )
        names = self.names + other.names
        if not self.size or not other.size:
            return Space(names, [])
        check_points(self.size * other.size, f"The product of {self.shape_text()} and {other.shape_text()}")
        right = other.boxes
        if len(right) > 1 and self.size > 1:  # a box for each pair would give the right points in the wrong order
            check_listed(other.size, "A union on the right of a product (on the left it would not)")
            right = (_flattened(other.names, right),)
        boxes = [Box(a.factors + b.factors) for a in self.boxes for b in right]
        return self._with(other, names, boxes)

    def __add__(self, other: "Space") -> "Space":
        if not isinstance(other, Space):
            raise _not_a_space("+", other)
        names = tuple(dict.fromkeys(self.names + other.names))
        ours = [_padded(box, names) for box in self.boxes]
        boxes = ours + [rest for box in other.boxes if (rest := without(_padded(box, names), ours))]
        if len(boxes) > _MOST_BOXES and sum(box.size for box in boxes) <= indexes.SHORT:
            boxes = [_flattened(names, boxes)]
        return self._with(other, names, boxes)

    def _with(self, other: "Space", names: Iterable[str], boxes: Iterable[Box[Given]]) -> "Space":
        offered, derived = self.offered | other.offered, {**self.derived, **other.derived}
        return Space(names, boxes, self.headers | other.headers, self.typed + other.typed, offered, derived)

    def __radd__(self, other: object) -> "Space":
        if type(other) is int and other == 0:  # where sum() starts
            return self
        raise _not_a_space("+", other)

    def where(self, predicate: Callable[..., object]) -> "Space":
        """The points for which `predicate` is true. It takes parameters by name, or one argument: the whole point."""
        test = Predicate(predicate, self.names)
        boxes = [kept for box in self.boxes if (kept := _filtered(box, test))]
        return with_boxes(self, boxes)

    def derive(self, /, **formulas: Callable[..., object]) -> "Space":
        """The same points with more parameters, each computed from others: `derive(dt=lambda nx: 0.5 / nx)`.

        A formula is called as the predicate of `where` is, and may use those before it. Its value is passed only to
        a function or a command that names it.
        """
        space = self
        for name, function in formulas.items():
            formula = Predicate(function, space.names, f"derive({name}=...)")
            space = deriving(space, name, formula.names, partial(_each, formula.value), sources=formula.named)
        return space

    def _with_derived(self, name: str, reads: Sequence[str], compute: Compute, sources: Sequence[str]) -> "Space":
        boxes = [with_column(box, name, reads, compute) for box in self.boxes]
        derived = {**self.derived, name: tuple(sources)}
        return Space((*self.names, name), boxes, self.headers, self.typed, self.offered | {name}, derived)


def deriving(space: Space, name: str, reads: Sequence[str], compute: Compute, *, sources: Sequence[str]) -> Space:
    """The space with a parameter that is computed from `reads`. `sources` are those that its formula names."""
    if name in (*space.names, REPEAT, *META):
        what = "a parameter" if name in space.names else "a column of every result table"
        raise InputError(f"{name} is {what} already, so it cannot be derived. Give the derived one another name.")
    return space._with_derived(name, reads, compute, sources)


def _each(function: Callable[[dict[str, Any]], Any], points: Iterator[dict[str, Any]]) -> list[Any]:
    return list(map(function, points))


def with_boxes(space: Space, boxes: Iterable[Box[Given]]) -> Space:
    """Other points with the same parameters."""
    return Space(space.names, boxes, space.headers, space.typed, space.offered, space.derived)


def offering(space: Space, names: Iterable[str]) -> Space:
    """The same points. These parameters stay columns, and are passed only to a function that names them."""
    return Space(space.names, space.boxes, space.headers, space.typed, space.offered.union(names), space.derived)


def has_gaps(column: Given) -> bool:
    return isinstance(column, Listed) and type(ABSENT) in column.types


def without(box: Box[Given], others: Iterable[Box[Given]]) -> Box[Given] | None:
    """The points of a box that none of the others has, in the same order."""
    for other in others:
        if not (shared := overlap(box, other)):
            continue
        partial = [
            link for link in shared.links if len(link.positions) < math.prod(box.sizes[at] for at in link.factors)
        ]
        if not partial:
            return None
        first, last = min(link.factors[0] for link in partial), max(link.factors[-1] for link in partial)
        stride = box.strides[last]
        every = range(0, box.strides[first] * box.sizes[first], stride)
        if len(box.factors[first].names) == 1 and first == last:
            rest = indexes.joined(indexes.split(every, partial[0].positions)[1])
            kept = indexes.ascending(rest, rest)[0]
        else:
            check_listed(len(every), "A union of spaces that overlap on several axes")
            found = [map(set(link.positions).__contains__, box.part(every, link.factors)) for link in partial]
            kept = indexes.tidy(position for position, *tests in zip(every, *found, strict=True) if not all(tests))
        box = restricted(box, first, last, indexes.scaled(kept, 1, stride))
    return box


def _filtered(box: Box[Given], test: Predicate) -> Box[Given] | None:
    """Only the factors that the predicate reads, and those between them, are listed."""
    if not test.names:
        return box if test({}) else None
    read = [box.factor_of[name] for name in test.names]
    span = Box(box.factors[min(read) : max(read) + 1])
    check_listed(span.size, f"where() on {', '.join(test.names)}")
    points = (point for block in span.blocks(test.names, 0, span.size) for point in block)
    rows = indexes.tidy(row for row, point in enumerate(points) if test(point))
    if len(rows) == span.size:
        return box
    return restricted(box, min(read), max(read), rows) if rows else None


def _padded(box: Box[Given], names: Sequence[str]) -> Box[Given]:
    gaps = [Factor({name: Listed(name, [ABSENT])}) for name in names if name not in box.factor_of]
    return Box([*box.factors, *gaps]) if gaps else box


def _flattened(names: Sequence[str], boxes: Sequence[Box[Given]]) -> Box[Given]:
    rows = [point for box in boxes for block in box.blocks(names, 0, box.size) for point in block]
    return Box([Factor({name: listed(name, [row[name] for row in rows]) for name in names})])


def _shape(factor: Factor[Given]) -> str:
    names = ["repeat" if name == REPEAT else name for name in factor.names]
    if len(names) > _MOST_SHOWN:
        names[_MOST_SHOWN - 1 :] = ["..."]
    return f"{names[0]} {factor.size}" if len(names) == 1 else f"({', '.join(names)}) {factor.size}"


def _not_a_space(operator: str, other: object) -> InputError:
    hint = (
        "To run each point several times, use repeat=." if isinstance(other, int) else "Wrap it in points() or grid()."
    )
    return InputError(f"{operator} combines two spaces, and was given {type(other).__name__}. {hint}")
