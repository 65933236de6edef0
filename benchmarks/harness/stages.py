"""Stages: chains of commands beside Snakemake, chained no-ops, and a stage over a million points."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from harness import processes
from harness.plan import SLOTS, Figures, NotInstalledError, Plan, check, timed
from harness.site import Site
from harness.workloads import double, number
from sweepery import folder_of, result_of

_SNAKEFILE = """
rule all:
    input: expand("b/{i}", i=range(config["chains"]))

rule first:
    output: "a/{i}"
    shell: "echo {wildcards.i} > {output}"

rule second:
    input: "a/{i}"
    output: "b/{i}"
    shell: "cat {input} > {output}"
"""


def _chains(plan: Plan) -> int:
    return plan.size(500, 10)


def _check_files(files: list[Path], count: int) -> None:
    check([each.read_text() for each in files] == [f"{i}\n" for i in range(count)], "the chains wrote other files")


def chains(site: Site, plan: Plan) -> Figures:
    """Commands a second, where the second of each chain copies the file of the first."""

    def run(count: int) -> float:
        first = site.app.command("echo {i} > a", shell=True, outputs=["a"], name=site.name())
        second = site.app.command("cat {run}/a > b", shell=True, outputs=["b"], name=site.name())
        seconds, batch = timed(lambda: second.sweep(run=folder_of(first.sweep(i=range(count)))).wait())
        _check_files([point.dir / "b" for point in batch], count)
        site.await_table(batch)
        return seconds

    site.need_worker()
    run(4)
    return {"per_second": 2 * _chains(plan) / plan.median(lambda: run(_chains(plan)))}


def snakemake(folder: Path, plan: Plan) -> Figures:
    """The same chains. It has no warm workers, so the time of a run of one chain is taken off."""
    if not shutil.which("snakemake"):
        raise NotInstalledError("snakemake is not installed; see benchmarks/requirements.txt")

    def run(count: int) -> float:
        shutil.rmtree(work := folder / "chains", ignore_errors=True)
        work.mkdir()
        (work / "Snakefile").write_text(_SNAKEFILE)
        argv = ["snakemake", f"-j{SLOTS}", "--quiet", "all", "--config", f"chains={count}"]
        seconds, _ = timed(lambda: subprocess.run(argv, cwd=work, check=True))
        _check_files([work / "b" / str(i) for i in range(count)], count)
        return seconds

    version = subprocess.run(["snakemake", "--version"], capture_output=True, text=True, check=True).stdout.strip()
    seconds = plan.median(lambda: run(_chains(plan) + 1)) - plan.median(lambda: run(1))
    return {"per_second": 2 * _chains(plan) / seconds, "version": version}


def chained(site: Site, plan: Plan) -> Figures:
    """Points a second, of both stages together."""

    def run(count: int) -> float:
        first, second = site.task(number), site.task(double)
        seconds, (batch, values) = timed(
            lambda: (made := second.sweep(value=result_of(first.sweep(a=0, b=range(count)))), made.values())
        )
        check(np.array_equal(values, 2 * (np.arange(count) / 7)), "the values are not those of the chains")
        site.await_table(batch)
        return seconds

    site.need_worker()
    run(200)
    points = plan.size(100_000, 1000)
    return {"per_second": 2 * points / plan.median(lambda: run(points))}


def wide(site: Site, plan: Plan) -> Figures:
    """A stage over a million done points is submitted with no worker, and run. Then all its sources start over."""
    rows = plan.size(1000, 2)
    site.need_worker()
    site.await_table(upstream := site.task(number).sweep(a=range(rows), b=range(1000)).wait())
    site.end_workers()

    def submit() -> tuple[Any, float, int]:
        with processes.own_growth() as grown:
            seconds, stage = timed(lambda: site.task(double).sweep(value=result_of(upstream)))
            return stage, seconds, grown()

    stages, seconds, grown = zip(*(submit() for _ in range(plan.repeats)), strict=True)
    for stage in stages[1:]:
        stage.delete()
    site.start_workers()
    check(np.array_equal(stages[0].values(), 2 * (np.arange(rows * 1000) / 7)), "the stage's values are wrong")
    site.await_table(stages[0])
    site.end_workers()
    again, _ = timed(lambda: upstream.retry(where="a >= 0"))
    check(stages[0].counts()["pending"] == rows * 1000, "some points are still done, and their sources are not")
    return {"seconds": float(np.median(seconds)), "bytes": max(grown), "again_seconds": again}
