"""How stored batches draw on each other: what a point draws on, what draws on it, and what it waits for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sweepery.tasks.base.outcomes import CANCELLED, DONE, FAILED, STATES, Chunk, State
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.ledger.header import BatchGoneError, Header
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.ledger.wiring import StoredReference, Wiring
from sweepery.tasks.stand_ins import describe_params

if TYPE_CHECKING:
    from sweepery.tasks.batches.reading import Indices


@dataclass(frozen=True)
class Link:
    """One reference of a stage."""

    reference: StoredReference
    upstream: StoredBatch
    wiring: Wiring


@dataclass(frozen=True)
class Awaited:
    """Upstream points that are not done."""

    link: Link
    indices: "Indices"
    states: list[State]


def links(stage: StoredBatch) -> list[Link]:
    """Empty for a batch that draws on none."""
    while True:
        references = stage.header.references or []
        try:
            return [
                Link(each, _open(stage, each["batch"]), Wiring.read(each, stage.store.path(each["blob"])))
                for each in references
            ]
        except (SweeperyError, FileNotFoundError):
            if stage.refresh().references == references:  # or else a submission has just replaced them
                raise


def _open(beside: StoredBatch, batch: str) -> StoredBatch:
    if not (header := beside.ledger.header(batch)):
        raise BatchGoneError
    return StoredBatch(beside.ledger, header, beside.store.root)


def upstream_ids(header: Header) -> list[str]:
    return list(dict.fromkeys(each["batch"] for each in header.references or ()))


def with_all_before(ledger: Ledger, headers: Iterable[Header]) -> list[Header]:
    """These batches, and all that they draw on or wait for, through any number of stages."""
    return _reach(ledger, headers, lambda header: [*upstream_ids(header), *(header.blockers or ())])[::-1]


def with_all_upstream(ledger: Ledger, header: Header) -> list[Header]:
    """This batch and all that it draws on, each before those that it draws on."""
    return _reach(ledger, [header], upstream_ids)[::-1]


def with_all_downstream(ledger: Ledger, header: Header) -> list[Header]:
    """This batch and all that draw on it, each before those that draw on it."""
    return _reach(ledger, [header], lambda each: each.feeds or ())[::-1]


def study_of(ledger: Ledger, header: Header) -> list[Header]:
    """This batch and all that references connect it with, each after those that it draws on."""
    connected = _reach(ledger, [header], lambda each: [*upstream_ids(each), *(each.feeds or ())])
    return _reach(ledger, sorted(connected, key=lambda each: each.created), upstream_ids)


def _reach(ledger: Ledger, headers: Iterable[Header], following: Callable[[Header], Iterable[str]]) -> list[Header]:
    """Each after all that follow it."""
    found: list[Header] = []
    seen: set[str] = set()

    def visit(header: Header | None) -> None:
        if header and header.id not in seen:
            seen.add(header.id)
            for batch in following(header):
                visit(None if batch in seen else ledger.header(batch))
            found.append(header)

    for header in headers:
        visit(header)
    return found


def draws_on(stage: StoredBatch, index: int) -> "list[tuple[Link, Indices]]":
    """For each reference, the upstream points that one point draws on."""
    return [(link, link.wiring.drawn_on(index)) for link in links(stage)]


def drawing_on(batch: StoredBatch, indices: "Indices") -> "list[tuple[StoredBatch, Indices]]":
    """All that draws on these points, through any number of stages. A stage comes before those that draw on it."""
    import numpy as np

    reached, found = {batch.id: indices}, []
    for header in with_all_downstream(batch.ledger, batch.refresh())[1:] if len(indices) else ():
        stage = StoredBatch(batch.ledger, header, batch.store.root)
        parts = [
            link.wiring.drawing_on(reached[link.upstream.id]) for link in links(stage) if link.upstream.id in reached
        ]
        if parts and len(own := parts[0] if len(parts) == 1 else np.unique(np.concatenate(parts))):
            reached[stage.id] = own
            found.append((stage, own))
    return found


def waits_for(stage: StoredBatch, index: int) -> list[Awaited]:
    """What one point draws on and is not done: why it is blocked, or stranded."""
    from sweepery.tasks.batches.reading import states

    found = []
    for link, indices in draws_on(stage, index):
        own = states(link.upstream, indices)
        if (lacking := own != DONE).any():
            found.append(Awaited(link, indices[lacking], [STATES[each] for each in own[lacking].tolist()]))
    return found


def way_to_cause(stage: StoredBatch, index: int) -> list[tuple[StoredBatch, int]]:
    """From a stranded point upstream, a point for each stage. The last failed, or was cancelled for its own sake."""
    import numpy as np

    from sweepery.tasks.batches.reading import having

    if stage.header.references and len(having(stage, np.array([index]), "stranded")):
        for awaited in waits_for(stage, index):
            if awaited.link.wiring.groups and stage.header.despite_failure:
                continue
            for source, state in zip(awaited.indices.tolist(), awaited.states, strict=True):
                if state in ("failed", "cancelled"):
                    return [(awaited.link.upstream, source), *way_to_cause(awaited.link.upstream, source)]
    return []


def with_reasons(batch: StoredBatch, chunk: Chunk) -> Chunk:
    """The same rows, in which a stranded point has its reason as its error."""
    if batch.header.references and len(rows := (chunk.state == CANCELLED).nonzero()[0]):
        reasons = zip(rows.tolist(), why_stranded(batch, chunk.index[rows]), strict=True)
        chunk.errors.update((row, f"Cancelled: {reason}") for row, reason in reasons if reason)
    return chunk


def why_stranded(stage: StoredBatch, indices: "Indices") -> list[str | None]:
    """For each of these points that is stranded, words that name the upstream point that has left it so."""
    from sweepery.tasks.batches.reading import having

    stranded = having(stage, indices, "stranded") if stage.header.references else indices[:0]
    reasons = dict(zip(stranded.tolist(), _reasons(stage, stranded), strict=True)) if len(stranded) else {}
    return [reasons.get(index) for index in indices.tolist()]


def _reasons(stage: StoredBatch, indices: "Indices") -> list[str | None]:
    import numpy as np

    from sweepery.tasks.batches.reading import states

    reasons: list[str | None] = [None] * len(indices)
    for link in links(stage):
        sources, rows = np.unique(link.wiring.sources[indices].astype(np.int64), return_inverse=True)
        if groups := link.wiring.groups and link.wiring.groups.take(sources):
            if stage.header.despite_failure:
                continue
            members, bounds = groups.members.astype(np.int64), groups.bounds
        else:
            members, bounds = sources, np.arange(len(sources) + 1)
        own = states(link.upstream, members)
        ended = np.append(np.flatnonzero((own == FAILED) | (own == CANCELLED)), len(members))
        firsts = ended[np.searchsorted(ended, bounds[:-1])]
        texts = [
            _reason(link.upstream, int(members[first]), own[first]) if first < end else None
            for first, end in zip(firsts.tolist(), bounds[1:].tolist(), strict=True)
        ]
        reasons = [reason or texts[row] for reason, row in zip(reasons, rows.tolist(), strict=True)]
    return reasons


def _reason(upstream: StoredBatch, index: int, state: int) -> str:
    params = describe_params(upstream.layout().previews(index))
    point = f"point {index} of {upstream.header.name}" + (f" ({params})" if params else "")
    return f"it draws on {point}, which {'failed' if state == FAILED else 'is cancelled'}"
