"""A grid's results as an xarray Dataset."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from sweepery.tasks.base.outcomes import PRUNED
from sweepery.tasks.errors import InputError
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Array, Column, column_of, objects
from sweepery.tasks.tables.frames import Names, choose, narrowed, without_tensors
from sweepery.tasks.tables.kinds import kind_of_array
from sweepery.tasks.tables.rows import Role, Source, join_rows
from sweepery.tasks.tables.survey import confusable

if TYPE_CHECKING:
    import xarray as xr

_COORDINATES = ("_index", "_state", PRUNED)


def to_xarray(source: Source, columns: Names = None, where: str | None = None) -> "xr.Dataset":
    """A dimension for each parameter that varies, a scalar coordinate for the others, a variable for each result.

    `columns` chooses the variables. Points that `where` leaves out of the remaining grid are gaps.
    """
    import xarray as xr

    chosen = choose(source, columns, where, keep=lambda name, role: role is Role.PARAMETER or name in _COORDINATES)
    rows = join_rows(chosen.parts)
    if not rows.length:
        raise InputError(f"There are no points{' that match' if where else ''}, so there is no grid for to_xarray().")
    index = rows["_index"].flat().data
    starts = np.flatnonzero(np.concatenate([[True], index[1:] != index[:-1]]))  # each point's first row
    coordinates: dict[str, object] = {}
    sizes: dict[str, int] = {}
    places: list[Array] = []
    axes = {name: _axis(without_tensors(rows[name].take(starts))) for name in chosen.parameters}
    following = [name for name in axes if _follows_its_fields(name, axes)]
    for name, (place, labels) in axes.items():
        if name in following:
            continue
        coordinates[name] = (name, labels) if len(labels) > 1 else ((), labels.reshape(()))
        if len(labels) > 1:
            sizes[name] = len(labels)
            places.append(place)
    cell = _cells_of(places, sizes, len(starts), chosen.scanned if where else len(starts))
    for name in (*following, *_COORDINATES):
        if name in rows.columns:
            coordinates[name] = _variable(name, rows[name].take(starts), cell, sizes)
    if len(starts) < rows.length:
        counts = np.diff(starts, append=rows.length)
        dimension = "row"
        while dimension in rows.columns:
            dimension = f"_{dimension}"
        sizes[dimension] = int(counts.max())
        cell = np.repeat(cell * sizes[dimension] - starts, counts) + np.arange(rows.length)
    results = [name for name in chosen.names if name not in coordinates]
    if columns is None:
        results = [name for name in results if chosen.roles[name] is not Role.META]
    return xr.Dataset({name: _variable(name, rows[name], cell, sizes) for name in results}, coordinates)


def _axis(column: Column) -> tuple[Array, Array]:
    """Each point's place along a parameter, and its values in the order first seen."""
    shown = column.plain()
    ranks, _ = shown.ranks(typed=True)
    first = np.unique(ranks, return_index=True)[1]
    order = np.argsort(first)
    labels = column_of([_label(cell) for cell in column.take(first[order]).tolist()])
    if not confusable(shown):
        labels = narrowed(labels)
    return np.argsort(order)[ranks], objects(labels.entries()) if labels.missing.any() else labels.data


def _follows_its_fields(name: str, axes: dict[str, tuple[Array, Array]]) -> bool:
    """Whether it is a config that differs only by the fields that `vary` made columns of. Those are its dimensions."""
    fields = [place for other, (place, _) in axes.items() if other.startswith(f"{name}.")]
    if not fields or len(axes[name][1]) == 1:
        return False
    return len(np.unique([*fields, axes[name][0]], axis=1).T) == len(np.unique(fields, axis=1).T)


def _label(value: Any) -> Any:
    """An index needs labels that can be hashed, and text that Arrow can hold."""
    if type(value) is str:
        return cells.encodable(value)
    try:
        hash(value)
    except TypeError:
        return cells.text(cells.plain(value))
    return value


def _cells_of(places: list[Array], sizes: dict[str, int], points: int, most: int) -> Array:
    """Each point's position in the flattened grid, which may have `most` places."""
    combinations = math.prod(sizes.values())
    if combinations <= most:
        cell = np.ravel_multi_index(places, tuple(sizes.values())) if places else np.zeros(points, np.int64)
        if len(np.unique(cell)) == points:
            return np.asarray(cell)
        problem = "some of them differ only in values that look alike in a table"
    else:
        shape = " x ".join(f"{name} {size}" for name, size in sizes.items())
        problem = f"a grid of their values would have {shape} = {combinations:,}"
    raise InputError(
        f"to_xarray() needs a full grid, and these {points:,} points are not one: {problem}. "
        "Use to_pandas(); its set_index([...]).to_xarray() lays points out on axes that you choose."
    )


def _variable(name: str, column: Column, cell: Array, sizes: dict[str, int]) -> tuple[list[str], Array]:
    flat, count = narrowed(without_tensors(column)).flat(), math.prod(sizes.values())
    data, cell = flat.data[~flat.missing], cell[~flat.missing]
    arrays = _arrays(data) if flat.boxed else None
    if arrays is None:
        if flat.boxed:
            data = objects([cells.encodable(each) if type(each) is str else each for each in data])
        dtype, filler = _holder([data], gaps=len(data) < count)
        whole = np.full(count, filler, dtype)
        whole[cell] = data
        return list(sizes), whole.reshape(tuple(sizes.values()))
    shapes = {array.shape for array in arrays}
    shape = tuple(map(max, zip(*shapes, strict=True)))
    dtype, filler = _holder(arrays, gaps=len(arrays) < count or len(shapes) > 1)
    whole = np.full((count, *shape), filler, dtype)
    for place, array in zip(cell.tolist(), arrays, strict=True):
        whole[(place, *map(slice, array.shape))] = array
    return [*sizes, *(f"{name}_dim_{axis}" for axis in range(len(shape)))], whole.reshape(*sizes.values(), *shape)


def _arrays(data: Array) -> list[Array] | None:
    """The cells as arrays of numbers with equally many dimensions, or None if that would change any."""
    arrays = []
    for cell in data:
        if not isinstance(cell, cells.SEQUENCES) or isinstance(cell, np.ma.MaskedArray):
            return None
        try:
            array = np.asarray(cell)
        except ValueError:  # ragged
            return None
        rounded = not isinstance(cell, np.ndarray) and array.dtype.kind == "f" and (abs(array) >= 2**53).any()
        if array.dtype.kind not in "biufc" or (rounded and array.tolist() != list(cell)):
            return None
        arrays.append(array)
    return arrays if len({array.ndim for array in arrays}) == 1 else None


def _holder(arrays: list[Array], *, gaps: bool) -> tuple[np.dtype[Any], Any]:
    """The dtype for all these numbers and any gaps between them, and what fills a gap."""
    dtypes = {array.dtype for array in arrays if array.size}
    dtype = np.result_type(*dtypes) if dtypes else np.dtype(float)
    if gaps and dtype.kind in "biu":
        dtype = np.dtype(float)
    exact = all(kind_of_array(array).exact for array in arrays if array.dtype.kind in "iu" and dtype.kind in "fc")
    if dtype.kind == "O" or not exact:
        return np.dtype(object), None
    return dtype, np.nan if gaps else 0
