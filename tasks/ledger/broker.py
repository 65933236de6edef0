"""Celery's queues, which lie in the ledger's namespace."""

import re
from collections.abc import Sequence
from typing import Any

from sweepery.tasks.ledger.connection import Connection

CELERY_PREFIX = "celery:"  # of all Celery's keys, after the namespace's
PRIORITY_ENDINGS = ("", "\x06\x163", "\x06\x166", "\x06\x169")  # kombu keeps a queue as one list for each
_NO_TASKS = re.compile(rb"^(sweepery\.|celeryev|celery-taskset-meta)|pidbox")


class Broker:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.global_keyprefix = connection.prefix + CELERY_PREFIX  # for kombu's setting of that name

    def place(self, queue: str) -> str:
        """Where a queue lies in the namespace, for a worker's description."""
        return CELERY_PREFIX + queue

    def push(self, queue: str, message: str) -> None:
        """Add a message at the highest priority. Tried only once, since a repeat could deliver it twice."""
        self._connection.endpoint.client().lpush(self.global_keyprefix + queue, message)

    def has_waiting_tasks(self) -> bool:
        """Whether a plain Celery task waits in any queue. Workers' own queues and those for control do not count."""
        start = len(self.global_keyprefix)
        keys = self._connection.read(lambda redis: list(redis.scan_iter(f"{self.global_keyprefix}*", 10_000, "list")))
        return any(not _NO_TASKS.search(key[start:]) for key in keys)

    def lengths(self, queues: Sequence[str]) -> dict[str, int]:
        """How many messages wait in each queue."""

        def request(redis: Any) -> list[int]:
            pipe = redis.pipeline(transaction=False)
            for queue in queues:
                for ending in PRIORITY_ENDINGS:
                    pipe.llen(self.global_keyprefix + queue + ending)
            return list(pipe.execute())

        found = iter(self._connection.read(request))
        return {queue: sum(next(found) for _ in PRIORITY_ENDINGS) for queue in queues}
