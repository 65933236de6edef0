"""Large values in Redis, in numbered pieces. Each is kept for as long as it has a holder."""

from collections.abc import Iterator
from typing import Any

from sweepery.tasks.base.blobs import PIECE_BYTES
from sweepery.tasks.ledger.connection import Connection

# Stands in for a batch as the holder of what belongs to the whole ledger, such as plain tasks' code.
LASTING = "lasting"


class Blobs:
    """A `holder` is a batch's id, or another id that `purge` frees in the same way."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def hold(self, holder: str, name: str) -> bool:
        """Become a holder of a blob. Returns whether Redis has all of it already."""
        return self._step(holder, name)

    def put_piece(self, holder: str, name: str, number: int, piece: bytes) -> None:
        """Pieces are numbered from 1."""
        self._step(holder, name, piece, piece=number)

    def finish(self, holder: str, name: str, pieces: int) -> bool:
        """Declare a blob whole. False if Redis does not have that many pieces."""
        return self._step(holder, name, pieces=pieces)

    def _step(self, holder: str, name: str, *content: bytes, **step: int) -> bool:
        reply = self._connection.run("blob", *content, batch=holder, name=name, lasting=holder == LASTING, **step)
        return bool(reply["whole"])

    def piece_count(self, name: str) -> int | None:
        """None unless Redis has all of it."""
        count = self._connection.read(lambda redis: redis.hget(self._key(name), "pieces"))
        return None if count is None else int(count)

    def piece(self, name: str, number: int) -> bytes | None:
        piece: bytes | None = self._connection.read(lambda redis: redis.hget(self._key(name), number))
        return piece

    def size(self, name: str) -> int:
        """Its bytes; 0 unless Redis has all of it."""
        if not (count := self.piece_count(name)):
            return 0
        return (count - 1) * PIECE_BYTES + int(
            self._connection.read(lambda redis: redis.hstrlen(self._key(name), count))
        )

    def held_by(self, holder: str) -> Iterator[str]:
        """Their names, fetched some at a time. A name may come twice."""
        cursor = 0

        def scan(redis: Any) -> Any:
            return redis.sscan(self._connection.key(holder, "blobs"), cursor, count=1000)

        while True:
            cursor, names = self._connection.read(scan)
            yield from map(bytes.decode, names)
            if not cursor:
                return

    def _key(self, name: str) -> str:
        return f"{self._connection.prefix}blob:{name}"
