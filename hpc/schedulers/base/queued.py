"""Submitting to a batch queue: arrays, site limits, and replies that leave it unclear whether a job went in."""

import re
import shlex
import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

from sweepery.hpc.schedulers.base.jobs import Job, JobState, Request, Submission, SubmitError, SubmitLimitError
from sweepery.hpc.schedulers.base.scheduler import Scheduler, job_name, job_of
from sweepery.hpc.schedulers.base.shell import Reply, parent_job_variables
from sweepery.tasks.base.units import plural
from sweepery.tasks.errors import InputError, SchedulerError

_CUT_OFF = r"timed? ?out|connection reset|end of file|failed receiving|zero bytes were|failed in an LSF library call"
_MEMORY_ADVICE = "If the site takes no request for memory, set `ask_memory = false` in a profile.\n"
_LOOKS = 3
_DETAIL_SECONDS = 300


class Listed(NamedTuple):
    """One of the user's jobs. `array` is the id that the submit command printed for it."""

    array: str
    name: str
    state: JobState


class _ArrayTooLargeError(SubmitError):
    """The site takes only smaller arrays."""


class QueuedScheduler(Scheduler):
    """A scheduler with a submit command."""

    array_limit: ClassVar[int] = 1000
    accepted: ClassVar[str]
    """The pattern of the line that gives a new job's id, in its first group."""
    full: ClassVar[str]
    """The pattern of a refusal because the user has too many jobs."""
    too_large: ClassVar[str]
    """The pattern of a refusal because the array is too large."""
    reserved: ClassVar[Sequence[str]]
    """Flags that would rename the job, change the number of copies or keep the command from returning."""

    @abstractmethod
    def _command(self, request: Request, name: str, count: int) -> list[str]:
        """The submit command. It carries the name and the array, so that no template or variable can change them."""

    @abstractmethod
    def _ids(self, array: str, count: int) -> list[str]: ...

    @abstractmethod
    def _mine(self, request: Request) -> list[Listed]:
        """The user's jobs, one entry for each copy. Raises SchedulerError if the list cannot be trusted."""

    def render(self, request: Request) -> list[Submission]:
        self._refuse_unsupported(request)
        size = self.profile.array_limit or self.array_limit
        return [
            self._submission(request, job_name(request, part), min(size, request.count - first))
            for part, first in enumerate(range(0, request.count, size), 1)
        ]

    def submit(self, request: Request) -> list[Job]:
        size = self.render(request)[0].count
        jobs: list[Job] = []
        try:
            self._prepare(self.shell, request)
            allowed = self._allowed(request)
            part = 1
            while len(jobs) < allowed:
                submission = self._submission(request, job_name(request, part), min(size, allowed - len(jobs)))
                try:
                    array = self._send(request, submission)
                except (SubmitLimitError, _ArrayTooLargeError):
                    # An array is refused whole, and sites seldom say how many would fit.
                    if not (size := submission.count // 2):
                        raise
                    continue
                ids = self._ids(array, submission.count)
                jobs += [job_of(request, submission.name, index, id) for index, id in enumerate(ids, 1)]
                part += 1
                self._submitted(request, array)
            if allowed < request.count:
                raise SubmitLimitError(
                    f"The profile's max_queued allows {plural(self.profile.max_queued or 0, 'job')}."
                )
        except SchedulerError as error:
            failure = error if isinstance(error, SubmitError) else SubmitError(str(error))
            failure.jobs = jobs
            raise failure from None
        return jobs

    def _submitted(self, request: Request, array: str) -> None:
        """A hook that runs after each array has gone in."""

    def _allowed(self, request: Request) -> int:
        if self.profile.max_queued is None:
            return request.count
        queued = sum(job.state is not JobState.ENDED for job in self._mine(request))
        return min(request.count, self.profile.max_queued - queued)

    def _submission(self, request: Request, name: str, count: int) -> Submission:
        command = [*self._command(request, name, count), *self._flags(request.options)]
        return Submission(name, count, command, self._script(request, name, count))

    def _flags(self, options: Iterable[str]) -> list[str]:
        """Raw options as arguments, where they win over the script's directives."""
        flags: list[str] = []
        for option in options:
            try:
                words = shlex.split(option)
            except ValueError as error:
                raise InputError(f"--option {option!r}: {error}. Quote it as you would in a shell.") from None
            # A first word that is no flag would be taken for the job script.
            if not flags and not option.lstrip().startswith("-"):
                raise InputError(f"--option {option!r} must start with a flag of the {self.name} submit command.")
            flags += words
        for flag in flags:
            if flag.partition("=")[0] in self.reserved:
                raise InputError(
                    f"--option {flag} cannot be honoured: Sweepery names, counts and follows the jobs itself."
                )
        return flags

    def _hidden(self, request: Request) -> list[str]:
        """Variables that the submit command must not see."""
        return [*parent_job_variables(), *request.scrub]

    def _submit_folder(self, request: Request) -> str:
        return request.folder

    def _send(self, request: Request, submission: Submission) -> str:
        """Submit once, and return the id. A second try is made only when the queue shows that the first was lost."""
        for path, text in submission.files.items():
            self.shell.write(path, text, mode=0o700)
        for again in (False, True):
            reply = self.shell.run(
                submission.command, submission.script, folder=self._submit_folder(request), unset=self._hidden(request)
            )
            if reply.status and not re.search(_CUT_OFF, reply.words, re.IGNORECASE):
                raise self._refusal(submission, reply)
            if array := self._read_id(reply) or self._look_for(request, submission, reply):
                if again:
                    self._cancel_duplicates(request, submission, array)
                return array
            # At a limit, bsub and sbatch say so and then wait, rather than fail.
            if re.search(self.full, reply.words, re.IGNORECASE) and reply.status != 0:
                raise self._refusal(submission, reply)
            if reply.status == 0:
                raise SubmitError(
                    f"{reply}\nThere is no job id in that, and no job named {submission.name} in the queue, though one "
                    "may exist. If the site prints ids in its own way, set id_pattern in the profile."
                )
        raise SubmitError(f"{reply}\nTwo tries did not get {submission.name} into the queue. Try again later.")

    def _read_id(self, reply: Reply) -> str | None:
        """The new job's id, from a whole line of standard output. None if there is none, or there are two."""
        lines = (line.strip() for line in reply.out.splitlines()) if reply.status == 0 else ()
        if pattern := self.profile.id_pattern:
            ids = {found[1] for line in lines if (found := re.search(pattern, line))}
        else:
            ids = {self._array(found) for line in lines if (found := re.fullmatch(self.accepted, line))}
        array = ids.pop() if len(ids) == 1 else None
        return array if array and re.fullmatch(self.id_form, self._ids(array, 2)[0]) else None

    def _array(self, accepted: re.Match[str]) -> str:
        return accepted[1]

    def _refusal(self, submission: Submission, reply: Reply) -> SubmitError:
        if re.search(self.full, reply.words, re.IGNORECASE):
            return SubmitLimitError(f"{self.name} takes no more jobs for now: {reply.words}")
        if reply.status == 127:
            return SubmitError(f"{reply}\nIs this a {self.name} login node? To submit through one, use --via HOST.")
        kind = _ArrayTooLargeError if re.search(self.too_large, reply.words, re.IGNORECASE) else SubmitError
        memory = _MEMORY_ADVICE if re.search(r"\bmem(ory)?\b|vmem", reply.words, re.IGNORECASE) else ""
        return kind(
            f"{self.name} rejected the job: {reply.words}\n\n{submission}\n{memory}"
            f"Correct the options, or copy the template {self.template} and name the copy as `template` in a profile."
        )

    def _named(self, request: Request, name: str) -> list[str]:
        return list(dict.fromkeys(job.array for job in self._mine(request) if job.name == name))

    def _look_for(self, request: Request, submission: Submission, reply: Reply) -> str | None:
        """Find the job in the queue by its name. A busy server may enter it late, so look more than once."""
        failure = None
        for look in range(_LOOKS):
            time.sleep(look * self.profile.timeout_seconds / 20)
            try:
                if arrays := self._named(request, submission.name):
                    return arrays[0]
                failure = None
            except SchedulerError as error:
                failure = error
        if failure:
            raise SubmitError(
                f"{reply}\nIt is not known whether the job went in, because {failure}\n"
                f"Look for a job named {submission.name} before submitting again."
            )
        return None

    def _cancel_duplicates(self, request: Request, submission: Submission, kept: str) -> None:
        try:
            duplicates = [array for array in self._named(request, submission.name) if _number(array) != _number(kept)]
            self.cancel(id for duplicate in duplicates for id in self._ids(duplicate, submission.count))
        except SchedulerError:
            # The caller must still learn the id of the job that is known to exist.
            return

    def _detail(self, command: tuple[str, ...], state: str) -> str:
        """The answer to a costly question about jobs, asked again only when their state changes or it has aged."""
        now = time.monotonic()
        self._details = {key: kept for key, kept in self._details.items() if now - kept[0] < _DETAIL_SECONDS}
        if (command, state) not in self._details:
            self._details[command, state] = now, self.shell.run(command).out
        return self._details[command, state][1]

    @cached_property
    def _details(self) -> dict[tuple[tuple[str, ...], str], tuple[float, str]]:
        return {}

    def _delete(self, command: Sequence[str], harmless: str, ids: Sequence[str], unset: Sequence[str] = ()) -> None:
        """Run a cancel command, whose status is an error even for a job that merely ended first."""
        reply = self.shell.run(command, unset=unset)
        lines = reply.words.splitlines()
        if reply.status == 0 or (reply.status and lines and all(re.search(harmless, line) for line in lines)):
            return
        if any(status.state not in (JobState.ENDING, JobState.ENDED) for status in self.query(ids).values()):
            raise SchedulerError(f"{reply}\nThe jobs may still be in the queue. Try again.")


def _number(array: str) -> str:
    return re.split(r"\D", array)[0]


def is_plain(path: str) -> bool:
    """Whether a path means itself in every scheduler's output option, where `%`, `$`, `:` and quotes do not."""
    return bool(re.fullmatch(r"[\w./+-]+", path, re.ASCII))
