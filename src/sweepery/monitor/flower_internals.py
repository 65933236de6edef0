"""Every use of what Flower does not promise to keep. It has no plugin hook, so its version is pinned."""

import asyncio
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import flower.app
import flower.urls
from flower.api.control import ControlHandler
from flower.api.tasks import GetQueueLengths
from flower.command import apply_env_options, is_flower_envvar
from flower.options import options
from flower.views import BaseHandler
from flower.views.broker import BrokerView
from flower.views.monitor import Healthcheck
from tornado import template, web
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop, PeriodicCallback

from sweepery.monitor.gate import Gate
from sweepery.monitor.login import Login
from sweepery.tasks.celery.celery_internals import INBOX_PREFIX
from sweepery.tasks.errors import InputError

Route = tuple[str, type[web.RequestHandler], dict[str, object]]

_TEMPLATES = Path(__file__).with_name("templates")
_NAVIGATION = '<ul class="app-nav navbar-nav">'
_DEFAULTS = {
    "tasks_columns": "name,args,kwargs,state,result,received,runtime,worker,uuid",
    "inspect_timeout": 2000.0,  # ms; a busy node misses Flower's own
    "max_tasks": 20_000,  # at 5 kB each; the ledger has the history
}
# Flower's options that FLOWER_ variables may set. The rest would weaken the login, or read a pickle.
_SETTABLE = (
    *_DEFAULTS,
    *("address", "port", "url_prefix", "read_only", "basic_auth", "certfile", "keyfile", "max_workers"),
    *("purge_offline_workers", "inspect_timeout", "natural_time", "auto_refresh", "task_runtime_metric_buckets"),
)


def _unless_refused(command: str) -> str:
    return f"'{command}' not in worker['stats'].get('refused_controls', ())"


# In Flower's templates: a pattern for a control, and the condition on which it is shown.
_SHOWN_IF = {
    "worker.html": [
        (r'<li>\s*<button id="worker-shutdown".*?</li>', _unless_refused("shutdown")),
        (r'<li>\s*<button id="worker-pool-restart".*?</li>', _unless_refused("pool_restart")),
        (
            r'<div class="worker-control-group">\s*<label for="pool-size".*?</div>\s*</div>',
            _unless_refused("pool_grow"),
        ),
        (
            r'<div class="worker-control-group">\s*<label for="min-autoscale".*?</div>\s*</div>',
            _unless_refused("autoscale"),
        ),
        (r'<div class="input-group mb-3">\s*<input id="add-consumer-name".*?</div>', _unless_refused("add_consumer")),
        (r'<button id="worker-cancel-consumer-.*?</button>', f"not queue['name'].startswith('{INBOX_PREFIX}')"),
        (r"<tr>\s*<td>{{ taskname }}</td>.*?</tr>", "not taskname.startswith('sweepery.')"),
    ],
    "task.html": [
        (r'<div class="detail-actions">.*?</div>', "task.name not in ('sweepery.shard', 'sweepery.collate')"),
    ],
}
_LIMITS = "<caption>Task limits</caption>"
_PLAIN_LIMITS = (
    "<caption>Limits of plain Celery tasks. Points have the option <code>time_limit</code>, "
    "and <code>sweepery set BATCH --max-running N</code>.</caption>"
)
_REQUIRED: Any = object()


class FlowerControl(ControlHandler):  # type: ignore[misc]
    """A handler of one of Flower's controls."""

    def require_control(self) -> None:
        if self.application.options.read_only:
            raise web.HTTPError(403, "Read only mode is enabled")

    def require_worker(self, name: str) -> None:
        if not self.is_worker(name):
            raise web.HTTPError(404, "Unknown worker '%s'", name)

    def given(self, name: str, kind: type, default: Any = _REQUIRED) -> Any:
        if default is not _REQUIRED and not self.get_argument(name):
            return default
        return self.get_argument(name, type=kind, required=True, escape=False)

    async def send_command(self, command: str, arguments: dict[str, object], **how: Any) -> Any:
        seconds = self.application.options.inspect_timeout / 1000
        return await self.run_blocking(
            command, self.request.path, self.capp.control.broadcast, command, arguments, timeout=seconds, **how
        )

    async def inspect_again(self, worker: str) -> None:
        """A worker's page shows what Flower last heard."""
        await self.application.update_workers(workername=worker)

    def last_heard_of(self, task_id: str) -> tuple[str | None, str | None]:
        """A task's name and state."""
        task = self.application.events.state.tasks.get(task_id)
        return (task.name, task.state) if task else (None, None)


class FlowerPage(BaseHandler):  # type: ignore[misc]
    """A handler whose templates can extend Flower's."""


class _Templates(template.BaseLoader):
    """Ours and Flower's, with our links put into its navigation, and without the controls that would be refused."""

    def resolve_path(self, name: str, parent_path: str | None = None) -> str:
        return name

    def _create_template(self, name: str) -> template.Template:
        folder = _TEMPLATES if (_TEMPLATES / name).exists() else Path(flower.urls.settings["template_path"])
        text = (folder / name).read_text(encoding="utf-8")
        if name == "navbar.html":
            before, after = text.split(_NAVIGATION)
            text = f'{before}{_NAVIGATION}{{% include "links.html" %}}{after}'
        for pattern, condition in _SHOWN_IF.get(name, ()):
            before, control, after = re.split(f"({pattern})", text, flags=re.DOTALL)
            text = f"{before}{{% if {condition} %}}{control}{{% end %}}{after}"
        text = text.replace(_LIMITS, _PLAIN_LIMITS)
        return template.Template(text, name=name, loader=self)


class _Queues:
    """Reads queue lengths in place of Flower's client, which wants the broker's password in a URL."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def queues(self, names: Sequence[str]) -> list[dict[str, object]]:
        lengths = await asyncio.to_thread(self._app.queue_lengths, names)
        return [{"name": name, "messages": count, "messages_ready": count} for name, count in lengths.items()]


class _BrokerView(BrokerView):  # type: ignore[misc]
    def get_broker(self) -> _Queues:
        return _Queues(self.capp)

    def render(self, template_name: str, **values: Any) -> Any:
        """Show the server in place of the broker's URL, which is only a placeholder."""
        server = self.capp.sweepery_client.ledger.endpoint.describe()
        return super().render(template_name, **values | {"broker_url": server})


class _QueueLengths(GetQueueLengths):  # type: ignore[misc]
    def get_broker(self) -> _Queues:
        return _Queues(self.capp)


class Flower(flower.app.Flower):  # type: ignore[misc]
    """Flower, with our routes and login.

    `routes` go before Flower's own. `public` ones, static files and the health check need no login.
    """

    def __init__(
        self,
        celery_app: Any,
        login: Login,
        routes: Sequence[Route],
        public: Sequence[Route],
        *,
        url_prefix: str,
        read_only: bool,
        **settings: Any,
    ) -> None:
        _set_options(basic_auth=login.pairs, url_prefix=url_prefix.strip("/"), read_only=read_only)
        own = {
            "template_loader": _Templates(),
            "static_url_prefix": f"{url_prefix}/static/",
            "url_prefix": url_prefix,
            "read_only": read_only,
        }
        super().__init__(options, celery_app, io_loop=IOLoop.current(), **flower.urls.settings | own | settings)
        rewired: list[Route] = [("/broker", _BrokerView, {}), ("/api/queues/length", _QueueLengths, {})]
        self.add_handlers(".*", [(re.escape(url_prefix) + path, *rest) for path, *rest in (*public, *routes, *rewired)])
        exempt: Collection[type] = {web.StaticFileHandler, Healthcheck, *(handler for _, handler, _ in public)}
        self._gate = Gate(self, super().find_handler, login, exempt, url_prefix)
        self._unanswered: dict[str, int] = {}  # for how many rounds

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        return self._gate.find_handler(request)

    def listen_to_workers(self) -> None:
        """Start receiving workers' events, as Flower's `start` does, but in a loop that is running already."""
        self.events.start()
        self.update_workers()
        PeriodicCallback(self._inspect_newcomers, 1000).start()
        PeriodicCallback(self._idle_the_departed, 1000).start()

    def _idle_the_departed(self) -> None:
        """Clear the active tasks of workers that have left, which Flower would count for ever."""
        for worker in self.events.state.workers.values():
            if not worker.alive:
                worker.active = 0

    def _inspect_newcomers(self) -> None:
        """Ask new workers about themselves.

        Flower asks workers about themselves once, when it starts. Pilots come later, and may answer late.
        """
        wanted = set(self.inspector.methods_to_inspect(None))
        self._unanswered = {
            name: self._unanswered.get(name, 0) + 1
            for name, worker in self.events.state.workers.items()
            if worker.alive and not wanted <= self.workers.get(name, {}).keys()
        }
        if any(rounds in (1, 4, 8) or rounds % 15 == 0 for rounds in self._unanswered.values()):
            self.update_workers()

    def tidy_metrics(self) -> None:
        self.purge_offline_worker_metrics()


def _set_options(**values: Any) -> None:
    for variable in filter(is_flower_envvar, os.environ):
        if variable.removeprefix("FLOWER_").lower() not in _SETTABLE:
            known = ", ".join(f"FLOWER_{name.upper()}" for name in sorted(_SETTABLE))
            raise InputError(f"The monitor cannot honour {variable}. Unset it. It takes {known}.")
    for name, value in _DEFAULTS.items():
        setattr(options, name, value)
    try:
        apply_env_options()
    except ValueError as error:
        raise InputError(f"A FLOWER_ variable has a value that Flower cannot read: {error}.") from None
    for name, value in values.items():
        setattr(options, name, value)
