"""A lease on points: sending its Celery message, and having a runner run them."""

import math
import signal
import threading
import time
from contextlib import nullcontext
from dataclasses import replace

from sweepery.tasks.base import linux
from sweepery.tasks.base.blobs import LostValueError
from sweepery.tasks.base.units import plural
from sweepery.tasks.batches.runs import earlier_folders
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.layout import Layout, Segment
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.leases import Claim
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.programs.mpi import marks
from sweepery.tasks.recipes.spec import Spec
from sweepery.tasks.stand_ins import describe_params
from sweepery.workers.base import scratch
from sweepery.workers.base.job import Job
from sweepery.workers.base.journal import ENDED, LIMIT, STOPPING
from sweepery.workers.base.resources import Booking
from sweepery.workers.foreman import celery_tasks
from sweepery.workers.foreman.handover import Handover, cut_runs
from sweepery.workers.foreman.held import HeldLease, LeaseEndedError
from sweepery.workers.foreman.line import Reply
from sweepery.workers.foreman.runners import Runner
from sweepery.workers.foreman.shift import Shift
from sweepery.workers.foreman.specs import spec_for
from sweepery.workers.foreman.supervision import Supervisor

BUDGET_SECONDS = 1.0  # a stack that was sized from measurements hands back what it has not started by then
RESEND_SECONDS = (2, 3, 5)


def _covers(layout: Layout, runs: list[int]) -> bool:
    return all(layout.holds(start, start + count) for start, count in zip(runs[::2], runs[1::2], strict=True))


class Stack(HeldLease):
    def __init__(self, shift: Shift, claim: Claim, booking: Booking) -> None:
        super().__init__(shift, claim, booking)
        self._size = claim.lease.size
        self._store: Store = shift.cached(self.batch, lambda: Store(shift.ledger, self.batch, shift.scratch))
        self._spec: Spec
        self._layout: Layout
        self._handover: Handover | None = None
        self._called = False
        self._finished = threading.Event()

    def answer(self, shard: int | None) -> Reply:
        if self._called or not self._handover:
            return {"value": "a repeated message; nothing was run"}
        self._called = True
        self.nudge()
        self._finished.wait()
        is_lost = self.shift.stop_reason and not (self._handover.done or self._handover.error)
        if is_lost or (self.is_void and not self.settled):
            return {"revoked": True}
        if self._handover.error and self._handover.committed == 1:
            return {"error": self._handover.error}
        return {"value": f"{self._handover.done:,} of {plural(self._size, 'point')} done"}

    def work(self) -> None:
        try:
            handover, job = self.insist(self._prepare)
            self._handover = handover
            if self._await_message(handover):
                # Ranks on several nodes need a folder that they all see.
                is_local = self._spec.options.scratch and not self.booking.shared
                with scratch.lease_folder(self.token) if is_local else nullcontext() as handover.scratch:
                    self._run(handover, replace(job, scratch=handover.scratch) if is_local else job)
        finally:
            if self.booking.placement and not (self._handover and self._handover.done):
                marks.kill(self.token, self.shift.host)  # ranks that a daemon started are beyond the warden's reach
            self._finished.set()
            # A commit whose reply was lost may have been accepted, so files go only when the whole batch has.
            if (
                self.is_void
                and self._store.folder.exists()
                and not self.insist(lambda: self.shift.ledger.header(self.batch))
            ):
                self._store.remove()

    def stop(self) -> None:
        super().stop()
        for runner in list(self.active):
            runner.journal.head[STOPPING], runner.journal.head[LIMIT] = 1, 0
            if self._spec.kind == "command":
                runner.signal(signal.SIGTERM)
            elif self.booking.placement:
                marks.stop(self.token, self.shift.host)

    def _prepare(self) -> tuple[Handover, Job]:
        shift, ledger, version = self.shift, self.shift.ledger, (self.batch, self.claim.layout)
        self._spec, data, self._size = spec_for(shift, self.claim)
        handover = Handover(self, self._spec, self._store)
        backfill = (
            shift.cached(("backfill", version), lambda: ledger.batches.data(self.batch, "backfill") or b"") or None
        )
        first, last = handover.index(0), handover.index(self._size - 1)
        base, known = first - first % PAGE, shift.cache.get(version)
        runs = cut_runs(self.claim.lease.index_runs(), 0, self._size)
        if not known or not _covers(known[1], runs):
            segments = ledger.batches.segments(self.batch, first, last)
            decoded = [(start, Segment.decode(each)) for start, each in segments]
            known = segments, Layout(decoded, backfill, self._store)
            if not _covers(known[1], runs):  # since the claim they were deleted, or lost with the end of Redis's log
                raise LeaseEndedError
            shift.cache[version] = known
        self._layout = known[1]
        tries = {base + offset: each for offset, each in self.claim.tries.items()}
        return handover, Job(
            spec=data,
            batch=self.batch,
            batch_folder=str(self._store.folder),
            checkpoints=str(self._store.checkpoints),
            token=self.token,
            host=shift.host,
            segments=known[0],
            backfill=backfill,
            runs=runs,
            tries=tries,
            earlier_folders=earlier_folders(ledger, self.batch, tries) if self._spec.program else None,
            candidates=handover.verifier.candidates() if handover.verifier else None,
            memory=self.booking.memory_of_each,
            placement=self.booking.placement,
            has_packs=handover.stower.has_packs
            and not handover.verifier,  # which reads values before they are accepted
            time_limit=self.claim.time_limit,
            deadline=shift.settings.deadline,
            budget_seconds=math.inf if self._spec.options.stack else BUDGET_SECONDS,
        )

    def _await_message(self, handover: Handover) -> bool:
        """Send the stack's Celery message, and wait until its task calls. It is sent again, since it may vanish."""
        shift, ends = self.shift, list(dict.fromkeys((handover.index(0), handover.index(self._size - 1))))
        span = f"point {ends[0]}" if self._size == 1 else f"{self._size} points, {ends[0]} to {ends[1]}"
        try:
            params = " ... ".join(describe_params(self._layout.previews(index)) for index in ends)
        except SweeperyError:  # the runner will meet the same, and fail the point with it
            params = ""
        for patience in RESEND_SECONDS:
            if self._called or self.is_void or shift.stop_reason:
                break
            self.send(lambda: celery_tasks.send_stack(shift, self.token, self._spec.task, span, params))
            self.await_nudge(patience)
        else:
            self.unheard = not self._called
        return self._called and not self.is_void and not shift.stop_reason

    def _run(self, handover: Handover, job: Job) -> None:
        shift, spec = self.shift, self._spec
        runner = shift.runners.take(
            (spec.loading, spec.folder), self.booking, shift.resources.environment(self.booking)
        )
        supervisor = Supervisor(self, runner, job.time_limit)
        try:
            runner.output.begin(self._size)
            self.active.add(runner)
            linux.reset_peak(runner.pid)
            if shift.stop_reason or self.is_void:
                return
            supervisor.take_reports = lambda query: handover.curves.answer(
                runner.journal.reports, handover.leased, query
            )
            runner.send("stack", vars(job))
            blame = supervisor.attend(self._fetch, lambda: self._report(handover, runner, supervisor.peak))
            if blame:
                self.active.clear()
                shift.runners.discard(runner)
            handover.commit(runner, supervisor.peak, blame=blame)
        finally:
            if self.active:
                self.active.clear()
                if self.settled and not (supervisor.spent or shift.stop_reason or self.is_void):
                    runner.warmth.is_prepared = self._spec.prepares
                    shift.runners.keep(runner, self.batch)
                else:
                    shift.runners.discard(runner, gently=self.settled)

    def _fetch(self, blob: str) -> tuple[str, bool] | None:
        """Returns why it cannot, and whether that is because the blob is missing."""
        try:
            self.insist(lambda: self._store.path(blob))
        except (SweeperyError, OSError) as error:
            return str(error), isinstance(error, LostValueError)
        return None

    def _report(self, handover: Handover, runner: Runner, peak: int) -> None:
        """Commit what has ended so far. A stack that has outrun its estimate keeps only the point that is running."""
        head, options = runner.journal.head, self._spec.options
        if not options.stack:
            head[LIMIT] = 0
        time.sleep(0)  # a system call, so that the runner has seen the limit before we look at where it is
        shrinks = not head[LIMIT] and handover.leased > handover.committed + 1
        if head[ENDED] < handover.leased and (shrinks or head[ENDED] > handover.committed):
            handover.commit(runner, peak, keep=self._size if head[LIMIT] else 1)
        handover.curves.send(runner.journal.reports, handover.leased)
        if options.diary != "never":
            handover.show_log(runner)
