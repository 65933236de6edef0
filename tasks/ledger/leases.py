"""The records of claiming: what a worker offers, and what it is granted."""

from dataclasses import dataclass, field
from typing import Literal

from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.conditions import Conditions
from sweepery.tasks.ledger.fleet import Worker
from sweepery.tasks.ledger.shapes import Room, Shape
from sweepery.tasks.ledger.tries import Tries


@dataclass(frozen=True, kw_only=True)
class Offer:
    """A worker's request for one lease."""

    worker: Worker
    token: str  # the lease's, if one is granted. The worker chooses it, so that a repeated request does no harm.
    free: Room
    busy: list[str]  # the batches that it is running
    warm: str | None  # the batch that it ran last, for which it has a runner
    kept: list[tuple[str, float]] = field(default_factory=list)  # batches with an idle runner, and its seconds to start
    seconds_left: float | None  # until its deadline
    fresh: bool  # it has ended no point yet
    apart: bool  # it does not share the home
    beat_seconds: float  # how often it sends a heartbeat
    may_propose: bool = True  # it has room for another search's proposer


@dataclass(frozen=True, kw_only=True)
class Lease:
    """A worker's right to commit one stack, one collation, or a search's proposals."""

    token: str
    kind: Literal["stack", "collation", "proposal"]
    batch: str
    worker: str
    host: str
    at: float  # when it was granted

    # Only a stack has these.
    generation: int = 0  # the batch's when it was granted. The lease is void once that is raised.
    page: int = 0
    runs: list[int] = field(default_factory=list)  # the points still leased: offset in the page, count, offset...
    size: int = 0  # how many points were granted
    taken: int = 0  # how many of them are committed
    conditions: Conditions | None = None  # those under which its points waited
    twin: str | None = None  # if its point is hedged, the token of the other lease on it
    owner: str = ""  # whose share pays for it
    cores: int = 0  # that the share pays for
    charged: float = 0  # the core seconds that were charged in advance

    def index_runs(self) -> list[int]:
        """`runs`, with indices in the batch in place of offsets."""
        runs = self.runs.copy()
        runs[::2] = [self.page * PAGE + offset for offset in runs[::2]]
        return runs


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A granted lease. The fields after `time_limit` are the batch's `Header`'s at that moment."""

    lease: Lease
    tries: dict[int, Tries]  # by offset, of its points that have had an attempt
    shape: Shape  # of each of its points
    time_limit: float | None = None  # seconds for each of its points
    name: str
    spec: str
    layout: str
    max_running: int | None = None
    revision: int
    total: int


@dataclass(frozen=True, kw_only=True)
class NoWork:
    """The reply to an offer that got no lease."""

    unknown: bool = False  # the ledger does not know the worker, which must send a heartbeat first
    epoch: int = 0  # as in `HeartbeatReply`: when it changes, work has appeared
    expected: bool = False  # a search is about to propose points that the worker could run
    look_again: float | None = None  # seconds until there may be work for which nobody will be woken
