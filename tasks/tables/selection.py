"""The rows that a query chose, kept so that they can be read again."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING

from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.tables.rows import Rows
from sweepery.tasks.tables.survey import Field, Survey

if TYPE_CHECKING:
    import pyarrow as pa

HELD_ROWS = 65_536


class Selection:
    """Iterating gives Arrow batches of one `schema`; `parts()` gives the same rows with each cell's own type.

    The columns are known only after the last row, and a running batch changes between two readings. So the source is
    read once, and rows beyond the first few wait in a nameless temporary file.
    """

    def __init__(self, scratch: Path | None = None) -> None:
        self.survey = Survey()
        self.fields: list[Field] = []
        self.matched = 0  # rows before offset and limit; complete only if the query was asked to count
        self.named: set[str] = set()  # columns that the query mentions
        self.limited = False  # whether the query has a limit
        self._scratch = scratch
        self._parts: list[Rows | tuple[int, int, int]] = []
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return self.survey.length

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    def add(self, rows: Rows) -> None:
        self.survey.add(rows)
        if rows.length:
            self._parts.append(rows if len(self) <= HELD_ROWS else self._put_aside(rows))

    def _put_aside(self, rows: Rows) -> tuple[int, int, int]:
        import pyarrow as pa

        data = pickle.dumps(rows, protocol=5)
        packed = pa.compress(data, "lz4")
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            start = self._file.tell()
            self._file.write(packed)
            self._file.flush()
        except OSError as error:
            folder = self._scratch or tempfile.gettempdir()
            advice = "Free some space there" + ("." if self._scratch else ", or set TMPDIR to another folder.")
            raise SweeperyError(f"Cannot keep the table's rows in {folder}: {error.strerror}. {advice}") from error
        return start, len(packed), len(data)

    def parts(self) -> Iterator[Rows]:
        for part in self._parts:
            yield self.survey.unwrap(part if isinstance(part, Rows) else self._fetch(*part))

    def _fetch(self, start: int, length: int, size: int) -> Rows:
        """Unpickles only what `_put_aside` wrote: plain cells, never a user's object."""
        import pyarrow as pa

        assert self._file is not None
        packed = b""
        while len(packed) < length:
            packed += os.pread(self._file.fileno(), length - len(packed), start + len(packed))
        rows: Rows = pickle.loads(pa.decompress(packed, size, "lz4"))
        return rows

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
