"""What a worker asks of Redis, and that its Celery side still serves plain tasks."""

import os
import time

import pytest

from support.projects import Project
from support.waiting import until
from sweepery.tasks.server.keeper import CONNECTIONS_PER_WORKER

SLOTS = 6


def nap(x):
    time.sleep(0.1)
    return x


def hold(x, flag):
    while not os.path.exists(flag):
        time.sleep(0.02)


def double(x):
    return 2 * x


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("wide")) as project:
        project.worker(slots=SLOTS)
        yield project


def test_a_wide_worker_holds_five_connections_after_sweeps(wide):
    for name in ("one", "two"):
        batch = wide.app.task(nap).options(name=name).sweep(x=range(3 * SLOTS))
        until(lambda: batch.table_path, "the table")  # noqa: B023
    redis = wide.ledger.endpoint.client()
    redis.connection_pool.disconnect()
    until(lambda: len(redis.client_list()) - 1 == CONNECTIONS_PER_WORKER, "the collation's runner to end")


def test_a_point_takes_less_than_two_requests_and_no_message_in_redis(wide):
    redis, points = wide.ledger.endpoint.client(), 20 * SLOTS
    redis.config_resetstat()
    assert wide.app.task(nap).options(name="many").sweep(x=range(points)).values() == list(range(points))
    calls = {name: each["calls"] for name, each in redis.info("commandstats").items()}
    assert 0 < calls["cmdstat_evalsha"] < 1.5 * points
    assert calls.get("cmdstat_lpush", 0) < points / 2


def test_a_worker_that_stacks_have_filled_leaves_a_plain_task_in_its_queue(wide, tmp_path):
    batch = wide.app.task(hold).sweep(x=range(SLOTS), flag=str(tmp_path / "flag"))
    redis = wide.ledger.endpoint.client()
    until(lambda: batch.counts()["running"] == SLOTS and not redis.info("clients")["blocked_clients"], "a full worker")
    result = wide.app.task(double).delay(21)
    assert wide.ledger.broker.lengths(["celery"]) == {"celery": 1}
    (tmp_path / "flag").touch()
    assert result.get(timeout=60) == 42
