"""A batch's header: all that is known about it at a cost that does not depend on its size."""

from dataclasses import dataclass, fields
from typing import Any

import msgpack

from sweepery.tasks.base.outcomes import State


@dataclass(frozen=True, kw_only=True)
class Header:
    id: str
    name: str
    owner: str
    created: float
    spec: str  # the digest of what unfinished points run
    code: str
    layout: str  # changes with every submission that changes anything
    shape: dict[str, Any]  # queue, python, cores, memory, gpus, owner
    priority: int
    generation: int
    revision: int  # raised when the table goes out of date
    total: int
    running: int
    done: int
    failed: int
    cancelled: int
    seconds: float  # compute time of all attempts
    peak: int  # bytes
    format: int = 1  # whose rules of identity, seeds and fingerprints it keeps; fixed when it is made
    mean: float | None = None  # recent seconds a point
    longest: float | None = None
    time_limit: float | None = None
    started: float | None = None  # of the latest run: a batch that is reopened starts again
    settled: float | None = None
    old_seconds: float = 0  # what earlier runs had computed and settled
    old_settled: int = 0
    stopped: str | None = None  # why all that was not settled is cancelled
    blockers: dict[str, str] | None = None  # ids and names of the batches that it waits for
    resumable: bool = False  # its points keep checkpoints
    replicas: int | None = None
    open: bool = False  # more points will be added: it does not settle
    transient: bool = False  # its outcomes are freed as they are read: it has no table
    freed_pages: int = 0
    expires: float | None = None
    collated: int | None = None  # the revision last collated
    collation_error: str | None = None
    table: str | None = None  # the Parquet file's blob
    table_revision: int | None = None

    @staticmethod
    def decode(data: bytes | None) -> "Header | None":
        stored = msgpack.unpackb(data) if data else None
        if not stored or stored.get("deleted"):
            return None
        return Header(**{name: value for name, value in stored.items() if name in _FIELDS})

    def counts(self) -> dict[State, int]:
        running = 0 if self.stopped else self.running
        cancelled = self.total - self.done - self.failed if self.stopped else self.cancelled
        pending = self.total - running - self.done - self.failed - cancelled
        return {
            "pending": pending,
            "running": running,
            "done": self.done,
            "failed": self.failed,
            "cancelled": cancelled,
        }

    @property
    def is_collated(self) -> bool:
        return self.transient or self.collated == self.revision


_FIELDS = {field.name for field in fields(Header)}
