"""What every back end offers, and the job script that they share."""

import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from sweepery.hpc.base.profiles import Profile
from sweepery.hpc.schedulers.base.jobs import Job, JobLog, JobState, JobStatus, Request, Submission, WholeNode
from sweepery.hpc.schedulers.base.scripts import TEMPLATES, clock, fill
from sweepery.hpc.schedulers.base.shell import Shell, quote
from sweepery.tasks.errors import InputError, SchedulerError

_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX")


class Scheduler(ABC):
    """Submit, query many, cancel. An id is all that a later process needs to query or cancel a job."""

    name: ClassVar[str]
    id_form: ClassVar[str]
    """The pattern of one job's id. Nothing else reaches a command: to bkill, `0` means every job."""
    own_id: ClassVar[str]
    """Bash for the id of the running job."""
    own_index: ClassVar[str]
    """Bash for the running job's place in its array, from 1."""
    inherits_environment: ClassVar[bool] = True
    unsupported: ClassVar[Mapping[str, str]] = {}
    """Fields of a request that cannot be honoured, each with the reason."""
    has_nodes: ClassVar[bool] = True
    """Whether a job can have several."""
    longest_warning_seconds: ClassVar[float] = math.inf
    """The earliest that a warning of the time limit should be asked for."""
    report_lines: ClassVar[int] = 0
    """The most lines that the scheduler's own report adds to the end of a log."""

    def __init__(self, profile: Profile, via: str | None, hosts: Mapping[str, int | None] | None = None) -> None:
        self.profile = profile
        self.shell = Shell.for_site(profile, via)
        self.hosts = dict(hosts or {})

    @property
    def template(self) -> Path:
        return self.profile.template or TEMPLATES / f"{self.name}.j2"

    @abstractmethod
    def render(self, request: Request) -> list[Submission]:
        """What `submit` would send. Nothing is submitted or written."""

    @abstractmethod
    def submit(self, request: Request) -> list[Job]:
        """One job for each copy. Raises SubmitError, or its kind SubmitLimitError, with the jobs that did go in."""

    def query(self, ids: Iterable[str]) -> dict[str, JobStatus]:
        """The status of every id, from one poll. If the poll fails, they are `unknown`, with the reason."""
        wanted = self._checked(ids)
        found: Mapping[str, JobStatus] = {}
        missing = JobStatus(JobState.UNKNOWN, f"{self.name} said nothing of this job")
        try:
            found = self._query(wanted) if wanted else {}
        except SchedulerError as error:
            missing = JobStatus(JobState.UNKNOWN, str(error))
        return {id: found.get(id, missing) for id in wanted}

    def cancel(self, ids: Iterable[str]) -> None:
        """Ask for these jobs to end, without waiting for it. One that has already ended is no error."""
        if wanted := self._checked(ids):
            self._cancel(wanted)

    def whole_node(self, request: Request) -> WholeNode | None:
        """What each job would get, if the site is known to give it a whole node whatever it asks for."""
        return None

    def split_log(self, text: str) -> JobLog:
        """Separate what the job wrote from the scheduler's report."""
        return JobLog(text)

    def place_secret(self, path: str, text: str) -> None:
        """Write an owner-only file where the jobs will find it."""
        self.shell.write(path, text)

    @abstractmethod
    def _query(self, ids: Sequence[str]) -> Mapping[str, JobStatus]: ...

    @abstractmethod
    def _cancel(self, ids: Sequence[str]) -> None: ...

    def _checked(self, ids: Iterable[str]) -> list[str]:
        wanted = [ids] if isinstance(ids, str) else list(dict.fromkeys(ids))
        for id in wanted:
            if not re.fullmatch(self.id_form, id):
                raise InputError(f"{id!r} is not the id of a {self.name} job. `hpc-spawn status` lists the ids.")
        return wanted

    def _refuse_unsupported(self, request: Request) -> None:
        if request.nodes > 1 and not self.has_nodes:
            raise InputError(
                f"The {self.name} back end cannot honour --nodes: each of its jobs has one machine. Leave it out, and "
                "give --cores for all the ranks of a point; or use --hosts, or another scheduler."
            )
        for field, reason in self.unsupported.items():
            if getattr(request, field):
                flag = "--" + field.replace("_", "-").removesuffix("s")
                raise InputError(f"The {self.name} back end cannot honour {flag}: {reason}. Leave it out.")

    def _prepare(self, shell: Shell, request: Request) -> None:
        """Check the folder and make the one for logs: schedulers accept a job without them, and lose it later."""
        reply = shell.script(f"cd {quote(request.folder)} || exit 72\nmkdir -p {quote(request.logs)}")
        where = shell.host or "this machine"
        if reply.status == 72:
            advice = "Set `folder` in the profile to the project's folder there." if shell.host else "Make it first."
            raise InputError(f"Cannot enter the folder {request.folder} on {where}. {advice}")
        if reply.status != 0:
            raise SchedulerError(f"Cannot make the log folder {request.logs} on {where}: {reply.words or 'no answer'}")

    def _memory_asked(self, request: Request) -> int | None:
        """The bytes to ask the scheduler for."""
        return request.memory_bytes if self.profile.ask_memory else None

    def _values(self, request: Request, name: str, count: int) -> dict[str, object]:
        """What templates can use. Every amount is rounded up."""
        memory = self._memory_asked(request)
        seconds = math.ceil(request.seconds) if request.seconds else None
        return {
            "name": name,
            "count": count,
            "nodes": request.nodes,
            "cores": request.cores,
            "memory_mb": math.ceil(memory / 2**20) if memory else None,
            "gpus": request.gpus,
            "seconds": seconds,
            "minutes": seconds and math.ceil(seconds / 60),
            "walltime": seconds and clock(seconds),
            "warning_seconds": math.ceil(request.warning_seconds) if request.warning_seconds < (seconds or 0) else 0,
            "queue": request.queue,
            "account": request.account,
            "after_job": request.after_job,
            "folder": request.folder,
            "logs": request.logs,
        }

    def _body(self, request: Request, name: str, count: int) -> str:
        """The part of a job script that is the same on every scheduler."""
        carried = () if self.inherits_environment or self.shell.host else _SEARCH_PATHS
        search_paths = {key: os.environ[key] for key in carried if key in os.environ and key not in request.scrub}
        values = {
            "request": request,
            "environment": search_paths | dict(request.environment),
            "own_id": self._own_id(request, count),
            "own_index": self.own_index if count > 1 else "1",
        }
        return fill(TEMPLATES / "body.j2", self._values(request, name, count) | values).rstrip()

    def _own_id(self, request: Request, count: int) -> str:
        return self.own_id

    def _script(self, request: Request, name: str, count: int) -> str:
        body = self._body(request, name, count)
        script = fill(self.template, self._values(request, name, count) | {"body": body})
        if body not in script or not script.startswith("#!"):
            raise InputError(
                f"The template {self.template} must start with #!/bin/bash and end with {{{{ body }}}}, which runs "
                f"the pilot. Start from a copy of {TEMPLATES / self.name}.j2."
            )
        if (
            request.nodes > 1
            and self.profile.template
            and not re.search(r"\{[{%][^}]*nodes", self.template.read_text())
        ):
            raise InputError(
                f"The template {self.template} does not use {{{{ nodes }}}}, so it cannot honour --nodes. See how "
                f"{TEMPLATES / self.name}.j2 does."
            )
        return script


def job_name(request: Request, part: int) -> str:
    return f"sweepery-{request.tag}-{part}"


def job_of(request: Request, name: str, index: int, id: str) -> Job:
    """A job with the name and log that its script works out for itself."""
    return Job(id, f"{name}.{index}", f"{request.logs.rstrip('/')}/{name}.{index}.log")
