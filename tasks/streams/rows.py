"""Rows: a point's parameters, packed when they are given, so that a later change to an object cannot reach them."""

import hashlib
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

from sweepery.tasks.base.blobs import BlobFolder, Bytes
from sweepery.tasks.code import pickling
from sweepery.tasks.code.identity import Digest
from sweepery.tasks.codec import Encoder
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.layout import Segment
from sweepery.tasks.layout.pieces import Writer
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.spaces.boxes import Box, Factor
from sweepery.tasks.spaces.columns import ABSENT, ABSENT_KEY, Given, Listed, listed, plain_key, unpicklable
from sweepery.tasks.spaces.space import REPEAT
from sweepery.tasks.streams.repeats import Repeats


class Frozen(NamedTuple):
    data: bytes
    key: Digest
    blobs: Sequence[str]
    weight: int  # bytes, with its blobs


class Row:
    """`cells` are small scalars or `Frozen`. `tag` is its submitter's. `index` is None until it is in the ledger."""

    __slots__ = ("blobs", "cells", "index", "start", "tag", "weight")

    def __init__(self, cells: Mapping[str, Any], tag: Any, blobs: Sequence[str] = (), weight: int = 0) -> None:
        self.cells, self.tag, self.blobs, self.weight = cells, tag, blobs, weight
        self.index: int | None = None
        self.start = 0  # of its segment


class Packing:
    """Keeps blobs as files, from which they can be sent again if Redis loses them, and counts who needs each.

    All that `freeze`, `row` and `segment` return holds its blobs until they are given to `release`.
    """

    def __init__(self, store: Store) -> None:
        self.lock = threading.RLock()  # whoever removes blobs holds it too
        self.held: Counter[str] = Counter()
        self._store = store
        self._files = BlobFolder(store.local("any").parent)
        self._repeats = Repeats(self._files)
        self._encoder = Encoder(self, pickling.dumps)

    def put(self, parts: Iterable[Bytes]) -> str:
        """A large blob that comes again and again is held meanwhile, so that it is sent once."""
        with self.lock:
            before = set(self._repeats.repeated)
            name = self._repeats.put(list(parts))
            self.hold(list(self._repeats.repeated - before))
            self.release(list(before - self._repeats.repeated))
        return name

    @contextmanager
    def recording(self) -> Iterator[list[str]]:
        """The blobs that are put meanwhile, which are then held."""
        with self.lock:
            self._files.written = written = list[str]()
            yield written
            self.hold(written)

    def hold(self, blobs: Sequence[str]) -> None:
        if blobs:
            with self.lock:
                self.held.update(blobs)

    def release(self, blobs: Sequence[str]) -> None:
        with self.lock:
            for name in blobs:
                self.held[name] -= 1
                if self.held[name] <= 0:
                    del self.held[name]

    def freeze(self, name: str, value: Any, key: Digest | None = None) -> Frozen:
        """Without the `key` that a sweep would give it, the value's part in the seed follows from its packed form."""
        with self.recording() as blobs:
            try:
                data = self._encoder.pack(value)
            except (SweeperyError, OSError, MemoryError):
                raise
            except Exception as error:
                raise unpicklable(name, value, error) from error
            weight = len(data) + sum(self._store.local(each).stat().st_size for each in blobs)
        return Frozen(data, key or Digest(hashlib.sha256(data).digest()), blobs, weight)

    def row(self, cells: Mapping[str, Any], tag: Any) -> Row:
        frozen = [cell for cell in cells.values() if type(cell) is Frozen]
        return Row(cells, tag, [name for cell in frozen for name in cell.blobs], sum(cell.weight for cell in frozen))

    def segment(self, rows: Sequence[Row]) -> tuple[Segment, list[str]]:
        """With the blobs that it adds to those of its rows."""
        names = list({name: None for row in rows for name in row.cells})
        columns = {name: _column(name, [row.cells.get(name, ABSENT) for row in rows]) for name in names}
        box = Box([Factor(columns or {REPEAT: listed(REPEAT, [0] * len(rows))})])
        with self.recording() as blobs:
            return Segment.write(box, names, {}, Writer(cast(Encoder, _AsPacked()), self), distinct=False), blobs


class _AsPacked:
    def pack(self, value: Frozen) -> bytes:
        return value.data


def _column(name: str, cells: list[Any]) -> Given:
    if Frozen not in set(map(type, cells)):
        return listed(name, cells)
    keys: list[Any] = [
        cell.key if type(cell) is Frozen else ABSENT_KEY if cell is ABSENT else plain_key(cell) for cell in cells
    ]
    return Listed(name, cells, keys)
