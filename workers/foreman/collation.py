"""A lease on a settled batch's collation: a Celery chord with a task for each shard, then a body that merges them.

The chord runs on the worker that holds the lease, so it is launched again elsewhere exactly when that is lost.
"""

import math
import shutil
import threading
import time
from functools import partial
from typing import Any, TypedDict

import msgpack

from sweepery.tasks.base import folders
from sweepery.tasks.batches import collators
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.ledger.blocks import Attempt
from sweepery.tasks.ledger.collators import Collated, Collator
from sweepery.tasks.ledger.leases import Claim
from sweepery.tasks.ledger.ledger import new_id
from sweepery.workers.base.notes import Failure
from sweepery.workers.base.resources import Booking
from sweepery.workers.foreman import celery_tasks
from sweepery.workers.foreman.held import HeldLease, LeaseEndedError
from sweepery.workers.foreman.line import Reply
from sweepery.workers.foreman.runners import RunnerDiedError
from sweepery.workers.foreman.shift import Shift

SHARD_POINTS = 2**20
SILENCE_SECONDS = 4  # with none of the chord's tasks running for this long, a message was lost
LAUNCHES = 3
_OWN_STEPS, _BOOKING = "collation", Booking(cores=1)


class CollationError(Exception):
    """A step of our own failed."""


class StepReply(TypedDict, total=False):
    """What came of calling a function of `runner/collating.py`."""

    value: Any
    failure: Failure
    struck: bool  # its process was sent a signal to stop
    crashed: bool


def _crash(cause: str) -> StepReply:
    return {"crashed": True, "failure": {"ending": "crash", "error": f"Crash: {cause}"}}


def prepare_runner(shift: Shift) -> None:
    """Start a collation's runner ahead of need: its imports take longer than a short sweep."""
    runner = shift.runners.take(_OWN_STEPS, _BOOKING, shift.resources.environment(_BOOKING))
    runner.output.begin(0)
    runner.send("import", ["sweepery.workers.runner.collating", "sweepery.tasks.tables.shards"])
    shift.runners.keep(runner, ours=True)


class Collation(HeldLease):
    def __init__(self, shift: Shift, claim: Claim, booking: Booking) -> None:
        super().__init__(shift, claim, booking)
        self._shards = max(1, math.ceil(claim.total / SHARD_POINTS))
        self.slots = min(self._shards, shift.resources.slots)
        self._work = shift.ledger.work
        self._stored: StoredBatch
        self._new_table = f"table-{self.token}.parquet"
        self._lock = threading.Lock()
        self._begun: set[int | None] = set()  # shards, and None for the body
        self._written: set[int] = set()
        self._tasks = 0
        self._heard = time.monotonic()
        self._over = False
        self._uploaded: list[str] = []  # a step counts only if Redis still has these

    def work(self) -> None:
        header = self.insist(lambda: self.shift.ledger.header(self.batch))
        if header is None:
            return
        self._stored = StoredBatch(self.shift.ledger, header, self.shift.scratch)
        self._folder = self._stored.store.folder / f"collation-{self.token}"
        launches = 0
        try:
            while self._tasks or not (self._over or self.is_void or self.shift.stop_reason):
                if not self._tasks and (not launches or time.monotonic() - self._heard > SILENCE_SECONDS):
                    if launches == LAUNCHES:
                        self.unheard = True
                        return
                    launches += 1
                    self._launch()
                self.await_nudge(0.5)
        finally:
            self._over = True
            shutil.rmtree(self._folder, ignore_errors=True)
            if self.is_void and not self.settled:
                folders.unlink_table(self._stored.links, self._new_table)
            if self.is_void and not self.insist(lambda: self.shift.ledger.header(self.batch)):
                self._stored.store.remove()

    def _launch(self) -> None:
        shift, group = self.shift, new_id()
        keys = celery_tasks.chord_keys(shift.app, group)
        self.insist(partial(self._work.note_chord, self.token, self._uploaded, keys))
        self.send(lambda: celery_tasks.send_chord(shift, self.token, group, self.claim.name, self._shards))
        self._heard = time.monotonic()

    def answer(self, shard: int | None) -> Reply:
        with self._lock:
            if self._over or shard in self._begun or (shard is None and len(self._written) < self._shards):
                return {"value": "a repeated message; nothing was run"}
            self._begun.add(shard)
            self._tasks += 1
        try:
            return {"value": self._body() if shard is None else self._shard(shard)}
        except LeaseEndedError:
            self._over = True
            return {"value": "the batch has changed; nothing was kept"}
        except Exception as error:
            self._over = True
            if not self.shift.stop_reason and not self.shift.anchor.has_moved():
                self.insist(partial(self._work.fail_collation, self.token, self._uploaded, str(error)))
            return {"error": str(error)}
        finally:
            with self._lock:
                self._tasks -= 1
                self._heard = time.monotonic()
            self.nudge()

    def _shard(self, shard: int) -> str:
        if self._stored.header.table_revision != self.claim.revision:
            self._own_step(
                "write_shard", start=shard * SHARD_POINTS, stop=(shard + 1) * SHARD_POINTS, path=self._path(shard)
            )
        self._written.add(shard)
        return f"shard {shard + 1} of {self._shards}"

    def _path(self, shard: int) -> str:
        return str(self._folder / f"{shard}.parquet")

    def _body(self) -> str:
        store, table = self._stored.store, self._stored.header.table
        self._doubt_inputs()
        if self._stored.header.table_revision != self.claim.revision or not table:
            table = self._new_table
            self._own_step(
                "merge_shards",
                paths=[self._path(shard) for shard in range(self._shards)],
                target=str(store.local(table)),
            )
            if store.shared:
                folders.link_table(self._stored.links, store.local(table))
            else:
                self._upload(table)
        for name, collator in self.insist(lambda: collators.due(self._stored)).items():
            self._call_collator(name, collator)
        self.committing = True
        if replaced := self.insist(partial(self._work.finish_collation, self.token, self._uploaded, table)):
            store.forget([replaced])
        self._over = self.settled = True
        return f"{self.claim.total:,} points collated"

    def _doubt_inputs(self) -> None:
        """Note the marked files that changed while points ran. Skipped apart from the home, where they are copies."""
        if not self._stored.store.shared or not self.insist(lambda: self._stored.value("files", None)):
            return
        if marks := self._own_step("doubt_inputs"):
            self.insist(partial(self._work.replace_marks, self.token, self._uploaded, msgpack.packb(marks)))

    def _call_collator(self, name: str, collator: Collator) -> None:
        began = time.monotonic()
        for _ in range(3):  # a crash may have come from outside
            reply, output = self._call("call_collator", None, name=name)
            if reply.get("struck"):
                reply = _crash("its process was sent a signal to stop")
            if not reply.get("crashed"):
                break
        result = reply.get("value")
        if result and not self._stored.store.shared:
            for blob in result["blobs"]:
                self._upload(blob)
        failure = reply.get("failure", Failure(ending="done"))
        attempt = Attempt(
            ending=failure["ending"],
            error=failure.get("error"),
            traceback=failure.get("traceback"),
            exception=failure.get("exception"),
            worker=self.shift.settings.id,
            host=self.shift.host,
            code=collator.label,
            ended=time.time(),
            seconds=time.monotonic() - began,
            value=result and result["packed"],
        )
        outcome = Collated(self.claim.revision, attempt, output).encode()
        self.insist(partial(self._work.record_collator, self.token, self._uploaded, name, outcome))

    def _upload(self, blob: str) -> None:
        self.insist(partial(self._stored.store.upload, blob))
        self._uploaded.append(blob)

    def _own_step(self, function: str, **arguments: Any) -> Any:
        reply = self._call(function, _OWN_STEPS, **arguments)[0]
        if failure := reply.get("failure"):
            raise CollationError(failure["error"])
        return reply["value"]

    def _call(self, function: str, kind: str | None, **arguments: Any) -> tuple[StepReply, bytes]:
        """Call a step in a runner, to keep pyarrow and user code out of the worker. Those of a `kind` share one."""
        shift, booking = self.shift, _BOOKING
        runner = shift.runners.take(kind or new_id(), booking, shift.resources.environment(booking))
        self.active.add(runner)
        message = None
        try:
            runner.output.begin(0)
            where = {"batch": self.batch, "root": shift.scratch and str(shift.scratch)}
            runner.send(f"sweepery.workers.runner.collating:{function}", where | arguments)
            while not message and not self.is_void and time.monotonic() < shift.kill_at:
                message = runner.receive(0.2)
        except RunnerDiedError as death:
            if not self.is_void and not shift.stop_reason:
                return _crash(str(death)), runner.output.take_rest()
        finally:
            self.active.discard(runner)
            if message and kind:
                shift.runners.keep(runner, ours=True)
            else:
                shift.runners.discard(runner, gently=bool(message))
        self.require_home()
        if not message or ("failure" in message[1] and shift.stop_reason):
            raise LeaseEndedError
        if "failure" in message[1] and message[1]["failure"]["error"].startswith(("ServerAwayError", "ServerError")):
            raise LeaseEndedError  # no fault of the collation's: it is claimed again when Redis is back
        return message[1], runner.output.take_rest()
