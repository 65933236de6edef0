"""The Celery tasks that carry leases. Each has its worker's foreman do the work, and ends when that is done."""

from typing import Any

import celery

from sweepery.tasks.celery import celery_internals
from sweepery.tasks.celery.hatch import LISTEN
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

    # Leases, not the broker, bring back lost work; and limits meant for the user's tasks are applied by the runner.
    options: dict[str, object] = {
        "ignore_result": True,
        "acks_late": False,
        "track_started": False,
        "throws": (PointFailed, celery_internals.Revoked),
    }
    options |= {f"{kind}_limit": _NEVER_SECONDS for kind in ("time", "soft_time") if app.conf.get(f"task_{kind}_limit")}
    for name, function in ((STACK, stack), (SHARD, shard), (COLLATE, collate)):
        task = app.task(function, name=name, shared=False, lazy=False, serializer="json", **options)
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
    body = app.tasks[COLLATE].s(token).set(**shown)
    chord = celery.chord(header, body, app=app)
    chord.tasks = celery.group(header, app=app).set(task_id=group)
    chord.apply_async()
    if shift.hatch:
        shift.hatch.put(LISTEN)


def chord_keys(app: Any, group: str) -> list[str]:
    return celery_internals.chord_keys(app, group)
