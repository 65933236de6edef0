"""A batch's header: all that is known about it at a cost that does not depend on its size."""

from dataclasses import dataclass, fields
from typing import Annotated, TypedDict, TypeVar, get_origin

import msgpack

from sweepery.tasks.base.outcomes import State
from sweepery.tasks.errors import InputError
from sweepery.tasks.ledger.shapes import Shape
from sweepery.tasks.ledger.wiring import StoredReference

T = TypeVar("T")
# A field that speaks of one ledger's workers, clock or other batches, so that exports leave it out.
Local = Annotated[T, "local"]


class BatchGoneError(InputError):
    """The batch was deleted while it was in use."""

    def __init__(self, message: str = "This batch has been deleted.") -> None:
        super().__init__(message)


class BatchSettings(TypedDict, total=False):
    """The fields of `Header` that a submission sets. None removes one, and one that is left out stays as it is."""

    spec: str
    code: str
    shape: Shape
    varied: bool | None
    priority: int
    stack: int | None
    time_limit: float | None
    max_running: int | None
    max_failures: int | None
    hedge: bool | None
    replicas: int | None
    despite_failure: bool | None
    searched: bool
    unproposed: int | None
    search_note: str | None
    search_failed: bool | None
    open: bool
    transient: bool


class Reserver(TypedDict):
    crew: str  # a worker's id, or the name of a pilot of several nodes
    at: float  # when it last asked for work


class LeftToFaster(TypedDict):
    at: float
    speed: float  # of the worker that left the points


@dataclass(frozen=True, kw_only=True)
class Header:
    """Every field that the Lua stores. One that has its default value is not stored. Times are the server's."""

    # Which batch it is
    id: Local[str]
    name: str
    owner: Local[str]
    created: float
    format: int = 1  # whose rules of identity, seeds and fingerprints it keeps; fixed when it is made
    deleted: Local[bool] = False  # it is out of sight, and waits for `purge`
    expires: Local[float | None] = None  # when it is deleted

    # What it runs, and how
    spec: str  # the digest of what unfinished points run
    code: str  # the fingerprint of that code
    layout: str  # a token that changes with every submission that changes anything
    generation: int  # raised by a stop or new code, which voids all leases on its points
    shape: Shape
    varied: bool = False  # each point has its own size and time limit, and `shape` has the least of each amount
    priority: int  # 0 goes first
    stack: int | None = None  # points in a stack, if the user fixed that
    time_limit: float | None = None  # seconds a point
    max_running: int | None = None  # leases at once
    max_failures: int | None = None  # in one run; it stops at that many
    hedge: bool = False  # the option `stragglers`: its slow last points get hedges
    replicas: int | None = None  # the option `verify`: how many workers compute each point
    open: Local[bool] = False  # more points will be added: it does not settle
    transient: Local[bool] = False  # its outcomes are freed as they are read: it has no table

    # Other batches
    after: Local[list[str] | None] = None  # the ids of those that it starts after
    blockers: Local[dict[str, str] | None] = None  # the ids and names of those of them that have not settled
    despite_failure: bool = False  # it starts even if they leave points unfinished
    started_over: Local[float | None] = None  # when a done point last stopped being so; later batches may be stale
    references: Local[list[StoredReference] | None] = None  # what its points draw on, which makes it a stage
    feeds: Local[dict[str, str] | None] = None  # the ids and names of the stages that draw on it
    reopened: Local[int | None] = None  # raised, while it feeds any, when a point stops being settled

    # Its points; the others are pending
    total: int
    running: int
    done: int
    failed: int
    cancelled: int
    blocked: Local[int] = 0  # those of the pending ones that wait for what they draw on
    freed_pages: Local[int] = 0  # how many of its first pages are gone from Redis

    # Its searches
    searched: bool = False  # it has some, which its data describes
    unproposed: Local[int] = 0  # points that they will yet add. These count as pending, but not in `total`.
    awaits_sources: Local[bool] = False  # it is a stage, and those points wait for a search upstream to add its own
    proposer: Local[str | None] = None  # the token of the lease on proposing them
    proposer_crashes: Local[int | None] = None  # since a trial was last proposed
    paused: Local[float | None] = None  # until when nothing is proposed
    search_note: str | None = None  # why a search has ended early
    search_failed: bool = False  # and not for want of points to try

    # Its latest run. A settled batch that is reopened starts another.
    started: float | None = None  # when the first point was claimed
    settled: float | None = None
    stopped: str | None = None  # why all that was not settled is cancelled
    written: Local[int | None] = None  # pages in which `resume` has written the stop out as cancelled points
    noted: Local[float | None] = None  # when its progress was last sampled
    old_seconds: float = 0  # what earlier runs had computed
    old_settled: int = 0  # points that were done or failed when this run began
    old_failures: int = 0  # failures of earlier runs, which `max_failures` does not count

    # What its points were seen to need
    seconds: float  # compute time of all attempts
    peak: int  # bytes
    measured: int  # points of the present code that were timed
    mean: float | None = None  # recent seconds a point
    longest: float | None = None  # seconds of the slowest recent point
    resumable: bool = False  # its points keep checkpoints
    in_home: bool = False  # some results are only in the home, so only a worker that shares it can collate
    bytes_in_redis: int = 0  # of its results and their logs, like the next; what format 1 stored is not counted
    bytes_in_home: int = 0

    # Placing its points
    lane: Local[str | None] = None  # the lane that it is in while it can run
    frontier: Local[int | None] = None  # the index at which the next pending point is looked for first
    served: Local[float | None] = None  # when a stack was last claimed
    cap: int | None = None  # on a stack's size, after one was lost with its worker; it doubles with each commit
    left: Local[LeftToFaster | None] = None  # since when a slow worker leaves its last points to faster ones
    reserver: Local[Reserver | None] = None  # the worker that lets room come free for a wide point
    suspects: Local[dict[str, bool] | None] = None  # workers that have only failed, and await a probe
    probing: Local[int | None] = None  # probes that are not answered yet
    witness: Local[str | None] = None  # the worker that last succeeded

    # Its table
    revision: int  # raised when the table goes out of date
    collation: Local[str | None] = None  # the token of the lease on its collation
    collation_failures: Local[int | None] = None  # at this revision
    collation_error: str | None = None  # why collating this revision was given up
    collated: int | None = None  # the revision last collated
    table: str | None = None  # the Parquet file's blob
    table_revision: int | None = None  # the revision that this file shows

    @staticmethod
    def decode(data: bytes | None) -> "Header | None":
        """None if the batch is deleted. Fields that a later version stored are passed over."""
        stored = msgpack.unpackb(data) if data else None
        if not stored or stored.get("deleted"):
            return None
        return Header(**{name: value for name, value in stored.items() if name in _DEFAULTS})

    def stored(self) -> dict[str, object]:
        """Its fields as the ledger keeps them."""
        return {name: value for name, value in vars(self).items() if value != _DEFAULTS[name]}

    def counts(self) -> dict[State, int]:
        running = 0 if self.stopped else self.running
        cancelled = self.total - self.done - self.failed if self.stopped else self.cancelled
        pending = self.total + self.unproposed - running - self.done - self.failed - cancelled
        return {
            "pending": pending,
            "running": running,
            "done": self.done,
            "failed": self.failed,
            "cancelled": cancelled,
        }

    @property
    def runnable(self) -> int:
        """The pending points that wait for no other point."""
        return 0 if self.stopped else self.counts()["pending"] - self.blocked - self.unproposed * self.awaits_sources

    @property
    def is_collated(self) -> bool:
        return self.transient or self.collated == self.revision


_DEFAULTS = {each.name: each.default for each in fields(Header)}
LOCAL_FIELDS = frozenset(each.name for each in fields(Header) if get_origin(each.type) is Annotated)
