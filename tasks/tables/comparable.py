"""Which columns may be sorted and compared, and as what.

The preview of an object need not have its order, and numbers with units have an order only while they share one.
"""

from sweepery.tasks.errors import InputError
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Column
from sweepery.tasks.tables.previews import Previews
from sweepery.tasks.tables.rows import Role, Rows


def comparable(column: Column, what: str) -> Column:
    """A plain column with its numbers unwrapped. `what` starts the refusal, as in "--sort names 'loss'"."""
    refuse_preview(column.unwrapped.preview, what)
    return column.unwrapped


def check_order(column: Column, role: Role | None, what: str) -> None:
    """Refuses a plain column with previews whose text would put it in a wrong order."""
    if column.unwrapped.preview is not None:
        (previews := Previews()).note(column.tolist())
        refuse_preview(previews.out_of_order(are_parameters=role is Role.PARAMETER), what)


def refuse_preview(example: cells.Preview | None, what: str) -> None:
    if isinstance(example, cells.Quantity):
        raise InputError(
            f"{what}, whose cells are not all numbers of one unit, such as {example.unit}. Convert them to one."
        )
    if example is not None:
        raise InputError(
            f"{what}, which holds objects such as {cells.brief(example)}. A table has only their previews, which "
            "cannot be compared. Have the function return a number beside the object, or work on batch.to_pandas()."
        )


class Units:
    """The unit of each column, across the chunks of a table.

    An array of one element is shown as a list, which is how programs read it, unless the table is `to_draw`.
    """

    def __init__(self, *, to_draw: bool = False) -> None:
        self._to_draw = to_draw
        self._seen: dict[str, set[str | None]] = {}
        self._with_text: set[str] = set()  # columns with numbers that format 1 stored as text

    def note(self, name: str, column: Column) -> None:
        if not column.missing.all():
            self._seen.setdefault(name, set()).add(column.unit)

    def note_shown(self, name: str, column: Column) -> None:
        """As `note`, for `unwrap`. Numbers that format 1 stored as text stay text, unless others stand beside them."""
        if not self._to_draw and column.unit is not None and column.array_shapes:
            self.note_unit(name, None)
        elif column.unit == "" and column.kind.base == "text":
            self._with_text.add(name)
        else:
            self.note(name, column)

    def unwrap(self, rows: Rows) -> Rows:
        """With bare numbers in each column that has one unit throughout."""
        columns = {name: each if self.of(name) is None else each.unwrapped for name, each in rows.columns.items()}
        return Rows(rows.length, columns, rows.roles)

    def note_unit(self, name: str, unit: str | None) -> None:
        self._seen.setdefault(name, set()).add(unit)

    def of(self, name: str) -> str | None:
        """Empty for bare numbers. None unless all its cells are numbers of one unit."""
        units = self._seen.get(name, set())
        unit = next(iter(units)) if len(units) == 1 else None
        return None if unit and name in self._with_text else unit

    def clash(self, *names: str) -> list[str]:
        """The units of these columns' numbers, if there are several."""
        units = {unit or "none" for name in names for unit in self._seen.get(name, ()) if unit is not None}
        return sorted(units) if len(units) > 1 else []
