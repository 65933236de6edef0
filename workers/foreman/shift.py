"""The parts of a worker that its foreman and all its leases share."""

import logging
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from sweepery.tasks.celery.hatch import Hatch
from sweepery.tasks.ledger.commits import Commit
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.workers.base.resources import Resources
from sweepery.workers.base.settings import Settings
from sweepery.workers.foreman.anchor import Anchor
from sweepery.workers.foreman.runners import Runners

T = TypeVar("T")

log = logging.getLogger("sweepery.worker")


@dataclass
class Shift:
    """One worker's time at work."""

    app: Any  # Celery's
    settings: Settings
    ledger: Ledger
    resources: Resources
    runners: Runners
    host: str
    inbox: str  # the worker's own Celery queue
    scratch: Path | None  # stands in for the home's `batches` folder, if that is not shared
    anchor: Anchor
    hatch: Hatch | None = None  # only a worker with an event loop has one
    commit: Callable[[Any, Commit], int] = field(init=False)  # under a held lease; the foreman sets it
    kill_at: float = math.inf  # time.monotonic() at which running points are killed
    stop_reason: str | None = None
    points: int = 0  # that it has ended
    busy_seconds: float = 0  # core seconds of the leases that have ended
    cache: dict[Hashable, Any] = field(default_factory=dict)

    def cached(self, key: Hashable, load: Callable[[], T]) -> T:
        if (value := self.cache.get(key)) is None:
            if len(self.cache) > 256:
                self.cache.clear()
            value = self.cache[key] = load()
        return value
