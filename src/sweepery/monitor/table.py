"""A batch's table in memory. It is filtered by the command line's code, and ordered and paged as that would."""

import threading
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

import numpy as np

from sweepery.monitor.parts import Part
from sweepery.tasks.base.outcomes import PRUNED
from sweepery.tasks.errors import InputError
from sweepery.tasks.tables.columns import Array, Column, concatenate
from sweepery.tasks.tables.comparable import Units, check_order
from sweepery.tasks.tables.frames import narrowed
from sweepery.tasks.tables.kinds import Kind, joined
from sweepery.tasks.tables.naming import Naming
from sweepery.tasks.tables.nested import root_of, with_nested
from sweepery.tasks.tables.query import Order, order_in, sort_rows
from sweepery.tasks.tables.rows import Role, Rows, in_order, join_rows, merge_roles
from sweepery.tasks.tables.scan import Scan
from sweepery.tasks.tables.weights import weigh

MOST_COLUMN_BYTES = 128 * 2**20  # of large cells, to sort or draw by


class Match(NamedTuple):
    rows: Array | None  # in order; None stands for all
    is_sure: bool  # the filter names no column that is yet to come, which might be misspelt


class ColumnInfo(TypedDict):
    name: str
    role: str
    type: str
    drawn_as: str  # the same, but that arrays of one element have the type of their number
    varies: bool  # it holds more than one value


class Table:
    """A batch's rows, as far as they have been read.

    It holds `loaded` of the batch's `points`. Unless `current`, more can be read, or read again.
    """

    def __init__(self, parts: list[Part], *, points: int, loaded: int, current: bool) -> None:
        naming = Naming()
        self._stored = [part.named(naming) for part in parts]
        self._starts = np.cumsum([0, *(part.rows.length for part in parts)])
        self.length = int(self._starts[-1])
        self.coverage = {"points": points, "loaded": loaded, "current": current}
        self._is_read = current or loaded == points
        self._last: tuple[str, Match] | None = None  # each panel of a page asks with the same filter
        self._lock = threading.Lock()

    @cached_property
    def _parts(self) -> list[Rows]:
        """As they are shown."""
        units = Units()
        for part in self._stored:
            for name, column in part.plain.columns.items():
                units.note_shown(name, column)
        return [units.unwrap(part.plain) for part in self._stored]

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
                    "drawn_as": self._lists_drawn_as(name) if kind.depth else kind.base,
                    "varies": role is not Role.PARAMETER or self._varies(name),
                }
            )
        return described

    def _lists_drawn_as(self, name: str) -> str:
        kind = joined(rows.columns[name].unwrapped.kind for rows in self._parts if name in rows.columns)
        return kind.base if kind.numeric else "list"

    def _varies(self, name: str) -> bool:
        seen: set[str] = set()
        for rows in self._parts:
            data = rows[name].data
            seen.update(map(repr, data[:2].tolist() if rows[name].boxed else (data.min().item(), data.max().item())))
            if len(seen) > 1:
                return True
        return False

    def whole(self, names: Collection[str]) -> Iterator[Rows]:
        """All rows in pieces, with nothing left out of the columns that these names need."""
        return (rows for part in self._stored for rows in part.whole(names))

    def check(self, option: str, name: str) -> None:
        """Refuse a name that is no column. Until all is read, it may be one to come."""
        if name not in self.roles and self._is_read:
            scan = Scan(lambda: self.whole([name]), None, [name])
            if not any(scan.has(name) for _ in scan):
                scan.check(option, [name])

    def column(self, name: str, rows: Array | None = None) -> Column:
        """A column: all of it, or these rows."""
        if not self._parts:
            return Column(np.zeros(0), np.zeros(0, bool))
        is_at_hand = name in self.roles and not any(part.lacking([name]) for part in self._stored)
        whole = concatenate([part[name] for part in self._parts] if is_at_hand else self._read(name)).unwrapped
        return whole if rows is None else whole.take(rows)

    def _read(self, name: str) -> list[Column]:
        pieces, weight = [], 0
        for rows in self.whole([name]):
            own = (rows if name in self.roles else with_nested(rows, [name])).only([name]).plain()
            pieces.append(own[name])
            if (weight := weight + weigh(own)) > MOST_COLUMN_BYTES:
                raise InputError(f"The values of {name!r} are too large to sort or draw here. Download the table.")
        return pieces

    def matching(self, where: str | None) -> Match:
        if not where or not where.strip():
            return Match(None, False)
        with self._lock:
            if not self._last or self._last[0] != where:
                try:
                    self._last = where, self._match(where)
                except InputError as error:
                    raise InputError(str(error).replace("--where", "The filter", 1)) from None
            return self._last[1]

    def _match(self, where: str) -> Match:
        scan: Scan = Scan(lambda: self.whole(names), where)
        names = scan.where.names if scan.where else []
        matches = [each for _, each in scan.judged() if each is not None]
        if self._is_read:
            scan.check_where()
        return Match(np.flatnonzero(np.concatenate(matches or [np.zeros(0, bool)])), all(map(scan.has, names)))

    def without_pruned(self, rows: Array | None, name: str) -> Array | None:
        """These rows, but if `name` is a result only those of points that ran to their end or have yet to."""
        if (
            self.roles.get(PRUNED) is not Role.META
            or self.roles.get(root_of(name, self.roles) or "") is not Role.RESULT
        ):
            return rows
        kept = np.flatnonzero(self.column(PRUNED, rows).absent())
        return kept if rows is None else rows[kept]

    def points(self, rows: Array | None) -> Array:
        """The indices of the points that these rows are of, ascending."""
        index = self.column("_index", rows).data.astype(np.int64)
        return index[np.diff(index, prepend=-1) > 0]

    def order(self, sort: str | None, rows: Array | None = None) -> Order:
        """The order that `--sort` would give these rows."""
        for name, _ in (order := order_in(sort)):
            self.check("sort", name)
            if name not in self.roles or any(part[name].preview is not None for part in self._parts):
                check_order(
                    self.column(name, rows), self.roles.get(root_of(name, self.roles) or ""), f"sort names {name!r}"
                )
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
