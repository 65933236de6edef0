"""A Celery app whose broker and backend connect as a ledger does."""

import functools
from typing import Any

import celery

from sweepery.tasks.celery import celery_internals
from sweepery.tasks.client.client import Client

_SETTINGS = {
    "result_expires": None,
    "result_chord_expires": 0,
    "broker_connection_max_retries": None,
    "broker_connection_retry_on_startup": True,
    "broker_channel_error_retry": True,
    "worker_disable_prefetch": True,
    "worker_prefetch_multiplier": 1,
    "worker_send_task_events": True,
    "task_track_started": True,
}


class WiredApp(celery.Celery):  # type: ignore[misc]
    """It answers for points and collators through `AsyncResult`. Making one touches neither disk nor network."""

    registry_cls = celery_internals.Registry
    amqp_cls = celery_internals.AMQP
    control_cls = "sweepery.tasks.celery.control:Control"
    sweepery_awaits_results = True  # listening for them takes a connection in each thread

    def __init__(self, client: Client, main: str | None = None, **celery_options: Any) -> None:
        self.sweepery_client = client
        super().__init__(main, **celery_options)
        self.backend_cls = f"{celery_internals.__name__}:Backend"
        self.conf.update(_SETTINGS | celery_internals.connection_settings(self.sweepery_client.ledger))

    @functools.cached_property
    def AsyncResult(self) -> Any:
        name = "AsyncResult"  # its pickles find the class again as this attribute of the app
        return self.subclass_with_self("sweepery.tasks.celery.results:Result", name=name, reverse=name)
