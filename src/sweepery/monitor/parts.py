"""Some of a batch's rows as the monitor keeps them: without large cells, which it reads when a question needs them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sweepery.tasks.base.outcomes import Wanted
from sweepery.tasks.batches import stages
from sweepery.tasks.batches.projection import hides_rows
from sweepery.tasks.batches.reading import Detail, Indices, Outcomes, outcomes
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.stand_ins import Opaque
from sweepery.tasks.tables.columns import Column
from sweepery.tasks.tables.naming import Naming
from sweepery.tasks.tables.nested import root_of
from sweepery.tasks.tables.rows import Role, Rows, rows_of
from sweepery.tasks.tables.weights import weigh


class OutdatedError(Exception):
    """The points give other rows than when they were read."""


@dataclass(frozen=True)
class Part:
    rows: Rows  # as the command line reads them, but for large cells
    batch: StoredBatch | None = None  # which has those, if any can be left out

    @cached_property
    def plain(self) -> Rows:
        return self.rows.plain()

    def named(self, naming: Naming) -> "Part":
        """With the names that its results have in the whole table."""
        return self if (rows := self.rows.named(naming)) is self.rows else Part(rows, self.batch)

    def lacking(self, names: Collection[str]) -> set[str]:
        """The columns that these names need, and of which cells may be left out. Those show as previews."""
        roots = {root for name in names if self.batch and (root := root_of(name, self.rows.columns))}
        results = {name: self.plain[name] for name in roots if self.rows.roles[name] is Role.RESULT}
        return {name for name, column in results.items() if column.preview is not None and column.unit is None}

    def whole(self, names: Collection[str]) -> Iterator[Rows]:
        """The rows in pieces of bounded size, with nothing left out of these columns. Raises OutdatedError."""
        if not self.batch or not (lacking := self.lacking(names)):
            yield self.rows
            return
        start, naming = 0, Naming()
        self.rows.named(naming)  # so that what is read gets the same names
        for read in _outcomes(self.batch, np.unique(self.rows["_index"].data), "safe", Wanted(frozenset(lacking))):
            fresh = rows_of(read.chunk()).named(naming)
            kept = self.rows.take(slice(start, start := start + fresh.length))
            if not np.array_equal(fresh["_index"].data, kept["_index"].data):
                raise OutdatedError
            yield Rows(kept.length, kept.columns | {name: fresh[name] for name in lacking}, kept.roles)
        if start != self.rows.length:
            raise OutdatedError

    @cached_property
    def weight(self) -> int:
        copied = [name for name, column in self.rows.columns.items() if column is not self.plain[name]]
        return weigh(self.plain) + weigh(self.rows.only(copied))


def read_parts(batch: StoredBatch, start: int, stop: int) -> Iterator[Part]:
    for read in _outcomes(batch, np.arange(start, stop, dtype=np.int64), "brief"):
        unread = [row for row, value in enumerate(read.values) if type(value) in (Opaque, list) and hides_rows(value)]
        again = _outcomes(batch, read.index[unread], "safe", Wanted(labels=True)) if unread else ()
        for row, value in zip(unread, (value for each in again for value in each.values), strict=True):
            read.values[row] = value
        rows = rows_of(stages.with_reasons(batch, read.chunk()))
        yield Part(replace(rows, columns={name: _narrowed(each) for name, each in rows.columns.items()}), batch)


def _outcomes(batch: StoredBatch, indices: Indices, detail: Detail, wanted: Wanted | None = None) -> Iterator[Outcomes]:
    return outcomes(batch, lambda start, stop: indices[start:stop], 0, len(indices), detail, wanted)


def _narrowed(column: Column) -> Column:
    if column.codes is None:
        return column
    return Column(column.data, column.missing, column.codes.astype(np.min_scalar_type(len(column.data))))
