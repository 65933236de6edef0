"""What a batch costs as it grows, and a home as it fills with batches."""

import json
import statistics
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow.csv
import pyarrow.parquet

from harness import processes
from harness.plan import Figures, Plan, check, timed
from harness.site import Site
from harness.workloads import number
from sweepery.tasks.batches.status import Status

POINTS = {"100": 100, "100k": 100_000, "1m": 1_000_000, "10m": 10_000_000}
_ONCE_FROM_POINTS = 10_000_000


def _axes(points: int) -> dict[str, range]:
    """Point number i of this grid has the value i / 7."""
    return {"a": range(max(1, points // 1000)), "b": range(min(points, 1000))}


def _check_numbers(values: Any, points: int) -> None:
    check(np.array_equal(values, np.arange(points) / 7), "the values are not those of the points")


class Grid:
    """A grid of no-ops that each return a float."""

    def __init__(self, site: Site, plan: Plan, points: int) -> None:
        self._site = site
        self._plan = replace(plan, repeats=1) if points >= _ONCE_FROM_POINTS else plan
        self._points = plan.size(points, max(100, points // 1000))
        self._size = {"points": self._points, "repeats": self._plan.repeats}
        self._last: Any = None
        site.need_worker()
        site.await_table(site.task(number).sweep(**_axes(2000)).wait())

    @cached_property
    def _batch(self) -> Any:
        if self._last is None:
            self._run()
        return self._last

    def _run(self) -> Figures:
        site, task = self._site, self._site.task(number)
        before = site.counters()
        with processes.peaks(lambda: processes.family(site.workers[0].process.pid)) as peaks:
            seconds, (batch, values) = timed(lambda: (made := task.sweep(**_axes(self._points)), made.values()))
            site.await_table(batch)
        used, self._last = site.since(before), batch
        _check_numbers(values, self._points)
        _check_numbers(pyarrow.parquet.read_table(batch.table_path, columns=["result"])[0], self._points)
        return {
            "seconds": seconds,
            "redis_bytes_a_point": used["memory_bytes"] / self._points,
            "collation_seconds": batch.table_path.stat().st_mtime - batch._stored.header.settled,
            "worker_peak_bytes": max(peaks.values()),
        }

    def growth(self) -> Figures:
        return self._plan.medians(self._run) | self._size

    def status(self) -> Figures:
        site, batch = self._site, self._batch

        def command() -> float:
            seconds, output = site.command("sweepery", "status", batch.name, "--json")
            check(json.loads(output)["done"] == self._points, f"status says {output}")
            return seconds

        def read() -> float:
            return timed(lambda: Status.read(site.ledger, site.app.sweepery_client.header(batch.name)))[0]

        return {
            "points": self._points,
            "command_seconds": statistics.median(command() for _ in range(self._plan.size(15, 1))),
            "read_seconds": statistics.median(read() for _ in range(200)),
        }

    def results(self) -> Figures:
        name = self._batch.name
        return self._plan.medians(lambda: self._write(name, "parquet") | self._write(name, "csv")) | self._size

    def _write(self, name: str, ending: str) -> Figures:
        site, me = self._site, psutil.Process()
        others, path = set(me.children(recursive=True)), site.folder / f"table.{ending}"
        with processes.peaks(lambda: set(me.children(recursive=True)) - others) as peaks:
            seconds, _ = site.command("sweepery", "results", name, "-o", path)
        if ending == "csv":
            table = pyarrow.csv.read_csv(path, convert_options=pyarrow.csv.ConvertOptions(include_columns=["result"]))
        else:
            table = pyarrow.parquet.read_table(path, columns=["result"])
        _check_numbers(table[0], self._points)
        path.unlink()
        return {f"{ending}_seconds": seconds, f"{ending}_peak_bytes": max(peaks.values())}

    def delete(self) -> Figures:
        return {"seconds": timed(self._batch.delete)[0], "points": self._points}

    def dataframe(self) -> Figures:
        """pandas is given only the parameters and the result. Our table has nine columns more."""
        name, axes = self._batch.name, _axes(self._points)
        rows = [{"a": a, "b": b, "result": number(a, b)} for a in axes["a"] for b in axes["b"]]

        def run() -> Figures:
            seconds, ours = timed(lambda: self._site.app.batch(name).to_pandas())
            pandas_seconds, theirs = timed(lambda: pd.DataFrame(rows))
            check(all(np.array_equal(ours[each], theirs[each]) for each in theirs), "the two tables differ")
            return {"seconds": seconds, "pandas_seconds": pandas_seconds}

        return self._plan.medians(run) | self._size


def submit(site: Site, plan: Plan) -> Figures:
    """With no worker. Memory is the most of any run, since a later one may reuse what the first has freed."""
    site.task(number).sweep(a=[1, 2], b=[1, 2]).delete()
    long = plan.size(10_000, 10)
    shapes = {
        "grid": [(long, 1000), (long + long // 10, 1100)],
        "axis": [(long * 1000, 1), (long * 1100, 1)],
    }
    figures: Figures = {"points": long * 1000}
    for shape, sizes in shapes.items():
        runs = [_submit_and_extend(site, sizes) for _ in range(plan.repeats)]
        for step, found in zip(("new", "extend"), zip(*runs, strict=True), strict=True):
            figures[f"{shape}_{step}_seconds"] = statistics.median(seconds for seconds, _ in found)
            figures[f"{shape}_{step}_bytes"] = max(grown for _, grown in found)
    return figures


def _submit_and_extend(site: Site, sizes: list[tuple[int, int]]) -> list[tuple[float, int]]:
    task, steps = site.task(number), []
    for a, b in sizes:
        with processes.own_growth() as grown:
            seconds, batch = timed(lambda a=a, b=b: task.sweep(a=range(a), b=range(b)))
            steps.append((seconds, grown()))
        check(len(site.app.batch(batch.name)) == a * b, "the batch has other points than the grid")
    batch.delete()
    return steps


def batches(site: Site, plan: Plan) -> Figures:
    """Fill a home with batches of ten points, few and then many. Each lot is all runnable at once."""
    site.need_worker()
    site.await_table(first := site.task(number).sweep(**_axes(10)))  # it pays for what a home holds only once
    first.delete()
    figures: Figures = {}
    for stage, total in zip(("few", "many"), plan.size((100, 1000), (2, 6)), strict=True):
        figures |= {f"{stage}_{name}": value for name, value in _fill(site, plan, total).items()}
    return figures


def _fill(site: Site, plan: Plan, total: int) -> Figures:
    site.end_workers()
    count, before = total - len(site.app.batches()), site.counters()
    submitted = [timed(lambda: site.task(number).sweep(**_axes(10))) for _ in range(count)]
    site.start_workers()
    for _, batch in submitted:
        site.await_table(batch)
    used = site.since(before)
    for _, batch in submitted:
        _check_numbers(batch.values(), 10)

    def listing() -> float:
        seconds, output = site.command("sweepery", "status", "--json")
        check(len(json.loads(output)) == total, "status does not list every batch")
        return seconds

    started = min(batch._stored.header.started for _, batch in submitted)
    return {
        "batches": total,
        "submit_seconds": statistics.median(seconds for seconds, _ in submitted),
        "run_seconds": (max(batch.table_path.stat().st_mtime for _, batch in submitted) - started) / count,
        "redis_cpu_seconds": used["cpu_seconds"] / count,
        "redis_bytes": used["memory_bytes"] / count,
        "listing_seconds": plan.median(listing),
    }
