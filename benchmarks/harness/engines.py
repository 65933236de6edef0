"""Throughput and efficiency: the same calls through every engine, from the submission until the values are in hand."""

import heapq
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from typing import Any

import sweepery
from harness import peers
from harness.plan import SLOTS, Figures, NotInstalledError, Plan, check, timed
from harness.site import Site
from harness.workloads import LENGTHS, import_numpy, spin

# Calls in a run: no-ops, then each of LENGTHS. The slow engines' rates are level long before their sizes.
_CALLS = {
    "sweepery": (200_000, 40_000, 20_000, 2_000, 40),
    "joblib": (200_000, 40_000, 20_000, 800, 20),
    "pool": (200_000, 10_000, 1_000, 104, 16),
}
_SHORT = (1_000, 500, 500, 200, 20)
_QUICK = (200, 100, 50, 10, 2)


def _check_values(values: list[Any], count: int) -> None:
    check(values == [{"y": 2 * x} for x in range(count)], "the values are not those of the calls")


class Engine:
    """`time(n, d)` gives the seconds that n calls of d seconds take."""

    def __init__(self, name: str, time: Callable[[int, float], float], plan: Plan) -> None:
        self._time, self._plan = time, plan
        self._calls = plan.size(_CALLS.get(name, _SHORT), _QUICK)
        time(plan.size(200, 4), 0.001)  # long enough that both processes are started

    def noops(self) -> Figures:
        return rate(self._plan, self._calls[0], lambda n: self._time(n, 0.0))

    def command(self) -> Figures:
        return rate(self._plan, _commands(self._plan), lambda n: self._time(n, 0.0))

    def efficiency(self) -> Figures:
        runs = list(zip(LENGTHS, self._calls[1:], strict=True))
        return {str(d): self._efficiency(n, d) for d, n in runs} | {"calls": [n for _, n in runs]}

    def _efficiency(self, n: int, d: float) -> float:
        return n * d / SLOTS / self._plan.median(lambda: self._time(n, d))


def rate(plan: Plan, calls: int, time: Callable[[int], float]) -> Figures:
    return {"calls": calls, "per_second": calls / plan.median(lambda: time(calls))}


def _commands(plan: Plan) -> int:
    return plan.size(1_000, 10)


@contextmanager
def peer(name: str, plan: Plan) -> Iterator[Engine]:
    if name in peers.DISTRIBUTIONS and not version(name):
        raise NotInstalledError(f"{name} is not installed; see benchmarks/requirements.txt")
    with getattr(peers, name)() as run:

        def time(n: int, d: float) -> float:
            seconds, values = timed(lambda: run(n, d))
            if name not in ("hyperqueue", "xargs"):
                _check_values(values, n)
            return seconds

        yield Engine(name, time, plan)


def version(name: str) -> str | None:
    try:
        return metadata.version(peers.DISTRIBUTIONS[name]) if name in peers.DISTRIBUTIONS else None
    except metadata.PackageNotFoundError:
        return None


def greedy_makespan(durations: Iterable[float], slots: int) -> float:
    """Each in turn goes to the slot that comes free first, at no cost."""
    free = [0.0] * slots
    for duration in durations:
        heapq.heapreplace(free, free[0] + duration)
    return max(free)


class Ours(Engine):
    def __init__(self, site: Site, plan: Plan) -> None:
        self._site = site
        site.need_worker()
        super().__init__("sweepery", self._spin, plan)

    def _sweep(self, task: Any, *spaces: Any, **axes: Any) -> tuple[float, list[Any]]:
        seconds, (batch, values) = timed(lambda: (made := task.sweep(*spaces, **axes), made.values()))
        self._site.await_table(batch)
        return seconds, values

    def _spin(self, n: int, d: float, **options: Any) -> float:
        seconds, values = self._sweep(self._site.task(spin, **options), x=range(n), seconds=d)
        _check_values(values, n)
        return seconds

    def stack(self) -> Figures:
        return rate(self._plan, self._plan.size(_SHORT[0], 10), lambda n: self._spin(n, 0.0, stack=1))

    def isolate(self) -> Figures:
        """How long a slot takes over a no-op that is forked from a runner with NumPy."""
        time = partial(self._spin, d=0.0, isolate=True, prepare=import_numpy)
        time(self._plan.size(200, 4))
        figures = rate(self._plan, self._plan.size(2_000, 10), time)
        return figures | {"seconds_a_point": SLOTS / figures["per_second"]}

    def command(self) -> Figures:
        def time(n: int) -> float:
            # `values` raises if a program has failed.
            seconds, values = self._sweep(self._site.app.command(["true", "{x}"], name=self._site.name()), x=range(n))
            check(len(values) == n, "some commands have no result")
            return seconds

        time(4)
        return rate(self._plan, _commands(self._plan), time)

    def spread(self) -> Figures:
        """Durations evenly spaced on a logarithmic scale, the longest 1,000 times the shortest."""
        count, longest = self._plan.size((200, 0.2), (8, 0.02))
        rising = [longest / 1000 ** (1 - i / (count - 1)) for i in range(count)]
        orders = {"random": random.Random(0).sample(rising, count), "rising": rising, "falling": rising[::-1]}
        self._spin(4, 0.001)
        return {name: self._over_greedy(order) for name, order in orders.items()} | {"calls": count, "longest": longest}

    def _over_greedy(self, durations: list[float]) -> float:
        def time() -> float:
            space = sweepery.zipped(x=range(len(durations)), seconds=durations)
            seconds, values = self._sweep(self._site.task(spin), space)
            _check_values(values, len(durations))
            return seconds

        return self._plan.median(time) / greedy_makespan(durations, SLOTS)
