"""A worker's speed keeps the last points off slow machines. Each point here waits at a gate that the test opens."""

import time
from pathlib import Path

import pytest

from support.labs import open_lab
from support.projects import Project
from support.waiting import until


def held(x, gate):
    while not Path(gate).exists():
        time.sleep(0.01)
    return x


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("unequal")) as project:
        project.worker(slots=1, speed=4, host="fast")
        yield project


def submit(site, name, count):
    gate = site.folder / name
    return gate, site.app.task(held).options(name=name, stack=1).sweep(x=range(count), gate=str(gate))


def hosts(batch):
    return [point.history[-1].host for point in batch.wait(workers=0, timeout=90)]


def busy(batch, count):
    until(lambda: batch.counts()["running"] == count, f"{count} running points")


def test_a_slow_worker_takes_a_point_only_if_it_would_not_be_the_last_to_end(site):
    # The fast slot ends four points in the time of the slow one's first, so three may wait behind its running one.
    gate, tail = submit(site, "tail", 4)
    busy(tail, 1)
    site.worker(slots=1, speed=1, host="slow")
    # It passes over the older batch for this one, of which the fast worker runs nothing.
    other_gate, other = submit(site, "other", 1)
    other_gate.touch()
    assert hosts(other) == ["slow"]
    assert tail.counts()["pending"] == 3
    gate.touch()
    assert hosts(tail) == ["fast"] * 4

    gate, long = submit(site, "long", 8)
    busy(long, 2)
    gate.touch()
    assert "slow" in hosts(long)[:2]
    assert hosts(long)[-2:] == ["fast"] * 2

    # With both idle, it must not matter which is woken first.
    for turn in range(4):
        until(lambda: all(header.is_collated for header in site.ledger.headers()), "both workers to be idle")
        gate, single = submit(site, f"single{turn}", 1)
        gate.touch()
        assert hosts(single) == ["fast"]


def test_points_are_not_left_for_a_fast_worker_that_cannot_take_them(project):
    project.worker(slots=2, speed=10, host="fast", queues=["elsewhere"])
    project.worker(slots=2, speed=1, host="slow")
    gate, batch = submit(project, "ours", 2)
    until(lambda: batch.counts()["running"] == 2, "both slow slots to be used", timeout=20)
    gate.touch()
    assert hosts(batch) == ["slow"] * 2


def test_the_weights_of_a_hosts_file_keep_the_last_points_off_the_slow_host(monkeypatch):
    with open_lab("ssh", monkeypatch) as lab:
        lab.write("two.toml", '[[node]]\nname = "node1"\ncpus = 1\n[[node]]\nname = "node2"\ncpus = 2\nweight = 4\n')
        lab.run("hpc-spawn", "--backend", "ssh", "--hosts", "two.toml")
        ledger = lab.ledger
        until(lambda: len(ledger.workers()) == 2, "both hosts' workers")
        lab.submit("gate", "x=1..12", "--stack", "1")
        until(lambda: len(list(lab.folder.glob("at-gate-*"))) == 3, "all three slots to be used")
        (lab.folder / "open").touch()
        used = [row["_host"] for row in lab.rows("gate")]
        assert sorted(used[:3]) == ["node1", "node2", "node2"]
        assert used[-4:] == ["node2"] * 4
