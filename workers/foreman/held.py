"""A lease as its worker holds it."""

import contextlib
import queue
import time
from collections.abc import Callable
from typing import TypeVar

from sweepery.tasks.errors import ServerError
from sweepery.tasks.ledger.leases import Claim
from sweepery.tasks.ledger.work import VoidLeaseError
from sweepery.workers.base.resources import Booking
from sweepery.workers.foreman.line import Reply
from sweepery.workers.foreman.runners import Runner
from sweepery.workers.foreman.shift import Shift, log

T = TypeVar("T")

_LAST_WORD_SECONDS = 3


class LeaseEndedError(Exception):
    """The lease is void, or the worker must end. Nothing more can be done for it."""


class HeldLease:
    """`work` runs in a thread of its own. The other methods are called from other threads."""

    slots = 1

    def __init__(self, shift: Shift, claim: Claim, booking: Booking) -> None:
        self.shift = shift
        self.claim = claim
        self.booking = booking
        self.token = claim.lease.token
        self.batch = claim.lease.batch
        self.claimed = time.monotonic()
        self.is_void = False
        self.committing = False  # a heartbeat may overtake the last commit's reply, and find the lease gone
        self.settled = False  # the ledger has ended it
        self.resumable = False
        self.unheard = False  # its Celery message never came back
        self.active: set[Runner] = set()
        # Not an Event: a signal handler nudges too, and would deadlock if it had interrupted another nudge.
        self._nudges: queue.SimpleQueue[None] = queue.SimpleQueue()

    def work(self) -> None:
        raise NotImplementedError

    def answer(self, shard: int | None) -> Reply:
        """Do what a Celery task of this lease asks for, and give it its result."""
        raise NotImplementedError

    def void(self) -> None:
        """Kill what runs for it, since the ledger would accept nothing."""
        self.is_void = True
        self.nudge()
        for runner in list(self.active):
            runner.interrupt()

    def stop(self) -> None:
        """Start nothing more, since the worker is about to end. A signal handler calls this: it must not wait."""
        self.nudge()

    def nudge(self) -> None:
        """Have `work` look at its state again."""
        self._nudges.put(None)

    def await_nudge(self, seconds: float) -> None:
        with contextlib.suppress(queue.Empty):
            self._nudges.get(timeout=seconds)

    def core_seconds(self, now: float) -> float:
        return (now - self.claimed) * self.booking.all_cores

    def require_home(self) -> None:
        """Give the lease up if the project has moved. Call it before anything is recorded."""
        if self.shift.anchor.has_moved():
            raise LeaseEndedError

    def insist(self, request: Callable[[], T]) -> T:
        """Repeat a request to Redis until it is answered, for as long as the lease may still count."""
        while True:
            try:
                return request()
            except VoidLeaseError:
                self.void()
                raise LeaseEndedError from None
            except ServerError as error:
                if self.is_void or time.monotonic() > self.shift.kill_at + _LAST_WORD_SECONDS:
                    raise LeaseEndedError from error
                log.debug("%s", error)
                time.sleep(0.5)

    def send(self, publish: Callable[[], object]) -> None:
        """Send Celery messages. If that fails they count as lost, which the caller must allow for anyway."""
        try:
            publish()
        except Exception as error:
            log.debug("A message was not sent: %r", error)
