"""From chunks of points to rows of the table."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from enum import IntEnum
from itertools import chain
from operator import itemgetter
from typing import Any, Protocol, runtime_checkable

import numpy as np

from sweepery.tasks.base.outcomes import DONE, META, PRUNED, STATES, Chunk, Labels, Wanted
from sweepery.tasks.stand_ins import Fields, Measure, Opaque, is_pandas, stand_in
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Array, Column, column_of, column_of_labels, concatenate, dense, nothing
from sweepery.tasks.tables.naming import Key, Naming

Source = Callable[[], Iterable["Chunk | Rows"]]

_NEVER_RECORDS = cells.SCALARS | {tuple, np.ndarray, np.float64, np.float32, np.int64, Opaque, Measure, Fields}


@runtime_checkable
class Narrowable(Protocol):
    """A source that can leave results unloaded."""

    def narrowed(self, wanted: Wanted) -> Source: ...


class Role(IntEnum):
    """What a column is for, in the order of the table."""

    PARAMETER = 0
    RESULT = 1
    FILLER = 2  # `result`, while it holds only None and []; it is left out if the other points give columns
    META = 3


@dataclass(frozen=True)
class Rows:
    """Consecutive rows. A column that they lack is missing in all of them."""

    length: int
    columns: dict[str, Column]
    roles: dict[str, Role]
    keys: Mapping[str, Key] = field(default_factory=dict)  # as `Naming.keys`; only `named` keeps them

    def __getitem__(self, name: str) -> Column:
        return self.columns[name] if name in self.columns else nothing(self.length)

    def take(self, rows: Array | slice) -> "Rows":
        length = len(range(self.length)[rows] if isinstance(rows, slice) else rows)
        return Rows(length, {name: column.take(rows) for name, column in self.columns.items()}, self.roles)

    def only(self, names: Collection[str]) -> "Rows":
        return Rows(self.length, {name: self.columns[name] for name in names if name in self.columns}, self.roles)

    def plain(self) -> "Rows":
        return Rows(self.length, {name: column.plain() for name, column in self.columns.items()}, self.roles)

    def named(self, naming: Naming) -> "Rows":
        """Rows that were named alone, with the names that their results have in the whole table."""
        results = [name for name, role in self.roles.items() if role in (Role.RESULT, Role.FILLER)]
        if not (new := naming.of_part(results, self.keys, self.roles.keys() - results)):
            return self
        columns = {new.get(name, name): column for name, column in self.columns.items()}
        roles = {new.get(name, name): role for name, role in self.roles.items()}
        return Rows(self.length, columns, roles, naming.keys)

    def done(self) -> Array:
        if "_state" not in self.columns:
            return np.ones(self.length, bool)
        state = self.columns["_state"]
        return state.spread(state.data == "done")

    def whole(self) -> Array:
        """Which rows are of points that ran to their end: done, and not pruned."""
        return self.done() & self[PRUNED].absent() if self.roles.get(PRUNED) is Role.META else self.done()


RowSource = Callable[[], Iterable[Rows]]


def merge_roles(roles: dict[str, Role], more: Mapping[str, Role]) -> None:
    for name, role in more.items():
        roles[name] = min(role, roles.get(name, role))


def in_order(roles: Mapping[str, Role]) -> list[str]:
    """The names of the table's columns: by role, then as first seen."""
    keyed = Role.RESULT in roles.values()
    return sorted((name for name in roles if not (keyed and roles[name] is Role.FILLER)), key=roles.__getitem__)


def join_rows(parts: Sequence[Rows]) -> Rows:
    roles: dict[str, Role] = {}
    for part in parts:
        merge_roles(roles, part.roles)
    names = dict.fromkeys(name for part in parts for name in part.columns)
    columns = {name: concatenate([part[name] for part in parts]) for name in names}
    return Rows(sum(part.length for part in parts), columns, roles)


def parameters_of(chunk: Chunk) -> dict[str, Column]:
    meta, columns = META if chunk.pruned is None else (*META, PRUNED), {}
    for given, labels in chunk.params.items():
        name = given
        while name in meta or (name != given and name in chunk.params):
            name = f"param.{name}"
        columns[name] = column_of_labels(labels)
    return columns


def rows_of_table(chunks: Iterable[Chunk | Rows], naming: Naming | None = None) -> Iterator[Rows]:
    """The rows of each chunk, with one name for each key throughout. Rows keep the names that they have."""
    naming = naming or Naming()
    return (chunk if isinstance(chunk, Rows) else rows_of(chunk).named(naming) for chunk in chunks)


def rows_of(chunk: Chunk) -> Rows:
    """The cells are the chunk's own objects."""
    parameters, meta, naming = parameters_of(chunk), _meta_of(chunk), Naming()
    results, filler, counts = _results_of(chunk, naming)
    length = len(chunk.index)
    if counts is not None:
        points = np.repeat(np.arange(length), counts)
        length = len(points)
        parameters = {name: column.take(points) for name, column in parameters.items()}
        meta = {name: column.take(points) for name, column in meta.items()}
    taken = {*parameters, *META, *meta}
    results = {result_name(name, taken): column for name, column in results.items()}
    keys = {
        result_name(name, taken): key._replace(text=result_name(key.text, taken)) for name, key in naming.keys.items()
    }
    roles = dict.fromkeys(parameters, Role.PARAMETER) | dict.fromkeys(results, Role.RESULT)
    if filler:
        roles[result_name("result", taken)] = Role.FILLER
    return Rows(length, parameters | results | meta, roles | dict.fromkeys(meta, Role.META), keys)


def result_name(key: str, taken: Collection[str]) -> str:
    """Depends on no other key, so that all chunks agree; if `x` moves to `result.x`, a key `result.x` moves too."""
    stem = key
    while stem not in taken and stem.startswith("result."):
        stem = stem.removeprefix("result.")
    if stem not in taken:
        return key
    name = f"result.{key}"
    while name in taken:
        name = f"result.{name}"
    return name


def _meta_of(chunk: Chunk) -> dict[str, Column]:
    errors = np.zeros(len(chunk.index), np.int32)
    places: dict[str | None, int] = {None: 0}
    errors[list(chunk.errors)] = [places.setdefault(error, len(places)) for error in chunk.errors.values()]
    return {
        "_index": dense(np.asarray(chunk.index, np.int64)),
        "_state": column_of_labels(Labels(list(STATES), chunk.state)),
        "_error": column_of_labels(Labels(list(places), errors)),
        "_attempts": dense(np.asarray(chunk.attempts, np.int64)),
        "_seconds": dense(np.asarray(chunk.seconds, np.float64), np.isnan(chunk.seconds)),
        "_memory": dense(np.asarray(chunk.memory, np.int64), chunk.memory < 0),
        "_host": column_of_labels(chunk.host),
        "_code": column_of_labels(chunk.code),
        "_seed": dense(np.asarray(chunk.seed, np.int64)),
    } | ({} if chunk.pruned is None else {PRUNED: column_of(chunk.pruned)})


def _results_of(chunk: Chunk, naming: Naming) -> tuple[dict[str, Column], bool, Array | None]:
    """The result columns by key, whether `result` is a filler, and each point's number of rows unless all have one."""
    is_done = chunk.state == DONE
    done = np.flatnonzero(is_done)
    if not len(done):
        return {}, False, None
    values = chunk.values if len(done) == len(is_done) else [chunk.values[row] for row in done.tolist()]
    types = set(map(type, values))
    counts = None
    if types <= _NEVER_RECORDS:
        columns, filler = {"result": column_of(values, types)}, types == {type(None)}
    elif types == {dict}:
        columns, filler = _columns_of_records(values, naming), False
    else:
        records, sizes, filler = _records_of(values)
        columns = _columns_of_records(records, naming)
        if len(records) > len(values):
            counts = np.ones(len(is_done), np.int64)
            counts[done] = sizes
            is_done = np.repeat(is_done, counts)
            done = np.flatnonzero(is_done)
    if len(done) < len(is_done):
        columns = {key: column.scatter(done, len(is_done)) for key, column in columns.items()}
    return columns, filler, counts


def _record(value: Any) -> Any:
    """The dict that a value stands for, or None."""
    if type(value) is dict:
        return value
    if type(value) in _NEVER_RECORDS or not (isinstance(value, Mapping) or is_dataclass(value) or _is_series(value)):
        return None
    return shown if type(shown := stand_in(value)) is dict else None


def _is_series(value: Any) -> bool:
    return is_pandas(value) and value.ndim == 1


def _several(value: Any) -> list[Any] | None:
    """The records of a result that gives rows, or None if it is a single cell."""
    if (record := _record(value)) is not None:
        return [record]
    items = value if type(value) is list or type(value) in _NEVER_RECORDS else stand_in(value)
    if type(items) is not list or (items and _record(items[0]) is None):
        return None
    records = [_record(item) for item in items]
    return None if any(record is None for record in records) else records


def _records_of(values: list[Any]) -> tuple[list[dict[Any, Any]], list[int], bool]:
    several = [_several(value) for value in values]
    bare = any(records is None and value is not None for records, value in zip(several, values, strict=True))
    keyed = any(several) and not bare
    groups = [records or [{} if keyed else {"result": value}] for records, value in zip(several, values, strict=True)]
    return list(chain.from_iterable(groups)), list(map(len, groups)), not bare and not keyed


def _columns_of_records(records: list[dict[Any, Any]], naming: Naming) -> dict[str, Column]:
    first = records[0]
    if all(map(_is_a_name, first)) and sum(map(len, records)) == len(first) * len(records):
        try:
            return {key: column_of(list(map(itemgetter(key), records))) for key in first}
        except KeyError:
            pass
    keys = dict.fromkeys(chain.from_iterable(records))
    if not all(map(_is_a_name, keys)):
        records = list(_with_names(records, naming))
        keys = dict.fromkeys(chain.from_iterable(records))
    return {key: column_of([record.get(key) for record in records]) for key in keys}


def _is_a_name(key: object) -> bool:
    return type(key) is str and cells.encodable(key) == key


def _with_names(records: list[dict[Any, Any]], naming: Naming) -> Iterator[dict[str, Any]]:
    known: dict[tuple[Any, ...], list[str]] = {}
    for record in records:
        if not {str, int}.issuperset(map(type, record)):  # other keys may be equal and yet differ, as 1 and True do
            names = naming.of_dict(cells.keys_of(record))
        elif (keys := tuple(record)) in known:
            names = known[keys]
        else:
            names = known[keys] = naming.of_dict(cells.keys_of(record))
        yield dict(zip(names, record.values(), strict=True))
