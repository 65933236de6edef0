"""`app.control`, which `celery control` and Flower use too. What concerns points is done in the ledger."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from celery.app import control

from sweepery.tasks.base.units import plural
from sweepery.tasks.client.client import Client
from sweepery.tasks.errors import InputError

LEDGER = "ledger"  # in replies, in place of a worker's name
NO_REVOKING = "A collation cannot be revoked."
_TOKEN = re.compile(r"[0-9a-f]{16}")


class Answer(TypedDict, total=False):
    """One of the two, as in Celery's replies."""

    ok: str
    error: str


def could_be_stack(task_id: object) -> bool:
    """A stack's task has its lease's token as its id."""
    return isinstance(task_id, str) and bool(_TOKEN.fullmatch(task_id))


class Control(control.Control):  # type: ignore[misc]
    def broadcast(
        self,
        command: str,
        arguments: Mapping[str, Any] | None = None,
        destination: list[str] | None = None,
        *more: Any,
        **how: Any,
    ) -> Any:
        client, arguments = self.app.sweepery_client, dict(arguments or {})
        if command == "shutdown" and isinstance(destination, list | tuple):
            destination = _with_crews(client, destination)
        if command not in ("revoke", "terminate") or not (given := arguments.get("task_id")):
            return super().broadcast(command, arguments, destination, *more, **how)
        cancelled, plain = _cancel(client, [given] if isinstance(given, str) else list(given))
        if cancelled is None:
            return super().broadcast(command, arguments | {"task_id": plain}, destination, *more, **how)
        own = {LEDGER: Answer(ok=f"{plural(cancelled, 'point')} cancelled")}
        callback: Callable[[object], None] | None = how.get("callback")
        if callback:
            callback(own)
        others = plain and super().broadcast(command, arguments | {"task_id": plain}, destination, *more, **how)
        return [own, *(others or ())] if how.get("reply") else None


def _with_crews(client: Client, names: list[str]) -> list[str]:
    """The workers of one pilot end together, so all of them must first finish what they run."""
    workers = client.ledger.workers()
    crews = {each.crew for each in workers if each.crew and each.name in names}
    return list(dict.fromkeys([*names, *(each.name for each in workers if each.crew in crews)]))


def _cancel(client: Client, ids: list[str]) -> tuple[int | None, list[str]]:
    """Cancel the points and stacks among these. Returns how many points, or None if all are others; and the others."""
    from sweepery.tasks.celery.answers import is_ours

    chosen: dict[str, list[int]] = {}  # indices by batch
    plain = []
    for each in ids:
        if is_ours(each):
            _, batch, part = each.split("-")
            if not part.isdigit():
                raise InputError(NO_REVOKING)
            chosen.setdefault(batch, []).append(int(part))
        elif could_be_stack(each) and (lease := client.ledger.work.lease(each)):
            header, runs = client.ledger.header(lease.batch), lease.index_runs()
            indices = chosen.setdefault(lease.batch, [])
            if header and header.generation == lease.generation:  # or its points are no longer its own
                for start, count in zip(runs[::2], runs[1::2], strict=True):
                    indices += range(start, start + count)
        else:
            plain.append(each)
    return sum(_cancel_points(client, *each) for each in chosen.items()) if chosen else None, plain


def _cancel_points(client: Client, batch: str, indices: list[int]) -> int:
    import numpy as np

    from sweepery.tasks.batches import changes
    from sweepery.tasks.batches.stored import StoredBatch

    header = client.ledger.header(batch)
    if not header or not (known := sorted({each for each in indices if each < header.total})):
        return 0
    return client.ledger.durably(lambda: changes.cancel(StoredBatch(client.ledger, header), [np.array(known)]))
