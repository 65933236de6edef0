"""The foreman: the process beside a Celery worker that claims work, holds the leases and keeps the runners.

It runs no user code and is never forked from, so nothing that a point does can make it miss a heartbeat.
"""

import contextlib
import json
import math
import select
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from sweepery.tasks.errors import ServerError
from sweepery.tasks.ledger.leases import Claim, Offer
from sweepery.tasks.ledger.ledger import LEASE_SECONDS, new_id
from sweepery.tasks.ledger.shapes import Room
from sweepery.workers.base import lifeline, processes
from sweepery.workers.base.resources import MOST_SLOTS
from sweepery.workers.base.settings import SHUT_DOWN
from sweepery.workers.foreman.anchor import MOVED
from sweepery.workers.foreman.awaited import is_awaited, is_outgrown
from sweepery.workers.foreman.collation import Collation, prepare_runner
from sweepery.workers.foreman.crew import Crew
from sweepery.workers.foreman.exchange import Exchange
from sweepery.workers.foreman.heartbeat import BEAT_SECONDS, RETRY_SECONDS, Heartbeat, describe_worker
from sweepery.workers.foreman.held import HeldLease, LeaseEndedError
from sweepery.workers.foreman.line import News, Reply, Terms, answer_calls
from sweepery.workers.foreman.proposal import Proposal
from sweepery.workers.foreman.shift import Shift, log
from sweepery.workers.foreman.stack import Stack

END_NOW = signal.SIGQUIT
_STUCK = "its Celery worker does not take up the messages that are sent to it"


class Foreman:
    def __init__(self, shift: Shift, name: str, queues: list[str], listener: socket.socket) -> None:
        self._shift, self._settings, self._ledger = shift, shift.settings, shift.ledger
        self._listener = listener
        self._description = describe_worker(shift, name, queues)
        self._heartbeat = Heartbeat(shift, self._description, self._stop)
        self._crew = Crew(shift, self._stop) if shift.settings.nodes > 1 else None
        self._leases: dict[str, HeldLease] = {}
        self._turn = threading.RLock()  # a heartbeat that overlapped a claim would hand its lease back
        self._exchange = Exchange(shift.ledger.work, self._turn, self._leases, self._offer_in_turn)
        shift.commit = self._exchange.commit
        self._threads = ThreadPoolExecutor(2 * max(shift.resources.slots, MOST_SLOTS))  # started as needed
        self._plain: set[socket.socket] = set()  # pool processes that are running a plain Celery task
        self._woken, self._wake_end = socket.socketpair()
        self._wake_end.setblocking(False)
        self._ready = False  # the Celery worker takes messages
        self.orphaned = False  # whoever started the worker has gone
        self._claim_at = 0.0  # when to claim next; this and other times are of time.monotonic()
        self._rest_until = 0.0  # after trouble it claims nothing for a while
        self._stays_until = 0.0  # though idle, since a later stage needs it
        self._warm: str | None = None  # the batch of the last stack that it claimed
        self._expects_trials = False  # so it is not idle
        self._of_use = time.monotonic()  # when a slot was last taken, or trials that it could run were to come
        self.worked = time.monotonic()

    @property
    def left_by_itself(self) -> bool:
        return not (self._shift.stop_reason or "").startswith("signal")

    def run(self) -> None:
        for number in processes.STOP_SIGNALS:
            signal.signal(number, lambda number, _: self._stop(f"signal {signal.Signals(number).name}"))
        signal.signal(END_NOW, lambda *_: self._end_now("signal to end at once"))
        signal.set_wakeup_fd(self._wake_end.fileno(), warn_on_full_buffer=False)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        calls = self._listener, self._hear, self._run_lease, self._steer
        threading.Thread(target=answer_calls, args=calls, daemon=True).start()
        threading.Thread(target=self._follow_wakings, daemon=True).start()
        threading.Thread(target=self._heartbeat.keep_limits, args=(self._leases,), daemon=True).start()
        if self._settings.only:
            with contextlib.suppress(OSError):
                prepare_runner(self._shift)
        waiting = select.poll()
        waiting.register(self._woken, select.POLLIN)
        if self._settings.lifeline:
            waiting.register(lifeline.LIFELINE, select.POLLIN)
        try:
            while not self._shift.stop_reason or self._leases or self._awaits_crew():
                ready = dict(waiting.poll(1000 * max(0, self._step() - time.monotonic())))
                if self._woken.fileno() in ready:
                    self._woken.recv(4096)
                if lifeline.LIFELINE in ready:
                    waiting.unregister(lifeline.LIFELINE)
                    self.orphaned = True
                    self._end_now("whoever started it has gone")
        finally:
            self._finish()

    def _awaits_crew(self) -> bool:
        """Whether a worker that is ending has yet to see other workers' ranks off its node."""
        return bool(self._crew and self._crew.has_guests and time.monotonic() < self._shift.kill_at)

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._wake_end.send(b"\0")

    def _stop(self, reason: str, grace_seconds: float | None = None) -> None:
        shift = self._shift
        grace = self._settings.grace_seconds if grace_seconds is None else grace_seconds
        shift.kill_at = min(shift.kill_at, time.monotonic() + (math.inf if grace is None else grace))
        if not shift.stop_reason:
            shift.stop_reason = reason
            if self._crew:
                self._crew.is_due = True
            for lease in list(self._leases.values()):
                lease.stop()
        self._wake()

    def _end_now(self, reason: str) -> None:
        lifeline.end_within_bound()
        self._stop(reason, grace_seconds=0)

    def _step(self) -> float:
        """Do what is due, and return when to look again."""
        settings, now = self._settings, time.monotonic()
        if self._leases or self._plain or self._expects_trials or not self._ready or self._heartbeat.is_away:
            self.worked = now
        ends = {
            "walltime": now + (settings.deadline or math.inf) - time.time(),
            "idle": self.worked + (math.inf if settings.idle_seconds is None else settings.idle_seconds),
        }
        if now >= self._heartbeat.due_at and self._shift.anchor.has_moved():
            self._stop(MOVED, grace_seconds=0)
        try:
            with self._turn:
                if now >= self._heartbeat.due_at:
                    self._beat()
                if self._crew and (self._crew.is_due or now >= ends["idle"]):
                    self._crew.exchange()
                self._fill_slots()
            if now >= ends["idle"] and self._stays():
                self._stays_until = now + max(BEAT_SECONDS, settings.idle_seconds or 0)
            if self._waits_in_vain():
                self._stop("idle")
        except ServerError as error:
            self._heartbeat.note_no_answer(error, list(self._leases.values()))
            self._claim_at = time.monotonic() + RETRY_SECONDS
        if self._crew:
            ends["idle"] += max(0, self._crew.worked - self.worked)
        ends["idle"] = max(ends["idle"], self._stays_until)
        if self._description.draining and not self._in_use() and not (self._crew and self._crew.is_at_work):
            self._stop(SHUT_DOWN)
        for reason, at in ends.items():
            if now >= at and not (reason == "idle" and (self._leases or self._heartbeat.is_away)):
                self._stop(reason)
        if self._shift.stop_reason:
            if self._crew and (self._heartbeat.is_away or not self._crew.is_due):
                self._crew.stop_guests()
            return self._heartbeat.due_at if self._leases or self._awaits_crew() else now
        return min(
            self._heartbeat.due_at,
            *ends.values(),
            max(self._claim_at, self._rest_until) if self._can_claim() else math.inf,
        )

    def _stays(self) -> bool:
        is_due = time.monotonic() >= self._stays_until and not (self._settings.replaceable or self._shift.stop_reason)
        return is_due and is_awaited(self._ledger, self._settings.id)

    def _waits_in_vain(self) -> bool:
        """Whether only searches keep it from being idle, and they need a larger worker, whose place it may hold."""
        now, idle = time.monotonic(), self._settings.idle_seconds
        if idle is None or not (self._leases or self._expects_trials) or self._in_use() or self._shift.stop_reason:
            self._of_use = now
        if now < self._of_use + max(BEAT_SECONDS, idle or 0):
            return False
        self._of_use = now
        is_needed = self._crew and self._crew.is_at_work
        return not is_needed and is_outgrown(self._ledger, self._settings.id) and not self._stays()

    def _fill_slots(self) -> None:
        resources, may_ask_for_more = self._shift.resources, True
        while self._is_claim_due():
            if not (lease := self._claim()):
                continue
            claims: list[Claim] = []
            try:
                if may_ask_for_more and isinstance(lease, Stack):
                    free = resources.slots - self._in_use() - len(self._exchange.successors)
                    count = min(free, resources.free().places(lease.claim.shape))
                    claims = self._exchange.more_like(lease, count) if count > 1 else []
                    may_ask_for_more = bool(claims)
            finally:
                # It begins with the others. If it ran ahead, its slot would need an exchange of its own ever after.
                lease.claimed = time.monotonic()
                self._threads.submit(self._work, lease)
            for each in filter(None, map(self._begin, claims)):
                self._threads.submit(self._work, each)

    def _beat(self) -> None:
        self._shift.runners.tidy()  # first, so that it is done also while the server is away
        self._exchange.successors.clear()  # they are not held yet, so it hands them back
        if self._heartbeat.send(list(self._leases.values()), self._in_use()):
            self._claim_at = 0
        if self._crew:
            self._crew.exchange(measure=True)

    def _in_use(self) -> int:
        return sum(lease.slots for lease in list(self._leases.values())) + len(self._plain)

    def _takes_work(self) -> bool:
        return self._ready and not (self._shift.stop_reason or self._description.draining)

    def _can_claim(self) -> bool:
        taken = self._in_use() + len(self._exchange.successors)
        return self._takes_work() and taken < self._shift.resources.slots

    def _goes_on(self) -> bool:
        """Whether a slot that comes free may be filled again at once."""
        shift = self._shift
        is_crowded = self._in_use() > shift.resources.slots
        return self._takes_work() and not (self._crew or is_crowded or time.monotonic() < self._rest_until)

    def _offer_in_turn(self, free: Room, batch: str) -> Offer | None:
        """None once a claim has chosen another batch, so that all slots follow it as they come free."""
        return self._offer(free, batch) if self._goes_on() and batch == self._warm else None

    def _offer(self, free: Room, warm: str | None) -> Offer:
        shift, deadline, held = self._shift, self._settings.deadline, list(self._leases.values())
        return Offer(
            worker=self._description,
            token=new_id(),
            free=free,
            busy=list({lease.batch for lease in held if lease.slots}),
            warm=warm,
            kept=self._shift.runners.kept(),
            seconds_left=deadline and deadline - time.time(),
            fresh=not shift.points,
            apart=shift.scratch is not None,
            beat_seconds=BEAT_SECONDS,
            may_propose=sum(not lease.slots for lease in held) < shift.resources.slots,
        )

    def _is_claim_due(self) -> bool:
        return self._can_claim() and time.monotonic() >= max(self._claim_at, self._rest_until)

    def _claim(self) -> HeldLease | None:
        shift = self._shift
        self._claim_at = math.inf  # before asking, so that a waking that comes meanwhile is not lost
        if self._crew:
            self._crew.exchange()
            self._description = replace(self._description, total=shift.resources.total())
        if shift.stop_reason:
            return None
        reply = self._ledger.work.claim(self._offer(shift.resources.free(), self._warm))
        self._expects_trials = not isinstance(reply, Claim) and reply.expected
        if isinstance(reply, Claim):
            self._claim_at = 0
            if reply.lease.kind == "stack":
                self._warm = reply.lease.batch
            return self._begin(reply)
        if reply.unknown:
            self._claim_at = 0
            self._beat()
        else:
            self._heartbeat.epoch = reply.epoch
            if reply.look_again is not None:
                self._claim_at = min(self._claim_at, time.monotonic() + reply.look_again)
        return None

    def _begin(self, claim: Claim) -> HeldLease | None:
        shift, shape, token = self._shift, claim.shape, claim.lease.token
        lease: HeldLease
        if claim.lease.kind == "collation":
            lease = Collation(shift, claim, shift.resources.take(token, cores=1))
        elif claim.lease.kind == "proposal":
            lease = Proposal(shift, claim)
        else:
            needs = shape | {"memory": (claim.lease.conditions or {}).get("memory", shape["memory"])}
            if not (booking := (self._crew.book if self._crew else shift.resources.take_if_free)(token, needs)):
                self._ledger.work.release([token])
                return None
            lease = Stack(shift, claim, booking)
        self._leases[token] = lease
        self._heartbeat.note_lease()
        return lease

    def _work(self, lease: HeldLease | None) -> None:
        """Go straight on to the next lease while all is well: waking another thread costs more than a short point."""
        while lease:
            self._hold(lease)
            ended, lease = lease.token, None
            with self._turn:
                try:
                    if successor := self._exchange.successors.pop(ended, None):
                        lease = self._succeed(successor)
                    elif time.monotonic() < self._heartbeat.due_at and self._is_claim_due():
                        lease = self._claim()
                except ServerError:
                    self._heartbeat.due_at = self._claim_at = 0
                finally:
                    if not lease or self._can_claim():
                        self._wake()

    def _succeed(self, claim: Claim) -> HeldLease | None:
        if self._goes_on() and self._in_use() < self._shift.resources.slots:
            return self._begin(claim)
        self._heartbeat.due_at = 0  # which hands it back
        return None

    def _hold(self, lease: HeldLease) -> None:
        try:
            lease.work()
            self._heartbeat.trouble = None
        except LeaseEndedError:
            pass
        except Exception as error:
            log.exception("This worker could not run its points, and hands them back.")
            self._heartbeat.trouble = f"{type(error).__name__}: {error}"
            self._rest_until = time.monotonic() + LEASE_SECONDS / 2
        if lease.unheard and not self._plain:  # Celery's side is stuck, so leave the work to others for a while
            self._rest_until = time.monotonic() + LEASE_SECONDS / 2
            self._heartbeat.trouble = _STUCK
        self._shift.resources.give_back(lease.token)
        self.worked = time.monotonic()
        if lease.slots:
            self._of_use = self.worked
        self._shift.busy_seconds += lease.core_seconds(self.worked)
        del self._leases[lease.token]
        if self._crew:
            self._crew.is_due = True
        if not lease.settled:  # the next heartbeat hands it back
            self._heartbeat.due_at = 0
        self._claim_at = 0

    def _run_lease(self, token: str, shard: int | None) -> Reply:
        """Answer the Celery task of a lease."""
        if self._heartbeat.trouble == _STUCK:
            self._heartbeat.trouble = None
        if not (lease := self._leases.get(token)):
            self._rest_until = 0  # messages come through again
            return {"value": "a late message; nothing was run"}
        try:
            return lease.answer(shard)
        except LeaseEndedError:
            return {"value": "the worker is ending"}

    def _hear(self, peer: socket.socket, news: News) -> None:
        if news in ("ready", "deaf"):
            self._ready = news == "ready"
        if news == "busy":
            self._plain.add(peer)
        else:
            self._plain.discard(peer)
        self.worked, self._claim_at = time.monotonic(), 0
        self._wake()

    def _steer(self, terms: Terms) -> None:
        with self._turn:
            self._shift.resources.resize(terms["slots"])
            self._shift.runners.spare = terms["slots"] + 2
            self._description = self._heartbeat.worker = replace(
                self._description,
                slots=terms["slots"],
                total=self._shift.resources.total(),
                queues=None if self._settings.only else terms["queues"],
                draining=terms["draining"],
            )
            self._heartbeat.due_at = self._claim_at = 0
        self._wake()

    def _follow_wakings(self) -> None:
        while True:
            with contextlib.suppress(ServerError):
                for waking in self._ledger.fleet.wakings(self._settings.id):
                    if self._crew:
                        self._crew.is_due = True
                    if waking == "claim":
                        self._claim_at = 0
                    elif self._leases:
                        self._heartbeat.due_at = 0
                    self._wake()
            time.sleep(RETRY_SECONDS)

    def _finish(self) -> None:
        shift = self._shift
        if not self.orphaned:
            log.info("The worker is ending: %s.", shift.stop_reason)
        with self._turn, contextlib.suppress(ServerError):
            if not self._heartbeat.is_away:
                self._beat()
                self._ledger.fleet.leave(self._settings.id)
        if self._crew:
            self._crew.kill_guests()
        shift.runners.close()
        if self._settings.report:
            report = {"reason": shift.stop_reason, "busy_seconds": shift.busy_seconds, "points": shift.points}
            with contextlib.suppress(OSError):
                Path(self._settings.report).write_text(json.dumps(report))
