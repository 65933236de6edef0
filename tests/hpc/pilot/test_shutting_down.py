"""Celery's `shutdown`, sent to a pilot's worker."""

import pytest

import sweepery
from support.waiting import until


@pytest.mark.parametrize("backend", ["local", "slurm"])
def test_the_pilot_finishes_its_point_and_ends(lab_on, backend):
    lab = lab_on(backend)
    lab.submit("gate", "x=1,2")
    lab.spawn("-n", 1, "--time", "5m")
    lab.await_file("at-gate-1")
    (worker,) = lab.ledger.workers()
    with sweepery.App(home=lab.home) as app:
        until(lambda: app.control.ping([worker.name]), "the worker to listen")
        app.control.shutdown(destination=[worker.name])
        assert [each.reason for each in lab.reach("ending")] == ["shut down"]
        (lab.folder / "open").touch()

        lab.await_empty_queue()
        assert [point.state for point in app.batch("gate")] == ["done", "pending"]
    assert [(each["state"], each["reason"]) for each in lab.pilots()] == [("ended", "shut down")]
    assert not lab.job_processes()


def test_all_nodes_of_a_pilot_finish_their_points_when_one_is_shut_down(lab_on):
    lab = lab_on("slurm")
    lab.submit("gate", "x=1..3")
    lab.spawn("-n", 1, "--nodes", 2, "--cores", 1, "--time", "5m")
    lab.await_file("at-gate-1")
    lab.await_file("at-gate-2")
    names = [each.name for each in lab.ledger.workers()]
    with sweepery.App(home=lab.home) as app:
        until(lambda: len(app.control.ping(names)) == 2, "the workers to listen")
        app.control.shutdown(destination=names[1:])
        until(lambda: [each.draining for each in lab.ledger.workers()] == [True, True], "both to drain")
        (lab.folder / "open").touch()

        lab.await_empty_queue()
        assert [point.state for point in app.batch("gate")] == ["done", "done", "pending"]
    assert [(each["state"], each["reason"]) for each in lab.pilots()] == [("ended", "shut down")]
