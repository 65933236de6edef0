"""Rows that wait to be read again: the first in memory, and the rest in a nameless temporary file."""

import os
import pickle
import tempfile
import weakref
from pathlib import Path
from typing import IO

from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.tables.rows import Rows
from sweepery.tasks.tables.weights import weigh

HELD_BYTES = 16 * 2**20

Kept = Rows | tuple[int, int, int]


class Spool:
    def __init__(self, scratch: Path | None) -> None:
        self._scratch = scratch
        self._room = HELD_BYTES
        self._file: IO[bytes] | None = None

    def put(self, rows: Rows) -> Kept:
        if self._room > 0:
            self._room -= weigh(rows)
        if self._room > 0:
            return rows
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

    def get(self, kept: Kept) -> Rows:
        """Unpickles only what `put` wrote: plain cells, never a user's object."""
        if isinstance(kept, Rows):
            return kept
        import pyarrow as pa

        assert self._file is not None
        (start, length, size), packed = kept, b""
        while len(packed) < length:
            packed += os.pread(self._file.fileno(), length - len(packed), start + len(packed))
        rows: Rows = pickle.loads(pa.decompress(packed, size, "lz4"))
        return rows
