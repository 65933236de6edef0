import time

import pytest

from support.waiting import until
from sweepery.tasks.ledger.ledger import unpack


def test_patience_grows_with_the_work_at_stake(project):
    project.worker(slots=1, env={"SWEEPERY_LEASE_SECONDS": "3"})

    def patience():
        pipe, name = project.ledger.endpoint.client().pipeline(), project.ledger.workers()[0].id
        due, stored = pipe.zscore(f"{prefix}workers", name).get(f"{prefix}worker:{name}").execute()
        return due - unpack(stored)["seen"]

    prefix = project.ledger._connection.prefix
    assert patience() == pytest.approx(3, abs=1e-3)
    batch = project.app.task(lambda x: time.sleep(600)).sweep(x=[1])
    until(lambda: patience() > 3.02, "patience to grow")
    batch.cancel()
    until(lambda: patience() < 3.001, "patience to shrink again")
