"""One pass over a table: the rows that match a condition, and which columns there are."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Literal

import numpy as np

from sweepery.tasks.base.outcomes import Wanted
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.stand_ins import Opaque
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Array
from sweepery.tasks.tables.naming import Naming
from sweepery.tasks.tables.nested import fields_near, root_of, with_nested
from sweepery.tasks.tables.rows import Narrowable, Role, Rows, Source, in_order, merge_roles, rows_of_table
from sweepery.tasks.tables.where import Where

if TYPE_CHECKING:
    import pyarrow as pa

Others = Literal["whole", "labels", "nothing"]


class Scan:
    """Iterating gives the rows that match, with their own objects and a column for each nested field in `names`.

    `others` says what is needed of the results that neither `names` nor the condition mention.
    """

    def __init__(
        self, source: "Source | pa.Table", where: str | None, names: Collection[str] = (), others: Others = "whole"
    ) -> None:
        self.where = Where(where) if where else None
        if others != "whole" and isinstance(source, Narrowable):
            needed = frozenset([*names, *(self.where.names if self.where else ())])
            source = source.narrowed(Wanted(needed, labels=others == "labels"))
        self.roles: dict[str, Role] = {}  # of the table's own columns
        self.nested: set[str] = set()  # the names that some cell has as a field
        self.naming = Naming()
        self.any_done = False
        self.length = 0  # rows read, whether they match or not
        self._source = source
        self._names = names
        self._near: dict[str, list[str]] = {}

    def __iter__(self) -> Iterator[Rows]:
        for rows, matches in self.judged():
            yield rows if matches is None else rows.take(np.flatnonzero(matches))

    def judged(self) -> Iterator[tuple[Rows, Array | None]]:
        """All rows, with whether each matches if there is a condition."""
        tested = self.where.names if self.where else []
        dotted = [name for name in dict.fromkeys([*self._names, *tested]) if "." in name]
        for own in self._parts():
            merge_roles(self.roles, own.roles)
            self.any_done = self.any_done or bool(own.done().any())
            self.length += own.length
            rows = self._with_nested(own, dotted) if dotted else own
            matches = self.where(rows.only(tested).plain()) if self.where else None
            yield rows.only([*own.columns, *self._names]), matches

    def _parts(self) -> Iterable[Rows]:
        if callable(self._source):
            return rows_of_table(self._source(), self.naming)
        from sweepery.tasks.tables.arrow import rows_from

        return rows_from(self._source)

    def _with_nested(self, own: Rows, names: list[str]) -> Rows:
        """A column has its name to itself, also in the chunks that lack it."""
        if both := sorted(self.nested & self.roles.keys()):
            raise InputError(
                f"{both[0]!r} is a field of {root_of(both[0].rpartition('.')[0], self.roles)!r} for some points, and "
                "a result's key for others. Rename the key, or take the whole table."
            )
        names = [name for name in names if name not in self.roles]
        rows = with_nested(own, names)
        for name in set(names) - self.nested:
            if name in rows.columns and not all(type(cell) is Opaque for cell in rows[name].data):
                self.nested.add(name)
            elif not self._near.get(name):
                self._near[name] = fields_near(own, name)
        return rows

    def has(self, name: str) -> bool:
        return name in self.roles or name in self.nested

    def check(self, option: str, names: Iterable[str], *, strict: bool = False) -> None:
        """While nothing is done, a name may be a result to come, unless it is inside a parameter or nearly one."""
        parameters = [name for name, role in self.roles.items() if role is Role.PARAMETER]
        for name in names:
            is_no_result = name[:1] == "_" or root_of(name, parameters)
            if not self.has(name) and (
                strict or self.any_done or is_no_result or difflib.get_close_matches(name, parameters, cutoff=0.8)
            ):
                raise unknown_column(option, name, [*self._near.get(name, ()), *in_order(self.roles)])

    def check_where(self, *, strict: bool = False) -> None:
        if self.where:
            self.check("--where", self.where.names, strict=strict)
            self.where.finish()


def unknown_column(option: str, name: str, known: Collection[str]) -> InputError:
    listed = ", ".join(cells.brief(each) for each in list(known)[:40]) + (", ..." if len(known) > 40 else "")
    advice = suggest(name, known)
    if option == "--where":
        advice += f" To mean text, write it in quotes: {name!r}."
    return InputError(f"{option} names {name!r}, which is not a column.{advice} The columns are {listed}.")
