"""What is asked of a scheduler, and what it answers."""

import re
import secrets
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import PurePosixPath
from typing import NamedTuple

from sweepery.tasks.errors import InputError, SchedulerError

# A job script's exit status when it never reached its command. Grid Engine gives 99 and 100 meanings of its own.
START_FAILURES = {71: "a set-up line failed", 72: "its folder is missing on the node", 73: "it cannot write its log"}


@dataclass(frozen=True, kw_only=True)
class Request:
    """`count` copies of `argv`, each started on the first of its `nodes`. Paths are absolute, as the nodes see them.

    `None` leaves a resource to the scheduler's default. Each call of `submit` needs a tag of its own.
    """

    argv: Sequence[str]
    folder: str
    logs: str
    count: int = 1
    nodes: int = 1
    """Cores, memory and GPUs are those of each."""
    cores: int | None = None
    memory_bytes: int | None = None
    memory_is_least: bool = False
    """The user did not choose the amount, so a job that gets a whole node should get all of its memory."""
    gpus: int = 0
    seconds: float | None = None
    queue: str | None = None
    account: str | None = None
    setup: Sequence[str] = ()
    options: Sequence[str] = ()
    after_job: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    """Set inside the script, which administrators can read: no secrets."""
    scrub: Sequence[str] = ()
    """Variables of the submitter that neither the scheduler nor the job may see."""
    warning_seconds: float = 0
    """How long before the time limit a stop signal is wanted. Only Slurm and IBM's LSF can send one."""
    tag: str = field(default_factory=lambda: secrets.token_hex(4))

    def __post_init__(self) -> None:
        for what, number in (
            ("The number of pilots", self.count),
            ("nodes", self.nodes),
            ("cores", self.cores),
            ("memory", self.memory_bytes),
        ):
            if number is not None and (type(number) is not int or number < 1):
                raise InputError(f"{what} must be a whole number, at least 1, not {number!r}.")
        if type(self.gpus) is not int or self.gpus < 0:
            raise InputError(f"A pilot's gpus must be a whole number, not {self.gpus!r}. Tasks can ask for fractions.")
        if self.seconds is not None and not 0 < self.seconds < float("inf"):
            raise InputError(f"time must be more than zero and finite, not {self.seconds!r}.")
        for what, lines in (("argv", self.argv), ("setup", self.setup), ("options", self.options)):
            if isinstance(lines, str):
                raise InputError(f"{what} must be a list of strings, such as [{lines!r}].")
        if not self.argv:
            raise InputError("A job needs a command to run.")
        for path in (self.folder, self.logs):
            if not PurePosixPath(path).is_absolute():
                raise InputError(f"{path!r} must be an absolute path: schedulers start jobs in different places.")
        self._check_directive_text()

    def _check_directive_text(self) -> None:
        # Each scheduler quotes directives in its own way, or not at all, so what goes there must need no quoting.
        for what, word in (("queue", self.queue), ("account", self.account), ("--after-job", self.after_job)):
            if word is not None and not re.fullmatch(r"[\w@][\w@.,:;/+=*\[\]-]*", word):
                raise InputError(f"{what} {word!r} is not a name that schedulers take. If yours does, use --option.")
        if not re.fullmatch(r"[A-Za-z0-9]{1,32}", self.tag):
            raise InputError(f"The tag {self.tag!r} must be 1 to 32 letters and digits.")
        for name in (*self.environment, *self.scrub):
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise InputError(f"{name!r} cannot be the name of an environment variable.")
        for line in self.setup:
            if re.match(r"\s*#(SBATCH|PBS|BSUB|\$)", line):
                raise InputError(f"The set-up line {line!r} is a scheduler directive. Give its flags with --option.")


@dataclass(frozen=True)
class Job:
    """One submitted copy. `id` is the scheduler's. `name` is unique across clusters, and the job knows it too."""

    id: str
    name: str
    log: str


class WholeNode(NamedTuple):
    """The least that a job gets where it has a node to itself."""

    cores: int
    memory_bytes: int


class JobLog(NamedTuple):
    """The end of a job's log, split by who wrote it."""

    text: str
    verdict: str = ""
    """Why the job ended, if the scheduler appended a report that says so."""


class JobState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    HELD = "held"
    SUSPENDED = "suspended"
    ENDING = "ending"
    ENDED = "ended"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class JobStatus:
    """A job's state and its reason.

    `ended` needs the scheduler's word for it; a failed poll or an unfamiliar state is `unknown`.
    """

    state: JobState
    reason: str = ""


def exit_reason(status: int) -> str:
    """An exit status in words."""
    explanation = f": {START_FAILURES[status]}" if status in START_FAILURES else ""
    return f"exit status {status}{explanation}" if status else ""


@dataclass(frozen=True)
class Submission:
    """One call of the submit command, with `script` on its standard input. `files` are written first."""

    name: str
    count: int
    command: Sequence[str]
    script: str
    files: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        files = "".join(f"\n# The file {path!r}:\n{text}" for path, text in self.files.items())
        return f"# Given on standard input to: {shlex.join(self.command)}\n{self.script}{files}"


class SubmitError(SchedulerError):
    """Not every copy was submitted. `jobs` are those that were: record them or cancel them."""

    jobs: Sequence[Job] = ()


class SubmitLimitError(SubmitError):
    """The site takes no more jobs for now. Submit the rest when some have ended."""
