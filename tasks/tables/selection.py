"""The rows that a query chose, kept so that they can be read again."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sweepery.tasks.tables.naming import Key
from sweepery.tasks.tables.rows import Rows
from sweepery.tasks.tables.spool import Kept, Spool
from sweepery.tasks.tables.survey import Field, Survey
from sweepery.tasks.tables.weights import pieces

if TYPE_CHECKING:
    import pyarrow as pa

PART_BYTES = 8 * 2**20


class Selection:
    """Iterating gives Arrow batches of one `schema`; `parts()` gives the same rows with each cell's own type.

    The columns are known only after the last row, and a running batch changes between two readings. So the source is
    read once, and rows beyond the first few wait in a nameless temporary file.
    """

    def __init__(self, scratch: Path | None = None, *, to_draw: bool = False) -> None:
        self.survey = Survey(to_draw=to_draw)
        self.fields: list[Field] = []
        self.keys: dict[str, Key] = {}  # as `Naming.keys`
        self.matched = 0  # rows before offset and limit; complete only if the query was asked to count
        self.named: set[str] = set()  # columns that the query mentions
        self.limited = False  # whether the query has a limit
        self._spool = Spool(scratch)
        self._parts: list[Kept] = []

    def __len__(self) -> int:
        return self.survey.length

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    def add(self, rows: Rows) -> None:
        self.survey.add(rows)
        if rows.length:
            self._parts += map(self._spool.put, pieces(rows, PART_BYTES))

    def parts(self) -> Iterator[Rows]:
        for part in self._parts:
            yield self.survey.unwrap(self._spool.get(part))

    @cached_property
    def schema(self) -> "pa.Schema":
        from sweepery.tasks.tables.arrow import schema_of

        return schema_of(self.fields)

    def __iter__(self) -> Iterator["pa.RecordBatch"]:
        from sweepery.tasks.tables.arrow import batches_of

        for rows in self.parts():
            yield from batches_of(rows, self.fields, self.schema)

    def to_arrow(self) -> "pa.Table":
        import pyarrow as pa

        return pa.Table.from_batches(list(self), self.schema)
