"""The foreman: the process beside a Celery worker that claims work, holds the leases and keeps the runners.

It runs no user code and is never forked from, so nothing that a point does can make it miss a heartbeat.
"""

import contextlib
import json
import math
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from redis import exceptions as redis_errors

from sweepery.tasks.celery import celery_internals
from sweepery.tasks.errors import ServerError
from sweepery.tasks.ledger import FORMAT
from sweepery.tasks.ledger.ledger import LEASE_SECONDS, new_id
from sweepery.workers.base import processes, wire
from sweepery.workers.base.resources import machine_class
from sweepery.workers.foreman.collation import Collation
from sweepery.workers.foreman.lease import Lease, LeaseEndedError, Shift, log
from sweepery.workers.foreman.stack import Stack

BEAT_SECONDS = LEASE_SECONDS / 5
# Patience grows with the work at stake: a worker whose point has run for a day may be silent for half an hour.
PATIENCE_SHARE, MOST_PATIENCE_SECONDS = 0.02, 1800
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
END_NOW = signal.SIGQUIT
_STUCK = "its Celery worker does not take up the messages that are sent to it"


class Foreman:
    def __init__(self, shift: Shift, name: str, queues: list[str], listener: socket.socket) -> None:
        self._shift, self._settings, self._ledger = shift, shift.settings, shift.ledger
        self._listener = listener
        self._description = {
            "id": self._settings.id,
            "name": name,
            "host": shift.host,
            "process": processes.identity(os.getpid()),
            "python": PYTHON,
            "machine": machine_class(),
            "speed": self._settings.speed,
            "slots": shift.resources.slots,
            "total": shift.resources.total(),
            "queues": None if self._settings.only else queues,
            "only": self._settings.only,
            "pilot": self._settings.pilot,
            "deadline": self._settings.deadline,
            "inbox": celery_internals.KEY_PREFIX + shift.inbox,
            "started": time.time(),
        }
        self._leases: dict[str, Lease] = {}
        self._turn = threading.RLock()  # a heartbeat that overlapped a claim would hand its lease back
        self._threads = ThreadPoolExecutor(2 * shift.resources.slots)
        self._plain: set[socket.socket] = set()  # pool processes that are running a plain Celery task
        self._woken, self._wake_end = socket.socketpair()
        self._wake_end.setblocking(False)
        self._ready = False
        self.orphaned = False  # whoever started the worker has gone
        self._beat_at = 0.0
        self._claim_at = 0.0
        self._rest_until = 0.0
        self._epoch: int | None = None
        self._warm: str | None = None
        self._busy_seconds = 0.0
        self.worked = self._heard = time.monotonic()
        self._away = False
        self._expiring: threading.Thread | None = None

    @property
    def left_by_itself(self) -> bool:
        return not (self._shift.stop_reason or "").startswith("signal")

    def run(self) -> None:
        for number in processes.STOP_SIGNALS:
            signal.signal(number, lambda number, _: self._stop(f"signal {signal.Signals(number).name}"))
        signal.signal(END_NOW, lambda *_: self._stop("signal to end at once", grace_seconds=0))
        signal.set_wakeup_fd(self._wake_end.fileno(), warn_on_full_buffer=False)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for listen in (self._accept, self._subscribe):
            threading.Thread(target=listen, daemon=True).start()
        waiting = select.poll()
        waiting.register(self._woken, select.POLLIN)
        if self._settings.lifeline:
            waiting.register(0, select.POLLIN)
        try:
            while not self._shift.stop_reason or self._leases:
                ready = dict(waiting.poll(1000 * max(0, self._step() - time.monotonic())))
                if self._woken.fileno() in ready:
                    self._woken.recv(4096)
                if 0 in ready:
                    waiting.unregister(0)
                    self.orphaned = True
                    self._stop("whoever started it has gone", grace_seconds=0)
        finally:
            self._finish()

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._wake_end.send(b"\0")

    def _stop(self, reason: str, grace_seconds: float | None = None) -> None:
        shift = self._shift
        grace = self._settings.grace_seconds if grace_seconds is None else grace_seconds
        shift.kill_at = min(shift.kill_at, time.monotonic() + (math.inf if grace is None else grace))
        if not shift.stop_reason:
            shift.stop_reason = reason
            for lease in list(self._leases.values()):
                lease.stop()
        self._wake()

    def _step(self) -> float:
        """Do what is due, and return when to look again."""
        settings, now = self._settings, time.monotonic()
        if self._leases or self._plain or not self._ready or self._away:
            self.worked = now
        ends = {
            "walltime": now + (settings.deadline or math.inf) - time.time(),
            "idle": self.worked + (math.inf if settings.idle_seconds is None else settings.idle_seconds),
        }
        try:
            with self._turn:
                if now >= self._beat_at:
                    self._beat()
                while self._is_claim_due():
                    if lease := self._claim():
                        self._threads.submit(self._work, lease)
        except ServerError as error:
            self._without_server(error)
        for reason, at in ends.items():
            if now >= at and not (reason == "idle" and (self._leases or self._away)):
                self._stop(reason)
        if self._shift.stop_reason:
            return self._beat_at
        return min(
            self._beat_at, *ends.values(), max(self._claim_at, self._rest_until) if self._can_claim() else math.inf
        )

    def _without_server(self, error: ServerError) -> None:
        now, patience = time.monotonic(), self._settings.server_seconds
        if not self._away:
            log.warning("%s Running points go on; the worker waits for the server.", error)
        self._away = True
        self._beat_at = self._claim_at = now + min(1, BEAT_SECONDS)
        # Work in hand is worth waiting for as long again as it has taken.
        stake = max((self._heard - lease.claimed for lease in list(self._leases.values())), default=0)
        if patience is not None and now - self._heard > max(patience, min(stake, 12 * patience)):
            self._stop("the server is gone")

    def _beat(self) -> None:
        now, leases = time.monotonic(), list(self._leases.values())
        self._beat_at = now + BEAT_SECONDS
        if self._epoch is None:
            self._bury_neighbours()
        stake = max((now - lease.claimed for lease in leases), default=0)
        busy = self._busy_seconds + sum((now - lease.claimed) * lease.booking.cores for lease in leases)
        reply = self._ledger.run(
            "heartbeat",
            worker=self._description | {"busy": self._in_use(), "busy_seconds": busy, "points": self._shift.points},
            held=[lease.token for lease in leases],
            resumable=list({lease.batch for lease in leases if lease.resumable}),
            patience=LEASE_SECONDS + min(PATIENCE_SHARE * stake, MOST_PATIENCE_SECONDS),
            lease_seconds=LEASE_SECONDS,
        )
        if reply.get("format", FORMAT) > FORMAT:
            self._stop(
                f"the ledger has been upgraded to format {reply['format']}, which this Sweepery does not know", 0
            )
        if self._away:
            log.warning("The server is back.")
        if self._away or reply["epoch"] != self._epoch:  # in case a waking was missed
            self._claim_at = 0
        self._away, self._heard, self._epoch = False, time.monotonic(), reply["epoch"]
        for lease in leases:
            if lease.token in reply["void"] and not lease.committing:
                lease.void()
        if reply.get("more"):
            self._beat_at = 0
        if reply.get("expired") and not (self._expiring and self._expiring.is_alive()):
            self._expiring = threading.Thread(target=self._expire, daemon=True)
            self._expiring.start()
        if reply.get("aside") and self._settings.pilot:
            self._stop(f"set aside: {reply['aside']}")
        self._shift.runners.tidy()

    def _bury_neighbours(self) -> None:
        """A worker that was killed on this machine need not be waited for."""
        for other in self._ledger.neighbours(processes.pid_space()):
            if processes.identity(int(other["process"].split("/")[1])) != other["process"]:
                self._ledger.run_steps("leave", worker=other["id"])

    def _expire(self) -> None:
        from sweepery.tasks.batches.changes import expire

        with contextlib.suppress(ServerError):
            expire(self._ledger)

    def _in_use(self) -> int:
        return sum(lease.slots for lease in list(self._leases.values())) + len(self._plain)

    def _can_claim(self) -> bool:
        return self._ready and not self._shift.stop_reason and self._in_use() < self._shift.resources.slots

    def _is_claim_due(self) -> bool:
        return self._can_claim() and time.monotonic() >= max(self._claim_at, self._rest_until)

    def _claim(self) -> Lease | None:
        shift, token, deadline = self._shift, new_id(), self._settings.deadline
        self._claim_at = math.inf  # before asking, so that a waking that comes meanwhile is not lost
        reply = self._ledger.run(
            "claim",
            **{
                name: self._description[name]
                for name in ("host", "machine", "speed", "python", "queues", "only", "total")
            },
            worker=self._settings.id,
            token=token,
            free=shift.resources.free(),
            busy=list({lease.batch for lease in list(self._leases.values())}),
            warm=self._warm,
            seconds_left=deadline and deadline - time.time(),
            fresh=not shift.points,
            apart=shift.scratch is not None,
            beat_seconds=BEAT_SECONDS,
        )
        if reply.get("unknown"):
            self._claim_at = 0
            self._beat()
        elif "lease" not in reply:
            self._epoch = reply["epoch"]
            self._claim_at = min(self._claim_at, time.monotonic() + reply.get("look_again", math.inf))
        else:
            self._claim_at = 0
            return self._begin(reply)
        return None

    def _begin(self, claim: dict[str, Any]) -> Lease:
        shift, shape, token = self._shift, claim["shape"], claim["lease"]["token"]
        lease: Lease
        if claim["lease"]["kind"] == "collation":
            lease = Collation(shift, claim, shift.resources.take(token, cores=1))
        else:
            memory = (claim["lease"].get("conditions") or {}).get("memory", shape["memory"])
            lease = Stack(shift, claim, shift.resources.take(token, shape["cores"], memory, shape["gpus"]))
            self._warm = lease.batch
        self._leases[token] = lease
        return lease

    def _work(self, lease: Lease | None) -> None:
        """Go straight on to the next lease while all is well: waking another thread costs more than a short point."""
        while lease:
            self._hold(lease)
            lease = None
            with self._turn:
                try:
                    if time.monotonic() < self._beat_at and self._is_claim_due():
                        lease = self._claim()
                except ServerError:
                    self._beat_at = self._claim_at = 0
                finally:
                    if not lease or self._can_claim():
                        self._wake()

    def _hold(self, lease: Lease) -> None:
        try:
            lease.work()
            self._description["trouble"] = None
        except LeaseEndedError:
            pass
        except Exception as error:
            log.exception("This worker could not run its points, and hands them back.")
            self._description["trouble"] = f"{type(error).__name__}: {error}"
            self._rest_until = time.monotonic() + LEASE_SECONDS / 2
        if lease.unheard and not self._plain:  # Celery's side is stuck, so leave the work to others for a while
            self._rest_until = time.monotonic() + LEASE_SECONDS / 2
            self._description["trouble"] = _STUCK
        self._shift.resources.give_back(lease.token)
        self.worked = time.monotonic()
        self._busy_seconds += (self.worked - lease.claimed) * lease.booking.cores
        del self._leases[lease.token]
        if not lease.settled:  # the next heartbeat hands it back
            self._beat_at = 0
        self._claim_at = 0

    def _accept(self) -> None:
        while True:
            peer, _ = self._listener.accept()
            _, user, _ = struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if user == os.geteuid():  # an abstract socket has no permissions
                threading.Thread(target=self._serve, args=(peer,), daemon=True).start()
            else:
                peer.close()

    def _serve(self, peer: socket.socket) -> None:
        with peer, contextlib.suppress(EOFError, OSError, LeaseEndedError):
            try:
                while True:
                    wire.send(peer, self._answer(peer, *wire.receive(peer)))
            finally:
                self._answer(peer, "free")

    def _answer(self, peer: socket.socket, kind: str, *request: Any) -> dict[str, Any]:
        if kind == "lease":
            if self._description.get("trouble") == _STUCK:
                self._description["trouble"] = None
            self._rest_until = min(self._rest_until, 0 if request[0] not in self._leases else math.inf)
            lease = self._leases.get(request[0])
            return lease.answer(list(request[1:])) if lease else {"value": "a late message; nothing was run"}
        self._ready = kind == "ready" or (self._ready and kind != "deaf")
        self._plain.add(peer) if kind == "busy" else self._plain.discard(peer)
        self.worked, self._claim_at = time.monotonic(), 0
        self._wake()
        return {}

    def _subscribe(self) -> None:
        check = f"{self._ledger.prefix}check"
        while True:
            try:
                with self._ledger.endpoint.client().pubsub() as channel:
                    channel.subscribe(f"{self._ledger.prefix}wake:{self._settings.id}", check)
                    while True:
                        if not (message := channel.get_message(timeout=3600)):
                            continue
                        if message["type"] == "message" and (message["data"] or message["channel"] == check.encode()):
                            self._beat_at = 0 if self._leases else self._beat_at
                        else:
                            self._claim_at = 0
                        self._wake()
            except (redis_errors.RedisError, ServerError, OSError):
                time.sleep(min(1, BEAT_SECONDS))

    def _finish(self) -> None:
        shift = self._shift
        if not self.orphaned:
            log.info("The worker is ending: %s.", shift.stop_reason)
        with self._turn, contextlib.suppress(ServerError):
            if not self._away:
                self._beat()
                self._ledger.run_steps("leave", worker=self._settings.id)
        shift.runners.close()
        if self._settings.report:
            report = {"reason": shift.stop_reason, "busy_seconds": self._busy_seconds, "points": shift.points}
            with contextlib.suppress(OSError):
                Path(self._settings.report).write_text(json.dumps(report))
