"""What every request of a submitter goes through: its token, its size, a thread to work in, and errors as JSON.

Only the Authorization header identifies a submitter. A browser adds none by itself, and no reply allows another origin,
so no other site can make a request in a submitter's name.
"""

import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.client import responses
from typing import IO, Any, TypeVar
from urllib.parse import quote

from tornado import iostream, web

from sweepery.pool import tokens
from sweepery.pool.account import Account
from sweepery.pool.refusals import LimitError, NotFoundError, ReadOnlyError, RefusedError
from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.client.client import Client
from sweepery.tasks.errors import InputError, ServerError
from sweepery.tasks.ledger.header import BatchGoneError

T = TypeVar("T")

log = logging.getLogger("sweepery.pool")

_PIECE_BYTES = 256 * 1024
_BODY_SECONDS = 3600
# A sender that is cut off in mid-body may never read why, so a refused body of up to this size is read and dropped.
_DRAINED_BYTES = 4 * 2**20


@dataclass
class Desk:
    """One owner's part of the server. It bounds the threads that one owner can keep from the others."""

    reading: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))
    changing: asyncio.Lock = field(default_factory=asyncio.Lock)
    uploads: "dict[object, int]" = field(default_factory=dict)  # bytes so far of each upload in progress


class Service:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.desks: defaultdict[str, Desk] = defaultdict(Desk)
        self._threads = ThreadPoolExecutor(16, "sweepery-pool")

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def start(self, work: Callable[[], object]) -> None:
        """Start a clean-up in the background, without waiting for it."""
        self._threads.submit(work)


@web.stream_request_body
class Handler(web.RequestHandler):
    """A subclass has a coroutine `on_get`, `on_post` and so on for each method that it answers."""

    account: Account
    desk: Desk

    def initialize(self, service: Service) -> None:
        self.service = service
        self.body = bytearray()
        self.received = 0
        self._refusal: InputError | None = None

    def set_default_headers(self) -> None:
        self.set_header("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'; sandbox")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Cache-Control", "no-store")

    def check_xsrf_cookie(self) -> None:
        """Skip Tornado's check, since requests prove themselves by token and never by cookie."""

    def compute_etag(self) -> None:
        return None

    async def prepare(self) -> None:
        connection: Any = self.request.connection
        connection.set_max_body_size(2**62)  # `check_size` decides, and can say why
        connection.set_body_timeout(_BODY_SECONDS)
        scheme, _, token = self.request.headers.get("Authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        length = self.request.headers.get("Content-Length", "")
        announced = int(length) if length.isascii() and length.isdigit() and len(length) < 20 else 0
        try:
            client = self.service.client
            grant = await self.service.run(lambda: tokens.authenticate(client.ledger, token))
            self.account, self.desk = Account(client, grant), self.service.desks[grant.owner]
            if self.settings.get("read_only") and self.request.method != "GET":
                raise ReadOnlyError("This monitor is read-only. Ask the pool's owner for the address of another.")
            await self.begin()
            self.check_size(announced)
        except InputError as error:
            self._refusal = error
            self.abandon()
            if announced > _DRAINED_BYTES or "Expect" in self.request.headers:
                raise

    async def begin(self) -> None:
        """A hook that runs before the request's body arrives."""

    def check_size(self, size: int) -> None:
        if size > (limit := self.account.grant.limits.request_bytes):
            raise LimitError(f"A request may be up to {format_bytes(limit)}. Use ranges, or upload data as a file.")

    async def take(self, chunk: bytes) -> None:
        self.body += chunk

    def abandon(self) -> None:
        """Drop what was taken. It may be called more than once."""
        self.body.clear()

    async def data_received(self, chunk: bytes) -> None:
        if self._finished:
            return
        self.received += len(chunk)
        if not self._refusal:
            try:
                self.check_size(self.received)
                await self.take(chunk)
            except InputError as error:
                self._refusal, self.received = error, 0
                self.abandon()
        elif self.received > _DRAINED_BYTES:
            self.send_error(exc_info=(type(self._refusal), self._refusal, None))

    def on_connection_close(self) -> None:
        super().on_connection_close()
        if not self.request._body_future.done() or self.request._body_future.exception():
            self.abandon()

    def on_finish(self) -> None:
        self.abandon()

    async def _answer(self, *args: str) -> None:
        if self._finished:
            return
        if self._refusal:
            raise self._refusal
        if not (method := getattr(self, f"on_{str(self.request.method).lower()}", None)):
            raise web.HTTPError(405)
        await method(*args)

    get = post = put = delete = _answer

    async def read(self, work: Callable[[], T]) -> T:
        async with self.desk.reading:
            return await self.service.run(work)

    async def change(self, work: Callable[[], T]) -> T:
        async with self.desk.changing:
            return await self.service.run(work)

    def reply(self, value: Any, status: int = 200) -> None:
        self.set_status(status)
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(value) + "\n")

    async def send(self, name: str, opener: Callable[[], IO[bytes]]) -> None:
        """Send a file, always as a download: what a task wrote must never be a page of the monitor's origin."""
        with await self.read(opener) as file:
            left = await self.service.run(lambda: file.seek(0, 2))
            file.seek(0)
            self.set_header("Content-Type", "application/octet-stream")
            self.set_header("Content-Disposition", f"attachment; filename*=UTF-8''{quote(name, safe='')}")
            self.set_header("Content-Length", left)
            try:
                while piece := await self.service.run(lambda: file.read(_PIECE_BYTES)):
                    self.write(piece)
                    await self.flush()
            except iostream.StreamClosedError:
                raise web.Finish from None

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        if not isinstance(value, InputError | web.HTTPError):
            log.error("A submitter's request failed: %s %r", self.request.method, self.request.path, exc_info=value)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, BatchGoneError):
            error = NotFoundError("The batch was retired during the request.")
        # Only an InputError is about the request. The others may name the pool's files and addresses.
        if isinstance(error, InputError):
            status_code, message = error.status if isinstance(error, RefusedError) else 400, str(error)
        elif isinstance(error, ServerError):
            status_code, message = 503, "The pool's server is not answering. Try again later, or tell the pool's owner."
        elif status_code == 500:
            message = "The pool could not do that. Tell its owner: the monitor's log has the cause."
        else:
            message = f"{responses.get(status_code, 'Refused')}."
        if status_code == 401:
            self.set_header("WWW-Authenticate", "Bearer")
        self.reply({"error": message}, status_code)
