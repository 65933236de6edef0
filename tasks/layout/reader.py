"""One segment as the runner reads it: from any offset, and without NumPy unless a value needs it."""

from collections.abc import Iterator, Sequence
from typing import Any

from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.layout import seeds
from sweepery.tasks.layout.backfill import Backfill
from sweepery.tasks.layout.loading import Loader
from sweepery.tasks.layout.pieces import Packed, Paged, cell_key
from sweepery.tasks.layout.segments import Segment, arguments
from sweepery.tasks.spaces.space import REPEAT

# A stream item's position. It is stored only where `seed_by` names it, and is never an argument.
INDEX = "_index"


class Reader:
    def __init__(self, segment_data: bytes, backfill: bytes | None, blobs: BlobSource) -> None:
        self._segment = Segment.decode(segment_data)
        self._loader = Loader(known := Backfill.decode(backfill), blobs)
        filled = known.parameters
        self._box = self._segment.box(blobs, filled)
        self._names = [name for name in dict.fromkeys([*self._segment.names, *filled]) if name not in (REPEAT, INDEX)]
        self._last_terms: dict[str, tuple[int, int]] = {}
        self.size = self._segment.size
        columns = [self._box.column(name) for name in self._names]
        self._with_files = [each for each in columns if isinstance(each[0], Paged) and each[0].has_files]

    @property
    def has_files(self) -> bool:
        return bool(self._with_files)

    def files(self, offset: int) -> list[str]:
        """The marked input files among one point's parameters."""
        rows = [(column, offset // stride % column.size) for column, stride in self._with_files]
        cells = [column.values(row, row + 1)[0] for column, row in rows]
        return [path for cell in cells if type(cell) is Packed for path in cell.paths()]

    def rows(self, offset: int, count: int) -> Iterator[dict[str, Any]]:
        """The keyword arguments of `count` points from `offset`. No two points share a mutable value."""
        return arguments(self._box, self._names, offset, count, self._loader)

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
