"""The worker that `wait(workers=N)` and `-j N` run on this machine, for as long as they wait."""

import contextlib
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace

from sweepery.tasks.batches.fitting import lack, name_point
from sweepery.tasks.errors import InputError, SweeperyError
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.ledger.shapes import Needs, Room
from sweepery.tasks.submitting.submission import PYTHON
from sweepery.workers.base import resources
from sweepery.workers.base.resources import MOST_SLOTS
from sweepery.workers.base.settings import Settings
from sweepery.workers.launch import WorkerProcess

GRACE_SECONDS = 2
_STARTS, _HEALTHY_SECONDS = 3, 10


def _room(slots: int | None) -> Room:
    return Room(max(slots or 0, resources.machine_cores()), resources.machine_memory(), len(resources.machine_gpus()))


def check_fit(name: str, needs: Needs, slots: int | None, point: str = "A point") -> None:
    """Refuse points that no local worker could take."""
    if (slots or 0) > MOST_SLOTS:
        raise InputError(f"A worker has at most {MOST_SLOTS} slots, not {slots}. For more, use hpc-spawn.")
    if needs["python"] != PYTHON:
        raise InputError(
            f"{name} was submitted with Python {needs['python']}, and this is {PYTHON}. Submit it again from here."
        )
    if why := lack(needs, _room(slots), "this machine"):
        raise InputError(f"{point} of {name} needs {why}. Ask for less, or get workers that fit with hpc-spawn.")


def _widest(ledger: Ledger, batches: list[Header], slots: int | None) -> int:
    return max((_cores_for(ledger, header, slots) for header in batches if not header.settled), default=1)


def _cores_for(ledger: Ledger, header: Header, slots: int | None) -> int:
    """Those of its widest point. Refuses a batch that could not finish here."""
    check_fit(header.name, header.shape, slots)
    groups, room = ledger.sizes.unsettled(header), _room(slots)
    for each in groups:
        if not room.fits(needs := each.size.shape(header.shape)):
            check_fit(header.name, needs, slots, "P" + name_point(ledger, header, each.first)[1:])
    return max((each.size.all_cores for each in groups), default=1)


class LocalWorker:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger = ledger
        self._log = ledger.endpoint.home.folder("logs") / f"worker-{settings.id}.log"
        self._short_lives = 0
        self._start(settings)

    def _start(self, settings: Settings) -> None:
        self._ledger.endpoint.home.folder("logs")  # refuses if the project has been moved
        with self._log.open("ab") as log:
            self._worker = WorkerProcess(self._ledger, settings, log)
        self._started = time.monotonic()

    def check(self) -> None:
        if self._worker.process.poll() is None:
            return
        status = self._worker.end()
        # Being killed is no reason to give up, but failing to start is.
        failed = status > 0 and time.monotonic() - self._started < _HEALTHY_SECONDS
        self._short_lives = self._short_lives + 1 if failed else 0
        if self._short_lives >= _STARTS:
            evidence = "\n".join(self._log.read_text(errors="replace").splitlines()[-15:])
            raise SweeperyError(f"The local worker cannot start. The batch is kept. From {self._log}:\n{evidence}")
        self._start(replace(self._worker.settings, id=Settings().id))

    def widen(self, cores: int) -> None:
        """Start again with so many cores, if it has fewer."""
        if (settings := self._worker.settings).cores and settings.cores < cores:
            self.close(0)
            self._start(replace(settings, id=Settings().id, cores=cores))

    def stop(self) -> None:
        self._worker.stop()

    def close(self, patience_seconds: float) -> None:
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._worker.process.wait(patience_seconds)
        finally:
            self._worker.end()
        if self._log.exists() and not self._log.stat().st_size:
            self._log.unlink()


class LocalWorkers(list[LocalWorker]):
    def __init__(self, ledger: Ledger, slots: int | None, batches: list[Header]) -> None:
        self._ledger, self._slots, self._batches = ledger, slots, batches

    def check(self) -> None:
        for worker in self:
            worker.check()
        self._fit_new_points()

    def _fit_new_points(self) -> None:
        """Trials, a stage over them and later sweeps may bring wider points. It waits until no point would be lost."""
        batches = list(filter(None, (self._ledger.header(each.id) for each in self._batches)))
        if _demands(batches) != _demands(self._batches) and not any(each.counts()["running"] for each in batches):
            self._batches, widest = batches, _widest(self._ledger, batches, self._slots)
            for worker in self:
                worker.widen(widest)


def _demands(batches: list[Header]) -> list[object]:
    """It changes whenever the sizes of the unsettled points may."""
    return [(each.shape, each.varied and each.layout) for each in batches if not each.settled]


@contextlib.contextmanager
def local_worker(ledger: Ledger, slots: int | None, batches: list[Header]) -> Iterator[LocalWorkers]:
    """`slots` are cores too, so wider points run fewer at once; but always at least one.

    They are one worker's, unless results are verified: then each replica, and one to break a tie, needs its own.
    """
    widest = _widest(ledger, batches, slots)
    replicas = max((header.replicas or 0 for header in batches if not header.settled), default=0)
    slots = slots or max(resources.machine_cores(), replicas)
    count = min(slots, replicas + 1)
    workers = LocalWorkers(ledger, slots, batches)
    try:
        for number in range(count):
            own = len(range(number, slots, count))
            cores = max(own, widest)
            only = [header.id for header in batches]
            workers.append(
                LocalWorker(ledger, Settings(slots=own, cores=cores, only=only, grace_seconds=GRACE_SECONDS))
            )
        yield workers
    finally:
        with contextlib.ExitStack() as closing:
            interrupted = any(_has_running_points(ledger, each) for each in batches)
            for worker in workers:
                closing.callback(worker.close, (GRACE_SECONDS + 2) * interrupted)
                if interrupted:  # they get a moment to save
                    worker.stop()


def _has_running_points(ledger: Ledger, batch: Header) -> bool:
    try:
        header = Ledger(ledger.endpoint, patience=0).header(batch.id)
    except SweeperyError:
        return False
    return bool(header and header.counts()["running"])
