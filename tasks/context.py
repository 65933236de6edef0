"""What a running point can know about itself."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from sweepery.tasks.errors import SweeperyError


class Current(Protocol):
    """The point that is running in this process."""

    @property
    def params(self) -> dict[str, Any]:
        """Its arguments."""

    @property
    def seed(self) -> int:
        """A number below 2**32 that follows from its parameters, `seed=` and `_repeat` alone."""

    @property
    def prepared(self) -> Any:
        """What the option `prepare` returned in this runner. None without that option."""

    @property
    def attempt(self) -> int:
        """1 for its first execution."""

    @property
    def dir(self) -> Path:
        """A folder for this attempt alone. That of the accepted attempt becomes `batch[i].dir`."""

    @property
    def checkpoint(self) -> Path:
        """A folder that outlives the attempt, until the point is done."""

    @property
    def deadline(self) -> float | None:
        """The `time.time()` by which it must have ended, because of its time limit or its pilot's."""

    @property
    def stopping(self) -> bool:
        """Whether its worker is about to end. A point that has seen True is not done, whatever it returns."""


class RetryRequest(Exception):
    """Carries Celery's `retry` out of a point, to a runner that has not imported Celery."""

    def __init__(self, cause: BaseException, delay_seconds: float) -> None:
        super().__init__(cause, delay_seconds)
        self.cause = cause
        self.delay_seconds = delay_seconds


_provider: list[Callable[[], Current]] = []


def provide(provider: Callable[[], Current]) -> None:
    _provider[:] = [provider]


def current() -> Current:
    """Inside a point: its `params`, `seed`, `prepared`, `attempt`, `dir`, `deadline`, `stopping` and `checkpoint`."""
    if not _provider:
        raise SweeperyError(
            "sweepery.current() has an answer only inside a point of a sweep. "
            "To run one point in this process, use `sweepery debug BATCH INDEX`."
        )
    return _provider[0]()
