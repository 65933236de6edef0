"""Reading curves: what points have reported, step by step. Nothing is unpickled, unless parameters are asked for."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sweepery.tasks.base.outcomes import META
from sweepery.tasks.batches.reading import Indices, by_page, done_by
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.ledger.curves import NEW_ATTEMPT
from sweepery.tasks.tables.columns import Column, column_of_labels, dense
from sweepery.tasks.tables.rows import Role, Rows, RowSource, result_name

Floats = NDArray[np.float64]

_RECORD = np.dtype([("step", "<f8"), ("name", "<u8"), ("value", "<f8")])
_POINTS_AT_ONCE = 4096


@dataclass(frozen=True)
class Curves:
    """A row for each step of some points. The rows of `index[i]` are those from `bounds[i]` to before the next."""

    index: Indices  # the points that have a curve, in the order asked for
    bounds: Indices
    step: Floats  # ascending within a point
    numbers: dict[str, Floats]  # by name; NaN also where a step lacks the number
    reported: dict[str, NDArray[np.bool_]]  # by name: whether each step has it

    def of(self, name: str) -> Iterator[tuple[int, Floats, Floats]]:
        """For each point: its index, the steps at which it reported this number, and the values."""
        for at, index in enumerate(self.index.tolist() if name in self.numbers else ()):
            rows = slice(self.bounds[at], self.bounds[at + 1])
            has = self.reported[name][rows]
            yield index, self.step[rows][has], self.numbers[name][rows][has]


def read_curves(batch: StoredBatch, indices: Indices) -> Curves:
    """The curves of these points as they stand, running points included."""
    found = _stored(batch, indices)
    rows = sorted(found)
    records = np.frombuffer(b"".join([found[row] for row in rows]), _RECORD)
    point = np.repeat(np.arange(len(rows)), [len(found[row]) // _RECORD.itemsize for row in rows])
    standing = _standing(records, point)
    point = point[standing]
    step, name, value = (records[field][standing] for field in ("step", "name", "value"))
    is_same_point = point[1:] == point[:-1]
    if (is_same_point & (step[1:] < step[:-1])).any():
        order = np.lexsort((step, point))  # stable, so that the later of two values for one step stands
        step, name, value = step[order], name[order], value[order]
    begins_row = np.ones(len(step), bool)
    begins_row[1:] = ~is_same_point | (step[1:] != step[:-1])
    row, length = np.cumsum(begins_row) - 1, int(begins_row.sum())
    numbers, reported = {}, {}
    for id, text in batch.ledger.curves.names(batch.id).items() if length else ():
        if len(own := np.flatnonzero(name == np.uint64(id))):
            numbers[text], reported[text] = np.full(length, np.nan), np.zeros(length, bool)
            numbers[text][row[own]], reported[text][row[own]] = value[own], True
    bounds = np.searchsorted(point[begins_row], np.arange(len(rows) + 1))
    return Curves(indices[rows], bounds, step[begins_row], numbers, reported)


def _stored(batch: StoredBatch, indices: Indices) -> dict[int, bytes]:
    """The records of those that have any, by their place among `indices`."""
    found: dict[int, bytes] = {}
    lineage = batch.spec().lineage
    for number, rows, offsets in by_page(indices):
        heads = batch.ledger.curves.heads(batch.id, number, offsets.tolist())
        places = {offset: row for offset, row in zip(offsets.tolist(), rows.tolist(), strict=True) if offset in heads}
        # A curve from earlier code stands only beside a result from earlier code.
        if earlier := [row for offset, row in places.items() if heads[offset].lineage != lineage]:
            kept = done_by(batch, indices[earlier], batch.done_by_code().keys() - {batch.header.code})
            void = set(np.array(earlier)[~np.isin(indices[earlier], kept)].tolist())
            places = {offset: row for offset, row in places.items() if row not in void}
        curves = batch.ledger.curves.records(batch.id, number, {offset: heads[offset] for offset in places})
        found |= {row: records for row, records in zip(places.values(), curves, strict=True) if records}
    return found


def _standing(records: NDArray[np.void], point: Indices) -> NDArray[np.bool_]:
    """Which records hold a number that no later attempt has replaced."""
    standing: NDArray[np.bool_] = records["name"] != NEW_ATTEMPT
    starts = np.flatnonzero(~standing)
    firsts = np.searchsorted(point, point[starts])
    for first, start in zip(firsts[firsts < starts].tolist(), starts[firsts < starts].tolist(), strict=True):
        standing[first:start] &= records["step"][first:start] < records["step"][start]
    return standing


def curve_source(view: BatchView, chosen: Indices | None = None, *, safe: bool = True) -> RowSource:
    """A table with a row for each step: the parameters, `step`, the numbers and `_index`. Of all points, or these."""

    def parts() -> Iterator[Rows]:
        is_empty = True
        for indices in view.parts() if chosen is None else [chosen]:
            for at in range(0, len(indices), _POINTS_AT_ONCE):
                if len((curves := read_curves(view.stored, indices[at : at + _POINTS_AT_ONCE])).step):
                    is_empty = False
                    yield _rows(view.stored, curves, safe)
        if is_empty:
            yield _rows(view.stored, read_curves(view.stored, np.zeros(0, np.int64)), safe)

    return parts


def step_column(batch: StoredBatch) -> str:
    """`step`, unless a parameter has that name."""
    return result_name("step", batch.layout().names)


def _rows(batch: StoredBatch, curves: Curves, safe: bool) -> Rows:
    points = np.repeat(np.arange(len(curves.index)), np.diff(curves.bounds))
    params = batch.decoding(lambda: batch.layout().columns(curves.index, safe=safe))
    columns: dict[str, Column] = {name: column_of_labels(labels).take(points) for name, labels in params.items()}
    columns[step_column(batch)] = dense(whole_if_possible(curves.step))
    roles, taken = dict.fromkeys(columns, Role.PARAMETER), {*columns, *META}
    for name, values in curves.numbers.items():
        columns[result_name(name, taken)] = dense(values, ~curves.reported[name])
    roles = dict.fromkeys(columns, Role.RESULT) | roles | {"_index": Role.META}
    return Rows(len(points), columns | {"_index": dense(curves.index[points])}, roles)


def whole_if_possible(steps: Floats) -> Floats | Indices:
    return steps.astype(np.int64) if (steps % 1 == 0).all() and (np.abs(steps) < 2**53).all() else steps
