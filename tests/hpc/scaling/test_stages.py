"""Pilots for a study, whose later stages cannot run yet."""

import time

import pytest

from support.waiting import until
from sweepery import result_of
from sweepery.hpc.base.profiles import Profile
from sweepery.hpc.launching.launcher import Launcher
from sweepery.hpc.scaling.backlog import Backlog
from sweepery.hpc.tracking.pilots import list_pilots


@pytest.mark.parametrize("gpus", [1, lambda n: 1], ids=["for the batch", "for each point"])
def test_a_stages_gpus_are_asked_for_only_when_it_has_points_that_can_run(project, gpus):
    def gpus_by_pilot():
        need = Backlog(Launcher(project.ledger, Profile(backend="slurm"))).need([])
        assert need.work
        return [size.gpus for size, count in need.lacking for _ in range(count)]

    mesh = project.app.task(lambda n: n).options(name="mesh")
    mesh.sweep(n=1).wait(workers=1)
    meshes = mesh.sweep(n=[2, 3])
    solve = project.app.task(lambda grid: grid).options(name="solve", gpus=gpus)
    solve.sweep(grid=result_of(meshes))
    assert set(gpus_by_pilot()) == {0}
    solve.sweep(grid=result_of("mesh"))
    assert gpus_by_pilot().count(1) == 1


def submit_study(lab):
    """The first stage waits at the gate, and the second needs a GPU."""
    lab.submit("gate", "x=1")
    lab.submit("device", "--result-of", "value=gate", "--gpus", 1)


def test_auto_finishes_a_detached_study_and_asks_for_its_gpu_only_after_the_first_stage(lab_on):
    lab = lab_on("slurm")
    submit_study(lab)
    lab.spawn("--auto", "-n", 3, "--idle", "2s")
    lab.await_file("at-gate-1")
    assert [each.gpus for each in list_pilots(lab.ledger)] == [0]
    (lab.folder / "open").touch()
    lab.await_auto(lambda auto: not auto.running, "--auto to end")
    (row,) = lab.rows("device")
    assert row["seen"] == row["granted"]
    assert sorted(each.gpus for each in list_pilots(lab.ledger)) == [0, 1]


def test_an_idle_worker_stays_only_for_a_stage_that_no_busy_one_can_run(project, tmp_path):
    def gated(x, gate):
        while not gate.exists():
            time.sleep(0.01)
        return x

    first = project.app.task(gated).sweep(x=1, gate=(gate := tmp_path / "open"))
    project.app.task(lambda value: value).options(name="plain").sweep(value=result_of(first))
    second = project.app.task(lambda value: value + 1).options(name="gpu", gpus=1).sweep(value=result_of(first))
    try:
        project.worker(slots=1, gpus=[])
        until(lambda: any(each.busy for each in project.ledger.workers()))
        needed = project.worker(slots=1, gpus=["0"], idle_seconds=0.2)
        spare = project.worker(slots=1, gpus=[], idle_seconds=1)
        until(lambda: spare.process.poll() is not None, "the spare worker to leave")
        assert needed.process.poll() is None
    finally:
        gate.touch()
    until(lambda: needed.process.poll() is not None, "the other to leave")
    assert [(each.state, each.value) for each in second] == [("done", 2)]
