"""Attending a runner while it runs a stack: enforcing its limits, and naming the cause when it dies."""

import math
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from sweepery.tasks.base import linux
from sweepery.tasks.base.units import format_seconds
from sweepery.workers.base import processes
from sweepery.workers.base.journal import ENDED, PROGRAM_PEAK, RESUMABLE
from sweepery.workers.base.notes import Failure, over_memory
from sweepery.workers.base.reports import TrialQuery
from sweepery.workers.foreman.held import HeldLease, LeaseEndedError
from sweepery.workers.foreman.runners import Runner, RunnerDiedError

REPORT_SECONDS = 1.0  # how often outcomes so far, and the live log, go to the ledger
_GLANCE_SECONDS = 0.2
_LOADING_SECONDS = 600  # beyond a time limit, for imports from a slow file system
_FROM_OUTSIDE = (signal.SIGKILL, *processes.STOP_SIGNALS)


@dataclass(frozen=True)
class Blame:
    """The end of a point that the runner could not record itself."""

    position: int
    failure: Failure
    seconds: float


class Supervisor:
    def __init__(self, lease: HeldLease, runner: Runner, time_limit: float | None) -> None:
        self._lease, self._shift, self._runner = lease, lease.shift, runner
        self._time_limit = time_limit or math.inf
        self._head, self._clock = runner.journal.head, runner.journal.clock
        self.take_reports: Callable[[TrialQuery | None], object] = lambda query: None
        self.peak = 0  # bytes
        self.spent = False  # the runner must not be used again

    def attend(self, fetch: Callable[[str], tuple[str, bool] | None], report: Callable[[], None]) -> Blame | None:
        """Until the stack ends. `fetch` brings a blob that the runner asks for, or says why it cannot."""
        runner, reported, running = self._runner, time.monotonic(), 0.0
        glanced = reported
        while True:
            try:
                message = runner.receive(min(_GLANCE_SECONDS, self._time_limit - running))
            except RunnerDiedError as death:
                if self._lease.is_void:
                    raise LeaseEndedError from None
                return self._blame(self._head[ENDED], self._death(death))
            if message and message[0] == "finished":
                self._note_peak()
                self.spent = message[1]["retire"] or self._has_grown()
                return None
            if message:
                runner.send((self.take_reports if message[0] == "reports" else fetch)(message[1]))
                if time.monotonic() - glanced < _GLANCE_SECONDS:
                    continue
            position, now = self._head[ENDED], time.monotonic()
            glanced, running = now, now - (self._clock[0] or now)
            if failure := self._breach(running, now):
                return self._blame(position, failure)
            self._lease.resumable = bool(self._head[RESUMABLE])
            if now - reported >= REPORT_SECONDS and self._clock[0]:
                report()
                reported = time.monotonic()

    def _note_peak(self) -> None:
        self.peak = max(self.peak, linux.peak_bytes(self._runner.pid), self._head[PROGRAM_PEAK])

    def _blame(self, position: int, failure: Failure) -> Blame:
        self._note_peak()
        self.spent = True
        return Blame(position, failure, time.monotonic() - (self._clock[0] or self._lease.claimed))

    def _has_grown(self) -> bool:
        """What earlier points leaked must not be held against a later one."""
        runner, limit = self._runner, self._lease.booking.memory
        if not limit:
            return False
        resident = linux.resident_bytes(runner.pid)
        runner.first_resident = runner.first_resident or resident
        return resident > (runner.first_resident + limit) / 2

    def _breach(self, running: float, now: float) -> Failure | None:
        limit = self._lease.booking.memory
        if now >= self._shift.kill_at:
            return {"ending": "lost"}
        if running > self._time_limit:
            error = f"Timeout: it ran past its time_limit of {format_seconds(self._time_limit)}"
            return {"ending": "timeout", "error": error}
        if not self._clock[0] and now - self._lease.claimed > self._time_limit + _LOADING_SECONDS:
            error = f"Timeout: its code was still loading after {format_seconds(now - self._lease.claimed)}"
            return {"ending": "timeout", "error": error, "unfit": True}
        used = self._runner.memory(exact_above=min(limit or math.inf, 1.2 * self.peak))
        self.peak = max(self.peak, used)
        return self._over_memory(used) if limit else None

    def _over_memory(self, used_here: int) -> Failure | None:
        """The ranks of an MPI job are measured together on each node, on others by those nodes' workers."""
        booking, token = self._lease.booking, self._lease.token
        used = used_here // (booking.ranks or 1)
        nodes = [rank["node"] for rank in booking.placement["ranks"]] if booking.placement else []
        for mate in self._shift.resources.mates:
            if count := nodes.count(mate.node.name):
                used = max(used, mate.guests.get(token, 0) // count)
        return over_memory(used, booking.memory_of_each) if used > booking.memory_of_each else None

    def _death(self, death: RunnerDiedError) -> Failure:
        if self._shift.stop_reason:
            return {"ending": "lost"}
        if death.signal == signal.SIGKILL and linux.out_of_memory_kills() > self._runner.out_of_memory_kills:
            error = "Out of memory: the system killed it. Say what a point needs with memory=."
            return {"ending": "memory", "error": error}
        loading = not self._clock[0]
        error = f"Crash: {death}" + (" while loading the code" if loading else "")
        return {"ending": "crash", "error": error, "killed": death.signal in _FROM_OUTSIDE, "unfit": loading}
