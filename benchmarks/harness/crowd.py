"""How many slots one Redis keeps busy, observed with simulated workers in real time."""

import asyncio
import gc
import math
import time
from collections.abc import Callable

import numpy as np
import psutil

from harness.plan import Figures, Plan, check
from harness.puppets import Puppet, Stage
from harness.recording import record
from harness.site import Site
from harness.workloads import nap
from sweepery.tasks.base.home import Home
from sweepery.tasks.server import control
from sweepery.tasks.server.instance import raise_file_limit
from sweepery.tasks.server.keeper import CONNECTIONS_PER_WORKER

RUSH = 1_000  # the last so many workers start at once
_SPARE_FILES, _MOST_SECONDS = 200, 120


def crowd(site: Site, plan: Plan, slots: int, width: int, point_seconds: float, steady_seconds: float) -> Figures:
    """`slots` in workers of `width`, or of more if the limit on open files asks for that."""
    slots, point_seconds, steady_seconds = plan.size((slots, point_seconds, steady_seconds), (4 * width, 0.25, 0.5))
    files = raise_file_limit()
    width = max(width, math.ceil(slots / ((files - _SPARE_FILES) // CONNECTIONS_PER_WORKER)))
    stage = Stage(record(site), site.network_route(), width, point_seconds, is_staggered=point_seconds > 10)
    batch = site.task(nap).sweep(x=range(int(slots * (2 + 5 * _MOST_SECONDS / point_seconds))), seconds=point_seconds)
    gc.disable()  # a collection would stop all the workers at once
    try:
        figures = asyncio.run(_Trial(site, stage, math.ceil(slots / width)).run(steady_seconds, 2 * steady_seconds))
    finally:
        gc.enable()
    done = batch.counts()["done"]
    check(0 < stage.accepted <= done <= len(stage.begun), f"{stage.accepted} commits were accepted; {done} are done")
    batch.cancel()  # for the sake of the longest Lua call: every slot holds a lease
    return figures | {"point_seconds": point_seconds, "width": width, "files": files, "lost": stage.lost, "done": done}


class _Trial:
    def __init__(self, site: Site, stage: Stage, workers: int) -> None:
        self._site, self._stage, self._count = site, stage, workers
        self._workers: list[Puppet] = []

    async def run(self, steady_seconds: float, minute: float) -> Figures:
        try:
            while (early := min(200, self._count - RUSH - len(self._workers))) > 0:
                await self._start(early)
            rush = self._count - len(self._workers)
            figures = {"rush": rush, "rush_seconds": await self._start(rush)}
            figures |= await self._watch(steady_seconds) | await self._restart(minute)
            return figures | {"workers": self._count, "slots": self._count * self._stage.slots}
        finally:
            for task in (tasks := [task for each in self._workers for task in each.tasks]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _until(self, holds: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _MOST_SECONDS
        while True:
            for task in (task for each in self._workers for task in each.tasks if task.done()):
                task.result()
            if holds():
                return
            check(time.monotonic() < deadline, f"waited {_MOST_SECONDS} s for {what}")
            await asyncio.sleep(0.25)

    async def _start(self, count: int) -> float:
        began = time.monotonic()
        self._workers += [Puppet(self._stage) for _ in range(count)]
        await self._until(lambda: all(each.is_at_work for each in self._workers), "every slot to have a point")
        return time.monotonic() - began

    def _busy(self, start: float, end: float) -> float:
        """The share of all slots' time that was spent in points."""
        stage = self._stage
        inside = np.clip(np.array(stage.ends), start, end) - np.clip(np.array(stage.starts), start, end)
        return float(inside.sum() / (self._count * stage.slots * (end - start)))

    async def _watch(self, seconds: float) -> Figures:
        stage, info = self._stage, await asyncio.to_thread(self._site.redis.info)
        server = psutil.Process(info["process_id"])
        start, own, served = time.monotonic(), time.process_time(), sum(server.cpu_times()[:2])
        accepted, exchanges = stage.accepted, stage.exchanges
        await self._until(
            lambda: time.monotonic() > start + seconds and stage.exchanges > exchanges, "the time to pass"
        )
        seconds = time.monotonic() - start
        return {
            "busy_share": self._busy(start, start + seconds),
            "connections": info["connected_clients"],
            "redis_cores": (sum(server.cpu_times()[:2]) - served) / seconds,
            "redis_bytes": server.memory_info().rss,
            "own_cores": (time.process_time() - own) / seconds,
            "points_an_exchange": (stage.accepted - accepted) / (stage.exchanges - exchanges),
        }

    async def _restart(self, minute: float) -> Figures:
        start = time.monotonic()
        await asyncio.to_thread(control.stop, Home.find(self._site.home))
        await asyncio.to_thread(self._site.ledger.endpoint.ensure)
        up = time.monotonic()
        await self._until(lambda: all(each.heard > up and each.is_at_work for each in self._workers), "all to be back")
        back = time.monotonic()
        await self._until(lambda: time.monotonic() > start + minute, "the minute to pass")
        return {
            "away_seconds": up - start,
            "back_seconds": back - up,
            "restart_seconds": minute,
            "restart_share": self._busy(start, start + minute),
        }
