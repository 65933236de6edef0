"""What is known of a table's columns once all its rows have been seen."""

from collections.abc import Iterable
from typing import NamedTuple

from sweepery.tasks.base.outcomes import META, PRUNED
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Column
from sweepery.tasks.tables.comparable import Units
from sweepery.tasks.tables.kinds import MIXED, NULL, Kind
from sweepery.tasks.tables.rows import Role, Rows, in_order, merge_roles

# These have one type in every table, even an empty one.
META_KINDS = (
    dict.fromkeys((*META, PRUNED), Kind("int"))
    | dict.fromkeys(("_state", "_error", "_host", "_code"), Kind("text"))
    | {"_seconds": Kind("float")}
)


class Field(NamedTuple):
    name: str
    role: Role
    kind: Kind
    gaps: bool  # whether any cell is missing
    unit: str = ""  # of its numbers
    opaque: bool = False  # whether it holds previews of objects, which a file cannot tell from text


class Survey:
    """A column is numbers if all its cells are single numbers of one unit, so one chunk alone cannot tell."""

    def __init__(self, *, to_draw: bool = False) -> None:
        self.length = 0
        self.roles: dict[str, Role] = {}
        self.previewed: set[str] = set()  # results with objects of which the table has only the preview
        self._kinds: dict[str, Kind] = {}
        self._present: dict[str, int] = {}
        self._units = Units(to_draw=to_draw)
        self._unwrapped_kinds: dict[str, Kind] = {}
        self._opaque: set[str] = set()

    def add(self, rows: Rows) -> None:
        self.length += rows.length
        merge_roles(self.roles, rows.roles)
        for name, column in rows.columns.items():
            is_parameter = rows.roles[name] is Role.PARAMETER
            kind, unwrapped = (
                MIXED if is_parameter and confusable(each) else each.kind for each in (column, column.unwrapped)
            )
            self._note(name, kind, unwrapped, rows.length - int(column.absent().sum()))
            self._units.note_shown(name, column)
            if kind.base in ("text", "mixed") and (preview := column.preview) is not None:
                self._opaque.add(name)
                if type(preview) is cells.Preview and rows.roles[name] is Role.RESULT:
                    self.previewed.add(name)

    def add_fields(self, fields: Iterable[Field], length: int) -> None:
        self.length += length
        for field in fields:
            merge_roles(self.roles, {field.name: field.role})
            self._note(field.name, Kind("text") if field.unit else field.kind, field.kind, 0 if field.gaps else length)
            if field.kind != NULL:
                self._units.note_unit(field.name, field.unit if field.kind.numeric else None)
            if field.opaque or field.unit:
                self._opaque.add(field.name)

    def unwrap(self, rows: Rows) -> Rows:
        """The rows as `fields` describes them."""
        return self._units.unwrap(rows)

    def _note(self, name: str, kind: Kind, unwrapped: Kind, present: int) -> None:
        self._unwrapped_kinds[name] = self._unwrapped_kinds.get(name, NULL).join(unwrapped)
        self._kinds[name] = self._kinds.get(name, NULL).join(kind)
        self._present[name] = self._present.get(name, 0) + present

    def fields(self, names: Iterable[str] | None = None) -> list[Field]:
        return [self._field(name) for name in (in_order(self.roles) if names is None else names)]

    def _field(self, name: str) -> Field:
        unit = self._units.of(name)
        kind = (self._kinds if unit is None else self._unwrapped_kinds).get(name, NULL)
        kind = META_KINDS.get(name, NULL) if kind == NULL else kind
        role, gaps = self.roles.get(name, Role.RESULT), self._present.get(name, 0) < self.length
        return Field(name, role, kind, gaps, unit or "", unit is None and name in self._opaque)


def confusable(column: Column) -> bool:
    """Whether a plain column holds both 1 and 1.0, say: two points that a column of floats would show as one."""
    if not column.boxed or column.kind != Kind("float"):
        return False
    entries = column.entries()
    return len({cells.identity(cell, typed=True) for cell in entries}) > len(set(map(cells.identity, entries)))
