"""The Celery app that Flower is given. Its backend answers for points and collators without unpickling."""

import time
from collections.abc import Sequence
from typing import Any

from celery import exceptions, states

from sweepery.monitor.values import as_json
from sweepery.tasks import codec
from sweepery.tasks.app import LedgerApp
from sweepery.tasks.batches import collators
from sweepery.tasks.batches.stored_point import StoredPoint
from sweepery.tasks.celery import celery_internals
from sweepery.tasks.celery.answers import CELERY_STATES, is_ours, locate
from sweepery.tasks.client.client import Client
from sweepery.tasks.errors import PointError


class MonitorApp(LedgerApp):
    def __init__(self, client: Client) -> None:
        super().__init__("sweepery", client=client)
        self.backend_cls = f"{__name__}:Backend"
        # While the server is away, Flower's calls must end, or they would use up its threads.
        self.conf.update(broker_connection_max_retries=1, accept_content=["json"], result_accept_content=["json"])
        self.conf.broker_transport_options = self.conf.broker_transport_options | {"max_retries": 1}
        self.set_default()  # Flower asks for results through the current app, from any thread

    def queue_lengths(self, names: Sequence[str]) -> dict[str, int]:
        return self.sweepery_client.ledger.broker.lengths(names)


class Backend(celery_internals.Backend):
    def _get_task_meta_for(self, task_id: str) -> Any:
        if not is_ours(task_id):
            return super()._get_task_meta_for(task_id)
        status, result, traceback = _outcome(self.app.sweepery_client, task_id)
        result = PointError(result) if status in states.EXCEPTION_STATES else result
        return {"task_id": task_id, "status": status, "result": result, "traceback": traceback, "children": []}

    def wait_for_pending(self, result: Any, callback: Any = None, propagate: bool = True, **kwargs: Any) -> Any:
        if not is_ours(result.id):
            return super().wait_for_pending(result, callback=callback, propagate=propagate, **kwargs)
        deadline = time.monotonic() + (kwargs.get("timeout") or 0)
        while (meta := self._get_task_meta_for(result.id))["status"] not in states.READY_STATES:
            if time.monotonic() >= deadline:
                raise exceptions.TimeoutError("The operation timed out.")
            time.sleep(0.1)
        return meta["result"]


def _outcome(client: Client, task_id: str) -> tuple[str, Any, str | None]:
    """Celery's state, the value or the error's text, and the traceback."""
    batch, part = locate(client, task_id)
    if batch and part.isdigit():
        point = StoredPoint(batch, int(part))
        if failure := point.failure():
            return states.FAILURE, failure.error, failure.traceback
        return CELERY_STATES[point.state], as_json(point.shown()), None
    if batch and (found := collators.outcome(batch, part)):
        attempt = found[0]
        if attempt.value is None:
            return states.FAILURE, attempt.error, attempt.traceback
        return states.SUCCESS, as_json(codec.decode_safely(attempt.value)), None
    if batch and batch.header.collation_error:
        return states.FAILURE, batch.header.collation_error, None
    return states.PENDING, None, None
