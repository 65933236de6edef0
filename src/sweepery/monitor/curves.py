"""Curves as a page draws them: few enough, and thinned, so that a reply stays small however much was reported."""

from typing import TypedDict

import numpy as np

from sweepery.monitor.charts import finite, sampled
from sweepery.monitor.table import Table, numbers
from sweepery.tasks.base.outcomes import PRUNED
from sweepery.tasks.batches.curves import read_curves
from sweepery.tasks.batches.reading import by_page
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.stored_point import StoredPoint
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.tables.columns import Array

MOST_CURVES = 120
MOST_STEPS = 200  # of a curve among others
MOST_OWN_STEPS = 1000
_MOST_LOOKED_AT = 20_000  # points, for whether they have a curve
_MOST_NAMES = 100


class Line(TypedDict):
    steps: list[float]
    values: list[float | None]
    reports: int  # before thinning


def of_point(point: StoredPoint) -> dict[str, object]:
    read = read_curves(point.batch, np.array([point.index]))
    lines = [(name, steps, values) for name in list(read.numbers)[:_MOST_NAMES] for _, steps, values in read.of(name)]
    return {"curves": [{"name": name, **_line(steps, values, MOST_OWN_STEPS)} for name, steps, values in lines]}


def of_batch(batch: StoredBatch, table: Table, rows: Array | None, name: str) -> dict[str, object]:
    """Of many, it gives running ones, the best and an even sample of all."""
    names = list(batch.ledger.curves.names(batch.id).values())
    if name not in names:
        raise InputError(f"No point of {batch.header.name} has reported {name!r}.{suggest(name, names)}")
    rows = np.arange(table.length) if rows is None else rows
    rows = rows[np.diff(table.column("_index", rows).data, prepend=-1) > 0]  # one for each point
    index, state = table.column("_index", rows).data.astype(np.int64), table.column("_state", rows)
    is_pruned = ~table.column(PRUNED, rows).absent() if batch.prunes else np.zeros(len(rows), bool)
    begun = np.flatnonzero(table.column("_attempts", rows).flat().data > 0)
    running = np.flatnonzero(state.spread(state.data == "running"))
    best = _ranked(batch, table, rows, is_pruned)[: MOST_CURVES // 6]
    having = _having_curves(batch, index, sampled(begun, _MOST_LOOKED_AT))
    chosen = np.union1d(sampled(running, MOST_CURVES // 3), best)
    chosen = np.union1d(chosen, sampled(np.setdiff1d(having, chosen), MOST_CURVES - len(chosen)))
    kinds = np.where(is_pruned[chosen], "pruned", state.take(chosen).tolist())
    by_index = dict(zip(index[chosen].tolist(), kinds.tolist(), strict=True))
    return {
        "curves": [
            {"index": at, "state": by_index[at], **_line(steps, values, MOST_STEPS)}
            for at, steps, values in read_curves(batch, index[chosen]).of(name)
            if len(steps)
        ],
        "cut": len(begun) > _MOST_LOOKED_AT or not np.isin(having, chosen).all(),
    }


def _ranked(batch: StoredBatch, table: Table, rows: Array, is_pruned: Array) -> Array:
    """The places among `rows` of those that ran to their end, by the first objective."""
    for objective in batch.spec().options.objectives[:1]:
        column = objective.column if "." in objective.column or objective.column in table.roles else "result"
        if (values := numbers(table.column(column, rows))) is not None:
            scored = np.flatnonzero(~np.isnan(values) & ~is_pruned)
            return scored[np.argsort(values[scored] * (-1 if objective.is_maximized else 1), kind="stable")]
    return np.zeros(0, np.int64)


def _having_curves(batch: StoredBatch, index: Array, places: Array) -> Array:
    has = np.zeros(len(places), bool)
    for number, rows, offsets in by_page(index[places]):
        has[rows] = np.isin(offsets, list(batch.ledger.curves.heads(batch.id, number, offsets.tolist())))
    return places[has]


def _line(steps: Array, values: Array, most: int) -> Line:
    """A long curve keeps its ends, and the least and greatest value of each stretch, so that a spike still shows."""
    kept = np.arange(len(steps))
    if len(steps) > most:
        width = -(-len(steps) // (most // 2 - 1))
        stretches = np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
        extremes = np.array([stretches.argmin(axis=1), stretches.argmax(axis=1)]) + np.arange(len(stretches)) * width
        kept = np.union1d(np.minimum(extremes.ravel(), len(steps) - 1), [0, len(steps) - 1])
    return {"steps": steps[kept].tolist(), "values": finite(values[kept]), "reports": len(steps)}
