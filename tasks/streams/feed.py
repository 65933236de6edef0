"""A feed: a transient batch that takes rows from any thread, and delivers each one's outcome once.

One thread sends rows, tidies and renews the expiry. Another waits for outcomes, and keeps any local worker.
"""

import contextlib
import os
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from sweepery.tasks.base.messages import say
from sweepery.tasks.batches import changes
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.client.client import Client
from sweepery.tasks.client.watching import Watch
from sweepery.tasks.code.reach import trial_imports
from sweepery.tasks.errors import InputError, PointError, SweeperyError
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.header import BatchGoneError
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.recipes.observed import RERUN_FLAGS
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.streams.outcome import Outcome
from sweepery.tasks.streams.rows import Packing, Row
from sweepery.tasks.streams.tally import Tally
from sweepery.tasks.submitting.records import code_record, settings

EXPIRY_SECONDS = 900  # after the last sign of its client's life
MOST_IN_LEDGER = 8 * PAGE  # further rows wait in the client, so that looking for outcomes stays cheap
# A segment stays until its last point has settled, so these bound what one slow point keeps in Redis.
_SEGMENT_ROWS, _SEGMENT_BYTES = 4000, 8 * 2**20
_TIDY_SECONDS = 0.1

_REFUSED = {
    "repeat": "Submit the point several times, with a parameter that tells them apart",
    "prune": "It keeps no curves to compare points by",
    "first": "Give it only the first items, as with itertools.islice",
    "backfill": "There are no stored points to fill",
    "if_changed": "No result is stored, so none is reused",
    "keep_checkpoints": "Its code never changes, and its checkpoints end with it",
    "adaptive": "A result that was handed over unchecked cannot be taken back",
}


def check(options: Options, workers: Any, what: str) -> None:
    if workers is not None and (isinstance(workers, bool) or not hasattr(workers, "__index__") or workers < 0):
        raise InputError(f"The number of workers must be a whole number, not {workers!r}.")
    for name, reason in _REFUSED.items():
        if getattr(options, name) != getattr(Options(), name):
            raise InputError(f"{what} cannot honour {name}. {reason}.")
    if options.rules:
        raise InputError(f"{what} cannot honour {next(iter(options.rules))} for each point. Give one amount for all.")
    if options.diary not in (None, "never"):
        raise InputError(f"{what} cannot honour diary={options.diary!r}. A stream gives each outcome's `log` instead.")


class Feed:
    """`deliver` gets outcomes; `fail` gets, once, why the feed cannot go on. Both are called in the feed's threads."""

    def __init__(
        self,
        client: Client,
        recipe: Recipe,
        workers: int | None,
        deliver: Callable[[list[tuple[Row, Outcome]]], None],
        fail: Callable[[BaseException], None],
    ) -> None:
        self._client, self._ledger, self._recipe = client, client.ledger, recipe
        self._deliver, self._fail = deliver, fail
        self._expiry = recipe.options.expire_after or EXPIRY_SECONDS
        self._process = os.getpid()
        self._turn = threading.RLock()  # on the tally
        self._waiting: deque[Row] = deque()
        self._nudged = threading.Event()
        self._first_failure = threading.Lock()
        self._over = False
        self._code_blobs: list[str] = []
        self._findings: set[str] = set()  # that have been said
        self._findings_due = 0.0
        self.folders_in_use: set[Path] = set()
        self.id = new_id()
        self.name = recipe.options.name or f"{recipe.label[:24]}-{self.id[:8]}"
        self._ledger.endpoint.home.ensure()
        changes.expire(self._ledger)  # with no worker alive, nobody else clears up after killed clients
        self.packing = Packing(Store(self._ledger, self.id))
        try:
            self.batch = self._create()
            self.tally = Tally(self.batch, self.packing, self._expiry)
            self._watch = Watch(client, StoredBatch(self._ledger, self.batch.header), workers, None, 0.001)
        except BaseException:
            self._delete()
            raise
        self._threads = [
            threading.Thread(target=self._guarded, args=(work,), name=f"sweepery {self.name}", daemon=True)
            for work in (self._send, self._collect)
        ]
        for thread in self._threads:
            thread.start()

    def _create(self) -> StoredBatch:
        ledger, recipe = self._ledger, self._recipe
        with trial_imports():
            fingerprint = recipe.fingerprint()
            spec = recipe.spec(fingerprint.digest, _Held(self.packing, Store(ledger, self.id)))
        record = code_record(recipe, spec, fingerprint.parts)
        data = {f"spec:{spec.digest}": spec.encode(), f"code:{spec.code}": record.encode()}
        fields = settings(spec, self._client.owner)
        fields["open"] = fields["transient"] = True
        after = [self._earlier(each) for each in recipe.options.after or ()]
        ledger.batches.submit(
            self.id,
            owner=self._client.owner,
            name=self.name,
            seen=None,
            layout=new_id(),
            settings=fields,
            data=data,
            after=after,
        )
        if not ledger.header(self.id):
            raise InputError(f"There is already a batch {self.name!r}. Choose another name, or leave the name out.")
        ledger.batches.set_expiry(self.id, self._expiry)
        ledger.sync()
        if not (header := ledger.header(self.id)):
            raise BatchGoneError
        return StoredBatch(ledger, header)

    def _earlier(self, batch: Any) -> str:
        header = self._client.earlier(batch)
        if header.settled and header.done < header.total and self._recipe.options.after_failure != "run":
            raise InputError(
                f"It was to start after {header.name}, which did not finish all its points. "
                "To run it regardless, set after_failure='run'."
            )
        return header.id

    def update_code(self, also: Sequence[Any]) -> None:
        """Take the snapshot again, with what `also` reaches. If it differs, points that start from now on get it."""
        with self._turn:
            sink = _Held(self.packing, self.batch.store)
            spec = self._recipe.spec(self.batch.header.code, sink, also)
            if not self.tally.owed:  # else a running point may yet load the old one
                self.packing.release(self._code_blobs)
                self._code_blobs = []
            self._code_blobs += sink.names
            while spec.digest != (header := self.batch.refresh()).spec:
                self._ledger.batches.submit(
                    header.id,
                    owner=header.owner,
                    name=header.name,
                    seen=header.layout,
                    layout=header.layout,
                    settings={"spec": spec.digest},
                    data={f"spec:{spec.digest}": spec.encode()},
                )
                self._ledger.sync()

    @property
    def slots(self) -> int:
        return sum(worker.slots for worker in self._watch.status.workers)

    def is_own_thread(self) -> bool:
        return threading.current_thread() in self._threads

    def add(self, row: Row) -> None:
        self._waiting.append(row)
        if not self._nudged.is_set():
            self._nudged.set()

    def withdraw(self, row: Row) -> bool:
        """True if it will not run, and no outcome will be delivered for it."""
        with self._turn:
            if self._over:
                return False
            if row.index is not None:
                return self.tally.withdraw(row)
            row.tag = None  # the sender passes over it
            return True

    def has_started(self, row: Row) -> bool:
        if (index := row.index) is None or self._over:
            return False
        number, offset = divmod(index, PAGE)
        page = self._ledger.points.page(self.id, number, offset, offset, owners=False)
        return page.is_in(offset, "running", "done", "failed", "freed")

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            self._give_up(error)

    def _give_up(self, error: BaseException) -> None:
        if self._over or not self._first_failure.acquire(blocking=False):
            return
        self._over = True
        self._nudged.set()
        if isinstance(error, BatchGoneError):
            error = BatchGoneError(f"{self.name} was deleted while it ran, or expired while this process was stopped.")
        self._fail(error)

    def _send(self) -> None:
        tally, tidied, seen = self.tally, 0.0, 0
        while not self._over:
            self._nudged.clear()
            with self._turn:
                if self._over:
                    return
                self._waiting.extendleft(reversed(tally.lost))
                tally.lost.clear()
                rows = self._next_rows() if len(tally.owed) < MOST_IN_LEDGER else []
                if rows and not tally.append(rows):
                    self._waiting.extendleft(reversed(rows))
                    rows = []
                taken = tally.total - len(tally.owed)
                rest = _TIDY_SECONDS if taken != seen else min(1, self._expiry / 4)
                if time.monotonic() - tidied >= rest:
                    tally.tidy(self.folders_in_use)
                    tidied, seen = time.monotonic(), taken
            if not rows:
                self._nudged.wait(min(_TIDY_SECONDS, self._expiry / 4))

    def _next_rows(self) -> list[Row]:
        rows: list[Row] = []
        weight = 0
        for _ in range(min(len(self._waiting), _SEGMENT_ROWS)):
            row = self._waiting.popleft()
            if row.tag is None:
                self.packing.release(row.blobs)
                continue
            rows.append(row)
            if (weight := weight + row.weight) >= _SEGMENT_BYTES:
                break
        return rows

    def _collect(self) -> None:
        with self._watch as watch:
            for _ in watch:
                with self._turn:
                    if self._over:
                        return
                    found = self.tally.collect()
                    stopped = self.batch.header.stopped
                    self.folders_in_use.update(each.dir for _, each in found if each.dir)
                if found:
                    if time.monotonic() > self._findings_due:
                        self._say_findings()
                    self._deliver(found)
                    del found  # results may be large
                if stopped:
                    self._give_up(PointError(f"{self.name} was stopped: {stopped}."))
                    return

    def _say_findings(self) -> None:
        self._findings_due = time.monotonic() + 1
        with self._turn:
            for text in set(self._ledger.observations.findings(self.id).values()) - self._findings:
                self._findings.add(text)
                say(f"{self._recipe.options.name or self._recipe.label}: warning: {text.replace(RERUN_FLAGS, '')}")

    def close(self) -> None:
        """Stop what is running, and delete the batch. It may be called again."""
        if os.getpid() != self._process:
            return
        self._over = True
        self._nudged.set()
        with contextlib.suppress(SweeperyError):  # if Redis is away, the expiry sees to it
            self._say_findings()
            self._delete()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()
        # A point that was running may have written after the deletion, and a step of ours may have stored a blob.
        with self.packing.lock, contextlib.suppress(SweeperyError):
            self.batch.store.remove()
            if not self._ledger.find(self._client.owner, self.name):
                shutil.rmtree(self.batch.links, ignore_errors=True)
            changes.purge(self._ledger, self.id)

    def _delete(self) -> None:
        with self._turn:
            if header := self._ledger.header(self.id):
                changes.delete(self._ledger, header)
            else:
                changes.purge(self._ledger, self.id)


class _Held:
    """A sink for code, whose blobs tidying must spare."""

    def __init__(self, packing: Packing, store: Store) -> None:
        self._packing, self._store = packing, store
        self.names: list[str] = []

    def put(self, parts: Iterable[Any]) -> str:
        with self._packing.lock:
            self.names.append(name := self._store.put(parts))
            self._packing.hold([name])
        return name
