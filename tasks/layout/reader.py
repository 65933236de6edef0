"""One segment as the runner reads it: from any offset, and without NumPy unless a value needs it."""

from collections.abc import Iterator, Sequence
from typing import Any

from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.layout import seeds
from sweepery.tasks.layout.backfill import read_backfill
from sweepery.tasks.layout.pieces import cell_key
from sweepery.tasks.layout.segments import Segment, Unpacker, arguments
from sweepery.tasks.spaces.space import REPEAT


class Reader:
    def __init__(self, segment_data: bytes, backfill: bytes | None, blobs: BlobSource) -> None:
        self._segment = Segment.decode(segment_data)
        self._unpacker = Unpacker(blobs)
        filled = read_backfill(backfill)
        self._box = self._segment.box(blobs, filled)
        self._names = [name for name in dict.fromkeys([*self._segment.names, *filled]) if name != REPEAT]
        self._last_terms: dict[str, tuple[int, int]] = {}
        self.size = self._segment.size

    def rows(self, offset: int, count: int) -> Iterator[dict[str, Any]]:
        """The keyword arguments of `count` points from `offset`. No two points share a mutable value."""
        return arguments(self._box, self._names, offset, count, self._unpacker)

    def repeat(self, offset: int) -> int:
        if REPEAT not in self._segment.names:
            return 0
        column, stride = self._box.column(REPEAT)
        row = offset // stride % column.size
        return int(column.values(row, row + 1)[0])

    def seed(self, offset: int, seed: int, seed_by: Sequence[str] | None) -> int:
        total = 0
        for name in seeds.counted(self._segment.names, seed_by):
            column, stride = self._box.column(name)
            row = offset // stride % column.size
            last = self._last_terms.get(name)
            if last is None or last[0] != row:
                key = cell_key(column.values(row, row + 1)[0])
                last = self._last_terms[name] = row, seeds.term(name, key, self._segment.neutral.get(name))
            total += last[1]
        return int(seeds.finish(total, seed))
