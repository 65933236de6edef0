"""Columns in their stored form, cut into pages so that reading a few rows loads little.

| Column | Stored as |
|---|---|
| a range | `["range", start, step]` |
| int64 or float64 | `["q" or "d", starts, pages]`; a page is little-endian numbers |
| small scalars | `["plain", starts, pages]`; a page is a MessagePack list of cells |
| anything | `["any" or "files", starts, pages]`, the same; `files` if a value mentions a marked input file |

A page is bytes, or a blob's digest. A cell is a small scalar itself, `[]` for no value, or else the value packed by the
codec, its digest and its marked files: all that matching and seeding need, without unpickling.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import msgpack

from sweepery.tasks.base.blobs import BlobSink, BlobSource
from sweepery.tasks.code.identity import Digest
from sweepery.tasks.codec import Encoder
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.spaces.columns import (
    ABSENT,
    ABSENT_KEY,
    STEP,
    Column,
    Given,
    Key,
    Listed,
    Steps,
    kind_of,
    plain_key,
    unpicklable,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

PAGE_CELLS = 16_384
PAGE_BYTES = 2**20
INLINE_BYTES = 32 * 1024


Cell: TypeAlias = Any  # as it is stored


class Packed(NamedTuple):
    """A stored value that is decoded afresh for each use, since a point may change it."""

    data: bytes
    key: bytes
    files: list[bytes]

    def paths(self) -> list[str]:
        return [path.decode(errors="surrogatepass") for path in self.files]


def cell_key(cell: Any) -> Key:
    key = cell.key if type(cell) is Packed else plain_key(cell)
    assert key is not None
    return key


def from_cell(stored: Any) -> Any:
    if type(stored) is not list:
        return stored
    return Packed(*stored) if stored else ABSENT


class Writer:
    """Stores the columns of one submission, packing each object once."""

    def __init__(self, encoder: Encoder, sink: BlobSink) -> None:
        self.sink = sink
        self._cells = Cells(encoder)
        self._written: dict[Given, list[Any]] = {}

    def column(self, name: str, column: Given) -> list[Any]:
        if column not in self._written:
            self._written[column] = self._column(name, column)
        return self._written[column]

    def _column(self, name: str, column: Given) -> list[Any]:
        if isinstance(column, Steps):
            return ["range", column.steps.start, column.steps.step]
        kind = kind_of(column.items, column.types) if isinstance(column, Listed) else column.kind
        if kind:
            starts = range(0, column.size, STEP)
            return [kind, list(starts), [self._page(_numbers(column, kind, start)) for start in starts]]
        pairs = zip(column.values(0, column.size), column.keys, strict=True)
        cells = [self._cells.cell(name, value, key) for value, key in pairs]
        packed = [cell for cell in cells if type(cell) is list]
        form = "files" if any(cell and cell[2] for cell in packed) else "any" if packed else "plain"
        cuts = [*_cuts(cells), len(cells)]
        pages = [self._page(msgpack.packb(cells[cuts[at] : cuts[at + 1]])) for at in range(len(cuts) - 1)]
        return [form, cuts[:-1], pages]

    def _page(self, data: bytes) -> bytes | str:
        return data if len(data) <= INLINE_BYTES else self.sink.put([data])


class Cells:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._packed: dict[tuple[bytes, int], list[Any]] = {}

    def cell(self, name: str, value: Any, key: Key) -> Any:
        if not isinstance(key, Digest) or value is None or type(value) is bool:
            return [] if key == ABSENT_KEY else value
        known = key, id(value)  # equal values may still differ, as in the order of a dict
        if known not in self._packed:
            # A table shows the stand-in, which must be the one that the batch's earlier points have for this value.
            encoder = self._encoder.of_format_1() if key.format == 1 else self._encoder
            try:
                data = (encoder.pack_pickled if "bytearray" in key.holds else encoder.pack)(value)
            except (SweeperyError, OSError, MemoryError):  # of the store, not of the value
                raise
            except Exception as error:
                raise unpicklable(name, value, error) from error
            self._packed[known] = [data, bytes(key), [path.encode(errors="surrogatepass") for path in key.files]]
        return self._packed[known]


def _numbers(column: Given, kind: str, start: int) -> bytes:
    if column.kind:
        return column.numbers(start, start + STEP).astype(f"<{kind}", copy=False).tobytes()
    values = column.values(start, start + STEP)
    return struct.pack(f"<{len(values)}{kind}", *values)


def _cuts(cells: list[Any]) -> Iterator[int]:
    start = filled = 0
    yield 0
    for row, cell in enumerate(cells):
        if row - start >= PAGE_CELLS or filled >= PAGE_BYTES:
            yield row
            start, filled = row, 0
        if type(cell) is list and cell:
            filled += len(cell[0])


def read_column(stored: list[Any], size: int, blobs: BlobSource) -> Column:
    form, first, second = stored
    if form == "range":
        return Steps(range(first, first + second * size, second))
    return Paged(form, size, first, second, blobs)


class Paged(Column):
    """A stored column. Its values are small scalars, `Packed` or `ABSENT`."""

    def __init__(self, form: Any, size: int, starts: list[int], pages: list[bytes | str], blobs: BlobSource) -> None:
        self.size = size
        self.kind = form if form in ("q", "d") else None
        self.plain = form not in ("any", "files")
        self.has_files = form == "files"
        self._starts = [*starts, size]
        self._pages = pages
        self._blobs = blobs
        self._last: tuple[int, Any] = (-1, None)

    def _page(self, at: int) -> Any:
        number, page = self._last
        if number != at:
            page = self._pages[at]
            if isinstance(page, str):
                page = self._blobs.path(page).read_bytes()
            if not self.kind:
                page = msgpack.unpackb(page)
                page = page if self.plain else list(map(from_cell, page))
            self._last = at, page
        return page

    def _spans(self, start: int, stop: int) -> Iterator[tuple[Any, int, int]]:
        at = bisect_right(self._starts, start) - 1
        while start < stop:
            first, end = self._starts[at], min(stop, self._starts[at + 1])
            yield self._page(at), start - first, end - first
            start, at = end, at + 1

    def values(self, start: int, stop: int) -> list[Any]:
        values: list[Any] = []
        for page, low, high in self._spans(start, stop):
            values += struct.unpack_from(f"<{high - low}{self.kind}", page, 8 * low) if self.kind else page[low:high]
        return values

    @cached_property
    def keys(self) -> Sequence[Key]:
        return super().keys if self.kind else list(map(cell_key, self.values(0, self.size)))

    def numbers(self, start: int, stop: int) -> "NDArray[Any]":
        import numpy as np

        numbers, at = np.empty(stop - start, self.kind), 0
        for page, low, high in self._spans(start, stop):
            numbers[at : (at := at + high - low)] = np.frombuffer(page, f"<{self.kind}")[low:high]
        return numbers

    def pick(self, rows: "NDArray[Any]") -> "list[Any] | NDArray[Any]":
        """The values in these rows, which ascend, loading only their pages. An array if the column is numeric."""
        import numpy as np

        cuts = np.searchsorted(rows, self._starts).tolist() if len(self._pages) > 1 else [0, len(rows)]
        parts = (
            (self._page(at), rows[cuts[at] : cuts[at + 1]] - self._starts[at])
            for at in range(len(self._pages))
            if cuts[at] < cuts[at + 1]
        )
        if self.kind:
            return np.concatenate([np.frombuffer(page, f"<{self.kind}")[own] for page, own in parts])
        return [page[row] for page, own in parts for row in own.tolist()]


def single(cell: Any, blobs: BlobSource) -> Paged:
    """The column of one stored cell."""
    if kind := kind_of([cell], {type(cell)}):
        return Paged(kind, 1, [0], [struct.pack(f"<{kind}", cell)], blobs)
    form = "plain" if type(cell) is not list else "files" if cell[2] else "any"
    return Paged(form, 1, [0], [msgpack.packb([cell])], blobs)
