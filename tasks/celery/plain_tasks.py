"""Plain Celery tasks on workers that never imported them: the sender ships the code, and the worker loads it."""

import os
import time
from collections.abc import Callable
from typing import Any, NotRequired, TypedDict

import celery

from sweepery.tasks.base.places import Place
from sweepery.tasks.batches.stored import own_home
from sweepery.tasks.celery import celery_internals
from sweepery.tasks.code import package
from sweepery.tasks.code.fingerprint import origin, rebinding
from sweepery.tasks.code.manifest import after
from sweepery.tasks.errors import InputError
from sweepery.tasks.ledger.blobs import LASTING
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.ledger.store import Store

_KIND = "plain-tasks"
_FRESH_SECONDS = 1


class _Shipped(TypedDict):
    manifest: bytes  # the task's code
    folder: str  # the sender's working folder
    home: NotRequired[str | None]  # with `origin` and `folder`, its `Place`
    origin: NotRequired[str]


def ship(ledger: Ledger, task: Any) -> None:
    """Also gives the task `is_shipped()`, which is false once its code may have changed.

    A changed helper or global shows at once. An object changed in place would take a walk for each message to see,
    so the code is also sent again after a while.
    """
    started = time.monotonic()
    try:
        manifest = package.pack({"task": task}, Store(ledger, LASTING))
        is_rebound = rebinding(task)
    except InputError:  # then, as in any Celery app, only a worker that imports it can run it
        task.is_shipped = lambda: True
        return
    place = Place.here(own_home(ledger), origin(type(task).function))
    ledger.set_record(
        _KIND, task.name, _Shipped(manifest=manifest, folder=place.folder, home=place.home, origin=place.origin)
    )
    until = (now := time.monotonic()) + max(_FRESH_SECONDS, 10 * (now - started))
    in_worker = bool(celery.current_task)  # whose copy may be older than the sender's
    task.is_shipped = lambda: in_worker or (time.monotonic() < until and not is_rebound())


def resolver(app: Any) -> Callable[[str], Any]:
    """For the registry. The task that it makes loads the latest code when called, so only pool processes do."""
    ledger: Ledger = app.sweepery_client.ledger
    loaded: dict[bytes, Any] = {}

    def load(proxy: Any) -> tuple[Any, str]:
        """The real task, and the folder that it was sent from."""
        record: _Shipped = ledger.record(_KIND, proxy.name)
        move = Place(record["folder"], record.get("home"), record.get("origin", "")).move_to(own_home(ledger))
        if (manifest := after(record["manifest"], move)) not in loaded:
            loaded[manifest] = package.unpack(manifest, Store(ledger, LASTING))["task"]
            app.tasks[proxy.name] = proxy  # importing the user's module may have registered the real one
        return loaded[manifest], move(record["folder"])

    def run(proxy: Any, *args: Any, **kwargs: Any) -> Any:
        task, folder = load(proxy)
        task.is_shipped = lambda: True
        if os.path.isdir(folder):
            os.chdir(folder)
        with task.as_running(**vars(proxy.request)):
            return task.call_with_handlers(proxy.request.id, args, kwargs)

    def resolve(name: str) -> Any:
        if not isinstance(name, str) or not ledger.record(_KIND, name):
            return None
        members = {"name": name, "run": run, "typing": False}
        members |= celery_internals.arguments_like(lambda proxy: load(proxy)[0])
        proxy = app.register_task(type("Shipped", (app.Task,), members)())
        celery_internals.make_traceable(proxy, app)
        return proxy

    return resolve
