"""HTCondor. An id is `CLUSTER.PROCESS`. Its template is a submit description, which runs a script in the log folder."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar, NotRequired, TypedDict

from sweepery.hpc.schedulers.base.jobs import JobState, JobStatus, Request, Submission, SubmitError
from sweepery.hpc.schedulers.base.queued import Listed, QueuedScheduler, is_plain
from sweepery.hpc.schedulers.base.scripts import TEMPLATES, fill
from sweepery.tasks.errors import InputError, SchedulerError

_STATES = {
    1: JobState.PENDING,
    2: JobState.RUNNING,
    3: JobState.ENDING,
    4: JobState.ENDED,
    5: JobState.HELD,
    6: JobState.ENDING,
    7: JobState.SUSPENDED,
}
_SUBMITTED_ON_HOLD = 15
_USUAL_BYTES_A_CORE = 2**30


class _Ad(TypedDict):
    """One job in the answer of `condor_q`, which leaves out attributes that are undefined."""

    ClusterId: int
    ProcId: int
    JobStatus: NotRequired[int]
    JobBatchName: NotRequired[str]
    HoldReason: NotRequired[str]
    HoldReasonCode: NotRequired[int]
    LastRejMatchReason: NotRequired[str]
    SweeperyAfter: NotRequired[str]


class Condor(QueuedScheduler):
    name = "condor"
    has_nodes = False
    id_form = r"[1-9]\d*\.\d+"
    own_id = "$1.$2"
    own_index = "$(($2 + 1))"
    inherits_environment = False
    array_limit = 20_000
    accepted = r"(\d+)\.0 - \d+\.\d+"
    full = r"MAX_JOBS_PER_OWNER|MAX_JOBS_SUBMITTED"
    too_large = r"MAX_JOBS_PER_SUBMISSION"
    reserved = ("-batch-name", "-queue", "-interactive", "-i", "-dry-run", "-name", "-remote")
    unsupported: ClassVar[Mapping[str, str]] = {
        "queue": "HTCondor has no queues, and a pool's own way of choosing machines goes in --option"
    }

    def _command(self, request: Request, name: str, count: int) -> list[str]:
        return ["condor_submit", "-terse", "-batch-name", name]

    def _submission(self, request: Request, name: str, count: int) -> Submission:
        flags = [option for option in request.options if option.lstrip().startswith("-")]
        lines = [option for option in request.options if option not in flags]
        for line in lines:
            if not re.fullmatch(r"\s*(?!(?i:executable|arguments|batch_name)\b)\+?[\w.]+\s*=.*", line):
                raise InputError(
                    f"--option {line!r} must be a flag of condor_submit, or one line such as 'request_disk = 1G' "
                    "that leaves the executable, its arguments and its name alone."
                )
        if request.after_job and not re.fullmatch(r"\d+(\.\d+)?", request.after_job):
            raise InputError(f"--after-job {request.after_job!r} is not an HTCondor id, such as 14 or 14.0.")
        path = f"{request.logs}/{name}.sh"
        arguments = f'"{_argument(path)} $(Cluster) $(Process)"'
        values = self._values(request, name, count) | {
            "arguments": arguments,
            "options": lines,
            "output": f"{request.logs}/{name}.$(Process).out" if is_plain(request.logs) else None,
        }
        description = fill(self.template, values)
        if arguments not in description or not re.search(rf"^queue {count}\s*$", description, re.MULTILINE):
            raise InputError(
                f"The template {self.template} needs `arguments = {{{{ arguments }}}}` and `queue {{{{ count }}}}`. "
                f"Start from a copy of {TEMPLATES / 'condor.j2'}."
            )
        command = [*self._command(request, name, count), *self._flags(flags), "-"]
        return Submission(name, count, command, description, {path: self._body(request, name, count) + "\n"})

    def _memory_asked(self, request: Request) -> int | None:
        """Always ask for memory.

        Unless told otherwise HTCondor grants 128 MB, and holds a job that uses more, as any pilot does.
        """
        if request.memory_bytes or not self.profile.ask_memory:
            return super()._memory_asked(request)
        return max(_USUAL_BYTES_A_CORE * (request.cores or 1), self._site_default_bytes)

    @cached_property
    def _site_default_bytes(self) -> int:
        """The pool's default for memory. Zero if that is an expression, or cannot be read."""
        with contextlib.suppress(SchedulerError, ValueError):
            return int(self.shell.run(["condor_config_val", "JOB_DEFAULT_REQUESTMEMORY"]).out) * 2**20
        return 0

    def _submit_folder(self, request: Request) -> str:
        return request.folder if is_plain(request.folder) else "/"

    def _submitted(self, request: Request, array: str) -> None:
        """Arrange for `--after-job`.

        HTCondor has no dependencies outside DAGMan, so a small job on the submit host releases the held pilots.
        """
        if not request.after_job:
            return
        # A failed condor_q prints nothing too, so only success with no output counts as gone.
        watch = (
            'gone() { ids=$(condor_q -allusers "$1" -af ClusterId) && [ -z "$ids" ]; }; '
            f"until gone {request.after_job}; do gone {array} && exit; "
            f"sleep $((SECONDS < 30 ? 2 : 30)); done; condor_release {array}"
        )
        description = (
            f'universe = local\nexecutable = /bin/bash\narguments = "-c {_argument(watch)}"\n'
            f"getenv = PATH, CONDOR_CONFIG\nbatch_name = sweepery-releases-{array}\nqueue\n"
        )
        reply = self.shell.run(["condor_submit", "-terse", "-"], description, unset=self._hidden(request))
        if reply.status != 0:
            raise SubmitError(
                f"{reply}\n--after-job needs a local-universe job to release the pilots, so they stay held. "
                f"Run `condor_release {array}` when job {request.after_job} has ended."
            )

    def _ids(self, array: str, count: int) -> list[str]:
        return [f"{array}.{process}" for process in range(count)]

    def _ads(self, *clusters: str) -> list[_Ad]:
        reply = self.shell.run(["condor_q", *clusters, "-json", "-attributes", ",".join(_Ad.__annotations__)]).checked()
        # With no job it prints nothing, not an empty list.
        start = re.search(r"^\[$", reply.out, re.MULTILINE)
        try:
            ads: list[_Ad] = json.loads(reply.out[start.start() if start else 0 :].strip() or "[]")
        except ValueError:
            raise SchedulerError(f"condor_q did not give a list of jobs: {reply.words[:500]}") from None
        return ads

    def _mine(self, request: Request) -> list[Listed]:
        return [Listed(str(ad["ClusterId"]), ad.get("JobBatchName", ""), _status(ad).state) for ad in self._ads()]

    def _query(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        ads = self._ads(*dict.fromkeys(id.partition(".")[0] for id in ids))
        listed = {f"{ad['ClusterId']}.{ad['ProcId']}": _status(ad) for ad in ads}
        return {id: listed.get(id, JobStatus(JobState.ENDED)) for id in ids}

    def _cancel(self, ids: Sequence[str]) -> None:
        self._delete(["condor_rm", *ids], r"not found|marked for removal|already completed", ids)


def _argument(text: str) -> str:
    """One argument in HTCondor's own quoting, where `$(x)` is a macro."""
    if "\n" in text:
        raise InputError(f"HTCondor cannot use {text!r}, which has a line break in it. Rename the folder.")
    return "'" + text.replace("'", "''").replace('"', '""').replace("$", "$(DOLLAR)") + "'"


def _status(ad: _Ad) -> JobStatus:
    state = _STATES.get(ad.get("JobStatus", 0), JobState.UNKNOWN)
    if state is JobState.HELD and ad.get("SweeperyAfter") and ad.get("HoldReasonCode") == _SUBMITTED_ON_HOLD:
        return JobStatus(JobState.PENDING, f"waiting for job {ad['SweeperyAfter']}")
    reason = {JobState.HELD: "HoldReason", JobState.PENDING: "LastRejMatchReason"}.get(state, "")
    return JobStatus(state, str(ad.get(reason, "")).strip())
