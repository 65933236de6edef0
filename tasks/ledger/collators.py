"""The functions that are to be called on a batch's table, and what came of them."""

from dataclasses import asdict, dataclass

import msgpack

from sweepery.tasks.ledger.blocks import Attempt
from sweepery.tasks.ledger.connection import Connection, unpack


@dataclass(frozen=True)
class Collator:
    label: str  # the function's name
    manifest: bytes  # its code
    folder: str  # to run in
    view: bytes | None  # the points that it sees, if not all
    layout: str  # once the batch has other points or code, what came of it stands and it is not called again
    registered: float
    home: str | None = None  # with `origin` and `folder`, its `Place`
    origin: str = ""


@dataclass(frozen=True)
class Collated:
    """What came of calling a collator."""

    revision: int  # of the table that it saw
    attempt: Attempt
    log: bytes

    def encode(self) -> bytes:
        return bytes(msgpack.packb({"revision": self.revision, "attempt": self.attempt.encode(), "log": self.log}))


class Collators:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, batch: str, name: str, collator: Collator) -> None:
        """Have it called whenever the batch settles, and now if it has."""
        self._connection.run("collator", msgpack.packb(asdict(collator)), batch=batch, name=name)

    def of(self, batch: str) -> dict[str, Collator]:
        """By name, oldest first."""
        stored = self._connection.hash(self._connection.key(batch, "collators"))
        found = [(name, Collator(**unpack(data))) for name, data in stored.items()]
        return dict(sorted(found, key=lambda item: item[1].registered))

    def find(self, batch: str, name: str) -> Collator | None:
        data = self._connection.read(lambda redis: redis.hget(self._connection.key(batch, "collators"), name))
        return Collator(**unpack(data)) if data else None

    def collated(self, batch: str, name: str) -> Collated | None:
        """What came of its latest call."""
        if not (data := self._connection.read(lambda redis: redis.hget(self._connection.key(batch, "collated"), name))):
            return None
        stored = unpack(data)
        return Collated(stored["revision"], Attempt.decode(stored["attempt"]), stored["log"])
