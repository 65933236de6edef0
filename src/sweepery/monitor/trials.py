"""What a page draws of a batch that has objectives. A trial is a point, or all its repeats by their mean."""

from collections.abc import Iterator

import numpy as np

from sweepery.monitor.charts import Bands, finite, sampled
from sweepery.monitor.table import Table, numbers
from sweepery.monitor.values import as_text
from sweepery.tasks.base.objectives import Objective
from sweepery.tasks.base.outcomes import PRUNED
from sweepery.tasks.batches.best import best_of
from sweepery.tasks.batches.scores import Scores, scores_in
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.spaces.space import REPEAT
from sweepery.tasks.tables.columns import Array, Column
from sweepery.tasks.tables.rows import Rows

MOST_DOTS = 1500
MOST_LINES = 200
FEWEST_TRIALS = 10  # for importances
_MOST_WEIGHED = 20_000
_MOST_BANDS = 12
_MOST_PARAMETERS = 40


def scores_of(batch: StoredBatch, table: Table, rows: Array | None) -> Scores | None:
    """Of these rows. None if there are none."""
    objectives = batch.spec().options.objectives

    def parts() -> Iterator[Rows]:
        start = 0
        for part in table.whole(["result", *(each.column for each in objectives)]):
            first, last = np.searchsorted([] if rows is None else rows, [start, start + part.length])
            if rows is None or first < last:
                yield part if rows is None else part.take(rows[first:last] - start)
            start += part.length

    return scores_in(parts(), objectives, batch.header.name) if (table.length if rows is None else len(rows)) else None


def overview(batch: StoredBatch, table: Table, rows: Array | None, chosen: str | None) -> dict[str, object]:
    """`chosen` is the objective that the history, the lines and the importances go by."""
    objectives = batch.spec().options.objectives
    at = _place(objectives, chosen, batch.header.name)
    if (scores := scores_of(batch, table, rows)) is None:
        return {"scored": 0, "problem": "There is no trial yet." if rows is None else "No point matches the filter."}
    best = best_of(scores, batch.header.name)
    if best.problem:
        return {"scored": 0, "problem": best.problem}
    firsts = np.unique(scores.group, return_index=True)[1]
    index, values = scores.index[firsts], scores.means(scores.is_scored)
    scored = ~np.isnan(values).any(axis=1)
    whole = scored & (np.bincount(scores.group, ~scores.is_scored) == 0)
    trials = np.flatnonzero(whole if whole.any() else scored)  # those among which the best is chosen
    cost = values[trials, at] * (-1 if objectives[at].is_maximized else 1)
    records = trials[np.append(True, cost[1:] < np.minimum.accumulate(cost)[:-1])]
    front = scores.group[np.searchsorted(scores.index, [winner.indices[0] for winner in best.winners])]

    def dots(own: Array) -> dict[str, object]:
        return {"trial": (own + 1).tolist(), "index": index[own].tolist(), "values": list(map(finite, values[own].T))}

    own_rows = firsts[trials] if rows is None else rows[firsts[trials]]
    parameters = {name: table.column(name, own_rows) for name in _parameters(table)}
    ranked = np.argsort(cost, kind="stable")
    lines = np.append(ranked[: MOST_LINES // 4], sampled(ranked[MOST_LINES // 4 :], MOST_LINES - MOST_LINES // 4))
    columns = parameters | {each.column: _column(values[trials, place]) for place, each in enumerate(objectives)}
    return {
        "objectives": [{"name": each.column, "direction": each.direction} for each in objectives],
        "trials": len(index),
        "scored": len(trials),
        "pruned": best.pruned,
        "problem": None,
        "warning": best.warning,
        "dots": dots(sampled(trials, MOST_DOTS)),
        "records": dots(sampled(records, MOST_DOTS)),
        "best": dots(sampled(front, MOST_DOTS)) | {"count": len(front)},
        "best_params": [[name, as_text(each.take(ranked[:1]).tolist()[0])] for name, each in parameters.items()],
        "lines": {
            "index": index[trials[lines]].tolist(),
            "rank": np.argsort(ranked)[lines].tolist(),
            "axes": [_axis(name, column.take(lines)) for name, column in columns.items()],
        },
        "importances": _weigh(table, rows, scores, at, firsts[trials], cost),
    }


def _weigh(
    table: Table, rows: Array | None, scores: Scores, at: int, scored: Array, cost: Array
) -> list[dict[str, object]] | None:
    """Importances. Pruned points rank last, the earliest lowest: left out, they would hide what makes a trial bad."""
    pruned = np.flatnonzero(scores.is_pruned)
    places = np.append(scored, pruned)
    own = places if rows is None else rows[places]
    steps = table.column(PRUNED, own[len(scored) :]).tolist() if len(pruned) else []
    last = scores.values[pruned, at] * (-1 if scores.objectives[at].is_maximized else 1)
    ranks = np.append(np.unique(cost, return_inverse=True)[1], np.zeros(len(pruned), np.int64))
    ranks[len(scored) + np.lexsort((last, -np.array(steps, float)))] = np.arange(len(scored), len(places))
    some = sampled(np.arange(len(places)), _MOST_WEIGHED)
    return importances({name: table.column(name, own[some]) for name in _parameters(table)}, ranks[some])


def _place(objectives: list[Objective], chosen: str | None, batch_name: str) -> int:
    names = [each.column for each in objectives]
    if not names:
        raise InputError(f"{batch_name} has no objective. Submit it again with --minimize COLUMN or --maximize COLUMN.")
    if chosen is not None and chosen not in names:
        raise InputError(f"{chosen!r} is no objective.{suggest(chosen, names)} There are: {', '.join(names)}.")
    return names.index(chosen or names[0])


def _column(values: Array) -> Column:
    return Column(values, np.zeros(len(values), bool))


def _parameters(table: Table) -> list[str]:
    """Those that vary. A config whose varied fields are columns is left to those."""
    names = [each["name"] for each in table.describe() if each["role"] == "parameter" and each["varies"]]
    own = [name for name in names if name != REPEAT and not any(other.startswith(f"{name}.") for other in names)]
    return own[:_MOST_PARAMETERS]


def _axis(name: str, column: Column) -> dict[str, object]:
    """Numbers, or places among `labels`."""
    if (values := numbers(column)) is not None:
        return {"name": name, "values": finite(values), "labels": None}
    bands = Bands.cut(name, column, _MOST_BANDS)
    return {"name": name, "values": bands.of_rows.tolist(), "labels": bands.labels()}


def importances(parameters: dict[str, Column], cost: Array) -> list[dict[str, object]] | None:
    """For each parameter, the share of the variance of the trials' ranks that its own effect explains.

    The effects are fitted together. A search narrows all parameters at once, so alone each would seem to matter.
    """
    if len(cost) < FEWEST_TRIALS or not parameters or (cost == cost[0]).all():
        return None
    ordered = np.sort(cost)
    rest = (np.searchsorted(ordered, cost, "left") + np.searchsorted(ordered, cost, "right")) / 2
    rest = (rest - rest.mean()) / rest.std()
    most = int(np.clip(np.sqrt(len(cost) / len(parameters)), 3, _MOST_BANDS))
    groups = [
        Bands.cut(name, column, _MOST_BANDS if numbers(column) is None else most).of_rows
        for name, column in parameters.items()
    ]
    effects = np.zeros((len(groups), len(cost)))
    for _ in range(10):
        for effect, group in zip(effects, groups, strict=True):
            rest += effect
            effect[:] = (np.bincount(group, rest) / np.maximum(np.bincount(group), 1))[group]
            rest -= effect
    freedoms = np.array([len(np.unique(group)) - 1 for group in groups])
    by_chance = freedoms * rest.var() / max(1, len(cost) - 1 - freedoms.sum())
    shares = np.maximum(effects.var(axis=1) - by_chance, 0)
    shares /= max(1, shares.sum())
    named = sorted(zip(parameters, shares.tolist(), strict=True), key=lambda pair: -pair[1])
    return [{"name": name, "share": share} for name, share in named]
