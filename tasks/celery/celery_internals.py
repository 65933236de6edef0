"""Every use of what Celery and kombu do not promise to keep. `tests/tasks/celery/test_celery.py` exercises each."""

import base64
import contextlib
import json
import logging
import os
import weakref
from collections.abc import Callable
from typing import Any

import kombu
from celery.app import amqp
from celery.app.registry import TaskRegistry
from celery.backends.redis import RedisBackend
from kombu.transport import TRANSPORT_ALIASES, virtual
from kombu.transport import redis as redis_transport

from sweepery.tasks.ledger.ledger import Ledger

SCHEME = "sweepery"
INBOX_PREFIX = "sweepery."  # of each worker's own queue
EVENT_SECONDS = 0.05

# Settings are shown by Flower and sent in replies to `inspect`, so they hold only a key to this.
_ledgers: "weakref.WeakValueDictionary[int, Ledger]" = weakref.WeakValueDictionary()


def connection_settings(ledger: Ledger) -> dict[str, Any]:
    """Settings that make the broker and the backend connect as the ledger does, with no address or secret in them."""
    _ledgers[id(ledger)] = ledger
    TRANSPORT_ALIASES[SCHEME] = f"{__name__}:Transport"
    options = {"global_keyprefix": ledger.broker.global_keyprefix, "ledger": id(ledger)}
    return {
        "broker_url": f"{SCHEME}://{ledger.endpoint.namespace}",
        "broker_transport": SCHEME,
        "broker_transport_options": options,
        "result_backend_transport_options": options,
    }


class QoS(redis_transport.QoS):  # type: ignore[misc]
    """Keeps no copy in Redis of a message from a worker's own queue: its lease brings it back, at less cost."""

    def append(self, message: Any, delivery_tag: str) -> None:
        (virtual.QoS if _is_leased(message) else redis_transport.QoS).append(self, message, delivery_tag)

    def ack(self, delivery_tag: str) -> None:
        leased = delivery_tag in self._delivered and _is_leased(self._delivered[delivery_tag])
        (virtual.QoS if leased else redis_transport.QoS).ack(self, delivery_tag)

    def restore_unacked(self, client: Any = None) -> None:
        """kombu tries this even on a lost connection that it has taken apart, and the error would end the worker."""
        if self.channel.connection.client is None:
            self._delivered.clear()  # leases and the visibility timeout bring them back
        else:
            super().restore_unacked(client)


def _is_leased(message: Any) -> bool:
    return str(message.delivery_info.get("routing_key")).startswith(INBOX_PREFIX)


class Channel(redis_transport.Channel):  # type: ignore[misc]
    QoS = QoS

    def __init__(self, connection: Any, *args: Any, **kwargs: Any) -> None:
        ledger = _ledgers[connection.client.transport_options["ledger"]]
        ledger.open()
        self.connection_class = ledger.endpoint.connection_class()
        self._sender: Any = None
        super().__init__(connection, *args, **kwargs)

    def _create_client(self, asynchronous: bool = False) -> Any:
        """kombu would build a client for each message."""
        if asynchronous:
            return super()._create_client(asynchronous)
        if self._sender is None or self._sender.connection_pool is not self.pool:
            self._sender = super()._create_client()
        return self._sender


class Transport(redis_transport.Transport):  # type: ignore[misc]
    Channel = Channel


class Connection(kombu.Connection):  # type: ignore[misc]
    def ensure_connection(self, errback: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Celery's worker would back off to half a minute, while a sweep stands still. It complains only once."""
        complaints = [errback] if errback else []
        eager = {"interval_start": 1, "interval_step": 0, "interval_max": 1}
        return super().ensure_connection(lambda *why: complaints and complaints.pop()(*why), *args, **eager | kwargs)


class AMQP(amqp.AMQP):  # type: ignore[misc]
    Connection = Connection


class Backend(RedisBackend):  # type: ignore[misc]
    """Celery's Redis backend, which also answers for points and collators."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "url": None})

    def _create_client(self, **params: Any) -> Any:
        ledger = self.app.sweepery_client.ledger
        ledger.open()
        return super()._create_client(**{**params, "connection_class": ledger.endpoint.connection_class()})

    def as_uri(self, include_password: bool = False) -> str:
        """Not the `broker_url` setting, which gives way to CELERY_BROKER_URL and the password in that."""
        return f"{SCHEME}://{self.app.sweepery_client.ledger.endpoint.namespace}"

    def _get_task_meta_for(self, task_id: str) -> Any:
        from sweepery.tasks.celery.answers import is_ours, meta

        return meta(self.app.sweepery_client, task_id) if is_ours(task_id) else super()._get_task_meta_for(task_id)

    def add_pending_result(self, result: Any, *args: Any, **kwargs: Any) -> Any:
        from sweepery.tasks.celery.answers import is_ours

        return result if is_ours(result.id) else super().add_pending_result(result, *args, **kwargs)

    def wait_for_pending(self, result: Any, callback: Any = None, propagate: bool = True, **kwargs: Any) -> Any:
        from sweepery.tasks.celery.answers import await_meta, is_ours

        if not is_ours(result.id):
            return super().wait_for_pending(result, callback=callback, propagate=propagate, **kwargs)
        result._maybe_set_cache(await_meta(self.app.sweepery_client, result.id, kwargs.get("timeout")))
        return result.maybe_throw(propagate=propagate, callback=callback)


def forget_task(app: Any, name: str) -> None:
    """Celery keeps the first function of a name, so that a notebook cell run again would change nothing."""
    app._tasks.pop(name, None)


def forget_answer(result: Any) -> None:
    """An `AsyncResult` keeps its first final answer."""
    result._cache = None


def rebind(task: Any, app: Any, inherited: list[str]) -> None:
    """Let a task take these attributes from the app's settings again, as one that is bound lazily would."""
    for name in inherited:
        setattr(type(task), name, None)
    task.bind(app)


def registered(app: Any) -> list[Any]:
    """The app's tasks, without finalizing it."""
    return list(app._tasks.values())


class Registry(TaskRegistry):  # type: ignore[misc]
    """Finds a task that this process has never imported, through `resolve`, which registers it."""

    resolve: Callable[[str], Any] | None = None

    def __missing__(self, name: str) -> Any:
        return (self.resolve and self.resolve(name)) or super().__missing__(name)


def arguments_like(real: Callable[[Any], Any]) -> dict[str, Any]:
    """Members that give a stand-in task the arguments of `real(stand_in)`. Celery calls an errback by them."""
    return {"__header__": property(lambda stand_in: real(stand_in).__header__)}


def make_traceable(task: Any, app: Any) -> None:
    """What a pool process does for each known task when it starts."""
    from celery.app.trace import _localized, build_tracer

    task.__trace__ = build_tracer(task.name, task, app.loader, _localized[2] if _localized else None, app=app)


def accept_unknown_tasks(consumer: Any) -> None:
    """Have the consumer ask the registry about a name before it discards the message."""

    class Strategies(dict[str, Any]):
        def __missing__(self, name: str) -> Any:
            self[name] = consumer.app.tasks[name].start_strategy(consumer.app, consumer)
            return self[name]

    consumer.strategies = Strategies(consumer.strategies)


def gather_events(consumer: Any) -> None:
    """Send a busy worker's task events together. Celery would wait for Redis three times a task."""
    waiting, eager = False, consumer.on_send_event_buffered

    def flush() -> None:
        nonlocal waiting
        waiting = False
        eager()

    def on_event() -> None:
        nonlocal waiting
        if not waiting:
            waiting = True
            consumer.timer.call_after(EVENT_SECONDS, flush)

    consumer.on_send_event_buffered = on_event


def flush_events(consumer: Any) -> None:
    consumer._flush_events()


def send_to_inbox(app: Any, ledger: Ledger, inbox: str, name: str, task_id: str, args: list[Any], **shown: str) -> None:
    """What `app.send_task` would put in Redis, at a third of the cost."""
    headers, properties, body, _ = app.amqp.as_task_v2(task_id, name, args, ignore_result=True, **shown)
    delivery = {"delivery_info": {"exchange": "", "routing_key": inbox}, "delivery_tag": os.urandom(16).hex()}
    message = {
        "body": base64.b64encode(json.dumps(body).encode()).decode(),
        "content-encoding": "utf-8",
        "content-type": "application/json",
        "headers": headers,
        "properties": properties | delivery | {"delivery_mode": 2, "priority": 0, "body_encoding": "base64"},
    }
    ledger.broker.push(inbox, json.dumps(message))


def consumed_queues(app: Any) -> list[str]:
    return list(app.amqp.queues.consume_from)


def add_queue(app: Any, name: str, *, alone: bool) -> None:
    """Consume from a queue that has no exchange, so that nothing of it stays in Redis."""
    from kombu import Exchange, Queue

    queues = app.amqp.queues
    shared = [] if alone else consumed_queues(app)
    queues[name] = Queue(name, Exchange(""), routing_key=name)
    queues.select([*shared, name])


def chord_keys(app: Any, group_id: str) -> list[str]:
    """Where the backend keeps a chord's unfinished business."""
    return [app.backend.get_key_for_group(group_id, suffix).decode() for suffix in ("", ".j", ".t", ".s", ".d", ".c")]


def announce_offline(worker: Any) -> None:
    """Tell Flower what the worker would itself, were it not about to be killed."""
    with contextlib.suppress(Exception), worker.app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
        worker.app.events.Dispatcher(connection, hostname=worker.hostname, buffer_while_offline=False).send(
            "worker-offline"
        )


def hush_lost_processes() -> None:
    """A scheduler's signal ends the pool's processes too. For a lease that is no loss, and no cause for a traceback."""

    def matters(record: logging.LogRecord) -> bool:
        return not any(words in record.getMessage() for words in ("exited with 'signal 15", "prematurely: signal 15"))

    for name in ("celery.worker.request", "multiprocessing"):
        logging.getLogger(name).addFilter(matters)
