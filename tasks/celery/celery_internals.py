"""Every use of what Celery and kombu do not promise to keep. `tests/tasks/celery/test_celery.py` exercises each."""

import base64
import contextlib
import json
import logging
import os
import select
import time
import weakref
from collections.abc import Callable
from queue import Empty
from typing import Any

import kombu
from billiard.exceptions import Terminated
from celery.app import amqp
from celery.app.registry import TaskRegistry
from celery.backends.redis import RedisBackend
from kombu.transport import TRANSPORT_ALIASES, virtual
from kombu.transport import redis as redis_transport

from sweepery.tasks.celery import hatch as hatches
from sweepery.tasks.ledger.ledger import Ledger

SCHEME = "sweepery"
INBOX_PREFIX = "sweepery."  # of each worker's own queue
EVENT_SECONDS, BUSY_EVENT_SECONDS = 0.05, 1  # for which events are gathered: after a quiet time, and otherwise
_MOST_EVENTS = 192  # in one message
_POLL_SECONDS = 8  # of a BRPOP. For so long a node that has died without a word can still be given a plain task.
REST_SECONDS = 2  # for which a worker that stacks have filled does not look at its queues
_WAKE = "null"  # no message: it only ends a BRPOP

# Settings are shown by Flower and sent in replies to `inspect`, so they hold only a key to this.
_ledgers: "weakref.WeakValueDictionary[int, Ledger]" = weakref.WeakValueDictionary()


def connection_settings(ledger: Ledger) -> dict[str, Any]:
    """Settings that make the broker and the backend connect as the ledger does, with no address or secret in them."""
    _ledgers[id(ledger)] = ledger
    TRANSPORT_ALIASES[SCHEME] = f"{__name__}:Transport"
    options = {"global_keyprefix": ledger.broker.global_keyprefix, "ledger": id(ledger)}
    options["health_check_interval"] = 300  # TCP's keepalive finds a dead connection, at no cost to Redis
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
    """It has a connection of its own only to wait on. All else goes over the one that the process shares."""

    QoS = QoS
    inbox: str | None = None  # if it consumes for a worker that has a hatch
    rests_until = 0.0  # time.monotonic()

    def __init__(self, connection: Any, *args: Any, **kwargs: Any) -> None:
        self._ledger = _ledgers[connection.client.transport_options["ledger"]]
        self._ledger.open()
        self.connection_class = self._ledger.endpoint.connection_class()
        self._sender: Any = None
        super().__init__(connection, *args, **kwargs)
        self.client = super()._create_client(asynchronous=True)

    @property
    def pool(self) -> Any:
        return self._ledger.endpoint.client().connection_pool

    def _create_client(self, asynchronous: bool = False) -> Any:
        """kombu would build a client for each message, and keep a connection for its first ping."""
        if asynchronous and self._registered:
            return super()._create_client(asynchronous)
        if self._sender is None or self._sender.connection_pool is not self.pool:
            self._sender = super()._create_client()
        return self._sender

    def _brpop_start(self, timeout: float | None = None) -> None:
        if time.monotonic() >= self.rests_until:
            super()._brpop_start(timeout)

    def _brpop_read(self, **options: Any) -> Any:
        """`end_poll` may have read the reply since the event loop saw it."""
        waiting = self._in_poll or self.client.connection.can_read(0)
        return super()._brpop_read(**options) if waiting else None

    def end_poll(self) -> None:
        """End the BRPOP that is under way, and deliver what it may have got."""
        if self.inbox and self._in_poll:
            while not self.client.connection.can_read(0):
                self._create_client().lpush(self.inbox, _WAKE)
                self.client.connection.can_read(1)
            with contextlib.suppress(Empty):
                self._brpop_read()

    def _update_queue_cycle(self) -> None:
        super()._update_queue_cycle()
        if self.inbox and self._in_poll:  # it waits on the queues of before
            self._create_client().lpush(self.inbox, _WAKE)

    def close(self) -> None:
        if self.inbox and self._in_poll:
            try:
                self.end_poll()
                self._create_client().execute_command("LREM", self.global_keyprefix + self.inbox, 0, _WAKE)
            except self.connection_errors + self.connection.channel_errors:
                self.client.connection.disconnect()
        super().close()


class Transport(redis_transport.Transport):  # type: ignore[misc]
    Channel = Channel

    def on_readable(self, fileno: int) -> None:
        """The loop's news may be stale. kombu would then block, and the worker be deaf until its BRPOP ends."""
        check = select.poll()
        check.register(fileno, select.POLLIN)
        if check.poll(0):
            super().on_readable(fileno)

    def _deliver(self, message: Any, queue: str) -> None:
        if message is not None:
            super()._deliver(message, queue)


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
        return ledger.endpoint.client()

    def as_uri(self, include_password: bool = False) -> str:
        """Not the `broker_url` setting, which gives way to CELERY_BROKER_URL and the password in that."""
        return f"{SCHEME}://{self.app.sweepery_client.ledger.endpoint.namespace}"

    def _get_task_meta_for(self, task_id: str) -> Any:
        from sweepery.tasks.celery.answers import is_ours, meta

        return meta(self.app.sweepery_client, task_id) if is_ours(task_id) else super()._get_task_meta_for(task_id)

    def add_pending_result(self, result: Any, *args: Any, **kwargs: Any) -> Any:
        from sweepery.tasks.celery.answers import is_ours

        is_awaited = self.app.sweepery_awaits_results and not is_ours(result.id)
        return super().add_pending_result(result, *args, **kwargs) if is_awaited else result

    def on_task_call(self, producer: Any, task_id: str) -> None:
        if self.app.sweepery_awaits_results:
            super().on_task_call(producer, task_id)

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
    waiting, sent, eager = False, 0.0, consumer.on_send_event_buffered

    def flush() -> None:
        nonlocal waiting, sent
        waiting, sent = False, time.monotonic()
        eager()

    def on_event() -> None:
        nonlocal waiting
        if not waiting:
            waiting, consumer.event_dispatcher.buffer_limit = True, _MOST_EVENTS
            consumer.timer.call_after(max(EVENT_SECONDS, sent + BUSY_EVENT_SECONDS - time.monotonic()), flush)

    consumer.on_send_event_buffered = on_event


def flush_events(consumer: Any) -> None:
    consumer._flush_events()


def open_hatch(consumer: Any, hatch: hatches.Hatch, inbox: str) -> None:
    """Have the consumer take messages from the hatch as if they had come from `inbox`."""
    from celery.worker import state

    channel = consumer.task_consumer.channel
    channel.inbox, channel.brpop_timeout = inbox, _POLL_SECONDS

    def deliver(message: bytes) -> None:
        slots = getattr(consumer.controller, "max_concurrency", None) or consumer.pool.num_processes
        # A full worker must not be given a plain task that another could run.
        if channel._in_poll and len(state.reserved_requests) + 1 >= slots:
            with contextlib.suppress(channel.ResponseError):  # Redis is full, and so takes no plain task either
                channel.end_poll()
            channel.rests_until = time.monotonic() + REST_SECONDS
        channel.connection._deliver(json.loads(message), inbox)

    def finish() -> None:
        if state.active_requests:
            consumer.timer.call_after(0.002, finish)
        else:
            flush_events(consumer)
            hatch.confirm_finish()

    def on_readable() -> None:
        for message in hatch.take():
            if message == hatches.LISTEN:
                channel.rests_until = 0
            elif message == hatches.FINISH:
                finish()
            else:
                deliver(message)

    consumer.hub.add_reader(hatch.worker_end, on_readable)


def close_hatch(consumer: Any, hatch: hatches.Hatch) -> None:
    consumer.hub.remove_reader(hatch.worker_end)


def inbox_message(app: Any, inbox: str, name: str, task_id: str, args: list[Any], **shown: str) -> str:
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
    return json.dumps(message)


def hang_up(app: Any) -> None:
    """Close this process's idle connections to Redis."""
    app.sweepery_client.ledger.endpoint.client().connection_pool.disconnect(inuse_connections=False)


def consumed_queues(app: Any) -> list[str]:
    return list(app.amqp.queues.consume_from)


def add_queue(app: Any, name: str, *, alone: bool) -> None:
    """Consume from a queue that has no exchange, so that nothing of it stays in Redis."""
    from kombu import Exchange, Queue

    queues = app.amqp.queues
    shared = [] if alone else consumed_queues(app)
    queues[name] = Queue(name, Exchange(""), routing_key=name)
    queues.select([*shared, name])


def chord_keys(app: Any, group_id: str, body_id: str) -> list[str]:
    """Where the backend keeps a chord's unfinished business, and the failure of a body that ignores its result."""
    keys = [app.backend.get_key_for_group(group_id, suffix) for suffix in ("", ".j", ".t", ".s", ".d", ".c")]
    return [key.decode() for key in (*keys, app.backend.get_key_for_task(body_id))]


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


# Remote control. `tests/workers/test_controls.py` exercises these.

Revoked = Terminated  # a task that raises it is announced as REVOKED


def take_command(app: Any, name: str, answer: Callable[[str, Callable[..., Any], dict[str, Any]], object]) -> None:
    """Have this app's worker answer a command by `answer(name, Celery's own answer, arguments)`."""
    from celery.worker.control import Panel

    stock = Panel.data[name]

    def handle(state: Any, **arguments: Any) -> object:
        if state.app is not app:
            return stock(state, **arguments)
        return answer(name, lambda **given: stock(state, **given), arguments)

    Panel.data[name] = handle


def concurrency(worker: Any) -> int:
    return int(getattr(worker, "max_concurrency", None) or worker.concurrency)


def has_autoscaler(worker: Any) -> bool:
    return bool(getattr(worker, "autoscaler", None))


def is_resizable(worker: Any) -> bool:
    return hasattr(worker.pool, "maintain_pool") and hasattr(worker.pool, "shrink")


def limit_tasks(worker: Any, count: int) -> None:
    """Take no plain task while this many tasks are held."""
    worker.max_concurrency = count


def resize_pool(worker: Any, size: int) -> None:
    """Celery can remove only idle processes, so the busy ones go once their tasks have ended."""
    from celery.worker import state

    pool = worker.pool

    def is_steady() -> bool:
        """Whether no process is starting, leaving, or about to get a task. Any of those looks idle."""
        is_leaving = any(each._controlled_termination for each in pool._pool._pool)
        is_starting = getattr(pool._pool, "_waiting_to_start", None)
        return not (is_leaving or is_starting) and len(state.reserved_requests) == len(state.active_requests)

    def adjust() -> None:
        pool.maintain_pool()
        change, held = pool.limit - pool.num_processes, len(state.reserved_requests)
        if change > 0:
            pool.grow(change)
            pool.maintain_pool()  # or they would start only at its next round
            worker.consumer._update_prefetch_count(change)
        elif is_steady():
            for_now = min(-change, pool.num_processes - held)
            if for_now > 0:
                pool.shrink(for_now)
                worker.consumer._update_prefetch_count(-for_now)
        if {pool.num_processes, len(pool._pool._pool)} != {pool.limit} or not is_steady():
            worker.timer.call_after(0.5, adjust)

    pool.limit = size
    limit_tasks(worker, size)
    adjust()


def stop_consuming(worker: Any, queue: str) -> None:
    worker.consumer.call_soon(worker.consumer.cancel_task_queue, queue)


def knows(app: Any, name: str) -> bool:
    """Whether the task is registered or shipped."""
    try:
        return app.tasks[name] is not None
    except KeyError:
        return False


def reread_limits(worker: Any, name: str) -> None:
    """Celery reads a task's time limits once, when it makes its strategy."""
    worker.consumer.strategies[name] = worker.app.tasks[name].start_strategy(worker.app, worker.consumer)


def held_task_name(task_id: str) -> str:
    """The registered name of a task that this worker holds. Empty if it holds none with this id."""
    from celery.worker import state

    return str(request.type) if (request := state.requests.get(task_id)) else ""
