"""The untyped way to Redis: running Lua operations and reading keys. Only this folder may use it."""

import contextlib
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgpack
from redis import exceptions as redis_errors

from sweepery.tasks.base.home import UnwritableError
from sweepery.tasks.errors import ServerError
from sweepery.tasks.ledger import FORMAT
from sweepery.tasks.ledger.scripts import script
from sweepery.tasks.server.endpoint import Endpoint
from sweepery.tasks.server.reader import REFUSAL

T = TypeVar("T")


class ServerAwayError(ServerError):
    """Redis does not answer, or takes no writes, at the moment. The same request may succeed later."""


class DiskFullError(ServerAwayError):
    """Redis cannot write its log."""


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, strict_map_key=False)


def without_none(value: Any) -> Any:
    return (
        {key: without_none(item) for key, item in value.items() if item is not None} if type(value) is dict else value
    )


class Connection:
    """Thread-safe. A request is repeated for `patience` seconds while Redis is away: every operation allows that."""

    def __init__(self, endpoint: Endpoint, patience: float) -> None:
        self.endpoint = endpoint
        self.prefix = f"sweepery:{endpoint.namespace}:"
        self.patience = patience
        self._opened = False
        self._format = 0

    def open(self) -> None:
        """Reach the server, starting it if that is ours to do, and check the ledger's format."""
        if self._opened:
            if self.endpoint.only_reads:  # there may be room again, and a server that has changed the ledger
                self.endpoint.ensure_readable()
            return
        self.endpoint.ensure_readable()
        self._format = found = int(self._retrying(lambda redis: redis.hget(f"{self.prefix}meta", "format")) or 0)
        if not self.endpoint.only_reads:
            with contextlib.suppress(ServerAwayError):  # on a full disk, it can still be read
                found = self._stamp()
        if found > FORMAT:
            raise ServerError(
                f"The ledger in {self.endpoint.describe()} has format {found}, and this Sweepery knows formats up to "
                f"{FORMAT}. Upgrade Sweepery here; nothing was changed."
            )
        self._opened = True

    def _stamp(self) -> int:
        """Give a new or older ledger this format, and return the one that it has."""
        if self._format < FORMAT:
            self._format = self._retrying(lambda redis: self._evaluate(redis, "open", (), {"format": FORMAT}))["format"]
        return self._format

    def run(self, operation: str, *attachments: bytes | memoryview, **args: Any) -> dict[str, Any]:
        """Run the operation in `lua/OPERATION.lua`."""
        self.open()
        self._stamp()
        return self._retrying(lambda redis: self._evaluate(redis, operation, attachments, args))

    def run_steps(self, operation: str, **args: Any) -> None:
        """Run an operation that works in short steps, to its end."""
        while self.run(operation, **args).get("more"):
            pass

    def read(self, request: Callable[[Any], T]) -> T:
        """Call `request` with a Redis client."""
        self.open()
        return self._retrying(request)

    def read_together(self, queue: Callable[[Any], object]) -> list[Any]:
        """The replies, as of one moment, to the reads that `queue` puts on a pipeline."""

        def request(redis: Any, atomic: bool = True) -> list[Any]:
            queue(pipe := redis.pipeline(transaction=atomic))
            try:
                return list(pipe.execute())
            except redis_errors.OutOfMemoryError:  # a full Redis refuses MULTI even for reads, but also takes no commit
                return request(redis, atomic=False)

        return self.read(request)

    def _evaluate(self, redis: Any, operation: str, attachments: Iterable[Any], args: dict[str, Any]) -> dict[str, Any]:
        sha, source = script(operation)
        arguments = (self.prefix, msgpack.packb(without_none(args)), *attachments)
        try:
            reply = redis.evalsha(sha, 0, *arguments)
        except redis_errors.NoScriptError:
            reply = redis.eval(source, 0, *arguments)
        return unpack(reply) or {}

    def _retrying(self, request: Callable[[Any], T]) -> T:
        deadline = time.monotonic() + self.patience
        while True:
            try:
                return request(self.endpoint.client())
            except redis_errors.OutOfMemoryError as error:
                raise ServerAwayError(
                    f"No room is left in {self.endpoint.describe()}: it is at its maxmemory. Nothing is lost. "
                    "Make room with `sweepery export` and `sweepery delete`, or raise maxmemory."
                ) from error
            except redis_errors.ResponseError as error:
                if REFUSAL in str(error) and self.endpoint.only_reads:
                    self.endpoint.ensure()  # raises, unless there is room again
                    continue
                if "MISCONF" not in str(error):
                    raise
                raise DiskFullError(
                    f"The disk of {self.endpoint.describe()} is full or broken. It takes nothing more until there is "
                    f"room. Its words: {error}"
                ) from error
            except UnwritableError as error:
                raise DiskFullError(str(error)) from error
            except (redis_errors.ConnectionError, redis_errors.TimeoutError, ServerError) as error:
                if time.monotonic() >= deadline:
                    raise ServerAwayError(f"No answer from {self.endpoint.describe()}: {error}") from error
            time.sleep(0.2)
            try:
                self.endpoint.ensure_readable()
            except ServerError as error:
                if time.monotonic() >= deadline:
                    raise ServerAwayError(str(error)) from error

    def key(self, batch: str, *parts: str | int) -> str:
        """The key of a batch's header, or of one of its parts."""
        return ":".join((f"{self.prefix}b", batch, *map(str, parts)))

    def hash(self, key: str) -> dict[str, bytes]:
        return {name.decode(): value for name, value in self.read(lambda redis: redis.hgetall(key)).items()}

    def now(self) -> float:
        """The server's clock, which all stored times follow."""
        seconds, microseconds = self.read(lambda redis: redis.time())
        return float(seconds + microseconds / 1e6)
