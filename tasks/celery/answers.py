"""What the result backend answers for the id of a point or a collator, read from the ledger."""

import datetime
import re
from typing import Any, TypedDict

from celery import exceptions, states

from sweepery.tasks.batches import collators
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.client.client import Client
from sweepery.tasks.client.watching import Watch
from sweepery.tasks.errors import InputError, PointError

_ID = re.compile(r"sweepery-([0-9a-f]{16})-(\d+|c[0-9a-f]{12})")
CELERY_STATES = {
    "pending": states.PENDING,
    "running": states.STARTED,
    "done": states.SUCCESS,
    "failed": states.FAILURE,
    "cancelled": states.REVOKED,
}


def is_ours(task_id: Any) -> bool:
    return isinstance(task_id, str) and bool(_ID.fullmatch(task_id))


def locate(client: Client, task_id: str) -> tuple[StoredBatch | None, str]:
    _, batch, part = task_id.split("-")
    header = client.ledger.header(batch)
    known = header and not (part.isdigit() and int(part) >= header.total)
    return StoredBatch(client.ledger, header) if header and known else None, part


class Meta(TypedDict):
    """What Celery's result backends say of a task."""

    task_id: str
    status: str  # one of Celery's states
    result: Any  # the value, or the exception
    traceback: str | None
    children: list[Any]
    date_done: datetime.datetime | None


def meta(client: Client, task_id: str) -> Meta:
    """As Celery's backends give it. What is unknown is pending, as in Celery."""
    from sweepery.tasks.batches.stored_point import StoredPoint, raised

    batch, part = locate(client, task_id)
    status, result, attempt = states.PENDING, None, None
    if batch and part.isdigit():
        point = StoredPoint(batch, int(part))
        status = CELERY_STATES[point.state]
        if status in states.READY_STATES:
            attempt = next(reversed(point.history), None)
            result = point.value if status == states.SUCCESS else point.exception()
        if status == states.REVOKED:
            result = exceptions.TaskRevokedError(str(result))
    elif batch and (found := collators.outcome(batch, part)):
        attempt = found[0]
        if attempt.value is not None:
            status, result = states.SUCCESS, batch.decode(attempt.value)
        else:
            status, result = states.FAILURE, raised(attempt, batch, f"While collating {batch.header.name}.")
    elif batch and batch.header.collation_error:
        status, result = states.FAILURE, PointError(batch.header.collation_error)
    return {
        "task_id": task_id,
        "status": status,
        "result": result,
        "traceback": attempt.traceback if attempt else None,
        "children": [],
        "date_done": datetime.datetime.fromtimestamp(attempt.ended, datetime.UTC) if attempt else None,
    }


def await_meta(client: Client, task_id: str, timeout: float | None) -> Meta:
    batch, _ = locate(client, task_id)
    if batch is None:
        raise InputError(f"No point or collation has the id {task_id}. Its batch may have been deleted.")
    try:
        with Watch(client, batch, None, timeout, pause_seconds=0.02) as watch:
            for _ in watch:
                if (found := meta(client, task_id))["status"] in states.READY_STATES:
                    break
    except TimeoutError:
        raise exceptions.TimeoutError("The operation timed out.") from None
    return found
