"""From a stage's stranded points back to the failures and cancellations that have stranded them."""

from dataclasses import dataclass

import numpy as np

from sweepery.tasks.base.outcomes import CANCELLED, FAILED
from sweepery.tasks.batches import causes, stages, waits
from sweepery.tasks.batches.reading import Indices, having, states
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.view import BatchView


@dataclass(frozen=True)
class Origin:
    """Points of one earlier batch that have no result, though nothing before them is to blame."""

    batch: StoredBatch
    failed: Indices
    cancelled: Indices
    count: int  # the stage's points that they have stranded
    example: str  # the way from one of those to its first cause

    def causes(self) -> list[causes.Cause]:
        """Those of the batch's causes that these failures have."""
        found = causes.causes(BatchView(self.batch)) if len(self.failed) else []
        return [cause for cause in found if np.isin(cause.indices, self.failed).any()]


def first_causes(view: BatchView) -> list[Origin]:
    """The earliest batch first."""
    stage = view.stored
    if not (stage.header.references and stage.header.cancelled):
        return []
    stranded = np.concatenate([having(stage, part, "stranded") for part in view.parts()])
    reached, origins = {stage.id: stranded}, list[Origin]()
    for header in stages.with_all_before(stage.ledger, [stage.header]):
        if not len(indices := reached.get(header.id, stranded[:0])):
            continue
        batch = StoredBatch(stage.ledger, header)
        passed_on = having(batch, indices, "stranded")
        if origin := _origin(batch, np.setdiff1d(indices, passed_on), stage, stranded):
            origins.insert(0, origin)
        for link in stages.links(batch):
            sources = np.unique(link.wiring.sources[passed_on]).astype(np.int64)
            if groups := link.wiring.groups:
                sources = sources[:0] if header.despite_failure else groups.take(sources).members.astype(np.int64)
            reached[link.upstream.id] = np.union1d(reached.get(link.upstream.id, sources), sources)
    return origins


def _origin(batch: StoredBatch, indices: Indices, stage: StoredBatch, stranded: Indices) -> Origin | None:
    own = states(batch, indices)
    failed, cancelled = indices[own == FAILED], indices[own == CANCELLED]
    downstream = {each.id: found for each, found in stages.drawing_on(batch, np.union1d(failed, cancelled))}
    hit = np.intersect1d(downstream.get(stage.id, stranded[:0]), stranded)
    if not len(hit) or not (steps := waits.chain(stage, int(hit[0]))):  # they have just been retried
        return None
    return Origin(batch, failed, cancelled, len(hit), waits.describe(stage, int(hit[0]), steps))
