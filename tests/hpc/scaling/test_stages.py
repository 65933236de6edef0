"""The backlog of a study, whose later stages cannot run yet."""

import pytest

from sweepery import result_of
from sweepery.hpc.base.profiles import Profile
from sweepery.hpc.launching.launcher import Launcher
from sweepery.hpc.scaling.backlog import Backlog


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
