"""Pilots for points that each have a size, and for batches with a max_running."""

import sweepery
from sweepery.hpc.base.profiles import Profile
from sweepery.hpc.launching import sizing
from sweepery.hpc.launching.launcher import Launcher
from sweepery.hpc.launching.sizing import Size
from sweepery.hpc.scaling.backlog import Backlog

G = 2**30


def identity(n, x=0):
    return n


def size_for(project, **options):
    return sizing.size_for(Profile(**options), "slurm", sizing.demands(project.ledger, project.ledger.headers()))


def lacking(project, **options):
    return Backlog(Launcher(project.ledger, Profile(backend="local", **options))).need([]).lacking


def test_a_pilot_holds_the_largest_point_that_still_waits(project):
    batch = project.app.task(identity, ranks="{n}", memory="1G", time_limit="{n}h").sweep(n=[1, 4, 16])
    assert size_for(project) == Size(16, 16 * G + G // 2, 0, 16 * 4500 + 900)
    assert size_for(project, nodes=4) == Size(4, 4 * G + G // 2, 0, 16 * 4500 + 900, 4)
    batch.cancel(where="n == 16")
    assert size_for(project) == Size(4, 4 * G + G // 2, 0, 4 * 4500 + 900)


def test_one_large_point_does_not_make_a_pilot_ask_for_a_node_full_of_such(project):
    project.app.task(identity, memory=lambda n: "1G" if n else "37G").sweep(n=range(36))
    assert size_for(project, cores=32).memory == 64 * G + G // 2


def test_points_that_the_options_rule_out_are_named_and_the_others_served(project, capsys):
    project.app.task(identity, ranks="{n}").sweep(n=[2, 64])
    sweepery.hpc.spawn(1, backend="slurm", cores=16, dry_run=True)
    said = capsys.readouterr().err
    assert "cannot run all of identity: a point of 64 ranks needs 64 cores, so give --cores 64, or --nodes 4" in said
    assert [count for _, count in lacking(project, cores=16)] == [1]


def test_auto_counts_pilots_by_the_cores_of_each_size(project):
    project.app.task(identity, ranks="{n}").sweep(n=[1, 8], x=range(16))
    assert lacking(project) == [(Size(8), 18)]


def test_auto_asks_for_no_more_than_max_running_lets_run(project):
    batch = project.app.task(identity, max_running=6).sweep(n=range(100))
    assert lacking(project, cores=4) == [(Size(4), 2)]
    batch._opened.set_max_running(None)
    assert lacking(project, cores=4) == [(Size(4), 25)]


def test_nor_does_hpc_spawn_unless_another_batch_can_use_them(project, capsys):
    project.app.task(identity, max_running=3).sweep(n=range(100))
    sweepery.hpc.spawn(10, backend="slurm", dry_run=True)
    script, said = capsys.readouterr()
    assert "--array=1-3" in script and "Asking for 3 pilots, not 10: the max_running of identity" in said
    project.app.task(identity).options(name="free").sweep(n=range(100))
    sweepery.hpc.spawn(10, backend="slurm", dry_run=True)
    assert "--array=1-10" in capsys.readouterr().out
