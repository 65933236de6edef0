"""What Celery stores for a collation's chord goes with the batch, however the chord ends."""

import contextlib
import signal

import numpy as np
import psutil

from support.waiting import until


def celerys_keys(project):
    return project.ledger.endpoint.client().keys("*:celery-task*")


def active_tasks(project, worker):
    name = project.ledger.fleet.worker(worker.settings.id).name
    return [task["type"] for task in project.app.control.inspect([name], timeout=60).active()[name]]


def test_a_collation_that_fails_says_why_and_leaves_nothing_after_a_deletion(project):
    worker = project.worker(1)
    task = project.app.task(lambda x: np.full(500_000, x), name="damaged")
    batch = task.sweep(x=[1])
    until(lambda: batch.table_path)
    (result,) = (path for path in project.home.glob("batches/*/*/*") if path.stat().st_size == 4_000_000)
    result.unlink()
    task.sweep(x=[2])
    until(lambda: batch._stored.refresh().collation_error)
    assert "Its table could not be written" in project.run("sweepery", "status", "damaged").stdout

    batch.delete()
    until(lambda: not active_tasks(project, worker), "the last shard to end")
    assert celerys_keys(project) == []


def test_a_shard_that_ends_after_its_batch_was_deleted_leaves_nothing(project):
    worker = project.worker(1)
    task = project.app.task(lambda x: x, name="deleted")
    batch = task.sweep(x=[1])
    until(lambda: batch.table_path)
    below = psutil.Process(worker.process.pid).children(recursive=True)
    (collator,) = (each for each in below if any("pyarrow" in part.path for part in each.memory_maps()))
    collator.send_signal(signal.SIGSTOP)
    try:
        task.sweep(x=[2])
        until(lambda: active_tasks(project, worker) == ["sweepery.shard"], "the shard to begin")
        batch.delete()
        until(lambda: not active_tasks(project, worker), "the shard to end")
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            collator.send_signal(signal.SIGCONT)
    assert celerys_keys(project) == []
