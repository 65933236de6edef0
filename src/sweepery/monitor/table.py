"""A batch's table in memory: filtering, ordering and paging it without a pass in Python over its rows."""

import re
from functools import cached_property
from typing import Any, TypedDict

import numpy as np

from sweepery.tasks.errors import InputError
from sweepery.tasks.tables.columns import Array, Column, concatenate
from sweepery.tasks.tables.comparable import Units, comparable
from sweepery.tasks.tables.frames import narrowed
from sweepery.tasks.tables.kinds import Kind, joined
from sweepery.tasks.tables.nested import with_nested
from sweepery.tasks.tables.query import Order, names_in, sort_rows, unknown_column
from sweepery.tasks.tables.rows import Role, Rows, in_order, join_rows, merge_roles
from sweepery.tasks.tables.where import Where


class ColumnInfo(TypedDict):
    name: str
    role: str
    type: str
    varies: bool  # it holds more than one value


class Table:
    """A batch's rows, as far as they have been read.

    It holds `loaded` of the batch's `points`. Unless `current`, more can be read, or read again.
    """

    def __init__(self, parts: list[Rows], *, points: int, loaded: int, current: bool) -> None:
        self._stored = parts
        self._starts = np.cumsum([0, *(rows.length for rows in parts)])
        self.length = int(self._starts[-1])
        self.coverage = {"points": points, "loaded": loaded, "current": current}

    @cached_property
    def _parts(self) -> list[Rows]:
        """As they are shown."""
        units = Units()
        for rows in self._stored:
            for name, column in rows.columns.items():
                units.note_shown(name, column)
        return [units.unwrap(rows) for rows in self._stored]

    @cached_property
    def roles(self) -> dict[str, Role]:
        """Each column's role, in the order of the columns."""
        roles: dict[str, Role] = {}
        for rows in self._parts:
            merge_roles(roles, rows.roles)
        return {name: roles[name] for name in in_order(roles)}

    def kind(self, name: str) -> Kind:
        return joined(rows.columns[name].kind for rows in self._parts if name in rows.columns)

    def describe(self) -> list[ColumnInfo]:
        """Each column's name, role and type, and whether it holds more than one value."""
        described: list[ColumnInfo] = []
        for name, role in self.roles.items():
            kind = self.kind(name)
            described.append(
                {
                    "name": name,
                    "role": "result" if role is Role.FILLER else role.name.lower(),
                    "type": "list" if kind.depth else kind.base,
                    "varies": role is not Role.PARAMETER or self._varies(name),
                }
            )
        return described

    def _varies(self, name: str) -> bool:
        seen: set[str] = set()
        for rows in self._parts:
            data = rows[name].data
            seen.update(map(repr, data[:2].tolist() if rows[name].boxed else (data.min().item(), data.max().item())))
            if len(seen) > 1:
                return True
        return False

    def check(self, option: str, name: str) -> None:
        """Refuse a name that is no column.

        Until all is read and something is done, a name may be that of a result to come.
        """
        if name in self.roles or any(name in with_nested(rows, [name]).columns for rows in self._stored):
            return
        if self.coverage["current"] and any(rows.done().any() for rows in self._parts):
            raise unknown_column(option, name, self.roles)

    def column(self, name: str, rows: Array | None = None) -> Column:
        """A column: all of it, or these rows."""
        if not self._parts:
            return Column(np.zeros(0), np.zeros(0, bool))
        whole = concatenate([with_nested(part, [name])[name] for part in self._parts]).unwrapped
        return whole if rows is None else whole.take(rows)

    def matching(self, where: str | None) -> Array | None:
        """The rows that match the filter, in order. None stands for all."""
        if not where or not where.strip():
            return None
        try:
            condition = Where(where)
            for name in condition.names:
                self.check("--where", name)
            matches = [condition(with_nested(rows, condition.names)) for rows in self._stored]
            condition.finish()
        except InputError as error:
            raise InputError(str(error).replace("--where", "The filter", 1)) from None
        return np.flatnonzero(np.concatenate(matches)) if matches else np.zeros(0, np.int64)

    def order(self, sort: str | None) -> Order:
        """The sort order from names with commas between. A minus before one, or `:desc` after it, descends."""
        order = []
        for item in names_in(sort, "sort"):
            parts = re.fullmatch(r"(?s)(-?)`?(.*?)`?(?::asc|(:desc))?", item)
            assert parts
            order.append((item, False) if item in self.roles else (parts[2], bool(parts[1] or parts[3])))
            name = order[-1][0]
            self.check("sort", name)
            if any(with_nested(rows, [name])[name].preview is not None for rows in self._parts):
                comparable(self.column(name), f"sort names {name!r}")
        return order

    def window(self, rows: Array | None, order: Order, offset: int, limit: int) -> Rows:
        """One page of `rows`, sorted, from `offset` on."""
        rows = np.arange(self.length) if rows is None else rows
        stop = min(offset + limit, len(rows))
        if order and offset < stop:
            # Only rows whose first key lies between those of the window's ends need to be sorted.
            key = _rough_key(self.column(order[0][0], rows), descending=order[0][1])
            low, high = np.partition(key, [offset, stop - 1])[[offset, stop - 1]]
            before = int(np.count_nonzero(key < low))
            rows, offset, stop = rows[(key >= low) & (key <= high)], offset - before, stop - before
            keys = {str(at): self.column(name, rows) for at, (name, _) in enumerate(order)}
            keys["row"] = Column(rows, np.zeros(len(rows), bool))
            numbered = [(str(at), descending) for at, (_, descending) in enumerate(order)]
            rows = sort_rows(Rows(len(rows), keys, {}), numbered, stop)["row"].data
        return self._take(rows[offset:stop])

    def _take(self, rows: Array) -> Rows:
        if not len(rows):
            return Rows(0, {}, self.roles)
        owners = np.searchsorted(self._starts, rows, "right") - 1
        grouped = join_rows([self._parts[at].take(rows[owners == at] - self._starts[at]) for at in np.unique(owners)])
        return grouped.take(np.argsort(np.argsort(owners, kind="stable")))


def numbers(column: Column) -> Array | None:
    """Each row's cell as a float, NaN where it is missing. None unless the column holds numbers alone."""
    if column.missing.all():
        return np.full(len(column), np.nan)
    column = narrowed(column)
    if column.boxed or column.data.dtype.kind not in "iuf":
        return None
    return column.spread(np.where(column.missing, np.nan, column.data))


def ranks(column: Column) -> tuple[Array, list[Any]]:
    """As `Column.ranks`, but quick for much text."""
    if not column.boxed or len(column.data) < 2000 or set(map(type, column.data)) - {type(None)} != {str}:
        return column.ranks()
    entries = column.data.tolist()
    distinct = set(entries)
    ordered = sorted(distinct - {None})
    if None in distinct:
        ordered.append(None)
    places = dict(zip(ordered, range(len(ordered)), strict=True))
    return column.spread(np.fromiter(map(places.__getitem__, entries), np.int64, len(entries))), ordered


def _rough_key(column: Column, *, descending: bool) -> Array:
    """A key that sorts quickly and agrees with the true order, except that it may tie. Missing cells come last."""
    key = numbers(column)
    if key is None:
        places, distinct = ranks(column)
        ordinary = len(distinct) - sum(cell is None or (type(cell) is float and cell != cell) for cell in distinct[-2:])
        key = np.where(places < ordinary, places, np.nan)
    return np.where(np.isnan(key), np.inf, -key if descending else key)
