"""The one door to the ledger. Its operations and queries are typed methods, in groups that have a module each."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import msgpack

from sweepery.tasks.errors import InputError
from sweepery.tasks.ledger.batches import Batches
from sweepery.tasks.ledger.blobs import Blobs
from sweepery.tasks.ledger.broker import Broker
from sweepery.tasks.ledger.collators import Collators
from sweepery.tasks.ledger.connection import Connection, DiskFullError, ServerAwayError, unpack
from sweepery.tasks.ledger.copies import Copies
from sweepery.tasks.ledger.crews import Crews
from sweepery.tasks.ledger.curves import Curves
from sweepery.tasks.ledger.fleet import Fleet, Worker
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.observations import Observations
from sweepery.tasks.ledger.points import Points
from sweepery.tasks.ledger.pool import Pool
from sweepery.tasks.ledger.searches import Searches
from sweepery.tasks.ledger.sizes import Sizes
from sweepery.tasks.ledger.stages import Stages
from sweepery.tasks.ledger.suspects import Suspects
from sweepery.tasks.ledger.work import Work
from sweepery.tasks.server.endpoint import Endpoint

__all__ = ["LEASE_SECONDS", "DiskFullError", "Ledger", "ServerAwayError", "new_id", "unpack"]

T = TypeVar("T")

# How long a worker may be silent before its work runs elsewhere.
LEASE_SECONDS = float(os.environ.get("SWEEPERY_LEASE_SECONDS", 20))


def new_id() -> str:
    """Random and never counted, so that an id cannot come round again after Redis has lost the end of its log."""
    return os.urandom(8).hex()


class Ledger:
    """Thread-safe. A request is repeated for `patience` seconds while Redis is away: every operation allows that."""

    def __init__(self, endpoint: Endpoint, *, patience: float = 30) -> None:
        self.endpoint = endpoint
        self._connection = connection = Connection(endpoint, patience)
        self.fleet = Fleet(connection)
        self.crews = Crews(connection)
        self.work = Work(connection)
        self.batches = Batches(connection)
        self.points = Points(connection)
        self.observations = Observations(connection, self.points)
        self.curves = Curves(connection)
        self.sizes = Sizes(connection)
        self.searches = Searches(connection)
        self.stages = Stages(connection)
        self.suspects = Suspects(connection)
        self.blobs = Blobs(connection)
        self.collators = Collators(connection)
        self.pool = Pool(connection)
        self.broker = Broker(connection)
        self.copies = Copies(connection)

        self.data, self.segments = self.batches.data, self.batches.segments
        self.run, self.run_steps = connection.run, connection.run_steps

    @property
    def patience(self) -> float:
        return self._connection.patience

    @patience.setter
    def patience(self, seconds: float) -> None:
        self._connection.patience = seconds

    def open(self) -> None:
        """Reach the server, starting it if that is ours to do, and check the ledger's format.

        It raises for a home that can only be read.
        """
        self._connection.open()
        if self.endpoint.only_reads:
            self.endpoint.ensure()

    def namespaces(self) -> list[str]:
        """All that have a ledger on this server."""
        keys = self._connection.read(lambda redis: list(redis.scan_iter("sweepery:*:meta", 10_000)))
        return sorted({key.split(b":")[1].decode() for key in keys})

    def now(self) -> float:
        """The server's clock, which all stored times follow."""
        return self._connection.now()

    def sync(self) -> None:
        """Return once all that was written is on disk."""
        self._connection.read(lambda _: self.endpoint.sync())

    def compact(self) -> None:
        """Have the home's own server rewrite its log, which frees the disk after a deletion."""
        self._connection.read(lambda _: self.endpoint.compact())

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
            began = self.run_id()
            try:
                result = change()
            except InputError:  # such as that a batch which was just made is gone
                if self.run_id() == began:
                    raise
            else:
                if self.run_id() == began:
                    return result

    def memory(self) -> tuple[int, int | None]:
        """The bytes that Redis uses, and those that it may: its `maxmemory`, or else its machine's."""
        info = self._connection.read(lambda redis: redis.info("memory"))
        return info.get("used_memory", 0), info.get("maxmemory") or info.get("total_system_memory")

    def run_id(self) -> str:
        """Changes whenever Redis restarts."""
        return str(self._connection.read(lambda redis: redis.info("server").get("run_id")))

    def header(self, batch: str) -> Header | None:
        return Header.decode(self._connection.read(lambda redis: redis.get(self._connection.key(batch))))

    def find(self, owner: str, name: str) -> Header | None:
        batch = self._connection.read(lambda redis: redis.hget(f"{self._connection.prefix}names", f"{owner}/{name}"))
        return self.header(batch.decode()) if batch else None

    def headers(self) -> list[Header]:
        """Every batch, oldest first."""
        batches = self._connection.hash(f"{self._connection.prefix}names").values()
        keys = [self._connection.key(batch.decode()) for batch in batches]
        found = map(Header.decode, self._connection.read(lambda redis: redis.mget(keys)) if keys else [])
        return sorted(filter(None, found), key=lambda header: header.created)

    def workers(self) -> list[Worker]:
        return self.fleet.workers()

    def _records_key(self, kind: str) -> str:
        return f"{self._connection.prefix}records:{kind}"

    def records(self, kind: str) -> dict[str, Any]:
        """Small named values that others keep here, such as pilots and tokens. Each kind's owner gives it a type."""
        return {name: unpack(data) for name, data in self._connection.hash(self._records_key(kind)).items()}

    def record(self, kind: str, name: str) -> Any:
        data = self._connection.read(lambda redis: redis.hget(self._records_key(kind), name))
        return unpack(data) if data else None

    def set_record(self, kind: str, name: str, value: Any) -> None:
        """Write a record; None removes it."""
        self._connection.run("record", b"" if value is None else msgpack.packb(value), kind=kind, name=name)

    def update_record(self, kind: str, name: str, change: Callable[[Any], T]) -> T:
        """Replace a record by `change(record)`, atomically. `change` may be called more than once."""
        while True:
            seen = self._connection.read(lambda redis: redis.hget(self._records_key(kind), name))
            value = change(unpack(seen) if seen else None)
            data = b"" if value is None else msgpack.packb(value)
            if not self._connection.run("record", data, seen or b"", kind=kind, name=name, guarded=True).get(
                "conflict"
            ):
                return value
