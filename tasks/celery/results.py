"""Celery's `AsyncResult` for points and collators, answered from the ledger."""

import datetime
import re
from typing import Any

from celery import exceptions, states
from celery.result import AsyncResult

from sweepery.tasks.batches import changes, collators
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.celery import celery_internals
from sweepery.tasks.client.client import Client
from sweepery.tasks.client.watching import Watch
from sweepery.tasks.errors import InputError, PointError

_ID = re.compile(r"sweepery-([0-9a-f]{16})-(\d+|c[0-9a-f]{12})")
_STATES = {
    "pending": states.PENDING,
    "running": states.STARTED,
    "done": states.SUCCESS,
    "failed": states.FAILURE,
    "cancelled": states.REVOKED,
}


def is_ours(task_id: Any) -> bool:
    return isinstance(task_id, str) and bool(_ID.fullmatch(task_id))


def _locate(client: Client, task_id: str) -> tuple[StoredBatch | None, str]:
    _, batch, part = task_id.split("-")
    header = client.ledger.header(batch)
    known = header and not (part.isdigit() and int(part) >= header.total)
    return StoredBatch(client.ledger, header) if header and known else None, part


def meta(client: Client, task_id: str) -> dict[str, Any]:
    """As Celery's backends give it. What is unknown is pending, as in Celery."""
    from sweepery.tasks.point import Point, raised

    batch, part = _locate(client, task_id)
    status, result, attempt = states.PENDING, None, None
    if batch and part.isdigit():
        point = Point(batch, int(part))
        status = _STATES[point.state]
        if status in states.READY_STATES:
            attempt = next(reversed(point.history), None)
            result = point.value if status == states.SUCCESS else point._exception()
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


def await_meta(client: Client, task_id: str, timeout: float | None) -> dict[str, Any]:
    batch, _ = _locate(client, task_id)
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


class Result(AsyncResult):  # type: ignore[misc]
    @property
    def supports_native_join(self) -> bool:
        return not is_ours(self.id) and bool(super().supports_native_join)

    def get(self, *args: Any, **kwargs: Any) -> Any:
        """A point or a collate function may have run again since the last answer."""
        if is_ours(self.id):
            celery_internals.forget_answer(self)
        return super().get(*args, **kwargs)

    wait = get

    def ready(self) -> bool:
        if is_ours(self.id):
            celery_internals.forget_answer(self)
        return bool(super().ready())

    def maybe_throw(self, propagate: bool = True, callback: Any = None) -> Any:
        if propagate and is_ours(self.id) and self.state in states.PROPAGATE_STATES:
            raise self.result  # it has its remote traceback already
        return super().maybe_throw(propagate=propagate, callback=callback)

    def revoke(self, *args: Any, **kwargs: Any) -> None:
        """For a point, the same as cancelling it."""
        if not is_ours(self.id):
            super().revoke(*args, **kwargs)
            return
        import numpy as np

        batch, part = _locate(self.app.sweepery_client, self.id)
        if not part.isdigit():
            raise InputError("A collation cannot be revoked.")
        if batch:
            batch.ledger.durably(lambda: changes.cancel(batch, [np.array([int(part)])]))
