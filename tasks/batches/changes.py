"""Changing a stored batch: reopening, cancelling and freeing points, and deleting it."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from sweepery.tasks.base import folders
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import plural
from sweepery.tasks.batches import stages
from sweepery.tasks.batches.full_disk import making_room
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import LEASE_SECONDS, Ledger
from sweepery.tasks.ledger.points import BLOCK, CANCEL, DISCARD, FREE, REDO, RETRY, START_OVER, WITHDRAW, Move
from sweepery.tasks.ledger.stages import Hold, HoldNeededError
from sweepery.tasks.ledger.store import Store

if TYPE_CHECKING:
    from sweepery.tasks.batches.reading import Indices

T = TypeVar("T")

# Each call holds Redis for a few milliseconds at most.
_RUNS_AT_ONCE = 512
_TRIED_AT_ONCE = 512

_WITHDRAWN_AT_ONCE = 2**20


def reopen(batch: StoredBatch, parts: "Iterable[Indices]", *, afresh: bool = False) -> int:
    """Make failed and cancelled points pending. `afresh` takes done and running ones too, and drops all they had."""
    parts = _gathered(parts) if batch.header.feeds else parts
    moved = sum(_unsettle(batch, part, START_OVER if afresh else RETRY) for part in parts)
    if moved:
        withdraw_table(batch)
    return moved


def reopen_done(batch: StoredBatch, indices: "Indices") -> int:
    """Make done points pending. Unlike starting over, it leaves them their earlier attempts, with their folders."""
    folders.remove(batch.links / str(index) for index in indices.tolist())
    if moved := _unsettle(batch, indices, REDO):
        withdraw_table(batch)
    return moved


def withdraw_table(batch: StoredBatch) -> None:
    """Remove the batch's table if that is out of date."""
    if (table := _unlink_outdated(batch)) and batch.store.local(table).exists():
        batch.ledger.sync()  # or a crash could make it the current one again
        batch.store.forget([table])


def _unlink_outdated(batch: StoredBatch) -> str | None:
    """Remove the link to a table that is out of date, since scripts read the table by it. Returns the table's name."""
    header = batch.refresh()
    if not header.table or header.table_revision == header.revision:
        return None
    folders.unlink_table(batch.links, header.table)
    return header.table


def discard(batch: StoredBatch, parts: "Iterable[Indices]") -> int:
    """Drop all that these points have, and leave them cancelled. Their indices stay theirs."""
    parts = list(parts)

    def drop() -> int:
        cancel(batch, parts)
        count = sum(_unsettle(batch, part, DISCARD) for part in parts)
        withdraw_table(batch)
        batch.ledger.sync()
        return count

    return making_room(batch.ledger, drop)


def _gathered(parts: "Iterable[Indices]") -> "Iterator[Indices]":
    """In fewer parts, since each means a search of the later stages."""
    import numpy as np

    held: list[Indices] = []
    for part in parts:
        held.append(part)
        if sum(map(len, held)) >= _WITHDRAWN_AT_ONCE:
            yield np.concatenate(held)
            held = []
    if held:
        yield np.concatenate(held)


def _unsettle(batch: StoredBatch, indices: "Indices", move: Move) -> int:
    """Make a move that settled points can take, once all that draws on those is withdrawn."""
    change = partial(_start_over if move.afresh else _move, batch, indices, move)

    def downstream() -> "list[tuple[StoredBatch, Indices]]":
        from sweepery.tasks.batches.reading import having

        return stages.drawing_on(batch, having(batch, indices, *move.sources))

    try:
        moved = withdrawing(batch.ledger, downstream, change) if batch.header.feeds else change(None)
    except HoldNeededError:  # it has come to feed a stage
        moved = withdrawing(batch.ledger, downstream, change)
    if batch.header.feeds or batch.header.references:
        batch.ledger.stages.review()
    return moved[0]


def withdrawing(
    ledger: Ledger, find: "Callable[[], list[tuple[StoredBatch, Indices]]]", change: Callable[[Hold | None], T]
) -> T:
    """Block the points that `find` gives, from the last stage back, and make the change while they stay so.

    So no point is ever done while one that it drew on is not. If this is cut short, they only run again.
    """
    from sweepery.tasks.batches.reading import having

    seconds = LEASE_SECONDS
    while True:
        try:
            with ledger.stages.holding(seconds) as hold:
                for stage, indices in reversed(find()):
                    if stage.header.done and (count := len(having(stage, indices, "done"))):
                        say(f"{stage.header.name}: {plural(count, 'point')} to compute again, after the earlier stage.")
                    _move(stage, indices, BLOCK, hold)
                    while _start_over(stage, indices, WITHDRAW, hold)[1]:
                        pass
                    withdraw_table(stage)
                return change(hold)
        except HoldNeededError:
            seconds *= 2


def _start_over(batch: StoredBatch, indices: "Indices", move: Move, hold: Hold | None) -> tuple[int, int]:
    """As `_move`, for running points too. Their files go as well."""
    chosen = set(indices.tolist())
    # Listed first: once a point is pending, a new attempt may make a folder, which must stay.
    # Removed last: until the ledger has moved a done point, it must keep its files.
    outputs = folders.outputs(batch.store.folder, batch.links, chosen)
    _revoke(batch, indices, block=move is WITHDRAW)
    _forget_curves(batch, indices)
    folders.remove(folders.checkpoints(batch.store.checkpoints, chosen))
    folders.remove(place for place in outputs if place.is_symlink())
    moved = _move(batch, indices, move, hold)
    if outputs:
        making_room(batch.ledger, batch.ledger.sync)
        folders.remove(place for place in outputs if place.parent != batch.links)
    return moved


def _forget_curves(batch: StoredBatch, indices: "Indices") -> None:
    """No move reaches a point that is pending, or that a worker has claimed again already."""
    from sweepery.tasks.batches.reading import by_page

    for number, _, offsets in by_page(indices):
        if heads := batch.ledger.curves.heads(batch.id, number, wanted := offsets.tolist()):
            batch.ledger.curves.forget(batch.id, number, sorted(heads.keys() & wanted))


def cancel(batch: StoredBatch, parts: "Iterable[Indices]") -> int:
    cancelled = 0
    for indices in parts:
        running = 1
        while running and not batch.refresh().stopped:  # a worker may claim a point between the two steps
            cancelled += _move(batch, indices, CANCEL)[0]
            _revoke(batch, indices)
            moved, running = _move(batch, indices, CANCEL)
            cancelled += moved
    if batch.header.feeds:
        batch.ledger.stages.review()
    return cancelled


def free(batch: StoredBatch, indices: "Indices") -> None:
    """Drop the outcomes of settled points that their consumer has taken."""
    _move(batch, indices, FREE)


def _revoke(batch: StoredBatch, indices: "Indices", *, block: bool = False) -> None:
    import numpy as np

    ordered = np.sort(indices)
    tokens = []
    for lease in batch.ledger.work.leases(batch.id):
        starts = np.array(lease.runs[::2]) + lease.page * PAGE
        if (np.searchsorted(ordered, starts) < np.searchsorted(ordered, starts + lease.runs[1::2])).any():
            tokens.append(lease.token)
    batch.ledger.work.release(tokens, block=block)


def _move(batch: StoredBatch, indices: "Indices", move: Move, hold: Hold | None = None) -> tuple[int, int]:
    """Change these points' states. Returns how many changed, and how many could not because they are running."""
    import numpy as np

    from sweepery.tasks.batches.reading import by_page

    moved = running = 0
    for number, _, offsets in by_page(indices):
        page = batch.ledger.points.page(batch.id, number, last=int(offsets.max()), owners=False)
        chosen = page.having(*move.sources)
        if move.target in ("cancelled", "blocked"):  # so that the ledger counts them
            chosen |= page.having("running")
        offsets = np.sort(offsets[chosen[offsets]])
        blobs, gaps = [], []
        for runs in _runs(offsets, _TRIED_AT_ONCE if page.has_tries or "done" in move.sources else PAGE):
            while (result := batch.ledger.points.move(batch.id, number, runs, move, hold)) is None:
                batch.ledger.batches.resume(batch.id)
            if result.moved and not moved and not batch.header.transient:
                _unlink_outdated(batch)  # at once, since the rest may be cut short
            blobs += result.blobs
            gaps += result.gaps
            moved, running = moved + result.moved, running + result.running
        if (blobs or gaps) and not batch.header.transient:
            # Or a crash could bring the points back without their values.
            making_room(batch.ledger, batch.ledger.sync)
        batch.store.forget(blobs)
        batch.store.free_gaps(gaps)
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
    making_room(ledger, lambda: ledger.durably(lambda: ledger.batches.delete(header.id)), whole=header)
    if not ledger.find(header.owner, header.name):  # or else the links are those of a newer batch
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
    for batch in () if ledger.endpoint.only_reads else ledger.batches.expired():
        if header := ledger.header(batch):
            delete(ledger, header)
