"""Large results: the memory of every process that handles them, and the room that they take."""

import base64
import json
import re
import shutil
import subprocess
import urllib.request
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow.parquet

from harness import processes
from harness.plan import Figures, NotInstalledError, Plan, check, until
from harness.site import BIN, Site
from harness.workloads import field, record

# Points, and the numbers in each one's array. With none, it returns a dict of 20 numbers.
SHAPES = {
    "500kB": (2400, 62_500),
    "500kB-x10": (24_000, 62_500),
    "50kB": (100_000, 6250),
    "50kB-x10": (1_000_000, 6250),
    "dicts": (1_000_000, 0),
    "dicts-x10": (10_000_000, 0),
}
_PRINTED_NUMBERS = 25_000_000  # as text they take a microsecond each, so only the first rows are written
_COPIES = 4.2  # on the disk at once: the packs, the collated table, and two of a sorted output or its temporary files


class Large:
    def __init__(self, site: Site, plan: Plan, points: int, numbers: int) -> None:
        self._site, self._points, self._numbers = site, plan.size(points, max(20, points // 10_000)), numbers
        self._bytes = self._points * 8 * (numbers or 20)
        if _COPIES * self._bytes > shutil.disk_usage(site.folder).free:
            raise NotInstalledError(f"{_COPIES * self._bytes / 1e9:.0f} GB of free disk")

    @cached_property
    def _run(self) -> tuple[Any, Figures]:
        site, axes = self._site, {"numbers": self._numbers} if self._numbers else {}
        site.need_worker()
        before = site.counters()
        with processes.peaks(lambda: processes.family(site.workers[0].process.pid)) as peaks:
            batch = site.task(field if self._numbers else record).sweep(x=range(self._points), **axes)
            until(lambda: batch._stored.refresh().is_collated, "the table", 1500, pause=0.2)
        site.end_workers()
        header = batch._stored.header
        check(header.done == self._points and not header.collation_error, f"{header.done} points are done")
        files = [path.stat() for path in site.home.rglob("*") if path.is_file() and not path.is_symlink()]
        return batch, {
            "points": self._points,
            "bytes": self._bytes,
            "worker_peak_bytes": max(peaks.values()),
            "redis_bytes": site.since(before)["memory_bytes"],
            "disk_bytes": sum(512 * each.st_blocks for each in files),
            "files": len(files),
        }

    def stored(self) -> Figures:
        return self._run[1]

    def _peak(self, call: Callable[[], object]) -> int:
        me = psutil.Process()
        others = set(me.children(recursive=True))
        with processes.peaks(lambda: set(me.children(recursive=True)) - others) as peaks:
            call()
        return max(peaks.values(), default=0)

    def _results(self, path: Path, *options: object) -> int:
        name = self._run[0].name
        return self._peak(lambda: self._site.command("sweepery", "results", name, "-o", path, *options))

    def written(self) -> Figures:
        path, figures = self._site.folder / "table.parquet", {}
        for name, options in {"parquet": (), "sorted": ("--sort", "loss"), "column": ("--columns", "x,loss")}.items():
            figures[f"{name}_peak_bytes"] = self._results(path, *options)
            found = pyarrow.parquet.read_table(path, columns=["loss"])[0].to_numpy()
            losses = np.sin(np.arange(self._points))
            expected = np.sort(losses) if name == "sorted" else losses
            check(np.allclose(found, expected, rtol=0, atol=1e-12), "the values are not those of the points")
            path.unlink()
        return figures

    def printed(self) -> Figures:
        rows, peaks = min(self._points, _PRINTED_NUMBERS // (self._numbers or 100)), []
        for ending in ("csv", "jsonl", "txt"):
            peaks.append(self._results(path := self._site.folder / f"table.{ending}", "--limit", rows))
            with path.open("rb") as file:
                check(sum(1 for _ in file) >= rows, f"the {ending} file lacks rows")
            path.unlink()
        return {"peak_bytes": max(peaks)}

    def moved(self) -> Figures:
        site, name, path = self._site, self._run[0].name, self._site.folder / "batch.sweepery"
        exported = self._peak(lambda: site.command("sweepery", "export", name, path))
        imported = self._peak(lambda: site.command("sweepery", "import", path, "--name", "copy"))
        path.unlink()
        copy = site.app.batch("copy")
        check(copy[self._points - 1].value["loss"] == self._run[0][self._points - 1].value["loss"], "the copy differs")
        copy.delete()
        return {"peak_bytes": max(exported, imported)}

    def shown(self) -> Figures:
        site, name = self._site, self._run[0].name
        argv = [BIN / "sweepery", "monitor", "--port", "0"]
        with subprocess.Popen(
            argv, cwd=site.folder, env=site.environment, stdout=subprocess.PIPE, text=True
        ) as monitor:
            try:
                assert monitor.stdout
                url = next(found[0] for line in monitor.stdout if (found := re.search(r"http://\S+", line)))
                login = base64.b64encode((site.home / "monitor/login").read_bytes().strip()).decode()
                request = urllib.request.Request(
                    f"{url.rstrip('/')}/api/sweepery/batches/{name}/table?sort=loss",
                    headers={"Authorization": f"Basic {login}"},
                )

                def table() -> Any:
                    with urllib.request.urlopen(request) as reply:
                        page = json.load(reply)
                    return page if page["current"] else None

                with processes.peaks(lambda: [psutil.Process(monitor.pid)]) as peaks:
                    check(until(table, "the monitor's table")["rows"], "the monitor shows no rows")
            finally:
                monitor.terminate()
        return {"peak_bytes": max(peaks.values())}
