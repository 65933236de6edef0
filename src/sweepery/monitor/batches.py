"""Batches, as the API describes them."""

import functools
import shlex
from collections.abc import Callable

from sweepery.hpc.launching.misfits import misfit
from sweepery.monitor.pilots import Pilots
from sweepery.tasks.batches import changes
from sweepery.tasks.batches.doubts import mixed_code
from sweepery.tasks.batches.edits import edited_files
from sweepery.tasks.batches.reading import Indices
from sweepery.tasks.batches.status import NO_WORKER, Status
from sweepery.tasks.client.client import DEFAULT_OWNER, Client, OpenBatch
from sweepery.tasks.ledger.batches import Progress
from sweepery.tasks.ledger.fleet import Worker
from sweepery.tasks.ledger.header import Header


def shell_name(header: Header) -> str:
    """The batch's name as any user may type it in a shell, since the reader need not own the batch."""
    return shlex.quote(header.name if header.owner == DEFAULT_OWNER else f"{header.owner}/{header.name}")


def overview(client: Client, pilots: Pilots) -> list[dict[str, object]]:
    """A summary of each batch: unsettled ones first, and the newest first."""
    headers = sorted(client.headers(), key=lambda header: (bool(header.settled), -header.created))
    workers, prospects = client.ledger.workers(), functools.cache(pilots.prospects)
    return [_summary(client, header, workers, prospects) for header in headers]


def details(batch: OpenBatch, pilots: Pilots) -> dict[str, object]:
    client, header, spec = batch.client, batch.stored.header, batch.stored.spec_here()
    return _summary(client, header, client.ledger.workers(), pilots.prospects) | {
        "task": spec.task,
        "origin": spec.origin,
        "parameters": list(batch.stored.layout().names) if not header.transient else [],
        "has_table": not header.transient,
        "shell_name": shell_name(header),
        "objectives": [each.column for each in spec.options.objectives],
        "reported": list(client.ledger.curves.names(header.id).values()),
    }


def progress(batch: OpenBatch) -> dict[str, list[float]]:
    """How many points were done and failed, at times up to now or to when it settled."""
    ledger, header = batch.ledger, batch.stored.header
    samples = ledger.batches.progress(header.id)
    header = batch.stored.refresh()
    if samples:
        samples.append(Progress(max(header.settled or ledger.now(), samples[-1].time), header.done, header.failed))
    return {name: [sample[at] for sample in samples] for at, name in enumerate(("time", "done", "failed"))}


def change(batch: OpenBatch, action: str, where: str | None) -> dict[str, object]:
    """Retry or cancel. A retry runs the stored code, so it names the files that have been edited since."""
    if action == "cancel":
        return {"points": batch.cancel(where)}
    points, stored = batch.retry(where), batch.stored
    return {"points": points, "edited": edited_files(stored) if points else []}


def change_points(batch: OpenBatch, action: str, indices: Indices) -> dict[str, object]:
    """As `change` does to the points that match a condition."""
    stored = batch.stored
    if action == "cancel":
        return {"points": batch.ledger.durably(lambda: changes.cancel(stored, [indices]))}
    points = batch.ledger.durably(lambda: changes.reopen(stored, [indices], afresh=True))
    return {"points": points, "edited": edited_files(stored) if points else []}


def doubts(batch: OpenBatch) -> dict[str, list[str]]:
    """What the command line warns of when it prints the batch's table."""
    return {"doubts": [*batch.doubts.lines(shell_name(batch.stored.header)), *filter(None, [mixed_code(batch.stored)])]}


def _summary(client: Client, header: Header, workers: list[Worker], prospects: Callable[[], str]) -> dict[str, object]:
    status = Status.read(client.ledger, header, workers)
    summary = status.as_json()
    if any(note.startswith(NO_WORKER) for note in status.notes):
        summary["notes"] = [*status.notes, misfit(client.ledger, header) or prospects()]
    return summary | {
        "id": header.id,
        "full_name": client.full_name(header),
        "created": header.created,
        "settled": header.settled,
        "open": header.open,
        "in_study": bool(header.references or header.feeds),
    }
