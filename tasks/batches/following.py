"""Following the output of points as it grows, from attempt to attempt."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sweepery.tasks.base.outcomes import DONE, RUNNING
from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.batches.reading import Indices, by_page
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.pages import HISTORY, Page

_RECENT_BYTES = 256


@dataclass(frozen=True)
class Piece:
    index: int
    data: bytes
    last: bool  # of its attempt


@dataclass
class _Cursor:
    ended: int  # attempts whose output has been given or passed over
    given: int = 0  # bytes of the next attempt
    recent: bytes = b""  # the last of those

    def running(self, size: int, end: bytes) -> bytes:
        """What is new in a running attempt's output, of which the ledger has only the end."""
        new = size - self.given
        if new <= 0:
            return b""
        self.given, self.recent = size, end[-_RECENT_BYTES:]
        if new <= len(end):
            return end[-new:]
        return f"[... {format_bytes(new - len(end))} of output left out while it runs ...]\n".encode() + end

    def rest(self, log: bytes) -> bytes:
        """What is new in an ended attempt's log. A long one has lost its middle, so the place is found by its text."""
        given, recent, self.given, self.recent = self.given, self.recent, 0, b""
        if log[given - len(recent) : given] == recent:
            return log[given:]
        return log.rpartition(recent)[2]


class Follower:
    """The first `poll` gives each point's latest attempt, and every later one what has been printed since."""

    def __init__(self, batch: StoredBatch, parts: Iterable[Indices]) -> None:
        self._batch = batch
        self._wanted: dict[int, np.ndarray[tuple[int], np.dtype[np.bool_]]] = {}
        for part in parts:
            for number, _, offsets in by_page(part):
                self._wanted.setdefault(number, np.zeros(PAGE, bool))[offsets] = True
        self._given_done = {number: np.zeros(PAGE, bool) for number in self._wanted}
        self._versions: dict[int, tuple[int | None, str | None]] = {}
        self._open = dict.fromkeys(self._wanted, True)
        self._cursors: dict[int, _Cursor] = {}
        self._first = True

    @property
    def settled(self) -> bool:
        """Whether every point was settled at the last poll, so that nothing is left to give."""
        return not any(self._open.values())

    def poll(self) -> Iterator[Piece]:
        batch, ledger = self._batch, self._batch.ledger
        header = batch.refresh()
        versions = ledger.points.versions(batch.id)
        leased = {lease.page for lease in ledger.work.leases(batch.id)}
        for number in sorted(self._wanted):
            version = versions.get(number), header.stopped
            if self._versions.get(number) != version or number in leased or (header.settled and self._open[number]):
                self._versions[number] = version
                yield from self._of_page(ledger.points.page(batch.id, number), number in leased)
        self._first = False

    def _of_page(self, page: Page, leased: bool) -> Iterator[Piece]:
        ledger, states = self._batch.ledger, np.frombuffer(page.states, np.uint8)
        wanted, given_done = (each[page.number][: len(states)] for each in (self._wanted, self._given_done))
        self._open[page.number] = bool((states[wanted] < DONE).any())
        offsets = np.flatnonzero(wanted & ~(given_done & (states == DONE))).tolist()
        given_done[:] = states == DONE
        if not (page.has_logs() or leased or self._cursors):
            return
        tries = page.tries(offsets)
        # Read last, so that it cannot be the output of an attempt that `tries` counts as ended.
        live = ledger.work.live_logs(page.batch) if leased else {}
        block: tuple[int, dict[int, bytes]] = 0, {}
        for offset in offsets:
            index, state = page.number * PAGE + offset, states[offset]
            ended = tries[offset]["n"] if offset in tries else 0
            if not (ended or state in (DONE, RUNNING)):
                self._cursors.pop(index, None)
                continue
            passed_over = ended - (state not in (DONE, RUNNING)) if self._first else 0
            cursor = self._cursors.pop(index, None) or _Cursor(passed_over)
            if cursor.ended > ended:  # the point has started over
                cursor = _Cursor(0)
            for attempt in range(max(cursor.ended, ended - HISTORY) + 1, ended + 1):
                yield Piece(index, cursor.rest(page.attempt_log(offset, attempt)), last=True)
            cursor.ended = ended
            if state == DONE:
                if block[0] != page.owner(offset):
                    block = page.owner(offset), page.block_logs(page.owner(offset))
                if cursor.given or offset in block[1]:
                    yield Piece(index, cursor.rest(block[1].get(offset, b"")), last=True)
                continue
            self._cursors[index] = cursor
            if state == RUNNING and index in live:
                yield Piece(index, cursor.running(*live[index]), last=False)
