"""One rank of a function that runs as an MPI job: `python -m sweepery.workers.runner.rank FOLDER`.

It is a runner for one point, with a journal of its own, which it leaves in the folder for the true runner to copy.
"""

import contextlib
import faulthandler
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from sweepery.tasks.base.checksums import is_intact
from sweepery.tasks.base.reporting import Number, append_to
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.programs.mpi.marks import RANK
from sweepery.tasks.programs.report_file import path_in
from sweepery.workers.base.job import Job
from sweepery.workers.base.journal import ENDED, Journal
from sweepery.workers.base.notes import Failure, Note, Observation
from sweepery.workers.runner import calling
from sweepery.workers.runner.execution import Execution
from sweepery.workers.runner.reporter import Reporter

JOB = "job"
INPUTS = "inputs"  # a folder, if the job may be pruned: what each rank has used so far
_OF_THE_RESULT = ("after_point", "validate")  # hooks that rank 0 alone calls


class RankEnding(NamedTuple):
    value: bytes  # packed
    note: Note
    observations: list[Observation]
    at: float


class _Blobs:
    """A batch's blobs. A rank has no foreman, so it fetches those that are missing itself."""

    def __init__(self, job: Job) -> None:
        self._batch, self._folder = job.batch, Path(job.batch_folder)

    def path(self, digest: str) -> Path:
        if is_intact(path := self._folder / "blobs" / digest):
            return path
        from sweepery.tasks.ledger.store import Store
        from sweepery.workers.runner.ledger import patient_ledger

        return Store(patient_ledger(), self._batch, self._folder.parent).path(digest)


class _RankReporter(Reporter):
    """Rank 0's reports go to the true runner as a program's do. Those of other ranks are dropped."""

    path: str | None = None
    leave_inputs: Callable[[], None] | None = None
    _count = 0

    def add(self, step: Number, numbers: dict[str, Number], *, may_prune: bool = True) -> None:
        if self.leave_inputs and not self._signals.forked:
            with self._lock:
                self._count += 1
                if self._count.bit_count() == 1:  # ever more rarely, since most files are read at the start
                    self.leave_inputs()
        if self.path:
            append_to(self.path, step, numbers)


class _RankExecution(Execution):
    def __init__(self, job: Job, rank: int, ranks: int) -> None:
        super().__init__(Journal(Journal.create()), _Blobs(job), lambda *_: [None])
        self._rank, self._ranks = rank, ranks

    def _load(self) -> calling.Call | None:
        call = super()._load()
        if call and self._rank and self._objects.keys() & _OF_THE_RESULT:
            self._objects = {name: each for name, each in self._objects.items() if name not in _OF_THE_RESULT}
            call = super()._load()
        return call and self._in_step(call)

    def leave_inputs(self, path: Path) -> None:
        """A job that is pruned is killed, and its result must not outlast a change of what it has read."""
        with contextlib.suppress(OSError):  # the job has been pruned already
            _write(path, self.watch.inputs_so_far(self._params))

    def _leave_scratch(self) -> Failure | None:
        return None if self._rank else super()._leave_scratch()

    def _in_step(self, call: calling.Call) -> calling.Call:
        def in_step(**params: Any) -> Any:
            mpi = self._join()
            value = call(**params)
            # Rank 0 must not judge or tidy the point's folder while others still write there.
            if mpi.Is_initialized() and not mpi.Is_finalized():
                mpi.COMM_WORLD.Barrier()
            if not self._rank:
                return value
            self.signals.struck = self._is_cut_short()
            self._attempt = None
            return None

        return in_step

    def _join(self) -> Any:
        """After the user's code is loaded, which may have set `mpi4py.rc`."""
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise SweeperyError(f"A function with ranks= needs mpi4py, which cannot be imported: {error}") from None
        if MPI.Is_initialized() and (size := MPI.COMM_WORLD.size) != self._ranks:
            raise SweeperyError(
                f"{self._ranks} ranks were started, and mpi4py finds {size}: it is built with {MPI.get_vendor()[0]}, "
                "and the launcher is another MPI's. Put the matching mpirun on PATH, or name a `launcher` in a profile."
            )
        return MPI


def _write(path: Path, content: object) -> None:
    (draft := path.with_suffix(".draft")).write_bytes(msgpack.packb(content))
    draft.rename(path)


def main() -> None:
    folder, rank = Path(sys.argv.pop()), int(os.environ[RANK])
    job = Job(**msgpack.unpackb((folder / JOB).read_bytes(), strict_map_key=False, unicode_errors="surrogateescape"))
    if rank:
        job = replace(job, candidates=None)
    faulthandler.enable()
    execution = _RankExecution(job, rank, int(os.environ[f"{RANK}S"]))
    journal = execution.journal
    journal.reset(1)
    execution.reporter = reporter = _RankReporter(journal, execution.signals, lambda *_: [None])
    reporter.path = None if rank else path_in(str(folder))
    if (folder / INPUTS).exists():
        reporter.leave_inputs = partial(execution.leave_inputs, folder / INPUTS / str(rank))
    execution.run(job)
    note: Note = dict(journal.notes(0, 1)).get(0, {}) if journal.head[ENDED] else {"failure": {"ending": "lost"}}
    observations = [observation for _, observation in journal.observations(1)]
    ending = RankEnding(bytes(journal.values[: journal.offsets[1]]), note, observations, time.time())
    _write(folder / str(rank), ending)
    if "failure" in note and note["failure"]["ending"] != "lost":
        os._exit(1)  # MPI_Finalize would wait for ranks that wait for this one. This way the launcher ends them.


if __name__ == "__main__":
    main()
