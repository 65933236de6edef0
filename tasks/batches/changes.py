"""Changing a stored batch: reopening, cancelling and freeing points, and deleting it."""

import shutil
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from sweepery.tasks.base import folders
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.ledger.points import CANCEL, DISCARD, FREE, RETRY, START_OVER, Move
from sweepery.tasks.ledger.store import Store

if TYPE_CHECKING:
    from sweepery.tasks.batches.reading import Indices

# Each call holds Redis for a few milliseconds at most.
_RUNS_AT_ONCE = 512
_TRIED_AT_ONCE = 512


def reopen(batch: StoredBatch, parts: "Iterable[Indices]", *, afresh: bool = False) -> int:
    """Make failed and cancelled points pending. `afresh` takes done and running ones too, and drops all they had."""
    moved = _start_over(batch, parts, START_OVER) if afresh else sum(_move(batch, part, RETRY)[0] for part in parts)
    if moved:
        withdraw_table(batch)
    return moved


def withdraw_table(batch: StoredBatch) -> None:
    """Remove the link to the batch's table if that is out of date, since scripts read the table by it."""
    header = batch.refresh()
    if header.table and header.table_revision != header.revision:
        folders.unlink_table(batch.links, header.table)


def discard(batch: StoredBatch, parts: "Iterable[Indices]") -> int:
    """Drop all that these points have, and leave them cancelled. Their indices stay theirs."""
    parts = list(parts)
    cancel(batch, parts)
    count = _start_over(batch, parts, DISCARD)
    withdraw_table(batch)
    batch.ledger.sync()
    return count


def _start_over(batch: StoredBatch, parts: "Iterable[Indices]", move: Move) -> int:
    moved = 0
    for indices in parts:
        chosen = set(indices.tolist())
        # Listed first: once a point is pending, a new attempt may make a folder, which must stay.
        # Removed last: until the ledger has moved a done point, it must keep its files.
        outputs = folders.outputs(batch.store.folder, batch.links, chosen)
        _revoke(batch, indices)
        folders.remove(folders.checkpoints(batch.store.checkpoints, chosen))
        folders.remove(place for place in outputs if place.is_symlink())
        moved += _move(batch, indices, move)[0]
        if outputs:
            batch.ledger.sync()
            folders.remove(place for place in outputs if place.parent != batch.links)
    return moved


def cancel(batch: StoredBatch, parts: "Iterable[Indices]") -> int:
    cancelled = 0
    for indices in parts:
        running = 1
        while running and not batch.refresh().stopped:  # a worker may claim a point between the two steps
            cancelled += _move(batch, indices, CANCEL)[0]
            _revoke(batch, indices)
            moved, running = _move(batch, indices, CANCEL)
            cancelled += moved
    return cancelled


def free(batch: StoredBatch, indices: "Indices") -> None:
    """Drop the outcomes of settled points that their consumer has taken."""
    _move(batch, indices, FREE)


def _revoke(batch: StoredBatch, indices: "Indices") -> None:
    import numpy as np

    ordered = np.sort(indices)
    tokens = []
    for lease in batch.ledger.work.leases(batch.id):
        starts = np.array(lease.runs[::2]) + lease.page * PAGE
        if (np.searchsorted(ordered, starts) < np.searchsorted(ordered, starts + lease.runs[1::2])).any():
            tokens.append(lease.token)
    batch.ledger.work.release(tokens)


def _move(batch: StoredBatch, indices: "Indices", move: Move) -> tuple[int, int]:
    """Change these points' states. Returns how many changed, and how many could not because they are running."""
    import numpy as np

    from sweepery.tasks.batches.reading import by_page

    moved = running = 0
    for number, _, offsets in by_page(indices):
        page = batch.ledger.points.page(batch.id, number, last=int(offsets.max()), owners=False)
        chosen = page.having(*move.sources)
        if move.target == "cancelled":  # so that the ledger counts them
            chosen |= page.having("running")
        offsets = np.sort(offsets[chosen[offsets]])
        for runs in _runs(offsets, _TRIED_AT_ONCE if page.has_tries or "done" in move.sources else PAGE):
            while (result := batch.ledger.points.move(batch.id, number, runs, move)) is None:
                batch.ledger.batches.resume(batch.id)
            batch.store.forget(result.blobs)
            moved, running = moved + result.moved, running + result.running
    return moved, running


def _runs(offsets: "Indices", most: int) -> Iterator[list[int]]:
    import numpy as np

    for at in range(0, len(offsets), most):
        part = offsets[at : at + most]
        firsts = np.flatnonzero(np.diff(part, prepend=-2) != 1)
        runs = np.column_stack([part[firsts], np.diff(firsts, append=len(part))]).ravel().tolist()
        for first in range(0, len(runs), 2 * _RUNS_AT_ONCE):
            yield runs[first : first + 2 * _RUNS_AT_ONCE]


def delete(ledger: Ledger, header: Header) -> None:
    """Free all that the batch alone held, in Redis and in the home."""
    # On disk before the files go, or a crash could bring the batch back without them.
    if ledger.durably(lambda: ledger.batches.delete(header.id)):
        shutil.rmtree(folders.results_folder(ledger.endpoint.home.path, header.owner, header.name), ignore_errors=True)
    empty_trash(ledger)
    if not header.transient:
        ledger.compact()


def empty_trash(ledger: Ledger) -> None:
    """Finish deletions, also those whose client was killed, and drop what abandoned submissions had stored."""
    for batch in ledger.batches.in_trash():
        purge(ledger, batch)


def purge(ledger: Ledger, batch: str) -> None:
    Store(ledger, batch).remove()
    ledger.batches.purge(batch)


def expire(ledger: Ledger) -> None:
    """Delete the batches whose time is up."""
    for batch in ledger.batches.expired():
        if header := ledger.header(batch):
            delete(ledger, header)
