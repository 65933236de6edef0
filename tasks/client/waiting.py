"""Waiting for a batch's points to settle, and reporting how they did."""

import contextlib
import os
import re
from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING

from sweepery.tasks.base.messages import say
from sweepery.tasks.base.outcomes import DONE, State
from sweepery.tasks.base.units import plural
from sweepery.tasks.batches.status import Status
from sweepery.tasks.batches.stored import StoredBatch, own_home
from sweepery.tasks.batches.waits import stranded_note
from sweepery.tasks.batches.working_folders import WorkingFolders
from sweepery.tasks.client import progress
from sweepery.tasks.client.client import OpenBatch
from sweepery.tasks.client.watching import Watch
from sweepery.tasks.code.provenance import shown
from sweepery.tasks.errors import InputError
from sweepery.tasks.recipes import marked
from sweepery.tasks.stand_ins import describe_params

if TYPE_CHECKING:
    from sweepery.tasks.batches.stored_point import StoredPoint


def is_settled(counts: Mapping[State, int]) -> bool:
    return not counts["pending"] and not counts["running"]


def wait(batch: OpenBatch, workers: int | None, timeout: float | None, *, through_collation: bool = True) -> None:
    stored = batch.stored
    with Watch(batch.client, stored, workers, timeout) as watch, contextlib.closing(progress.display()) as display:
        for _ in watch:
            counts = batch.counts()
            display.show(counts, watch.status)
            if is_settled(counts):
                # Local workers end with the wait, so the table is theirs to write first.
                ours = watch.local or (workers and through_collation)
                if not (ours and stored.header.settled and not stored.header.is_collated):
                    break
    _print_diary(batch)
    _report(batch, counts)


def _report(batch: OpenBatch, counts: Mapping[State, int]) -> None:
    stored = batch.stored
    status = Status.read(stored.ledger, stored.refresh())
    name = batch.full_name
    cost = progress.usage(status) if stored.header.settled else None
    say(f"{name}: {progress.summary(counts)}" + (f"; {cost}" if cost else ""))
    for note in status.notes if stored.header.settled else ():
        say(f"{name}: {note}")
    if counts["failed"]:
        say(f"{name}: `sweepery errors {name}` shows why {plural(counts['failed'], 'point')} failed.")
    if stranded := stranded_note(stored, batch.parts()):
        say(f"{name}: {stranded}")
    if len(codes := stored.done_by_code()) > 1:
        say(f"{name}: its results come from {len(codes)} versions of the code; the column _code tells them apart.")
    batch.warn()
    if edited := _edited_inputs(stored):
        say(f"{name}: {', '.join(edited[:3])} changed after the submission. Submit again to update its points.")


def _edited_inputs(stored: StoredBatch) -> list[str]:
    """The marked files that changed since the submission: points that ran before and after the edit disagree."""
    known = stored.value("files", {})
    with contextlib.suppress(InputError, OSError):
        if known and (own_home(stored.ledger) or os.getcwd() == stored.spec().folder):
            locate = WorkingFolders(stored).locate
            return [shown(locate(key)[1]) for key in marked.changed(known, marked.mark(known, known, locate))]
    return []


def _print_diary(batch: OpenBatch) -> None:
    mode = batch.stored.spec().options.diary
    if mode in (None, "never"):
        return
    from sweepery.tasks.batches.logs import logs

    for entry in logs(batch):
        warned = re.search(r"\b\w*Warning: |\bWARNING\b", entry.text)
        if mode == "always" or (warned if mode == "warning" else entry.state == "failed"):
            params = describe_params(batch.stored.layout().params(entry.index, safe=True))
            say(f"--- {batch.name} point {entry.index} ({params}), {entry.state} ---\n{entry.text.rstrip()}")


def as_completed(batch: OpenBatch, workers: int | None, timeout: float | None) -> "Generator[StoredPoint, None, None]":
    import numpy as np

    from sweepery.tasks.batches.reading import Indices, by_page, states
    from sweepery.tasks.ledger import PAGE

    stored = batch.stored
    left: dict[int, Indices] = {}
    known, is_growing = np.zeros(0, np.int64), True
    seen: dict[int, tuple[int | None, str | None]] = {}
    with Watch(batch.client, stored, workers, timeout, pause_seconds=0.01) as watch:
        for _ in watch:
            if is_growing:
                view, is_growing = batch.view(), bool(batch.to_come())
                every = view.indices(0, view.size)
                for number, _, offsets in by_page(np.setdiff1d(every, known) if len(known) else every):
                    left[number] = np.append(left.get(number, known[:0]), offsets + number * PAGE)
                    seen.pop(number, None)
                known = every if is_growing else np.zeros(0, np.int64)
            stopped = stored.refresh().stopped
            versions = stored.ledger.points.versions(stored.id)
            for number, indices in list(left.items()):
                version = versions.get(number), stopped
                # A settled batch is read regardless: a count can come round again after Redis lost the end of its log.
                if seen.get(number) != version or stored.header.settled:
                    seen[number] = version
                    settled = states(stored, indices) >= DONE
                    left[number] = indices[np.logical_not(settled)]
                    yield from (batch.point(index) for index in indices[settled].tolist())
            left = {number: indices for number, indices in left.items() if len(indices)}
            if (
                not left
                and not is_growing
                and not (watch.local and stored.header.settled and not stored.header.is_collated)
            ):
                batch.warn()
                return
