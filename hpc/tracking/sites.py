"""A site: all that a later process needs to reach the scheduler that took a job, whatever profiles say by then."""

import socket
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import cast

from sweepery.hpc import schedulers
from sweepery.hpc.base.profiles import Profile
from sweepery.hpc.base.records import SiteRecord
from sweepery.hpc.schedulers.base.jobs import JobLog
from sweepery.hpc.schedulers.base.scheduler import Scheduler
from sweepery.hpc.schedulers.base.shell import Shell
from sweepery.tasks.base.home import Home
from sweepery.tasks.errors import SchedulerError


@dataclass(frozen=True, kw_only=True)
class Site:
    backend: str
    via: str | None
    home: str  # the id of the home from which jobs were submitted
    host: str | None  # the only machine that can see the jobs, if there is such
    ssh_options: Sequence[str]
    via_setup: Sequence[str]
    timeout_seconds: float
    grace_seconds: float

    @classmethod
    def of(cls, scheduler: Scheduler, home: Home) -> "Site":
        profile, via = scheduler.profile, scheduler.shell.host
        return cls(
            backend=scheduler.name,
            via=via,
            home=home.id,
            host=socket.gethostname() if scheduler.name == "local" and not via else None,
            ssh_options=profile.ssh_options,
            via_setup=profile.via_setup,
            timeout_seconds=profile.timeout_seconds,
            grace_seconds=profile.grace_seconds,
        )

    @classmethod
    def decode(cls, stored: SiteRecord) -> "Site":
        """Fields that a later version has added are left out."""
        known = cast(SiteRecord, {name: value for name, value in stored.items() if name in SiteRecord.__annotations__})
        return replace(cls(**known), ssh_options=tuple(known["ssh_options"]), via_setup=tuple(known["via_setup"]))

    def encode(self) -> SiteRecord:
        return cast(SiteRecord, asdict(self))

    @property
    def key(self) -> str:
        return f"{self.home} {self.backend} {self.via or self.host or ''}"

    def is_ours(self, home: Home) -> bool:
        """In a shared Redis, other people's jobs are not in our queue, and their ids may mean other jobs here."""
        return home.exists and home.id == self.home

    def can_ask(self, home: Home) -> bool:
        return self.is_ours(home) and self.host in (None, socket.gethostname())

    @cached_property
    def scheduler(self) -> Scheduler:
        profile = Profile(
            ssh_options=tuple(self.ssh_options),
            via_setup=tuple(self.via_setup),
            timeout_seconds=self.timeout_seconds,
            grace_seconds=self.grace_seconds,
        )
        return schedulers.get(self.backend, profile, self.via)

    def read(self, id: str, path: str, lines: int | None = None) -> str | None:
        """A file that the job `id` writes, or its last lines. None if there is none yet."""
        shell: Shell = self.scheduler.shell
        if self.backend == "ssh":
            shell = shell.to(id.rpartition(":")[0])
        reply = shell.run(["tail", "-n", str(lines or "+1"), "--", path])
        if reply.status is None:
            raise SchedulerError(str(reply))
        return None if reply.status else reply.out

    def log_end(self, id: str, path: str, lines: int) -> JobLog:
        """The last lines that the job `id` wrote itself, and the verdict of the scheduler's report after them."""
        log = self.scheduler.split_log(self.read(id, path, lines + self.scheduler.report_lines) or "")
        return log._replace(text="".join(log.text.splitlines(keepends=True)[-lines:]))
