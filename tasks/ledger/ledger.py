"""A connection to the ledger: running its operations, and reading what is not about single points."""

import os
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgpack
from redis import exceptions as redis_errors

from sweepery.tasks.errors import InputError, ServerError
from sweepery.tasks.ledger import FORMAT
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.scripts import script
from sweepery.tasks.server.endpoint import Endpoint

T = TypeVar("T")

# How long a worker may be silent before its work runs elsewhere.
LEASE_SECONDS = float(os.environ.get("SWEEPERY_LEASE_SECONDS", 20))


class ServerAwayError(ServerError):
    """Redis does not answer, or takes no writes, at the moment. The same request may succeed later."""


def new_id() -> str:
    """Random and never counted, so that an id cannot come round again after Redis has lost the end of its log."""
    return os.urandom(8).hex()


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, strict_map_key=False)


def _without_none(value: Any) -> Any:
    return (
        {key: _without_none(item) for key, item in value.items() if item is not None} if type(value) is dict else value
    )


class Ledger:
    """Thread-safe. A request is repeated for `patience` seconds while Redis is away: every operation allows that."""

    def __init__(self, endpoint: Endpoint, *, patience: float = 30) -> None:
        self.endpoint = endpoint
        self.prefix = f"sweepery:{endpoint.namespace}:"
        self.patience = patience
        self._opened = False

    def open(self) -> None:
        """Reach the server, starting it if that is ours to do, and check the ledger's format."""
        if self._opened:
            return
        self.endpoint.ensure()
        found = self._retrying(lambda redis: self._evaluate(redis, "open", (), {"format": FORMAT}))["format"]
        if found > FORMAT:
            raise ServerError(
                f"The ledger in {self.endpoint.describe()} has format {found}, and this Sweepery knows formats up to "
                f"{FORMAT}. Upgrade Sweepery here; nothing was changed."
            )
        self._opened = True

    def run(self, operation: str, *attachments: bytes | memoryview, **args: Any) -> dict[str, Any]:
        """Run the operation in `lua/OPERATION.lua`."""
        return self.read(lambda redis: self._evaluate(redis, operation, attachments, args))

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

    def sync(self) -> None:
        """Return once all that was written is on disk."""
        self.read(lambda _: self.endpoint.sync())

    def durably(self, change: Callable[[], T]) -> T:
        """Make a change, and return once it is on disk."""

        def synced() -> T:
            result = change()
            self.sync()
            return result

        return self.in_one_run(synced)

    def in_one_run(self, change: Callable[[], T]) -> T:
        """Make a change that ends with `sync`; again if Redis restarted meanwhile, and so may have forgotten it."""
        while True:
            began = self._run_id()
            try:
                result = change()
            except InputError:  # such as that a batch which was just made is gone
                if self._run_id() == began:
                    raise
            else:
                if self._run_id() == began:
                    return result

    def _run_id(self) -> object:
        return self.read(lambda redis: redis.info("server").get("run_id"))

    def _evaluate(self, redis: Any, operation: str, attachments: Iterable[Any], args: dict[str, Any]) -> dict[str, Any]:
        sha, source = script(operation)
        arguments = (self.prefix, msgpack.packb(_without_none(args)), *attachments)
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
                if "MISCONF" not in str(error):
                    raise
                raise ServerAwayError(
                    f"The disk of {self.endpoint.describe()} is full or broken. It takes nothing more until there is "
                    f"room. Its words: {error}"
                ) from error
            except (redis_errors.ConnectionError, redis_errors.TimeoutError, ServerError) as error:
                if time.monotonic() >= deadline:
                    raise ServerAwayError(f"No answer from {self.endpoint.describe()}: {error}") from error
            time.sleep(0.2)
            try:
                self.endpoint.ensure()
            except ServerError as error:
                if time.monotonic() >= deadline:
                    raise ServerAwayError(str(error)) from error

    def key(self, batch: str, *parts: str | int) -> str:
        return ":".join((f"{self.prefix}b", batch, *map(str, parts)))

    def now(self) -> float:
        """The server's clock, which all stored times follow."""
        seconds, microseconds = self.read(lambda redis: redis.time())
        return float(seconds + microseconds / 1e6)

    def header(self, batch: str) -> Header | None:
        return Header.decode(self.read(lambda redis: redis.get(self.key(batch))))

    def find(self, owner: str, name: str) -> Header | None:
        batch = self.read(lambda redis: redis.hget(f"{self.prefix}names", f"{owner}/{name}"))
        return self.header(batch.decode()) if batch else None

    def headers(self) -> list[Header]:
        """Every batch, oldest first."""
        keys = [self.key(batch.decode()) for batch in self.read(lambda redis: redis.hvals(f"{self.prefix}names"))]
        found = map(Header.decode, self.read(lambda redis: redis.mget(keys)) if keys else [])
        return sorted(filter(None, found), key=lambda header: header.created)

    def data(self, batch: str, name: str) -> bytes | None:
        """One of the things that submissions stored with a batch."""
        value: bytes | None = self.read(lambda redis: redis.hget(self.key(batch, "data"), name))
        return value

    def hash(self, key: str) -> dict[str, bytes]:
        return {name.decode(): value for name, value in self.read(lambda redis: redis.hgetall(key)).items()}

    def segments(self, batch: str, first: int = 0, last: int | None = None) -> list[tuple[int, bytes]]:
        """The segments that hold the points from `first` to `last`, with their first indices."""

        def queue(pipe: Any) -> None:
            pipe.zrevrangebyscore(self.key(batch, "segments"), first, "-inf", 0, 1, withscores=True)
            pipe.zrangebyscore(
                self.key(batch, "segments"), f"({first}", "+inf" if last is None else last, withscores=True
            )

        return [(int(start), data) for part in self.read_together(queue) for data, start in part]

    def workers(self) -> list[dict[str, Any]]:
        """The descriptions of the workers that are not known to be gone. `overdue` marks the silent ones."""
        found = self.read(lambda redis: redis.zrange(f"{self.prefix}workers", 0, -1, withscores=True))
        if not found:
            return []
        now = self.now()
        descriptions = self.read(lambda redis: redis.mget([f"{self.prefix}worker:{id.decode()}" for id, _ in found]))
        return [
            {**unpack(data), "overdue": due < now} for data, (_, due) in zip(descriptions, found, strict=True) if data
        ]

    def neighbours(self, pid_space: str) -> list[dict[str, Any]]:
        """The descriptions of the workers in one space of process numbers."""
        ids = self.read(lambda redis: redis.smembers(f"{self.prefix}neighbours:{pid_space}"))
        keys = [f"{self.prefix}worker:{id.decode()}" for id in ids]
        return [unpack(data) for data in (self.read(lambda redis: redis.mget(keys)) if keys else []) if data]

    def leases(self, batch: str) -> list[dict[str, Any]]:
        """A batch's leases on points."""
        tokens = self.read(lambda redis: redis.smembers(self.key(batch, "leases")))
        keys = [f"{self.prefix}lease:{token.decode()}" for token in tokens]
        found = map(unpack, filter(None, self.read(lambda redis: redis.mget(keys)) if keys else []))
        return [lease for lease in found if lease["kind"] == "stack"]

    def records(self, kind: str) -> dict[str, Any]:
        return {name: unpack(data) for name, data in self.hash(f"{self.prefix}records:{kind}").items()}

    def record(self, kind: str, name: str) -> Any:
        data = self.read(lambda redis: redis.hget(f"{self.prefix}records:{kind}", name))
        return unpack(data) if data else None

    def set_record(self, kind: str, name: str, value: Any) -> None:
        """Write a record; None removes it."""
        self.run("record", b"" if value is None else msgpack.packb(value), kind=kind, name=name)

    def update_record(self, kind: str, name: str, change: Callable[[Any], T]) -> T:
        """Replace a record by `change(record)`, atomically. `change` may be called more than once."""
        while True:
            seen = self.read(lambda redis: redis.hget(f"{self.prefix}records:{kind}", name))
            value = change(unpack(seen) if seen else None)
            data = b"" if value is None else msgpack.packb(value)
            if not self.run("record", data, seen or b"", kind=kind, name=name, guarded=True).get("conflict"):
                return value
