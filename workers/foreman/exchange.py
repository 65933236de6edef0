"""Committing for all of a worker's slots in one request, which also brings their next stacks."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from sweepery.tasks.ledger.commits import Commit
from sweepery.tasks.ledger.leases import Claim, Offer
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.ledger.shapes import Room
from sweepery.tasks.ledger.work import Work
from sweepery.workers.foreman.held import HeldLease

MOST_COMMITS = 32  # in one request
_TURN_SECONDS = 1  # a request to a server that is cut off holds the turn for long
# A point that has ended waits for those that began with it: for this share of its own time, within these bounds.
LINGER_SHARE, LEAST_LINGER_SECONDS, MOST_LINGER_SECONDS = 0.03, 0.005, 0.25


def linger_seconds(point_seconds: float) -> float:
    seconds = min(LINGER_SHARE * point_seconds, MOST_LINGER_SECONDS)
    return seconds if seconds >= LEAST_LINGER_SECONDS else 0


@dataclass
class _Entry:
    lease: HeldLease
    commit: Commit
    answered: threading.Event = field(default_factory=threading.Event)
    reply: int | Exception = 0
    is_sent: bool = False


def _room_left(lease: HeldLease) -> Room | None:
    """What a successor may use. None where only a claim can judge."""
    shape, terms = lease.claim.shape, lease.claim.lease
    if "ranks" in shape or terms.conditions or lease.claim.max_running:
        return None
    return Room(shape["cores"], shape["memory"], shape["gpus"])


class Exchange:
    """`turn` is held for each request. `offer` gives the worker's offer of some room, or None if it takes no work."""

    def __init__(
        self,
        work: Work,
        turn: "threading.RLock",
        leases: Mapping[str, HeldLease],
        offer: Callable[[Room, str], Offer | None],
    ) -> None:
        self._work, self._turn, self._leases, self._offer = work, turn, leases, offer
        self._waiting: list[_Entry] = []  # of single points; a stack is work enough for one request
        self._lock = threading.Lock()
        self.successors: dict[str, Claim] = {}  # granted and not begun, by the token of the lease that each follows

    def commit(self, lease: HeldLease, commit: Commit) -> int:
        """Returns and raises what `Work.commit` does."""
        if commit.keep:
            return self._work.commit(commit)
        entry = _Entry(lease, commit)
        if is_single := lease.claim.lease.size == 1:
            with self._lock:
                self._waiting.append(entry)
            if (seconds := linger_seconds(time.monotonic() - lease.claimed)) and self._has_company(lease, seconds):
                entry.answered.wait(seconds)
        while not entry.is_sent:
            has_turn = self._turn.acquire(timeout=_TURN_SECONDS)
            try:
                if not entry.is_sent and (entries := self._take_waiting() if is_single else [entry]):
                    self._send(entries, may_claim=has_turn)
            finally:
                if has_turn:
                    self._turn.release()
        entry.answered.wait()
        if isinstance(entry.reply, Exception):
            raise entry.reply
        return entry.reply

    def more_like(self, lease: HeldLease, count: int) -> list[Claim]:
        """Ask for so many more stacks of a lease's batch at once. The caller has the turn, and the room for them."""
        room = _room_left(lease)
        if not room or not (offer := self._offer(room, lease.batch)):
            return []
        return self._work.exchange([], offer, [new_id() for _ in range(min(count, MOST_COMMITS))])[1]

    def _take_waiting(self) -> list[_Entry]:
        with self._lock:
            entries, self._waiting = self._waiting[:MOST_COMMITS], self._waiting[MOST_COMMITS:]
        return entries

    def _has_company(self, lease: HeldLease, seconds: float) -> bool:
        return len(self._waiting) < MOST_COMMITS and any(
            not other.committing and other.batch == lease.batch and abs(other.claimed - lease.claimed) < seconds
            for other in list(self._leases.values())
        )

    def _send(self, entries: list[_Entry], *, may_claim: bool) -> None:
        for entry in entries:
            entry.is_sent = True
        try:
            batch, room = entries[0].lease.batch, _room_left(entries[0].lease)
            offer = self._offer(room, batch) if room and may_claim else None
            leases = [each.lease for each in entries if offer]
            alike = [each for each in leases if each.batch == batch and _room_left(each) == room]
            replies, claims = self._work.exchange([each.commit for each in entries], offer, [new_id() for _ in alike])
            self.successors.update((lease.token, claim) for lease, claim in zip(alike, claims, strict=False))
        except Exception as error:
            replies = [error] * len(entries)
        for entry, reply in zip(entries, replies, strict=True):
            entry.reply = reply
            entry.answered.set()
