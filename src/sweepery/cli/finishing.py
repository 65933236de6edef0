"""The end that `run`, `wait` and `retry -j` share: waiting, collate functions, the table and the exit status."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sweepery.cli.running import SOME_POINT_FAILED
from sweepery.cli.shared import hint, interruptible, mention_previews, name_of
from sweepery.tasks import codec, stand_ins
from sweepery.tasks.base.messages import say
from sweepery.tasks.batches import collators
from sweepery.tasks.client.waiting import wait
from sweepery.tasks.client.watching import Watch
from sweepery.tasks.tables.writers import write

if TYPE_CHECKING:
    from sweepery.tasks.client.client import OpenBatch
    from sweepery.tasks.ledger.blocks import Attempt
    from sweepery.tasks.tables.query import Query


class ReservedOutput:
    """Keeps standard output for the table. All else in this process, C code and children too, gets standard error."""

    def __init__(self) -> None:
        sys.stdout.flush()
        self._real = os.dup(1)
        os.dup2(2, 1)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        sys.stdout.flush()
        os.dup2(self._real, 1)
        try:
            yield
            sys.stdout.flush()
        finally:
            os.dup2(2, 1)


def print_table(batch: "OpenBatch", query: "Query | None", output: str | None, format: str | None) -> None:
    mention_previews(batch, write(batch.source("safe"), query, sys.stdout if output is None else output, format))


def how_to_run(batch: "OpenBatch") -> str:
    """What to tell a user who leaves points pending."""
    from sweepery.tasks.batches.status import Status

    client = batch.client
    if Status.read(client.ledger, batch.stored.refresh()).workers or (
        client.supply and client.supply.pilots_expected(client.ledger)
    ):
        return f"{hint('status', batch)} shows progress, and {hint('wait', batch)} prints the table."
    return f"No worker can take it yet. {how_to_get_workers(batch)}"


def how_to_get_workers(batch: "OpenBatch") -> str:
    return f"Run it here with {hint('wait', batch, '-j', 'N')}, or get workers with `hpc-spawn`."


def finish(batch: "OpenBatch", slots: int | None, collate: list[str]) -> int:
    """Wait for the points and for the collators with these names. Returns the exit status."""

    def parting() -> str:
        resume = hint("wait", batch, *(["-j", slots] if slots else []))
        return f"Interrupted. {name_of(batch)} is kept: resume with {resume}, or cancel with {hint('cancel', batch)}."

    with interruptible(parting):
        wait(batch, slots, None)
        collated = [_collate(batch, name, slots) for name in collate]
    counts = batch.counts()
    header = batch.stored.header
    gave_up = header.search_failed or (header.searched and header.stopped)
    return SOME_POINT_FAILED if counts["failed"] or counts["cancelled"] or gave_up or not all(collated) else 0


def current_collators(batch: "OpenBatch") -> dict[str, str]:
    """The names and labels of the collate functions that were given for the batch as it now is, or are still due.

    A function that was edited and given again stands for its earlier versions, which may have failed.
    """
    stored = batch.stored
    found = stored.ledger.collators.of(stored.id)
    latest = {
        name if each.label == "<lambda>" else each.label: name
        for name, each in found.items()
        if each.layout == stored.header.layout or collators.outcome(stored, name) is None
    }
    return {name: found[name].label for name in latest.values()}


def verdict(attempt: "Attempt") -> str:
    """What came of a collate function, to follow its name."""
    if attempt.ending != "done":
        return f"failed: {attempt.error}"
    value = None if attempt.value is None else codec.decode_safely(attempt.value)
    return "is done" if value is None else f"returned {stand_ins.preview(value)}"


def _collate(batch: "OpenBatch", name: str, slots: int | None) -> bool:
    stored = batch.stored
    with Watch(batch.client, stored, slots, None) as watch:
        for _ in watch:
            header = stored.refresh()
            if (outcome := collators.outcome(stored, name)) or (header.settled and header.is_collated):
                break
    what = f"{name_of(batch)}: the collate function {current_collators(batch).get(name, '')}".rstrip()
    if not outcome:
        say(f"{what} was not called: {header.collation_error or 'the table was not written'}")
        return False
    attempt, log = outcome
    for text in (log.decode(errors="replace"), attempt.traceback):
        if text and text.strip():
            say(text.rstrip())
    say(f"{what} {verdict(attempt)}")
    return attempt.ending == "done"
