"""Running a function as an MPI job. The runner only launches it: importing the user's code would start MPI here."""

import contextlib
import os
import shutil
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import msgpack

from sweepery.tasks.base import folders
from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.base.reporting import Pruned, listening
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.layout import Layout, Segment
from sweepery.tasks.layout.pieces import Packed
from sweepery.tasks.programs.diagnosis import evidence
from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.programs.mpi.launch import Launch, private_folder
from sweepery.tasks.programs.mpi.placement import Placement
from sweepery.tasks.programs.report_file import ReportFile
from sweepery.tasks.recipes.spec import Spec
from sweepery.workers.base import scratch
from sweepery.workers.base.job import Job
from sweepery.workers.base.journal import ENDED, LIMIT, STOPPING
from sweepery.workers.base.notes import Failure, Note, Observation
from sweepery.workers.runner.execution import Execution
from sweepery.workers.runner.failures import describe, left_in_scratch
from sweepery.workers.runner.output import Output
from sweepery.workers.runner.rank import INPUTS, JOB, RankEnding

_RANK = (sys.executable, "-P", "-m", "sweepery.workers.runner.rank")
_Launched = tuple[dict[int, RankEnding], Failure | None]


class _JobFailedError(Exception):
    """So that the pruner does not take the point for finished. Its arguments are what `_launch` has returned."""


def run_on_ranks(execution: Execution, output: Output, job: Job, spec: Spec, placement: Placement) -> None:
    """Run the stack's first point, and put rank 0's outcome in the journal. The rest are handed back."""
    journal = execution.journal
    if execution.signals.struck or not journal.head[LIMIT]:
        return
    began = journal.clock[0] = time.monotonic()
    with contextlib.suppress(OSError):
        os.chdir(spec.folder)
    endings, failure = _launch_or_prune(execution, job, spec, placement)
    seconds = time.monotonic() - began
    execution.signals.settle(seconds)
    if failure := _cause(endings, failure):
        lost = execution.signals.struck or journal.head[STOPPING]
        value, note = b"\xc0", _remains(job, spec, endings) | {"failure": {"ending": "lost"} if lost else failure}
    else:  # other ranks may have left files where rank 0 never looked
        value, note = endings[0].value, _folders(job, spec) | endings[0].note
    for observation in {repr(each): each for ending in endings.values() for each in ending.observations}.values():
        journal.add_observation(0, observation)
    if note:
        journal.add_note(0, note)
    journal.values[: len(value)] = value
    journal.offsets[1], journal.seconds[0] = len(value), seconds
    output.mark(0)
    journal.head[ENDED] = 1


def _launch_or_prune(execution: Execution, job: Job, spec: Spec, placement: Placement) -> _Launched:
    """As `_launch`. A job that is pruned ends as if rank 0 had returned its last report."""
    used: list[Observation] = []

    def launch(**_: object) -> _Launched:
        if _cause(*(ended := _launch(job, spec, placement, used))):
            raise _JobFailedError(*ended)
        return ended

    try:
        call = execution.reporter.wrap(launch, spec, job.batch, None, lambda: job.runs[0])
        params = _stored_params(job, execution.blobs) if spec.options.prune and spec.searched else {}
    except SweeperyError as error:  # this worker lacks Optuna, or a blob
        return {}, describe(error) | {"unfit": True}
    try:
        with listening(execution.reporter):
            ended: _Launched | dict[str, object] = call(**params)
    except _JobFailedError as error:
        return error.args
    if not isinstance(ended, dict):
        return ended
    return {0: RankEnding(msgpack.packb(ended), {}, used, time.time())}, _leave_scratch(job, spec)


def _leave_scratch(job: Job, spec: Spec) -> Failure | None:
    """Bring back the outputs of a pruned job, whose rank 0 could not."""
    name = folders.attempt_name(job.runs[0], job.token)
    source, target = f"{job.scratch}/{name}", folders.attempt_path(job.batch_folder, name)
    try:
        if job.scratch and (names := scratch.matching(source, spec.options.scratch)):
            folders.make_attempt(target)
            scratch.copy_outputs(source, names, target)
    except (OSError, SweeperyError) as error:
        return left_in_scratch(error)
    return None


def _stored_params(job: Job, blobs: BlobSource) -> dict[str, object]:
    """They tell the pruner which search the point is of. Objects go by their keys, so that no code is loaded."""
    layout = Layout([(start, Segment.decode(data)) for start, data in job.segments], job.backfill, blobs)
    return {name: cell.key if type(cell) is Packed else cell for name, cell in layout.cells(job.runs[0]).items()}


def _launch(job: Job, spec: Spec, placement: Placement, used: list[Observation]) -> _Launched:
    """What each rank has left, and how the job failed as far as its launcher tells. A pruned one adds to `used`."""
    # A rank is a new process already, and it is the whole job that is pruned.
    alone = replace(spec, settings=spec.settings | {"isolate": False, "prune": None})
    own = replace(job, spec=alone.encode(), runs=[job.runs[0], 1], placement=None)
    folder, endings = Path(private_folder(placement["shared"])), {}
    reports = ReportFile(str(folder))
    try:
        (folder / JOB).write_bytes(msgpack.packb(vars(own), unicode_errors="surrogateescape"))
        if spec.options.prune:
            (folder / INPUTS).mkdir()
        launch = Launch(placement, [*_RANK, str(folder)], os.getcwd(), os.environb)
        launch.wait(reports.pass_on)
        reports.pass_on(has_ended=True)
        for rank in range(len(placement["ranks"])):
            with contextlib.suppress(FileNotFoundError):
                endings[rank] = RankEnding(*msgpack.unpackb((folder / str(rank)).read_bytes()))
    except Pruned:
        used += [msgpack.unpackb(each.read_bytes()) for each in (folder / INPUTS).glob("*[0-9]")]
        raise
    except (OSError, ProgramError) as error:
        return {}, describe(error) | {"unfit": True}
    finally:
        reports.remove()
        shutil.rmtree(folder, ignore_errors=True)
    return endings, _crash(launch) if launch.status or 0 not in endings else None


def _crash(launch: Launch) -> Failure:
    if (status := launch.status or 0) < 0:
        name = signal.Signals(-status).name
        error = f"Crash: one of its ranks was killed by {name} ({signal.strsignal(-status)})"
        return {"ending": "crash", "error": error, "killed": name in ("SIGKILL", "SIGTERM")}
    said = evidence(launch.stderr.content(), launch.stdout.content())
    error = f"Crash: its MPI job ended with status {status}, and its ranks did not all return.\n{said}"
    return {"ending": "crash", "error": error.rstrip()}


def _cause(endings: dict[int, RankEnding], crash: Failure | None) -> Failure | None:
    """The first failure of a rank, since later ones follow from it. So does being stopped, by the launcher."""
    failures = sorted((each.at, rank, each.note["failure"]) for rank, each in endings.items() if "failure" in each.note)
    for _, rank, failure in failures:
        if "traceback" in failure:
            failure["traceback"] = f"On rank {rank}:\n{failure['traceback']}"
        if failure["ending"] != "lost":
            return failure
    return crash or (failures[0][2] if failures else None)


def _remains(job: Job, spec: Spec, endings: dict[int, RankEnding]) -> Note:
    """What a failed attempt leaves behind. Rank 0 may have stored a result before another rank failed."""
    for name in endings[0].note.get("blobs", ()) if 0 in endings else ():
        Path(job.batch_folder, "blobs", name).unlink(missing_ok=True)
    return _folders(job, spec)


def _folders(job: Job, spec: Spec) -> Note:
    note, name = Note(), folders.attempt_name(job.runs[0], job.token)
    if _holds_files(folders.attempt_path(job.batch_folder, name)):
        note["folder"] = name
    if _holds_files(folders.checkpoint_path(job.checkpoints, spec.checkpoints, job.runs[0])):
        note["checkpoint"] = True
    return note


def _holds_files(folder: str) -> bool:
    """An empty one is removed."""
    with contextlib.suppress(OSError):
        os.rmdir(folder)
    return os.path.exists(folder)
