"""The Celery tasks that carry leases. Each has its worker's foreman do the work, and ends when that is done."""

import contextlib
from typing import Any

import celery

from sweepery.tasks.celery import celery_internals
from sweepery.tasks.celery.hatch import LISTEN
from sweepery.tasks.errors import ServerError
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.workers.foreman.line import ForemanLine
from sweepery.workers.foreman.shift import Shift

STACK, SHARD, COLLATE = "sweepery.stack", "sweepery.shard", "sweepery.collate"
_NEVER_SECONDS = 10**9


class PointFailed(Exception):
    """Shows a failure in Flower. The ledger has the details."""


def register(app: Any, line: ForemanLine) -> None:
    def relay(token: str, shard: int | None = None) -> str:
        reply = line.run_lease(token, shard)
        if "error" in reply:
            raise PointFailed(reply["error"])
        if reply.get("revoked"):
            raise celery_internals.Revoked
        return reply["value"]

    def stack(token: str) -> str:
        return relay(token)

    def shard(token: str, number: int) -> str:
        return relay(token, number)

    def collate(shards: list[str], token: str) -> str:
        return relay(token)

    def after_shard(task: Any, *_: object) -> None:
        """Celery has now stored the shard's part of the chord, which may be long after the batch was deleted."""
        ledger = Ledger(app.sweepery_client.ledger.endpoint, patience=0)
        with contextlib.suppress(ServerError):
            ledger.work.drop_ended_chord(task.request.args[0], chord_keys(app, task.request.group))

    # Leases, not the broker, bring back lost work; and limits meant for the user's tasks are applied by the runner.
    options: dict[str, object] = {
        "ignore_result": True,
        "acks_late": False,
        "track_started": False,
        "throws": (PointFailed, celery_internals.Revoked),
    }
    options |= {f"{kind}_limit": _NEVER_SECONDS for kind in ("time", "soft_time") if app.conf.get(f"task_{kind}_limit")}
    for name, function in ((STACK, stack), (SHARD, shard), (COLLATE, collate)):
        hooks = {"after_return": after_shard} if name == SHARD else {}
        task = app.task(function, name=name, shared=False, lazy=False, serializer="json", **options, **hooks)
        task.rate_limit = task.store_errors_even_if_ignored = None


def send_stack(shift: Shift, token: str, task: str, span: str, params: str) -> None:
    shown = {"shadow": task, "argsrepr": span, "kwargsrepr": params}
    message = celery_internals.inbox_message(shift.app, shift.inbox, STACK, token, [token], **shown)
    if shift.hatch:
        shift.hatch.put(message.encode())
    else:
        shift.ledger.broker.push(shift.inbox, message)


def send_chord(shift: Shift, token: str, group: str, batch: str, shards: int) -> None:
    app, inbox = shift.app, shift.inbox
    route = {"exchange": "", "routing_key": inbox, "queue": inbox, "declare": [], "retry": False}
    shown = {"argsrepr": batch, "ignore_result": True, **route}
    header = [app.tasks[SHARD].s(token, number).set(kwargsrepr=f"shard={number}", **shown) for number in range(shards)]
    body = app.tasks[COLLATE].s(token).set(task_id=_body_id(group), **shown)
    chord = celery.chord(header, body, app=app)
    chord.tasks = celery.group(header, app=app).set(task_id=group)
    chord.apply_async()
    if shift.hatch:
        shift.hatch.put(LISTEN)


def chord_keys(app: Any, group: str) -> list[str]:
    return celery_internals.chord_keys(app, group, _body_id(group))


def _body_id(group: str) -> str:
    return f"{group}-collate"
