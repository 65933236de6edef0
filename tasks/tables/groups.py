"""`--group`: the count, mean and standard error of each group, gathered chunk by chunk."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Array, Column, column_of, combine, dense
from sweepery.tasks.tables.comparable import Units
from sweepery.tasks.tables.operations import floats
from sweepery.tasks.tables.rows import Role, Rows


class _Moments:
    """Counts, means and summed squared deviations by group, merged so that a large mean costs no precision."""

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        self.count: Array = np.zeros(0, np.int64)
        self.mean: Array = np.zeros((0, *shape))
        self.squares: Array = np.zeros((0, *shape))

    def grow(self, size: int) -> None:
        if size > len(self.count):
            more = max(size - len(self.count), len(self.count))
            self.count, self.mean, self.squares = (
                np.concatenate([array, np.zeros((more, *array.shape[1:]), array.dtype)])
                for array in (self.count, self.mean, self.squares)
            )

    def add(self, groups: Array, values: Array) -> None:
        ids, first, local, count = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
        self.grow(int(ids[-1]) + 1)
        new, old = (each.reshape(-1, *[1] * (values.ndim - 1)) for each in (count, self.count[ids]))

        def sums(terms: Array) -> Array:
            totals = np.zeros((len(ids), *terms.shape[1:]))
            np.add.at(totals, local, terms)
            return totals

        with np.errstate(all="ignore"):
            origin = np.where(np.isfinite(values[first]), values[first], 0)  # equal values then give exactly their mean
            mean = origin + sums(values - origin[local]) / new
            step, share = mean - self.mean[ids], new / (old + new)
            self.squares[ids] += sums((values - mean[local]) ** 2) + np.where(old > 0, step**2 * old * share, 0)
            self.mean[ids] = np.where(np.isfinite(step), self.mean[ids] + step * share, self.mean[ids] + mean)
        self.count[ids] += count

    def error(self, size: int) -> Array:
        count = self.count[:size].reshape(-1, *[1] * (self.mean.ndim - 1))
        with np.errstate(all="ignore"):
            error: Array = np.sqrt(self.squares[:size] / (count - 1) / count)
        return error


class Groups:
    """Summarises the results, or the named `measures`, of done rows that were not pruned.

    Arrays of one shape are averaged by element.
    """

    def __init__(self, keys: Sequence[str], measures: Sequence[str] = ()) -> None:
        self.keys = keys
        self.measures = measures
        self.outputs: dict[str, list[str]] = {}  # by measure: the names of its mean, its error and perhaps its count
        self.count_name = "n"
        self.refusals: dict[str, str] = {}  # by measure: why it has no statistics
        self._units = Units()
        self._has_bare_numbers: set[str] = set()
        self._single_shapes: dict[str, set[tuple[int, ...]]] = {}  # by measure: of its arrays of one element
        self._places: dict[Hashable, int] = {}
        self._labels: list[tuple[Any, ...]] = []
        self._rows = _Moments()
        self._moments: dict[str, dict[tuple[int, ...], _Moments]] = {}  # by measure and shape

    def add(self, rows: Rows) -> None:
        groups, done = self._groups_of(rows), rows.whole()
        if not done.any():
            return
        self._rows.add(groups[done], np.zeros(int(done.sum())))
        for name, column in rows.columns.items():
            if name in self.measures or (rows.roles[name] is Role.RESULT and name not in self.keys):
                self._measure(name, column.take(done), groups[done])

    def _groups_of(self, rows: Rows) -> Array:
        typed = [rows.roles.get(key) is Role.PARAMETER for key in self.keys]
        ranked = [rows[key].ranks(typed=flag) for key, flag in zip(self.keys, typed, strict=True)]
        first, local = combine([ranks for ranks, _ in ranked], rows.length)
        labels = [[distinct[rank] for rank in ranks[first].tolist()] for ranks, distinct in ranked]
        keys = [[_key(cell, is_parameter=flag) for cell in each] for each, flag in zip(labels, typed, strict=True)]
        places = []
        for key, label in zip(zip(*keys, strict=True), zip(*labels, strict=True), strict=True):
            places.append(self._places.setdefault(key, len(self._places)))
            if len(self._places) > len(self._labels):
                self._labels.append(label)
        return np.array(places, np.int64)[local]

    def _measure(self, name: str, column: Column, groups: Array) -> None:
        self._units.note(name, column)
        numbers = floats(column)
        if not numbers.missing.all():
            self._has_bare_numbers.add(name)
        if column.unwrapped is not column:
            self._single_shapes.setdefault(name, set()).update(column.array_shapes)
            column = column.unwrapped
            numbers = floats(column)
        preview = column.preview if column.kind.base in ("text", "mixed") else None
        if isinstance(preview, cells.Quantity) or self._units.clash(name):
            self.refusals[name] = "its cells are not all numbers of one unit"
        elif preview is not None:
            self.refusals[name] = f"it holds objects such as {cells.brief(preview)}"
        if not numbers.missing.all():
            self._of(name, ()).add(groups[~numbers.missing], numbers.data[~numbers.missing])
        elif column.kind.depth and column.kind.base in ("int", "float", "bool"):
            by_shape: dict[tuple[int, ...], list[tuple[int, Array]]] = {}
            for group, cell in zip(groups.tolist(), column.tolist(), strict=True):
                try:
                    array = np.asarray(cell, float)
                except (ValueError, TypeError):  # ragged
                    continue
                if array.ndim:
                    array = array.reshape(()) if isinstance(cell, np.ndarray) and array.size == 1 else array
                    by_shape.setdefault(array.shape, []).append((group, array))
            for shape, pairs in by_shape.items():
                self._of(name, shape).add(np.array([group for group, _ in pairs]), np.stack([a for _, a in pairs]))

    def _of(self, name: str, shape: tuple[int, ...]) -> _Moments:
        return self._moments.setdefault(name, {}).setdefault(shape, _Moments(shape))

    def summary(self) -> Rows:
        """One row a group, in the order first seen."""
        size = len(self._labels)
        columns = {key: column_of([label[place] for label in self._labels]) for place, key in enumerate(self.keys)}

        def put(name: str, column: Column) -> str:
            while name in columns:
                name = f"_{name}"
            columns[name] = column
            return name

        self._rows.grow(size)
        total = self._rows.count[:size]
        self.count_name = put("n", dense(total))
        for name, by_shape in self._moments.items():
            if name in self.refusals:
                continue
            is_scalar = name in self._has_bare_numbers or by_shape.keys() == {()}
            count, mean, error = _statistics(by_shape, size, is_scalar=is_scalar)
            shapes = self._single_shapes.get(name, set())
            if is_scalar and len(shapes) == 1 and name not in self._has_bare_numbers:
                mean, error = (_in_arrays(each, *shapes) for each in (mean, error))
            self.outputs[name] = [put(f"{name}_mean", mean), put(f"{name}_sem", error)]
            if (count != total).any():
                self.outputs[name].append(put(f"{name}_n", dense(count)))
        return Rows(size, columns, {name: Role.PARAMETER if name in self.keys else Role.RESULT for name in columns})


def _key(cell: Any, *, is_parameter: bool) -> Hashable:
    """A result that format 1 stored as text belongs with the same number from a later point."""
    is_text_number = not is_parameter and type(cell) is cells.Quantity and not cell.unit
    return cells.identity(cell.number if is_text_number else cell, typed=is_parameter)


def _in_arrays(numbers: Column, shape: tuple[int, ...]) -> Column:
    return column_of([None if number is None else np.full(shape, number) for number in numbers.tolist()])


def _statistics(
    by_shape: dict[tuple[int, ...], _Moments], size: int, *, is_scalar: bool
) -> tuple[Array, Column, Column]:
    for moments in by_shape.values():
        moments.grow(size)
    if is_scalar:
        scalars = by_shape[()]
        count = scalars.count[:size]
        return count, dense(scalars.mean[:size], count < 1), dense(scalars.error(size), count < 2)
    count = np.zeros(size, np.int64)
    means: list[Any] = [None] * size
    errors: list[Any] = [None] * size
    shapes = np.sum([moments.count[:size] > 0 for moments in by_shape.values()], axis=0)
    for moments in by_shape.values():
        error = moments.error(size)
        for group in np.flatnonzero((moments.count[:size] > 0) & (shapes == 1)).tolist():
            count[group], means[group] = moments.count[group], np.atleast_1d(moments.mean[group])
            errors[group] = np.atleast_1d(error[group]) if count[group] > 1 else None
    return count, column_of(means), column_of(errors)
