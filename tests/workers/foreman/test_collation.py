"""What Celery stores for a collation's chord goes with the batch, however the chord ends."""

import os

import numpy as np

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
    stored = project.home.glob("batches/*/blobs/*")
    (result,) = (path for path in stored if path.stat().st_size == 4_000_000)
    result.unlink()
    task.sweep(x=[2])
    until(lambda: batch._stored.refresh().collation_error)
    assert "Its table could not be written" in project.run("sweepery", "status", "damaged").stdout

    batch.delete()
    until(lambda: not active_tasks(project, worker), "the last shard to end")
    assert celerys_keys(project) == []


def test_a_shard_that_ends_after_its_batch_was_deleted_leaves_nothing(project):
    stalling = project.write("stalling/pyarrow.py", "import time; time.sleep(600)")  # only a collation imports it
    worker = project.worker(1, env={"PYTHONPATH": f"{stalling.parent}:{os.environ.get('PYTHONPATH', '')}".rstrip(":")})
    batch = project.app.task(lambda x: x, name="deleted").sweep(x=[1])
    until(lambda: active_tasks(project, worker) == ["sweepery.shard"], "the shard to begin")
    batch.delete()
    until(lambda: not active_tasks(project, worker), "the shard to end")
    assert celerys_keys(project) == []
