"""The submitters' HTTP API and web form, which the monitor mounts. `docs/pools.md` lists the requests."""

import re
from dataclasses import asdict
from importlib import resources
from pathlib import Path

from tornado import web

from sweepery.pool import downloads, drafts, orders
from sweepery.pool.handling import Handler, Service
from sweepery.pool.refusals import BusyError, NotFoundError
from sweepery.tasks.client.client import Client
from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs.values import shown

API = "/api/sweepery/submit"

_UPLOADS_AT_ONCE = 8
_SCRIPTS = ("form.js", "common.js", "order.js", "files.js", "batches.js")
_FORM = {"index.html": "text/html", "form.css": "text/css"} | dict.fromkeys(_SCRIPTS, "text/javascript")


def routes(client: Client) -> list[tuple[str, type[web.RequestHandler], dict[str, object]]]:
    """The pool's routes, below the URL prefix. They need no login, since each API request brings a token."""
    folder = resources.files("sweepery.pool") / "form"
    form: dict[str, object] = {"files": {name: (folder / name).read_bytes() for name in _FORM}}
    batch, point = "/batches/([^/]+)", "/batches/([^/]+)/points/([0-9]{1,12})"
    handlers: dict[str, type[Handler]] = {
        "/me": Me,
        "/tasks": Tasks,
        "/files": Files,
        "/files/([^/]+)": File,
        "/draft": Draft,
        "/batches": Batches,
        batch: OneBatch,
        f"{batch}/(cancel|retry|priority)": Change,
        f"{batch}/table": Table,
        f"{batch}/(logs|outputs)": Bundle,
        point: OnePoint,
        f"{point}/files/(.+)": Output,
        "/.*": Unknown,
    }
    service: dict[str, object] = {"service": Service(client)}
    return [
        (rf"/submit(/|/form\.css|/(?:{'|'.join(map(re.escape, _SCRIPTS))}))?", Form, form),
        *((API + pattern, handler, service) for pattern, handler in handlers.items()),
    ]


@web.stream_request_body
class Form(web.RequestHandler):
    """Serves the web form, which is the same for everyone and holds nothing of the pool's."""

    def initialize(self, files: dict[str, bytes]) -> None:
        self._files = files

    def data_received(self, chunk: bytes) -> None:
        """Drop the request's body."""

    def get(self, part: str | None) -> None:
        if part == "/":
            self.redirect("../submit")
            return
        name = part[1:] if part else "index.html"
        self.set_header("Content-Type", f"{_FORM[name]}; charset=utf-8")
        self.set_header(
            "Content-Security-Policy",
            "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
            "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
        )
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Referrer-Policy", "no-referrer")
        self.set_header("Cache-Control", "no-cache")
        self.finish(self._files[name])


class Me(Handler):
    async def on_get(self) -> None:
        self.reply(await self.read(self.account.describe))


class Tasks(Handler):
    async def on_get(self) -> None:
        self.reply(await self.read(lambda: [task.as_json() for task in self.account.tasks()]))


class Files(Handler):
    async def on_get(self) -> None:
        sizes = await self.read(self.account.sandbox.sizes)
        self.reply([{"name": name, "size": size} for name, size in sizes.items()])


class File(Handler):
    _draft: Path | None = None
    _room: int | None = None

    async def begin(self) -> None:
        if self.request.method != "PUT":
            return
        if len(self.desk.uploads) >= _UPLOADS_AT_ONCE:
            raise BusyError(f"You have {_UPLOADS_AT_ONCE} uploads in progress, which is the limit. Let one finish.")
        self.desk.uploads[self] = 0
        sandbox = self.account.sandbox
        self._room = await self.service.run(lambda: sandbox.room_for(self.path_args[0]))
        self._draft = await self.service.run(sandbox.new_draft)
        if self not in self.desk.uploads:  # the sender left meanwhile
            self.abandon()

    def check_size(self, size: int) -> None:
        if self._room is None:
            super().check_size(size)
        else:
            others = sum(taken for upload, taken in self.desk.uploads.items() if upload is not self)
            self.account.sandbox.check_size(size, self._room - others)

    async def take(self, chunk: bytes) -> None:
        if draft := self._draft:
            self.desk.uploads[self] = self.received
            await self.service.run(lambda: _append(draft, chunk))

    def abandon(self) -> None:
        if self._draft:
            draft, self._draft = self._draft, None
            self.service.start(lambda: draft.unlink(missing_ok=True))
        if hasattr(self, "desk"):
            self.desk.uploads.pop(self, None)

    async def on_put(self, name: str) -> None:
        if draft := self._draft:
            await self.change(lambda: self.account.sandbox.keep(draft, name))
            self.reply({"name": name, "size": self.received}, 201)

    async def on_get(self, name: str) -> None:
        await self.send(name, lambda: self.account.sandbox.path(name).open("rb"))

    async def on_delete(self, name: str) -> None:
        await self.change(lambda: self.account.sandbox.remove(name))
        self.reply({})


def _append(draft: Path, chunk: bytes) -> None:
    try:
        with draft.open("r+b") as file:  # which does not bring back a draft that was abandoned
            file.seek(0, 2)
            file.write(chunk)
    except OSError as error:
        raise InputError(f"The pool could not store the file: {error.strerror}. Tell its owner.") from None


class Draft(Handler):
    async def on_post(self) -> None:
        self.reply(asdict(await self.read(lambda: drafts.review(self.account, bytes(self.body)))))


class Batches(Handler):
    async def on_get(self) -> None:
        self.reply(await self.read(lambda: list(self.account.statuses())))

    async def on_post(self) -> None:
        self.reply(await self.change(lambda: self.account.submit(bytes(self.body))), 201)


class OneBatch(Handler):
    async def on_get(self, name: str) -> None:
        self.reply(await self.read(lambda: self.account.status(name)))

    async def on_delete(self, name: str) -> None:
        await self.change(lambda: self.account.batch(name).delete())
        self.reply({})


class Change(Handler):
    async def on_post(self, name: str, action: str) -> None:
        def work() -> dict[str, object]:
            batch = self.account.batch(name)
            given = orders.parse(bytes(self.body) or b"{}")
            if list(given) != (["priority"] if action == "priority" else []) or None in given.values():
                takes = '{"priority": N}' if action == "priority" else "no fields"
                raise InputError(f"{action} takes {takes}, not {shown(given)}.")
            if action == "priority":
                batch.set_priority(given["priority"])
            elif action == "retry":
                self.account.retry(name)
            else:
                batch.cancel()
            return self.account.status(name)

        self.reply(await self.change(work))


class Table(Handler):
    async def on_get(self, name: str) -> None:
        for argument in self.request.query_arguments:
            if argument not in ("format", "offset", "limit"):
                raise InputError(f"A table takes format, offset and limit, not {shown(argument)}.")
        format, offset, limit = self.get_query_argument("format", "json"), self._count("offset"), self._count("limit")
        await self.send(
            f"{name}.{format}", lambda: downloads.table(self.account.batch(name), format, offset or 0, limit)
        )

    def _count(self, name: str) -> int | None:
        text = self.get_query_argument(name, None)
        if text is not None and not (text.isascii() and text.isdigit() and len(text) <= 12):
            raise InputError(f"{name} must be a number of points, not {shown(text)}.")
        return None if text is None else int(text)


class Bundle(Handler):
    async def on_get(self, name: str, what: str) -> None:
        ending, make = ("log", downloads.all_logs) if what == "logs" else ("zip", downloads.all_outputs)
        await self.send(f"{name}.{ending}", lambda: make(self.account.batch(name)))


class OnePoint(Handler):
    async def on_get(self, name: str, index: str) -> None:
        self.reply(await self.read(lambda: downloads.point(self.account.batch(name), int(index))))


class Output(Handler):
    async def on_get(self, name: str, index: str, file: str) -> None:
        await self.send(file.rpartition("/")[2], lambda: downloads.output(self.account.batch(name), int(index), file))


class Unknown(Handler):
    async def begin(self) -> None:
        raise NotFoundError("There is no such request. Below this address are me, tasks, files and batches.")
