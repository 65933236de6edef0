"""Spaces from axes and from rows, and what the arguments of a sweep mean."""

import array
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence, Set
from functools import cache, reduce
from itertools import islice
from pathlib import Path
from typing import Any

from sweepery.tasks.base.outcomes import META
from sweepery.tasks.code.identity import Digest
from sweepery.tasks.codec import File
from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs.names import match_names
from sweepery.tasks.inputs.typed import Typed
from sweepery.tasks.spaces.boxes import Box, Factor
from sweepery.tasks.spaces.columns import ABSENT, Given, Key, Listed, Numbers, Steps, from_array, from_range, listed
from sweepery.tasks.spaces.limits import MAX_LISTED, check_listed, check_points
from sweepery.tasks.spaces.markers import marked_again, whole
from sweepery.tasks.spaces.space import REPEAT, Space, has_gaps, without
from sweepery.tasks.spaces.varying import Varied
from sweepery.tasks.stand_ins import preview

_RESERVED = {REPEAT, *META}
_IMMUTABLE = {int, float, str, File, bool, bytes, complex, type(None), type(ABSENT)}


def grid(**axes: Any) -> Space:
    """Every combination of the axes, the last varying fastest.

    A list, range or one-dimensional array is an axis. Anything else is one value, which every point gets.
    """
    if any(isinstance(value, Varied) for value in axes.values()):
        parts = (_varied(name, v) if isinstance(v, Varied) else grid(**{name: v}) for name, v in axes.items())
        return reduce(operator.mul, parts)
    factors = [Factor({name: _axis(name, value) or listed(name, [value])}) for name, value in axes.items()]
    space = Space(axes, [Box(factors)])
    for factor in factors:
        _refuse_repeated_value(factor)
    return space


def _varied(name: str, varied: Varied) -> Space:
    fields = grid(**varied.fields) if isinstance(varied.fields, Mapping) else points(varied.fields)
    if not fields.size:
        raise InputError(f"vary() for {name} has no points: where() kept none. Check its condition.")
    values = varied.columns(check_name(name), fields.names, fields)
    factor = table({each: listed(each, column) for each, column in values.items()}, f"vary() for {name}")
    return Space(values, [Box([factor])], offered=values.keys() - {name})


def zipped(**axes: Any) -> Space:
    """Axes of one length that vary together: the first values make a point, then the second, and so on."""
    columns = {name: column for name, value in axes.items() if (column := _axis(name, value))}
    if len({column.size for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} has {column.size}" for name, column in columns.items())
        raise InputError(f"zipped() needs axes of one length, but {lengths}. For every combination, use grid().")
    constants = [Factor({name: listed(name, [value])}) for name, value in axes.items() if name not in columns]
    return Space(axes, [Box([*([table(columns, "zipped()")] if columns else []), *constants])])


def points(source: Any) -> Space:
    """One point for each row of `source`: dicts, a DataFrame, or the path of a table such as a CSV file."""
    if isinstance(source, Space):
        return source
    what, is_file = "points()", isinstance(source, str | os.PathLike)
    typed: list[Typed] = []
    if is_file:
        from sweepery.tasks.inputs.point_files import read_points

        what, source = os.fspath(source), read_points(Path(source), typed=typed)
    pandas = sys.modules.get("pandas")
    columns = _frame_columns(source) if pandas and isinstance(source, pandas.DataFrame) else _row_columns(source, what)
    return Space(columns, [Box([table(columns, what)] if columns else [])], columns if is_file else (), typed)


def combine(spaces: Sequence[Any], axes: Mapping[str, Any], parameters: Sequence[str] = ()) -> Space:
    """What `task.sweep(*spaces, **axes)` means: the product of the spaces, then of the axes.

    Headers from files are matched to the function's `parameters`.
    """
    product = grid()
    for space in spaces:
        product *= _as_it_is_now(space) if isinstance(space, Space) else points(space)
    product *= grid(**axes)
    if not product.size:
        raise InputError("The space has no points: where() kept none. Check its condition.")
    headers = product.headers.union(*(space.headers for space in spaces if isinstance(space, Space)))
    return _respelt(product, headers, parameters) if headers and parameters else product


def _respelt(space: Space, headers: frozenset[str], parameters: Sequence[str]) -> Space:
    free = [name for name in parameters if name in headers or name not in space.names]
    meant = {name: name for name in space.names} | match_names(sorted(headers), free)
    factors = [
        [{meant[name]: column for name, column in f.columns.items()} for f in box.factors] for box in space.boxes
    ]
    typed = [each._replace(name=meant[each.name]) for each in space.typed]
    offered = [meant[name] for name in space.offered]
    derived = {name: tuple(meant[each] for each in sources) for name, sources in space.derived.items()}
    return Space(meant.values(), [Box(map(Factor, own)) for own in factors], (), typed, offered, derived)


def complete(space: Space, defaults: Mapping[str, Any], repeat: int | None) -> Space:
    """The space with the function's defaults filled in, and with the axis `_repeat` if `repeat` is given."""
    gaps = [name for name in space.names if any(has_gaps(box.column(name)[0]) for box in space.boxes)]
    if lacking := [name for name in gaps if name not in defaults]:
        raise InputError(
            f"Some points give no value for {lacking[0]!r}, and it has no default. "
            "Give every point a value, or give the function a default."
        )
    space = with_defaults(space, defaults)
    if repeat is None:
        return space
    if (count := whole(repeat, "repeat")) < 1:
        raise InputError(f"repeat must be at least 1, not {count}.")
    check_points(space.size * count, f"With repeat={count}, the sweep")
    return space * Space([REPEAT], [Box([Factor({REPEAT: Steps(range(count))})])])


def check_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise InputError(f"A parameter's name must be text, and {name!r} is given as one. Name every column or key.")
    if name in _RESERVED:
        raise InputError(f"{name!r} is a column of every result table, and cannot be a parameter. Rename or drop it.")
    return str(name)


def table(columns: Mapping[str, Given], what: str) -> Factor[Given]:
    """A factor of rows, none of which may appear twice."""
    factor = Factor(columns)
    if len(columns) > 1:
        check_listed(factor.size, what)
    if rows := _first_repeat(factor):
        point = {name: column.values(rows[0], rows[0] + 1)[0] for name, column in columns.items()}
        shown = preview({name: value for name, value in point.items() if value is not ABSENT})
        raise InputError(
            f"Points {rows[0] + 1} and {rows[1] + 1} of {what} are the same: {shown}. A point is identified by its "
            "values, so drop one, tell them apart with another parameter, or use repeat= to run points again."
        )
    return factor


def _axis(name: str, value: Any) -> Given | None:
    """The column of an axis, or None for what is one value."""
    check_name(name)
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if isinstance(value, Set | Iterator | MappingView) or (pandas and isinstance(value, pandas.Series)):
        raise InputError(
            f"The parameter {name!r} is a {type(value).__name__}, which could be an axis or one value. "
            f"Write {name}=list(...) to sweep over its items, or {name}=sweepery.fixed(...) to pass it whole."
        )
    is_array = numpy and isinstance(value, numpy.ndarray) and value.ndim == 1
    is_pandas = pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray)
    if is_pandas or (is_array and value.dtype.kind in "UTO"):
        value, is_array = marked_again(value.tolist()), False
    if not is_array and not isinstance(value, list | range | array.array):
        return None
    # len() fails on a range beyond 64 bits.
    size = max(0, -((value.start - value.stop) // value.step)) if isinstance(value, range) else len(value)
    if not size:
        raise InputError(
            f"The axis {name!r} has no values, so there would be no points. "
            f"To pass an empty {type(value).__name__}, write {name}=sweepery.fixed(...)."
        )
    check_points(size, f"The axis {name!r} alone")
    if isinstance(value, range):
        return from_range(name, value)
    return from_array(name, value) if is_array else listed(name, value)


def _refuse_repeated_value(factor: Factor[Given]) -> None:
    if rows := _first_repeat(factor):
        ((name, column),) = factor.columns.items()
        raise InputError(
            f"The axis {name!r} has the value {preview(column.values(rows[0], rows[0] + 1)[0])} more than once "
            f"(items {rows[0] + 1} and {rows[1] + 1}). To pass the whole list to every point, write "
            f"{name}=sweepery.fixed(...). To run points several times, use repeat=."
        )


def _first_repeat(factor: Factor[Given]) -> tuple[int, int] | None:
    if factor.size == 1 or any(isinstance(column, Steps) for column in factor.columns.values()):
        return None
    for column in factor.columns.values():
        if isinstance(column, Numbers):
            from sweepery.tasks.spaces.numbers import first_repeat

            if (rows := first_repeat(column.array)) is None or len(factor.columns) == 1:
                return rows
    if len(factor.row_of) == factor.size:
        return None
    keys = factor.row_keys({name: column.keys for name, column in factor.columns.items()})
    return next((factor.row_of[key], row) for row, key in enumerate(keys) if factor.row_of[key] != row)


def _row_columns(source: Any, what: str) -> dict[str, Given]:
    if isinstance(source, Mapping):
        raise InputError("A dict could be one point or a grid. Write points([the_dict]) or grid(**the_dict).")
    rows = list(islice(source, MAX_LISTED + 1)) if isinstance(source, Iterable) else [source]
    if strays := [row for row in rows if type(row) is not dict and not isinstance(row, Mapping)]:
        raise InputError(
            f"Points are given as a space, dicts, a DataFrame or a file, and {preview(strays[0])} is none of them. "
            "To sweep over values, name their parameter: sweep(x=[1, 2, 3])."
        )
    if len(rows) > MAX_LISTED:
        raise InputError(f"{what} has more than {MAX_LISTED:,} rows, which is the limit. Split them between batches.")
    names = [check_name(name) for name in {name: None for row in rows for name in row}]
    if not rows or (not names and len(rows) > 1):
        raise InputError(f"{what} has no {'parameters' if rows else 'rows'}, so there is nothing to sweep over.")
    return {name: listed(name, [row.get(name, ABSENT) for row in rows]) for name in names}


def _frame_columns(frame: Any) -> dict[str, Given]:
    import pandas

    check_listed(len(frame), "The DataFrame")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if not len(frame) or not (levels or len(frame.columns)):
        raise InputError("The DataFrame is empty, so there is nothing to sweep over.")
    columns: dict[str, Given] = {}
    for name, cells in [*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()]:
        if check_name(name) in columns:
            raise InputError(f"The DataFrame has two columns named {name!r}. Rename or drop one.")
        columns[name] = listed(name, marked_again([None if cell is pandas.NA else cell for cell in cells.tolist()]))
    return columns


def _as_it_is_now(space: Space) -> Space:
    """The space with its keys taken afresh, since the user's own objects in it may have changed."""

    def forgotten(name: str, column: Given) -> Given:
        if type(column) is Listed and not column.types <= _IMMUTABLE:
            return Listed(name, column.items)
        return Numbers(column.array) if isinstance(column, Numbers) else column

    return _rebuilt(space, forgotten, "the space, whose values have changed since it was made,")


def objects(space: Space) -> Iterator[tuple[str, Any, Digest]]:
    """The parameter, value and key of each value that is not a scalar."""
    factors = dict.fromkeys(factor for box in space.boxes for factor in box.factors)
    for name, column in (pair for factor in factors for pair in factor.columns.items()):
        if isinstance(column, Listed) and not column.types <= _IMMUTABLE:
            for value, key in zip(column.items, column.keys, strict=True):
                if type(value) not in _IMMUTABLE and isinstance(key, Digest):
                    yield name, value, key


def rekeyed(space: Space, keys: Callable[[str, list[Any]], Sequence[Key] | None]) -> Space:
    """The space with other keys for its objects. `keys` gives those of a parameter's values, or None to leave them."""

    def renewed(name: str, column: Given) -> Given:
        if isinstance(column, Listed) and not column.types <= _IMMUTABLE and (found := keys(name, column.items)):
            return Listed(name, column.items, found)
        return column

    return _rebuilt(space, renewed, "the space")


def with_defaults(space: Space, defaults: Mapping[str, Any]) -> Space:
    # A bare object() is a sentinel: a copy would not be recognised, so the function is left to supply it.
    usable = {name: value for name, value in defaults.items() if type(value) is not object}

    def filled(name: str, column: Given) -> Given:
        if name not in usable or not has_gaps(column):
            return column
        return listed(name, [usable[name] if each is ABSENT else each for each in column.values(0, column.size)])

    space = _rebuilt(space, filled, "the space, with the defaults filled in,")
    names = [check_name(name) for name in usable if name not in space.names]
    return space * Space(names, [Box(Factor({name: listed(name, [usable[name]])}) for name in names)])


def _rebuilt(space: Space, renew: Callable[[str, Given], Given], what: str) -> Space:
    """The space with other columns, checked again for points that have become the same."""

    @cache
    def renewed(factor: Factor[Given]) -> Factor[Given]:
        columns = {name: renew(name, column) for name, column in factor.columns.items()}
        return factor if columns == factor.columns else table(columns, what)

    if all(renewed(factor) is factor for box in space.boxes for factor in box.factors):
        return space
    boxes: list[Box[Given]] = []
    for box in space.boxes:
        if rest := without(Box(map(renewed, box.factors)), boxes):
            boxes.append(rest)
    return Space(space.names, boxes, typed=space.typed, offered=space.offered, derived=space.derived)
