"""What a worker is told by whoever starts it. Nothing here is secret."""

import json
import os
from dataclasses import asdict, dataclass, field

VARIABLE = "SWEEPERY_WORKER"
SHUT_DOWN = "shut down"  # the reason in the report of a worker that remote control has ended


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The defaults suit a stock `celery worker`. Resources left out are this machine's."""

    id: str = field(default_factory=lambda: os.urandom(6).hex())
    slots: int | None = None  # points at once
    cores: int | None = None  # what those points may take together; by default one for each slot
    memory: int | None = None
    gpus: list[str] | None = None  # device names; when given, points that ask for none see none
    queues: list[str] | None = None  # Celery queues; by default the app's
    only: list[str] | None = None  # batch ids: it serves these, whatever their queue, and no plain task
    host: str | None = None
    speed: float = 1  # relative to other workers
    pilot: str | None = None  # the name of its pilot's record
    nodes: int = 1  # of its pilot, each with a worker
    shared: str | None = None  # if there are several: a folder that they share, with the script `reach`
    deadline: float | None = None  # the time.time() at which it stops, as if signalled
    grace_seconds: float | None = None  # from a stop until running points are killed; by default they finish
    idle_seconds: float | None = None  # it leaves after this long without work
    replaceable: bool = False  # another is started when there is work, so it never stays for a later stage
    server_seconds: float | None = None  # it leaves after this long without Redis
    lifeline: bool = False  # it ends at once when its standard input closes
    report: str | None = None  # a file for JSON on how it ended: reason, busy_seconds (core seconds), points

    @property
    def crew(self) -> str | None:
        """Not its pilot's name, which a job keeps when it is requeued."""
        return self.shared and os.path.basename(self.shared)

    @property
    def granted_cores(self) -> int | None:
        """The most slots that it may grow to. None if its cores follow its slots."""
        return None if self.only else self.cores

    def environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    @staticmethod
    def take() -> "Settings":
        """From the environment, which then no longer has them: a point may start workers of its own."""
        return Settings(**json.loads(os.environ.pop(VARIABLE, "{}")))
