"""Planning what each point of a stage draws on, and which of its old points that changes."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import msgpack
import numpy as np
from numpy.typing import NDArray

from sweepery.tasks.base.blobs import BlobSink
from sweepery.tasks.base.outcomes import DONE
from sweepery.tasks.batches import changes, stages
from sweepery.tasks.batches.reading import Indices, having, states
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.upstream import DREW_ON_ALL, pack_sizes, unpack_sizes
from sweepery.tasks.errors import InputError
from sweepery.tasks.layout import View
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.ledger.store import INPUT_BYTES_IN_REDIS
from sweepery.tasks.ledger.wiring import Groups, StoredReference, Wiring, rows_digest
from sweepery.tasks.spaces import Space
from sweepery.tasks.spaces.joins import Listing, Matches, Positions
from sweepery.tasks.submitting.joining import Drawn, check_size
from sweepery.tasks.submitting.request import Request

_FIRST_REVIEWS = 8  # steps; workers do the rest of a large stage's


@dataclass(frozen=True)
class Connections:
    references: list[StoredReference]
    changed: Indices  # old points that now draw on other points than before
    data: dict[str, bytes]  # to store with the stage
    rows: str  # the `rows_digest` of the sweep's points

    def count_again(self, request: Request) -> int:
        """How many results of the stage that withdraws."""
        return len(having(request.old, self.changed, "done")) if request.old else 0

    def apply(self, ledger: Ledger, old: StoredBatch | None, submit: Callable[..., bool]) -> bool:
        """Submit with these references, once the changed points and all that draws on them are withdrawn."""
        stage = copy.copy(old)
        if stage and len(self.changed):
            accepted = changes.withdrawing(
                ledger,
                lambda: [(stage, self.changed), *stages.drawing_on(stage, self.changed)],
                lambda hold: submit(references=self.references, hold=hold),
            )
        else:
            accepted = submit(references=self.references)
        if accepted and old:
            had = {each["blob"] for each in old.header.references or ()}
            old.store.forget(had - {each["blob"] for each in self.references})
        ledger.stages.review(_FIRST_REVIEWS)
        return accepted


def check(request: Request) -> None:
    """Refuse a cycle, and references other than those that the batch has."""
    for each in request.drawn:
        earlier = stages.with_all_before(request.client.ledger, [each.upstream.refresh()])
        if request.id in (header.id for header in earlier):
            how = "is this batch itself" if each.upstream.id == request.id else f"comes after {request.name}"
            raise InputError(
                f"{request.name!r} cannot have {each}: that would be a cycle, since {each.upstream.header.name} {how}. "
                "Give this sweep another name (--name, or options(name=...))."
            )
    if not (old := request.old):
        return
    had = _described(request, ((r["name"], r["kind"], r["batch"], r["by"]) for r in old.header.references or ()))
    has = _described(request, ((d.name, d.reference.kind, d.upstream.id, d.reference.by) for d in request.drawn))
    if had != has:
        raise InputError(
            f"The points of {request.name!r} draw on {had}, and this sweep's on {has}, so they cannot share a table. "
            "Give this sweep another name, or delete the batch."
        )


def _described(request: Request, references: Iterable[tuple[str, str, str, Sequence[str]]]) -> str:
    def name_of(header: Header | None) -> str:
        return request.client.full_name(header) if header else "a deleted batch"

    texts = [
        f"{name}={kind}_of({name_of(request.client.ledger.header(batch))}{f', by={sorted(by)}' if by else ''})"
        for name, kind, batch, by in references
    ]
    return ", ".join(sorted(texts)) or "no batch"


def connect(
    old: StoredBatch | None,
    sources: Sequence[Drawn],
    space: Space,
    view: View,
    total: int,
    blobs: BlobSink,
    *,
    lenient: bool,
) -> Connections:
    """`view` has the points of `space`, and `total` is how many the batch will have. `lenient` is `despite_failure`."""
    check_size(total, "With this sweep, the stage would have")
    indices = view.indices(0, view.size)
    before = {link.reference["name"]: link for link in stages.links(copy.copy(old))} if old else {}
    wirings, references, changed = [], [], np.zeros(old.header.total if old else 0, bool)
    whole = old.value(DREW_ON_ALL, {}) if old else {}
    for drawn in sorted(sources, key=lambda each: each.name):
        link = before.get(drawn.name)
        if len(drawn.sources):
            wiring = _merged(link.wiring if link else None, drawn, indices, _sources(space, drawn), total)
            whole[drawn.name] = _sizes_seen(whole.get(drawn.name, 0), drawn, wiring, indices)
        else:  # it is only promised
            wiring = link.wiring if link else Wiring(drawn.sources)
        if wiring.stored_bytes > INPUT_BYTES_IN_REDIS:
            raise InputError(f"{drawn} would connect more points than a stage can. Split the work between batches.")
        if old and link:
            changed |= _differing(link.wiring, wiring)
            if wiring.groups and lenient != old.header.despite_failure:
                lacking = states(drawn.upstream, wiring.groups.members.astype(np.int64)) != DONE
                changed |= wiring.groups.any(lacking)[wiring.sources[: len(changed)]]
        wirings.append(wiring)
        kind, by = drawn.reference.kind, sorted(drawn.reference.by)
        references.append(wiring.store(blobs, drawn.name, kind, drawn.upstream.id, by))
    data = {DREW_ON_ALL: msgpack.packb(whole)}
    return Connections(references, np.flatnonzero(changed), data, rows_digest(wirings, indices))


def _sizes_seen(had: int | bytes, drawn: Drawn, wiring: Wiring, indices: Indices) -> int | bytes:
    """For `DREW_ON_ALL`. A point that this sweep does not ask for keeps its count, unless its group is up to date."""
    if not (drawn.groups and wiring.groups):
        return drawn.whole or 0
    sizes = unpack_sizes(had, len(wiring.sources))
    sizes[indices] = drawn.whole or 0
    if drawn.whole:
        is_current = np.isin(wiring.groups.hashes(), drawn.groups.hashes())[wiring.sources]
        sizes[is_current & (sizes > 0)] = drawn.whole
    return pack_sizes(sizes)


def _sources(space: Space, drawn: Drawn) -> Positions:
    """For each point of the sweep. They are found by their parameters, whatever was done to the space."""
    names = list(drawn.rows.columns)
    matches = Matches(Listing.of_space(space, names), drawn.rows, names)
    if (matches.counts != 1).any():
        raise InputError(f"The join is ambiguous: {', '.join(names)} do not tell the points of {drawn} apart.")
    return drawn.sources[matches.first()]


def _merged(old: Wiring | None, drawn: Drawn, indices: Indices, own: Positions, total: int) -> Wiring:
    """Points that this sweep does not ask for keep what they had."""
    sources, groups = np.zeros(total, np.uint32), drawn.groups
    if old:
        sources[: len(old.sources)] = old.sources
        if old.groups and groups:
            bounds = np.concatenate([old.groups.bounds[:-1], groups.bounds + len(old.groups.members)])
            own, groups = own + len(old.groups), Groups(bounds, np.concatenate([old.groups.members, groups.members]))
    sources[indices] = own
    if not groups:
        return Wiring(sources)
    # In the order of their first points, so that the same connections are always the same blob.
    used, firsts, numbers = np.unique(sources, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return Wiring(np.argsort(order)[numbers], groups.take(used[order]))


def _differing(old: Wiring, new: Wiring) -> NDArray[np.bool_]:
    """For each old point."""
    sources = new.sources[: len(old.sources)]
    if not (old.groups and new.groups):
        return np.asarray(old.sources != sources)
    pairs, numbers = np.unique(old.sources.astype(np.int64) * len(new.groups) + sources, return_inverse=True)
    was, now = np.divmod(pairs, len(new.groups))
    differs = np.diff(old.groups.bounds)[was] != np.diff(new.groups.bounds)[now]
    alike = np.flatnonzero(~differs)
    had, has = old.groups.take(was[alike]), new.groups.take(now[alike])
    differs[alike] = had.any(had.members != has.members)
    return np.asarray(differs[numbers])
