"""A lease as its worker holds it, and the worker's parts that every lease works with."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from sweepery.tasks.errors import ServerError
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.workers.base.resources import Booking, Resources
from sweepery.workers.base.settings import Settings
from sweepery.workers.foreman.runners import Runner, Runners

T = TypeVar("T")

log = logging.getLogger("sweepery.worker")

_LAST_WORD_SECONDS = 3


class LeaseEndedError(Exception):
    """The lease is void, or the worker must end. Nothing more can be done for it."""


@dataclass
class Shift:
    """One worker's time at work."""

    app: Any
    settings: Settings
    ledger: Ledger
    resources: Resources
    runners: Runners
    host: str
    inbox: str  # the worker's own Celery queue
    scratch: Path | None  # stands in for the home's `batches` folder, if that is not shared
    kill_at: float = math.inf  # time.monotonic() at which running points are killed
    stop_reason: str | None = None
    points: int = 0  # that it has ended
    cache: dict[Any, Any] = field(default_factory=dict)

    def cached(self, key: Any, load: Callable[[], T]) -> T:
        if (value := self.cache.get(key)) is None:
            if len(self.cache) > 256:
                self.cache.clear()
            value = self.cache[key] = load()
        return value


class Lease:
    """`work` runs in a thread of its own. The other methods are called from other threads."""

    slots = 1

    def __init__(self, shift: Shift, claim: dict[str, Any], booking: Booking) -> None:
        self.shift = shift
        self.claim = claim
        self.booking = booking
        self.token: str = claim["lease"]["token"]
        self.batch: str = claim["lease"]["batch"]
        self.claimed = time.monotonic()
        self.is_void = False
        self.committing = False  # a heartbeat may overtake the last commit's reply, and find the lease gone
        self.settled = False  # the ledger has ended it
        self.resumable = False
        self.unheard = False  # its Celery message never came back
        self.active: set[Runner] = set()
        self.nudged = threading.Event()

    def work(self) -> None:
        raise NotImplementedError

    def answer(self, request: list[Any]) -> dict[str, Any]:
        """Do what a Celery task of this lease asks for, and give it its result: `value` or `error`."""
        raise NotImplementedError

    def void(self) -> None:
        """The ledger no longer wants it."""
        self.is_void = True
        self.nudged.set()
        for runner in list(self.active):
            runner.interrupt()

    def stop(self) -> None:
        """The worker is about to end."""
        self.nudged.set()

    def insist(self, request: Callable[[], T]) -> T:
        """Repeat a request to Redis until it is answered, for as long as the lease may still count."""
        while True:
            try:
                return request()
            except ServerError as error:
                if self.is_void or time.monotonic() > self.shift.kill_at + _LAST_WORD_SECONDS:
                    raise LeaseEndedError from error
                log.debug("%s", error)
                time.sleep(0.5)

    def send(self, publish: Callable[[], Any]) -> None:
        """Send Celery messages. If that fails they count as lost, which the caller must allow for anyway."""
        try:
            publish()
        except Exception as error:
            log.debug("A message was not sent: %r", error)
