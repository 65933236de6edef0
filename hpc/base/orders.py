"""What a pilot is told by its submitter. It stands in the job script, so nothing here is secret."""

import json
import sys
from dataclasses import dataclass, field, fields

from sweepery.tasks.base.version import VERSION

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
IDLE_SECONDS = 60.0
SERVER_SECONDS = 300.0


@dataclass(frozen=True, kw_only=True)
class Orders:
    backend: str
    home: str  # its id
    python: str = PYTHON
    version: str = VERSION
    idle_seconds: float = IDLE_SECONDS
    replaceable: bool = False  # --auto submits another when there is work
    server_seconds: float = SERVER_SECONDS
    queues: list[str] | None = None
    app: str | None = None
    ticket: str | None = None  # the file to use on a node that does not see the home
    secrets: str | None = None  # a file of variables for the app
    nodes: dict[str, tuple[int, float]] = field(default_factory=dict)  # ssh hosts: threads of a job, and speed

    def encode(self) -> str:
        return json.dumps({name: value for name, value in vars(self).items() if value not in (None, {})})

    @staticmethod
    def decode(text: str) -> "Orders":
        """Orders from another version must be readable, if only to refuse them."""
        known = {each.name for each in fields(Orders)}
        return Orders(**{name: value for name, value in json.loads(text).items() if name in known})


def walltime_reserve(seconds: float) -> tuple[float, float]:
    """The end of a walltime: the grace in which points can save their state, then the margin in which to leave."""
    return min(seconds / 10, max(60, seconds / 50), 600), min(seconds / 15, 30)
