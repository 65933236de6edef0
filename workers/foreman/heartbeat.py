"""A worker's heartbeats: they tell the ledger that it lives and what it holds, and notice when the server is away."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from sweepery.tasks.errors import ServerError
from sweepery.tasks.ledger import FORMAT
from sweepery.tasks.ledger.fleet import Worker
from sweepery.tasks.ledger.leases import Lease
from sweepery.tasks.ledger.ledger import LEASE_SECONDS
from sweepery.workers.base import processes
from sweepery.workers.base.resources import machine_class
from sweepery.workers.foreman.held import HeldLease
from sweepery.workers.foreman.shift import Shift, log

BEAT_SECONDS = LEASE_SECONDS / 5
RETRY_SECONDS = min(1, BEAT_SECONDS)  # while the server is away
_MANY_WORKERS = 8  # among so many, an idle one beats at half the pace: the others recover lost work soon enough
# Patience grows with the work at stake: a worker whose point has run for a day may be silent for half an hour.
PATIENCE_SHARE, MOST_PATIENCE_SECONDS = 0.02, 1800


def describe_worker(shift: Shift, name: str, queues: list[str]) -> Worker:
    """Its description as it starts."""
    settings = shift.settings
    return Worker(
        id=settings.id,
        name=name,
        host=shift.host,
        process=processes.identity(os.getpid()),
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        machine=machine_class(),
        speed=settings.speed,
        slots=shift.resources.slots,
        total=shift.resources.total(),
        queues=None if settings.only else queues,
        only=settings.only,
        pilot=settings.pilot,
        crew=settings.crew,
        apart=shift.scratch is not None,
        deadline=settings.deadline,
        inbox=shift.ledger.broker.place(shift.inbox),
        started=time.time(),
    )


def _generations(leases: list[Lease]) -> dict[str, int] | None:
    found = {lease.batch: lease.generation for lease in leases}
    return found if all(each.kind == "stack" and each.generation == found[each.batch] for each in leases) else None


class Heartbeat:
    """`stop` ends the worker, given a reason and the seconds of grace, or None for those of its settings."""

    def __init__(self, shift: Shift, worker: Worker, stop: Callable[[str, float | None], None]) -> None:
        self._shift, self._fleet, self.worker, self._stop = shift, shift.ledger.fleet, worker, stop
        self.due_at = 0.0  # time.monotonic()
        self.epoch: int | None = None  # the ledger's, as last heard
        self.is_away = False  # the server did not answer the last request
        self.trouble: str | None = None
        self._heard = time.monotonic()
        self._lapses_at = 0.0  # when the ledger may give its leases to others
        self._expiring: threading.Thread | None = None

    def send(self, leases: list[HeldLease], busy_slots: int) -> bool:
        """Renew the leases, and void those that no longer count. Returns whether a waking may have been missed."""
        shift, now = self._shift, time.monotonic()
        self.due_at = now + BEAT_SECONDS
        if self.epoch is None:
            self._bury_neighbours()
        stake = max((now - lease.claimed for lease in leases), default=0)
        busy_seconds = shift.busy_seconds + sum(lease.core_seconds(now) for lease in leases)
        patience = LEASE_SECONDS + min(PATIENCE_SHARE * stake, MOST_PATIENCE_SECONDS)
        reply = self._fleet.heartbeat(
            replace(
                self.worker,
                total=shift.resources.total(),
                busy=busy_slots,
                busy_seconds=busy_seconds,
                points=shift.points,
                trouble=self.trouble,
            ),
            held=[lease.token for lease in leases],
            generations=_generations([lease.claim.lease for lease in leases]),
            resumable=list({lease.batch for lease in leases if lease.resumable}),
            patience=patience,
            lease_seconds=LEASE_SECONDS,
        )
        self._lapses_at = now + patience
        if reply.format > FORMAT:
            self._stop(f"the ledger has been upgraded to format {reply.format}, which this Sweepery does not know", 0)
        if self.is_away:
            log.warning("The server is back.")
        missed = self.is_away or reply.epoch != self.epoch
        self.is_away, self._heard, self.epoch = False, time.monotonic(), reply.epoch
        for lease in leases:
            if lease.token in reply.void and not lease.committing:
                lease.void()
        if reply.workers >= _MANY_WORKERS and not (busy_slots or shift.settings.crew) and self.due_at:
            self.due_at += BEAT_SECONDS
        if reply.more:
            self.due_at = 0
        if reply.expired and not (self._expiring and self._expiring.is_alive()):
            self._expiring = threading.Thread(target=self._delete_expired, daemon=True)
            self._expiring.start()
        if reply.aside and shift.settings.pilot:
            self._stop(f"set aside: {reply.aside}", None)
        return missed

    def note_lease(self) -> None:
        """Go back to the full pace."""
        self.due_at = min(self.due_at, self._heard + BEAT_SECONDS)

    def keep_limits(self, held: Mapping[str, HeldLease]) -> None:
        """Kill the points that count for a max_running once others may have their places. It never returns.

        It has a thread of its own, since a request to a server that is cut off takes long to fail.
        """
        while True:
            time.sleep(max(RETRY_SECONDS, self._lapses_at - time.monotonic()))
            for lease in list(held.values()) if time.monotonic() >= self._lapses_at else ():
                if lease.claim.max_running and lease.claim.lease.kind == "stack" and not lease.committing:
                    lease.void()

    def note_no_answer(self, error: ServerError, leases: list[HeldLease]) -> None:
        """Try again soon, and end the worker if the server has been away for too long."""
        now, patience = time.monotonic(), self._shift.settings.server_seconds
        if not self.is_away:
            log.warning("%s Running points go on; the worker waits for the server.", error)
        self.is_away, self.due_at = True, now + RETRY_SECONDS
        # Work in hand is worth waiting for as long again as it has taken.
        stake = max((self._heard - lease.claimed for lease in leases), default=0)
        if patience is not None and now - self._heard > max(patience, min(stake, 12 * patience)):
            self._stop("the server is gone", None)

    def _bury_neighbours(self) -> None:
        """Remove the workers of this machine whose foremen have died, so that their leases need not run out."""
        for other in self._fleet.neighbours(processes.pid_space()):
            if other.process and processes.identity(int(other.process.split("/")[1])) != other.process:
                self._fleet.leave(other.id)

    def _delete_expired(self) -> None:
        from sweepery.tasks.batches.changes import expire

        with contextlib.suppress(ServerError):
            expire(self._shift.ledger)
