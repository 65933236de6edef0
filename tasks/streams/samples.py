"""Giving equal items of a seeded stream seeds of their own, or saying that they are one sample."""

from sweepery.tasks.base.messages import say
from sweepery.tasks.layout.reader import INDEX
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.streams.rows import Frozen, Row

_REMEMBERED = 100_000


class Samples:
    def __init__(self, options: Options, label: str) -> None:
        self._label = label
        self._by_position = INDEX in (options.seed_by or ())
        self._seen: set[int] | None = None
        if not self._by_position and (options.seed is not None or options.seed_by is not None):
            self._seen = set()
        self.is_needed = self._by_position or self._seen is not None

    def take(self, row: Row, position: int) -> None:
        if self._by_position:
            row.cells = {**row.cells, INDEX: position}
        elif self._seen is not None:
            cells = {name: cell.key if type(cell) is Frozen else cell for name, cell in row.cells.items()}
            key = hash(repr(sorted(cells.items())))  # of text, since Python's hashes of -1 and -2 are equal
            if key in self._seen:
                self._seen = None
                say(
                    f"{self._label}: warning: item {position} equals an earlier one, so it has the same seed and is "
                    f"the same sample. seed_by=[{INDEX!r}] gives each item a seed of its own."
                )
            elif len(self._seen) < _REMEMBERED:
                self._seen.add(key)
