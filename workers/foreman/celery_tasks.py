"""The Celery tasks that carry leases. Each has its worker's foreman do the work, and ends when that is done."""

import contextlib
import os
import socket
import threading
from typing import Any

import celery

from sweepery.tasks.celery import celery_internals
from sweepery.workers.base import wire
from sweepery.workers.foreman.lease import Shift

STACK, SHARD, COLLATE = "sweepery.stack", "sweepery.shard", "sweepery.collate"
_NEVER_SECONDS = 10**9


class PointFailed(Exception):
    """Shows a failure in Flower. The ledger has the details."""


class ForemanLine:
    """A pool process's way to the foreman. Each process and thread has a connection of its own."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._local = threading.local()

    def ask(self, *request: Any) -> dict[str, Any]:
        try:
            if getattr(self._local, "pid", None) != os.getpid():
                self._local.peer = socket.socket(socket.AF_UNIX)
                self._local.peer.connect(self._address)
                self._local.pid = os.getpid()
            wire.send(self._local.peer, *request)
            reply: dict[str, Any] = wire.receive(self._local.peer)[0]
        except BaseException as error:
            self._local.pid = None
            with contextlib.suppress(OSError):
                self._local.peer.close()
            if not isinstance(error, OSError | EOFError):
                raise
            return {"value": "the worker is ending"}
        return reply


def register(app: Any, line: ForemanLine) -> None:
    def relay(token: str, *request: Any) -> Any:
        reply = line.ask("lease", token, *request)
        if "error" in reply:
            raise PointFailed(reply["error"])
        return reply["value"]

    def stack(token: str) -> Any:
        return relay(token)

    def shard(token: str, number: int) -> Any:
        return relay(token, number)

    def collate(shards: list[str], token: str) -> Any:
        return relay(token, None)

    # Leases, not the broker, bring back lost work; and limits meant for the user's tasks are applied by the runner.
    options: dict[str, Any] = {
        "ignore_result": True,
        "acks_late": False,
        "track_started": False,
        "throws": (PointFailed,),
    }
    options |= {f"{kind}_limit": _NEVER_SECONDS for kind in ("time", "soft_time") if app.conf.get(f"task_{kind}_limit")}
    for name, function in ((STACK, stack), (SHARD, shard), (COLLATE, collate)):
        task = app.task(function, name=name, shared=False, lazy=False, serializer="json", **options)
        task.rate_limit = task.store_errors_even_if_ignored = None


def send_stack(shift: Shift, token: str, task: str, span: str, params: str) -> None:
    shown = {"shadow": task, "argsrepr": span, "kwargsrepr": params}
    celery_internals.send_to_inbox(shift.app, shift.ledger, shift.inbox, STACK, token, [token], **shown)


def send_chord(app: Any, inbox: str, token: str, group: str, batch: str, shards: int) -> None:
    route = {"exchange": "", "routing_key": inbox, "queue": inbox, "declare": [], "retry": False}
    shown = {"argsrepr": batch, "ignore_result": True, **route}
    header = [app.tasks[SHARD].s(token, number).set(kwargsrepr=f"shard={number}", **shown) for number in range(shards)]
    body = app.tasks[COLLATE].s(token).set(**shown)
    chord = celery.chord(header, body, app=app)
    chord.tasks = celery.group(header, app=app).set(task_id=group)
    chord.apply_async()


def chord_keys(app: Any, group: str) -> list[str]:
    return celery_internals.chord_keys(app, group)
