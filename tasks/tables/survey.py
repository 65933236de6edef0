"""What is known of a table's columns once all its rows have been seen."""

from collections.abc import Iterable
from typing import NamedTuple

from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Column
from sweepery.tasks.tables.kinds import MIXED, NULL, Kind
from sweepery.tasks.tables.rows import META, Role, Rows, in_order, merge_roles

# These have one type in every table, even an empty one.
META_KINDS = (
    dict.fromkeys(META, Kind("int"))
    | dict.fromkeys(("_state", "_error", "_host", "_code"), Kind("text"))
    | {"_seconds": Kind("float")}
)


class Field(NamedTuple):
    name: str
    role: Role
    kind: Kind
    gaps: bool  # whether any cell is missing


class Survey:
    def __init__(self) -> None:
        self.length = 0
        self.roles: dict[str, Role] = {}
        self._kinds: dict[str, Kind] = {}
        self._present: dict[str, int] = {}

    def add(self, rows: Rows) -> None:
        self.length += rows.length
        merge_roles(self.roles, rows.roles)
        for name, column in rows.columns.items():
            kind = MIXED if rows.roles[name] is Role.PARAMETER and confusable(column) else column.kind
            self._note(name, kind, rows.length - int(column.absent().sum()))

    def add_fields(self, fields: Iterable[Field], length: int) -> None:
        self.length += length
        for field in fields:
            merge_roles(self.roles, {field.name: field.role})
            self._note(field.name, field.kind, 0 if field.gaps else length)

    def _note(self, name: str, kind: Kind, present: int) -> None:
        self._kinds[name] = self._kinds.get(name, NULL).join(kind)
        self._present[name] = self._present.get(name, 0) + present

    def fields(self, names: Iterable[str] | None = None) -> list[Field]:
        return [self._field(name) for name in (in_order(self.roles) if names is None else names)]

    def _field(self, name: str) -> Field:
        kind = self._kinds.get(name, NULL)
        kind = META_KINDS.get(name, NULL) if kind == NULL else kind
        return Field(name, self.roles.get(name, Role.RESULT), kind, self._present.get(name, 0) < self.length)


def confusable(column: Column) -> bool:
    """Whether a plain column holds both 1 and 1.0, say: two points that a column of floats would show as one."""
    if not column.boxed or column.kind != Kind("float"):
        return False
    entries = column.entries()
    return len({cells.identity(cell, typed=True) for cell in entries}) > len(set(map(cells.identity, entries)))
