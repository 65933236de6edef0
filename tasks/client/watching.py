"""Watching a batch: waking when it changes, and seeing to it that someone works on it."""

import contextlib
import time
from collections.abc import Iterator
from numbers import Real
from types import TracebackType

from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import parse_seconds
from sweepery.tasks.batches.room import Room
from sweepery.tasks.batches.stages import with_all_before
from sweepery.tasks.batches.status import NO_WORKER, Status
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.client.client import Client, LocalWorker
from sweepery.tasks.errors import InputError
from sweepery.tasks.ledger.ledger import LEASE_SECONDS

_NOTE_AFTER_SECONDS = 1.5


class Watch:
    """Wakes when a batch changes, and runs `workers` local slots while it is entered.

    With None, local slots start if nobody else will do the work.
    `pause_seconds` is the least time between two wakings, unless the batch settles.
    """

    def __init__(
        self, client: Client, batch: StoredBatch, workers: int | None, timeout: float | None, pause_seconds: float = 0.1
    ) -> None:
        if workers is not None and (isinstance(workers, bool) or not hasattr(workers, "__index__") or workers < 0):
            raise InputError(f"The number of workers must be a whole number, not {workers!r}.")
        self._client, self._ledger, self._batch = client, client.ledger, batch
        self._slots = workers
        self._timeout = timeout if timeout is None or isinstance(timeout, Real) else parse_seconds(timeout, "timeout")
        self._pause = pause_seconds
        self._started = time.monotonic()
        self._exit = contextlib.ExitStack()
        self._news = self._ledger.batches.news(batch.id)
        self._tended = -1e9
        self._crowd_seconds = 0.0  # keeps what a watcher costs Redis from growing with the workers
        self._notes: dict[str, float] = {}
        self._said: set[str] = set()
        self.local: LocalWorker | None = None
        self.status = Status.read(self._ledger, batch.refresh())

    def __enter__(self) -> "Watch":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._news.close()
        self._exit.close()

    def __iter__(self) -> Iterator[None]:
        """Yields at once, and then whenever the batch may have changed. Raises TimeoutError when time is up."""
        yield
        while True:
            now = time.monotonic()
            if self._timeout is not None and now >= self._started + self._timeout:
                raise TimeoutError(
                    f"{self._batch.header.name} did not finish within {self._timeout:g} s. It is kept as it is."
                )
            if now - self._tended >= min(max(0.5, (now - self._started) / 4), 2) + self._crowd_seconds:
                self._tended = now
                self._tend()
            most = 1 if self._timeout is None else min(1, self._started + self._timeout - now)
            self._news.wait(most, self._pause)
            yield

    def _tend(self) -> None:
        workers = self._ledger.workers()
        self._crowd_seconds = len(workers) / 500
        if any(each.overdue for each in workers):
            self._ledger.fleet.reap(LEASE_SECONDS)
        if self._batch.header.blocked and not workers:
            self._ledger.stages.review()
        self.status = Status.read(self._ledger, self._batch.refresh(), workers)
        notes = self.status.notes if not self.status.header.settled else []
        if self.local:
            self.local.check()
            notes = [note for note in notes if not note.startswith((NO_WORKER, "No worker can"))]
        elif self._slots:
            self._start(self._slots)
            notes = []
        elif not any(not each.overdue and each.serves(self._batch.id) for each in workers):
            notes, supply = self._find_workers(), self._client.supply
            if notes and supply and (why := supply.misfit(self._ledger, self._batch.header)):
                notes.append(why)
        self._say([*notes, *self._crowding()])

    def _crowding(self) -> list[str]:
        header = self.status.header
        if not header.done or header.settled:
            return []
        return [f"warning: {line}" for line in Room.read(self._ledger).warnings([header])]

    def _find_workers(self) -> list[str]:
        supply = self._client.supply
        if not supply or supply.pilots_expected(self._ledger):
            return ["Waiting for pilots to start; `hpc-spawn status` says why they have not."] if supply else []
        # Writing a table is no burden on a login node, and nobody would ask the scheduler for it.
        advice = None if self.status.header.settled else supply.advice()
        if advice or self._slots == 0:
            return [f"{NO_WORKER} {advice or ''}".strip()]
        try:
            self._start(1 if self.status.header.settled else None)
        except InputError as error:
            return [f"{NO_WORKER} {error}"]
        return []

    def _start(self, slots: int | None) -> None:
        if not self._client.supply:
            raise InputError("Local workers cannot be started from here. Make the app with sweepery.App().")
        headers = with_all_before(self._ledger, [self._batch.header])
        self.local = self._exit.enter_context(self._client.supply.local(self._ledger, slots, headers))

    def _say(self, notes: list[str]) -> None:
        """Print each kind of note once, and only after it has been true for a moment."""
        now = time.monotonic()
        kinds = {"".join(filter(str.isalpha, note))[:40]: note for note in notes}
        self._notes = {kind: self._notes.get(kind, now) for kind in kinds}
        for kind, note in kinds.items():
            if kind not in self._said and (
                note.startswith(NO_WORKER) or now - self._notes[kind] >= _NOTE_AFTER_SECONDS
            ):
                self._said.add(kind)
                say(f"{self._batch.header.name}: {note}")
