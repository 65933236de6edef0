"""Running out of disk, of Redis's memory and of file descriptors."""

import contextlib
import os
from pathlib import Path

import pytest

import sweepery
from support.files import of_each_file
from support.needs import need
from support.servers import UNSHARE, need_namespaces
from support.waiting import until

MEGABYTE = 2**20


def fill(path):
    with contextlib.suppress(OSError), path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


@pytest.fixture
def small_disk(far_worker, tmp_path):
    """The 16 MB scratch folder of a running worker. The code takes some of it, since it holds the tests' modules."""
    need_namespaces()
    folder = tmp_path / "far/tmp"
    worker = far_worker(*UNSHARE, "--mount", "sh", "-c", 'mount -t tmpfs -o size=16m none "$0" && exec "$@"', folder)
    seen = Path(f"/proc/{worker.process.pid}/root{folder}")
    need(os.access(seen, os.W_OK), "needs to reach into another mount namespace")
    return seen


def test_a_full_disk_on_a_worker_fails_only_what_does_not_fit_and_says_why(project, small_disk):
    def make(what):
        if what == "folder":  # it fits once, but not again as the archive that goes to Redis
            (sweepery.current().dir / "out").write_bytes(bytes(10 * MEGABYTE))
        return bytes(32 * MEGABYTE) if what == "result" else what

    batch = project.app.task(make).sweep(what=["before", "result", "folder", "after"]).wait(workers=0, timeout=60)
    assert batch.values(errors="ignore") == ["before", None, None, "after"]
    assert all("No space left on device" in batch[index].error for index in (1, 2))
    until(lambda: sum(of_each_file(os.path.getsize, small_disk)) < 4 * MEGABYTE, "tidying")

    fill(small_disk / "filler")
    starved = project.app.task(lambda x: -x).sweep(x=[1]).wait(workers=0, timeout=60)
    assert "No space left on device" in starved[0].error
    (small_disk / "filler").unlink()
    starved.retry()
    assert starved.values() == [-1]


def test_maxmemory_amid_commits_outlasts_the_lease_and_nothing_runs_twice(project):
    def counted(x, folder):
        with open(f"{folder}/runs", "a") as file:
            file.write(f"{x} ")
        until(lambda: x < 300 or os.path.exists(f"{folder}/gate"))
        return x

    for _ in range(2):
        project.worker(slots=1, env={"SWEEPERY_LEASE_SECONDS": "3"})
    batch = project.app.task(counted, stack=100).sweep(x=range(1000), folder=str(project.folder))
    unwanted = project.app.task(lambda x: x, queue="nobody").sweep(x=[1])
    until(lambda: (batch.counts()["done"], batch.counts()["running"]) == (300, 200))
    client = project.ledger.endpoint.client()
    client.config_set("maxmemory", 1)
    (project.folder / "gate").touch()
    full = project.ledger.now()
    until(lambda: min(each.seen for each in project.ledger.workers()) > full + 3.5, "heartbeats beyond a lease")

    assert batch.counts()["done"] == 300 and batch[299].value == 299
    project.run("sweepery", "export", "counted", "saved")  # which the error advises
    assert project.run("sweepery", "results", "counted", "--format=csv", status=None).stdout.count(",done") == 300
    unwanted.cancel()
    assert unwanted.counts()["cancelled"] == 1
    client.config_set("maxmemory", 0)
    assert batch.values() == list(range(1000))
    assert sorted(map(int, (project.folder / "runs").read_text().split())) == list(range(1000))


def test_a_worker_raises_a_low_file_limit_or_refuses_to_start(project):
    def together(x, folder):
        Path(folder, f"started-{x}").touch()
        until(lambda: len(list(Path(folder).glob("started-*"))) == 4)
        return x

    batch = project.app.task(together).sweep(x=range(4), folder=str(project.folder))
    refused = project.run("sh", "-c", "ulimit -n 40 && exec sweepery worker -j 4", status=2, timeout=60)
    assert "ulimit -n" in refused.stderr and "Traceback" not in refused.stderr
    assert batch.counts()["pending"] == 4

    project.start("sh", "-c", "ulimit -S -n 40 && exec sweepery worker -j 4")
    assert batch.wait(workers=0, timeout=90).values() == [0, 1, 2, 3]
    assert [point.attempts for point in batch] == [1] * 4
