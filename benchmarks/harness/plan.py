"""How large and how often the runs are, and what every measure uses to time and check them."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")
Figures = dict[str, Any]

SLOTS = 2


class WrongResultError(Exception):
    """An engine gave back something else than was asked for, so its speed means nothing."""


class NotInstalledError(Exception):
    """A peer is not on this machine."""


@dataclass(frozen=True)
class Plan:
    quick: bool = False
    repeats: int = 3
    beside: str | None = None  # the Python of another checkout

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def median(self, run: Callable[[], float]) -> float:
        return statistics.median(run() for _ in range(self.repeats))

    def medians(self, run: Callable[[], Figures]) -> Figures:
        runs = [run() for _ in range(self.repeats)]
        return {name: statistics.median(each[name] for each in runs) for name in runs[0]}


def timed(call: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    value = call()
    return time.perf_counter() - start, value


def check(holds: object, what: str) -> None:
    if not holds:
        raise WrongResultError(what)


def until(condition: Callable[[], T], what: str, seconds: float = 600, pause: float = 0.02) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds:g} s for {what}.")
        time.sleep(pause)
    return value
