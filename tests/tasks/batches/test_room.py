"""`status` and a waiting client warn before memory or disk runs out."""

import json
import subprocess
from dataclasses import replace

import pytest

from sweepery.tasks.batches.room import Room, describe

G = 2**30


@pytest.fixture(scope="module")
def header(pool):
    batch = pool.app.task(lambda x: x, name="some").sweep(x=[1]).wait()
    return replace(batch._stored.refresh(), total=1000, done=100, settled=None, bytes_in_redis=0)


def test_results_to_come_are_judged_by_those_that_are_done(header):
    batch = replace(header, bytes_in_home=G)
    assert Room(0, G, 22 * G).warnings([batch]) == []
    (warning,) = Room(0, G, 22 * G).warnings([batch, batch])
    assert "The disk of the home may run out" in warning and "about 38G, and 22G is left" in warning


def test_the_bytes_of_a_batch_of_format_1_are_given_as_only_a_part(header):
    assert describe(replace(header, bytes_in_home=G)) == "1G in the home"
    older = replace(header, bytes_in_home=G, format=1)
    assert describe(older) == "1G in the home, besides what an earlier version stored"


def test_a_quota_is_named_as_such(header):
    (warning,) = Room(0, G, G, is_quota=True).warnings([replace(header, bytes_in_home=G)])
    assert warning.startswith("Your quota may run out")


def test_results_that_will_go_to_packs_are_no_threat_to_redis(header):
    batch = replace(header, bytes_in_redis=10 * 2**20, total=10**6)
    assert Room(0, G, None).warnings([batch]) == []
    (warning,) = Room(0, G, None, has_packs=False).warnings([batch])
    assert "Redis may run out of memory" in warning


@pytest.fixture
def vast(project):
    """A batch with one result so far, whose others would fill any disk."""
    task, worker = project.app.task(lambda x, y: bytes(2**24), name="vast"), project.worker(slots=1)
    task.sweep(x=[0], y=[0]).wait()
    worker.end()
    task.sweep(x=range(3000), y=range(3000))


@pytest.mark.usefixtures("vast")
def test_a_waiting_command_warns_of_the_real_disk(project):
    waiting = project.start("sweepery", "wait", "vast", "-j", "0", stderr=subprocess.PIPE)
    assert any("may run out" in line for line in waiting.stderr)


@pytest.mark.usefixtures("vast")
def test_status_shows_the_bytes_and_warns_of_the_real_disk(project):
    shown = project.run("sweepery", "status", "vast").stdout
    assert (
        "results  16M in the home" in shown
        and "may run out: the results to come and the table will take about 27" in shown
    )


def test_status_warns_when_redis_nears_its_limit(pool, header):
    client = pool.ledger.endpoint.client()
    assert not json.loads(pool.run("sweepery", "status", "some", "--json").stdout)["warnings"]
    client.setrange("ballast", 40 * 2**20, "x")
    client.config_set("maxmemory", int(1.05 * client.info("memory")["used_memory"]))
    try:
        assert "warning: Redis may run out of memory" in pool.run("sweepery", "status").stdout
    finally:
        client.config_set("maxmemory", 0)
        client.delete("ballast")
