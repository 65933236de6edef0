"""The records of committing: what has become of the points of a lease."""

from dataclasses import dataclass, field
from typing import Literal

from sweepery.tasks.ledger.blocks import Attempt, Block
from sweepery.tasks.ledger.conditions import Conditions
from sweepery.tasks.ledger.observations import Observed
from sweepery.tasks.ledger.tries import Tries

Fate = Literal["done", "failed", "waiting"]


class PackFreedError(Exception):
    """The pack that a commit goes on with has lost its last block meanwhile. Nothing was committed."""


@dataclass
class Deferral:
    """Points that are to run again."""

    runs: list[int]  # offset, count, offset, count...
    conditions: Conditions
    delay: float  # seconds


@dataclass
class Outcomes:
    """Built point by point, in the lease's order: each gets one of `done`, `fail` and `defer`."""

    fates: list[tuple[Fate, int]] = field(default_factory=list)  # each with how many points in a row have it
    later: list[Deferral] = field(default_factory=list)
    attempts: list[tuple[int, Tries, Attempt, bytes]] = field(default_factory=list)  # see `record`
    block: Block | None = None  # the values of the points that are done
    logs: dict[int, bytes] = field(default_factory=dict)  # their output, by offset
    blobs: list[str] = field(default_factory=list)  # all that the block names
    votes: int = 0  # how many results went into verification

    @property
    def done_count(self) -> int:
        return sum(count for fate, count in self.fates if fate == "done")

    def done(self, count: int = 1) -> None:
        self._add("done", count)

    def fail(self) -> None:
        self._add("failed", 1)

    def defer(self, offset: int, conditions: Conditions, delay: float = 0) -> None:
        """Have the point run again. Points that wait for the same share an entry, so that they can share a stack."""
        self._add("waiting", 1)
        entry = next((each for each in self.later if (each.conditions, each.delay) == (conditions, delay)), None)
        if entry is None:
            self.later.append(Deferral([offset, 1], conditions, delay))
        elif sum(entry.runs[-2:]) == offset:
            entry.runs[-1] += 1
        else:
            entry.runs += [offset, 1]

    def record(self, offset: int, tries: Tries, attempt: Attempt, log: bytes) -> None:
        """Add an attempt that is not in the block to the point's history, and replace the point's counts."""
        self.attempts.append((offset, tries, attempt, log))

    def _add(self, fate: Fate, count: int) -> None:
        if self.fates and self.fates[-1][0] == fate:
            self.fates[-1] = fate, self.fates[-1][1] + count
        elif count:
            self.fates.append((fate, count))


@dataclass(frozen=True, kw_only=True)
class Commit:
    """Outcomes for the first points that a lease still holds."""

    token: str
    taken: int  # how many of its points were committed before, so that a repeated commit changes nothing
    outcomes: Outcomes
    keep: int  # how many of the following points stay leased. The rest are handed back.
    uploaded: list[str]  # blobs that were sent to Redis. The commit counts only if they are still there.
    seconds: float  # of all these attempts
    longest: float  # seconds
    measured: int  # how many points `seconds` stands for in the batch's estimates; 0 to leave those alone
    peak: int  # bytes
    resumable: bool  # the points keep checkpoints
    unfit: bool  # the worker could not even load the code
    blob_bytes: int = 0  # of the values' parts that are blobs of their own
    pack: tuple[str, int, int, int] | None = None  # as in `BlockUse`. Those bytes are on disk.
    observed: Observed = field(default_factory=Observed)
    parsed_by: str | None = None  # with `parse`: the outcomes are accepted only while this is the batch's code
