"""What a batch has seen of each worker, by which it tells a broken worker from failing points."""

from typing import Literal, cast

from sweepery.tasks.ledger.connection import Connection

# proven: it has succeeded. suspect: it has only failed. probed: one of its failures is being tried elsewhere.
# aside: that passed, so it gets no more of the batch.
Standing = Literal["proven", "suspect", "probed", "aside"]


class Suspects:
    """`lua/lib/suspects.lua` decides; this only reads."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def standings(self, batch: str) -> dict[str, Standing]:
        """By worker."""
        stored = self._connection.hash(self._connection.key(batch, "standing"))
        return {worker: cast(Standing, standing.decode()) for worker, standing in stored.items()}

    def blamed_workers(self, batch: str) -> list[str]:
        """Those that failed some of its points before they had done any."""
        start = self._connection.key(batch, "blamed", "")
        keys = map(
            bytes.decode, self._connection.read(lambda redis: redis.smembers(self._connection.key(batch, "keys")))
        )
        return [key.removeprefix(start) for key in keys if key.startswith(start)]

    def blamed_points(self, batch: str, worker: str) -> list[int]:
        """The failures that run again if this worker is set aside."""
        key = self._connection.key(batch, "blamed", worker)
        return [int(index) for index in self._connection.read(lambda redis: redis.lrange(key, 0, -1))]
