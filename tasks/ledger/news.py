"""Sleeping until a batch changes."""

import time
from typing import Any

from redis import exceptions as redis_errors

from sweepery.tasks.errors import ServerError
from sweepery.tasks.ledger.connection import Connection


class News:
    """Holds a connection of its own from the first `wait` until `close`."""

    def __init__(self, connection: Connection, batch: str) -> None:
        self._connection, self._batch = connection, batch
        self._channel: Any = None

    def wait(self, most: float, pause: float) -> None:
        """Sleep for `most` seconds, or only `pause` if the batch makes progress. Settling or collating ends it at once.

        It may return early with no change, and never raises: the next read of the ledger deals with a lost server.
        """
        try:
            if self._channel is None:
                self._channel = self._connection.endpoint.client().pubsub(ignore_subscribe_messages=True)
                self._channel.subscribe(self._connection.key(self._batch))
                self._channel.get_message(timeout=1)
                return  # it may have changed before we listened
            start = time.monotonic()
            until = start + most
            while (left := until - time.monotonic()) > 0:
                if message := self._channel.get_message(timeout=left):
                    if message["data"]:
                        return
                    until = min(until, start + pause)
            while self._channel.get_message(timeout=0):
                pass
        except (redis_errors.RedisError, ServerError, OSError):
            self.close()
            time.sleep(0.1)

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None
