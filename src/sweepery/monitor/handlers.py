"""What the handlers of the JSON API share: work off the loop, arguments, and errors that say what to do."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import IO, Any, ClassVar, TypeVar
from urllib.parse import quote

from tornado import iostream, web

from sweepery.monitor.cache import Tables
from sweepery.monitor.pilots import Pilots
from sweepery.monitor.shown import Shown
from sweepery.tasks.client.client import Client, OpenBatch
from sweepery.tasks.errors import InputError, ServerError, SweeperyError, suggest
from sweepery.tasks.ledger.header import BatchGoneError

T = TypeVar("T")

_PIECE_BYTES = 2**20


class NotFoundError(InputError):
    """There is no such batch, point or file."""


@dataclass(frozen=True)
class Context:
    client: Client
    tables: Tables
    pilots: Pilots
    shown: Shown = field(default_factory=Shown)
    # Apart, so that downloads and large tables cannot hold up the counts.
    quick: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(8))
    slow: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(8))


class ApiHandler(web.RequestHandler):
    """The base of the API's handlers. The gate has already checked the login, and where a change comes from."""

    ARGUMENTS: ClassVar[tuple[str, ...]] = ()

    def initialize(self, context: Context) -> None:
        self.context = context
        self.client = context.client

    def set_default_headers(self) -> None:
        self.set_header("Cache-Control", "no-store")

    def check_xsrf_cookie(self) -> None:
        """Skip Tornado's check, since the monitor sets no cookie."""

    def prepare(self) -> None:
        if self.request.method == "POST":
            if self.settings["read_only"]:
                raise web.HTTPError(403, "The monitor was started with --read-only.")
            self._take_body()
        # A misspelt `where` must not cancel every point.
        for name in self.request.arguments.keys() - {"owner", *self.ARGUMENTS}:
            known = ", ".join(("owner", *self.ARGUMENTS))
            raise InputError(f"There is no argument {name!r}.{suggest(name, self.ARGUMENTS)} This takes {known}.")

    def _take_body(self) -> None:
        """Read arguments from the body.

        Arguments may also come as a JSON object, whatever type the request claims to have.
        """
        body = self.request.body.strip()
        if not body or (self.request.body_arguments and not body.startswith(b"{")):
            return
        try:
            given = json.loads(body)
        except ValueError:
            given = None
        if not isinstance(given, dict) or not all(isinstance(value, str) for value in given.values()):
            raise InputError('The body must be a JSON object of texts, such as {"where": "a > 1"}.')
        encoded = {name: [value.encode(errors="replace")] for name, value in given.items()}
        self.request.arguments = self.request.query_arguments | encoded

    def text(self, name: str) -> str | None:
        values = self.request.arguments.get(name)
        return self.decode_argument(values[-1], name) if values else None

    def number(self, name: str, default: int, most: int) -> int:
        given = self.text(name)
        if given is None:
            return default
        if not (given.isascii() and given.isdigit() and len(given) < 20 and int(given) <= most):
            raise InputError(f"{name} must be a whole number from 0 to {most:,}, not {given!r}.")
        return int(given)

    def batch(self, name: str) -> OpenBatch:
        """Find a batch, blocking. A read, but not a change, also finds another owner's by a unique bare name."""
        owner = self.text("owner")
        try:
            return self.client.batch(f"{owner}/{name}" if owner else name)
        except InputError as error:
            namesakes = [header for header in self.client.headers() if header.name == name]
            if len(namesakes) == 1 and not owner and self.request.method == "GET":
                return self.client.open(namesakes[0])
            raise NotFoundError(str(error)) from None

    async def quickly(self, work: Callable[[], T]) -> T:
        """Run a read that takes milliseconds, unless the server is frozen or cut off."""
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self.context.quick.submit(work)), 10)
        except TimeoutError:
            raise ServerError(
                f"No answer from {self.client.ledger.endpoint.describe()}. Look at `sweepery server status`."
            ) from None

    async def slowly(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.context.slow.submit(work))

    def answer(self, content: Any) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(content, allow_nan=False, separators=(",", ":")))

    async def send_file(self, file: IO[bytes], name: str, kind: str) -> None:
        """Send a file as a download, since a page that a point wrote must never run here."""
        self.set_header("Content-Type", kind)
        self.set_header("Content-Disposition", f"attachment; filename*=UTF-8''{quote(name, '', errors='replace')}")
        self.set_header(
            "Content-Security-Policy", "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
        )
        with file:
            try:
                while piece := await self.slowly(lambda: file.read(_PIECE_BYTES)):
                    self.write(piece)
                    await self.flush()
            except iostream.StreamClosedError:  # the download was given up
                pass

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        if not isinstance(value, SweeperyError | web.HTTPError):
            super().log_exception(typ, value, tb)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, SweeperyError):
            self.set_status(_status_of(error))
            message = str(error)
        elif isinstance(error, web.HTTPError):
            message = error.get_message() or f"{self._reason}."
        else:
            message = "The monitor failed. Its output has the traceback."
        self.answer({"error": message})


def _status_of(error: SweeperyError) -> int:
    if isinstance(error, NotFoundError | BatchGoneError):
        return 404
    return 400 if isinstance(error, InputError) else 503 if isinstance(error, ServerError) else 500
