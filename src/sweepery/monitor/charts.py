"""What maps and plots draw, summarised here so that a reply stays small however large the batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from sweepery.monitor.table import Table, numbers, ranks
from sweepery.monitor.values import as_text
from sweepery.tasks.errors import InputError
from sweepery.tasks.tables.columns import Array, Column
from sweepery.tasks.tables.where import quote

MAP_BANDS = 100
MAP_DOTS = 5000
PLOT_BANDS = 400
MOST_SERIES = 10
# A cell that holds several states shows the one that most needs looking at.
_URGENCY = ("failed", "running", "pending", "cancelled", "done")


@dataclass(frozen=True)
class Bands:
    """A column's distinct values in order, cut into runs of equal length: each a single value, if there are few."""

    name: str
    of_rows: Array
    ends: list[tuple[Any, Any]]
    distinct: int

    @staticmethod
    def cut(name: str, column: Column, most: int) -> "Bands":
        if column.boxed or column.data.dtype == bool:
            places, values = ranks(column)
            spans = _spans(len(values), most)
            of_rows = np.searchsorted([first for first, _ in spans], places, "right") - 1
            return Bands(name, of_rows, [(values[first], values[last]) for first, last in spans], len(values))
        flat = column.flat()
        known = ~flat.missing & (flat.data == flat.data)
        ordered = np.sort(flat.data[known])
        unique = ordered[np.append(True, ordered[1:] != ordered[:-1])] if len(ordered) else ordered
        ends = [(unique[first].item(), unique[last].item()) for first, last in _spans(len(unique), most)]
        of_rows = np.searchsorted(np.array([first for first, _ in ends], unique.dtype), flat.data, "right") - 1
        for cell, rows in ((math.nan, ~known & ~flat.missing), (None, flat.missing)):
            if rows.any():
                of_rows[rows] = len(ends)
                ends.append((cell, cell))
        return Bands(name, of_rows, ends, len(unique))

    def __len__(self) -> int:
        return len(self.ends)

    def labels(self) -> list[str]:
        texts = [(as_text(first, 40), as_text(last, 40), first, last) for first, last in self.ends]
        for digits in (3, 6, 17):  # the fewest that tell bands apart
            labels = [
                _short(first, max(digits, 6)) if one == other else f"{_short(first, digits)} to {_short(last, digits)}"
                for one, other, first, last in texts
            ]
            if len(set(labels)) == len(labels):
                break
        return labels

    def conditions(self) -> list[str | None]:
        """For each band the filter that picks its rows, if one can be written."""
        return [_condition(quote(self.name), first, last) for first, last in self.ends]


def _spans(count: int, most: int) -> list[tuple[int, int]]:
    step = max(1, math.ceil(count / most))
    return [(first, min(first + step, count) - 1) for first in range(0, count, step)]


def _short(cell: Any, digits: int) -> str:
    return repr(float(f"{cell:.{digits}g}")) if type(cell) is float else as_text(cell, 40)


def _condition(name: str, first: Any, last: Any) -> str | None:
    if {type(first), type(last)} <= {int, float, str, bool, type(None)} and first == last:
        return f"{name} == {first!r}"
    if ({type(first), type(last)} <= {int, float} or type(first) is type(last) is str) and first < last:
        return f"{first!r} <= {name} <= {last!r}"
    return None


def finite(array: Array) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in array.tolist()]


def sampled(items: Array, most: int) -> Array:
    """At most so many, evenly spread, with the first and the last."""
    return items if len(items) <= most else items[np.linspace(0, len(items) - 1, most).round().astype(np.int64)]


def _mean(groups: Array, values: Array, size: int) -> tuple[Array, Array]:
    """The mean of the finite values in each group, and how many those are."""
    known = np.isfinite(values)
    counts = np.bincount(groups[known], minlength=size)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.bincount(groups[known], values[known], size) / counts, counts


def parameter_map(table: Table, rows: Array | None, x: str, y: str | None, colour: str) -> dict[str, object]:
    """A grid of cells, row by row; or, for a few scattered points such as a random sample, a dot for each."""
    for option, name in (("x", x), ("y", y), ("colour", colour)):
        if name is not None:
            table.check(option, name)
    rows = table.without_pruned(rows, colour)
    index = table.column("_index", rows).data
    nothing = Column(np.zeros(1), np.zeros(1, bool), np.zeros(len(index), np.uint8))
    columns = table.column(x, rows), table.column(y, rows) if y else nothing
    across, down = (Bands.cut(name, each, MAP_BANDS) for name, each in zip((x, y or ""), columns, strict=True))
    scattered = len(across) * len(down) > 4 * len(index) and min(across.distinct, down.distinct) > 8
    xs, ys = map(numbers, columns) if scattered and len(index) <= MAP_DOTS else (None, None)
    if xs is not None and ys is not None:
        shades = _shades(table.column(colour, rows), colour, np.arange(len(index)), len(index))
        return {"kind": "dots", "x": finite(xs), "y": finite(ys), "index": index.tolist(), **shades}
    cells, size = down.of_rows * len(across) + across.of_rows, len(across) * len(down)
    first = np.full(size, -1, np.int64)
    first[cells[::-1]] = index[::-1]
    return {
        "kind": "grid",
        "x": across.labels(),
        "y": down.labels() if y else [""] * len(down),
        "x_where": across.conditions(),
        "y_where": down.conditions() if y else None,
        "rows": np.bincount(cells, minlength=size).tolist(),
        "index": [None if each < 0 else each for each in first.tolist()],
        **_shades(table.column(colour, rows), colour, cells, size),
    }


class _Shades(TypedDict):
    categories: list[str] | None  # None if the column holds numbers
    values: Sequence[float | None]  # for each cell, a mean or a place among the categories


def _shades(column: Column, name: str, cells: Array, size: int) -> _Shades:
    """For each cell, a mean; or a place among `categories`: the commonest there, or the most urgent state."""
    if (values := numbers(column)) is not None:
        return {"categories": None, "values": finite(_mean(cells, values, size)[0])}
    present = ~column.absent()
    bands = Bands.cut(name, column.take(np.flatnonzero(present)), MOST_SERIES)
    labels = bands.labels()
    counts = np.bincount(cells[present] * len(bands) + bands.of_rows, minlength=size * len(bands)).reshape(size, -1)
    votes = counts
    if name == "_state":
        votes = np.where(counts > 0, [len(_URGENCY) - _URGENCY.index(each) for each in labels], 0)
    chosen = np.where(counts.any(axis=1), votes.argmax(axis=1), -1).tolist()
    return {"categories": labels, "values": [None if each < 0 else each for each in chosen]}


def plot(table: Table, rows: Array | None, x: str, y: str, by: str | None) -> dict[str, object]:
    """For each value or band of `x`: the mean, least and greatest `y`. A series for each value or band of `by`."""
    for option, name in (("x", x), ("y", y), ("by", by)):
        if name is not None:
            table.check(option, name)
    rows = table.without_pruned(rows, y)
    column = table.column(y, rows)
    values = numbers(column)
    if values is None and column.data.dtype == bool:
        values = column.spread(np.where(column.missing, np.nan, column.data))
    if values is None:
        raise InputError(f"{y} does not hold numbers alone, so it cannot be plotted. Choose another column.")
    known = np.flatnonzero(np.isfinite(values))
    rows, values = known if rows is None else rows[known], values[known]
    if not len(rows):
        return {"numeric": True, "labels": [], "series": []}
    along = table.column(x, rows)
    bands, places = Bands.cut(x, along, PLOT_BANDS), numbers(along)
    series = Bands.cut(by, table.column(by, rows), MOST_SERIES) if by else None
    names: list[str | None] = [*series.labels()] if series else [None]
    groups, size = (series.of_rows if series else 0) * len(bands) + bands.of_rows, len(names) * len(bands)
    mean, counts = _mean(groups, values, size)
    low, high, first = np.full(size, np.inf), np.full(size, -np.inf), np.zeros(size, np.int64)
    np.minimum.at(low, groups, values)
    np.maximum.at(high, groups, values)
    first[groups[::-1]] = table.column("_index", rows).data[::-1]
    at = np.arange(size) % len(bands) if places is None else _mean(groups, places, size)[0]
    drawn = []
    for number, label in enumerate(names):
        own = np.flatnonzero((counts > 0) & (np.arange(size) // len(bands) == number))
        drawn.append(
            {"name": label, "rows": counts[own].tolist(), "index": first[own].tolist()}
            | {key: finite(each[own]) for key, each in (("x", at), ("mean", mean), ("min", low), ("max", high))}
        )
    return {"numeric": places is not None, "labels": bands.labels() if places is None else [], "series": drawn}
