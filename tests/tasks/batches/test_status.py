"""What `status` says holds a batch up."""

import os
import time
from dataclasses import replace

import pytest

from support.projects import Project
from support.waiting import until
from sweepery.tasks.batches.status import Status


def gate(x, path):
    while not os.path.exists(path):
        time.sleep(0.05)
    return x


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """The ledger, a batch that waits, and the one worker, whose only slot another batch holds."""
    with Project(tmp_path_factory.mktemp("crowded")) as project:
        ledger, opened = project.ledger, project.folder / "open"
        project.worker(slots=1)
        project.app.task(gate, name="first").sweep(x=[1], path=str(opened))
        (worker,) = until(lambda: [each for each in ledger.workers() if each.busy])
        project.app.task(gate, name="second").sweep(x=[2], path=str(opened))
        yield ledger, next(each for each in ledger.headers() if each.name == "second"), worker
        opened.touch()


def test_workers_that_hold_another_batchs_points_are_said_to_be_busy(crowded):
    ledger, header, worker = crowded
    assert Status.read(ledger, header, [worker]).notes == ["Its workers are busy with other batches."]


def test_a_worker_that_was_busy_at_its_last_heartbeat_but_holds_nothing_is_not(crowded):
    ledger, header, worker = crowded
    assert Status.read(ledger, header, [replace(worker, id="finished-since")]).notes == []


def test_work_on_the_batch_itself_is_not_called_another_batch(crowded):
    ledger, header, worker = crowded
    (lease,) = ledger.work.held_by([worker.id])
    assert Status.read(ledger, replace(header, id=lease.batch), [worker]).notes == []
