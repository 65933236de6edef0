"""Stages and how their points draw on each other, as the API describes them."""

from typing import TypedDict

import numpy as np

from sweepery.tasks.base.outcomes import DONE, STATES
from sweepery.tasks.batches import stages
from sweepery.tasks.batches.reading import Indices, having, states
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.stored_point import StoredPoint
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.stand_ins import describe_params

_MOST_NAMED = 12  # points of one stage


class Named(TypedDict):
    batch: str
    owner: str
    index: int
    state: str
    params: str


class Step(Named):
    error: str | None  # its first line, if the point failed


class Related(TypedDict):
    batch: str
    owner: str
    count: int
    points: list[Named]  # the first few, and before them those that are not done


def study(batch: StoredBatch) -> dict[str, object]:
    """Each stage after those that it draws on, and why this one has stranded points."""
    levels: dict[str, int] = {}
    described = []
    for header in stages.study_of(batch.ledger, batch.header):
        references = [each for each in header.references or () if each["batch"] in levels]
        levels[header.id] = max((levels[each["batch"]] + 1 for each in references), default=0)
        counts = header.counts()
        described.append(
            {
                "id": header.id,
                "name": header.name,
                "owner": header.owner,
                "level": levels[header.id],
                "total": sum(counts.values()),
                **{str(state): count for state, count in counts.items()},
                "blocked": min(header.blocked, counts["pending"]),
                "draws_on": [
                    {"argument": each["name"], "kind": each["kind"], "id": each["batch"], "by": each["by"]}
                    for each in references
                ],
            }
        )
    parts = BatchView(batch).parts() if batch.header.references and batch.header.cancelled else ()
    stranded = np.concatenate([np.zeros(0, np.int64), *(having(batch, part, "stranded") for part in parts)])
    cause = _cause(batch, int(stranded[0])) if len(stranded) else []
    return {"stages": described, "stranded": len(stranded), "cause": cause}


def links(point: StoredPoint) -> dict[str, object]:
    batch, index = point.batch, point.index
    return {
        "draws_on": [
            {"argument": link.reference["name"], "kind": link.reference["kind"], **_related(link.upstream, indices)}
            for link, indices in stages.draws_on(batch, index)
        ],
        "drawn_on_by": [_related(*each) for each in stages.drawing_on(batch, np.array([index]))],
        "cause": _cause(batch, index),
    }


def _cause(batch: StoredBatch, index: int) -> list[Step]:
    """The point itself and the way upstream, if it is stranded."""
    steps: list[Step] = []
    way = stages.way_to_cause(batch, index)
    for stage, at in [(batch, index), *way] if way else ():
        point = StoredPoint(stage, at)
        error = failure.error if (failure := point.failure()) else None
        steps.append({**_named(stage, at, point.state), "error": error and error.partition("\n")[0][:300]})
    return steps


def _related(batch: StoredBatch, indices: Indices) -> Related:
    indices = indices.astype(np.int64)
    own = states(batch, indices)
    first = np.argsort(own == DONE, kind="stable")[:_MOST_NAMED]
    points = [_named(batch, int(indices[at]), STATES[own[at]]) for at in first]
    return {"batch": batch.header.name, "owner": batch.header.owner, "count": len(indices), "points": points}


def _named(batch: StoredBatch, index: int, state: str) -> Named:
    params = describe_params(batch.layout().previews(index))
    return {"batch": batch.header.name, "owner": batch.header.owner, "index": index, "state": state, "params": params}
