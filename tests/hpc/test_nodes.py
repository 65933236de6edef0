"""Pilots of several nodes run real MPI jobs across them."""

import json
import os
import shutil
import signal
import sys

import pytest

import sweepery
from support import mpi
from support.labs import open_lab
from support.needs import need
from support.waiting import until

SERIAL = """
import os, pathlib, time

def meet(x):
    pathlib.Path(f"met-{x}").touch()
    while len(list(pathlib.Path().glob("met-*"))) < 4:
        time.sleep(0.05)
    return x
"""


def history(lab, batch, index=0):
    app = sweepery.App(home=lab.home)
    try:
        return app.batch(batch)[index].history
    finally:
        app.close()


def spawn(lab, *arguments):
    mpi.need_mpi()
    lab.write("parallel.py", mpi.FUNCTIONS)
    return lab.spawn("-n", 1, "--nodes", 2, "--setup", mpi.SETUP, *arguments)


@pytest.mark.parametrize("backend", ["sge", "ssh", "lsf", "pbs", "torque"])
def test_a_pilot_of_two_nodes_packs_serial_points_on_both_and_spreads_a_wide_one(lab_on, backend):
    lab = lab_on(backend, folder_name="""it's a "study" $x""")
    if backend == "sge":
        need(not (down := lab.site.run(["qstat", "-f", "-qs", "u"]).stdout), f"run tests/clusters/sge-up:\n{down}")
    mpi.build_heat(lab.folder)
    lab.write("serial.py", SERIAL)
    lab.submit("serial.py:meet", "x=1..4")
    lab.run("sweepery", "run", "--command", "./heat 12 5", "--ranks", 3, "--after", "meet", "--detach")
    spawn(lab, "--cores", 2, "--idle", "1s", "--time", "10m")

    assert [row["world"] for row in lab.rows("heat")] == [3]
    (attempt,) = history(lab, "heat")
    hosts = [history(lab, "meet", index)[0].host for index in range(4)]
    assert attempt.ranks == 3
    assert sorted(hosts) == sorted(2 * attempt.nodes)
    lab.await_empty_queue()
    (pilot,) = lab.pilots()
    assert [pilot[key] for key in ("state", "reason", "nodes", "cores", "points")] == ["ended", "idle", 2, 4, 5]
    until(lambda: not lab.job_processes(), "its processes to end")
    assert not list(lab.home.glob("nodes/*"))


def test_the_scaling_study_gives_one_answer_on_one_to_six_ranks_over_two_nodes(lab_on):
    lab = lab_on("slurm")
    mpi.build_heat(lab.folder)
    shutil.copy(mpi.EXAMPLE / "study.py", lab.folder)
    lab.write("sweepery.toml", f'[profile.default]\nbackend = "slurm"\nsetup = "{mpi.SETUP}"')

    printed = lab.run(sys.executable, "study.py", 60, 20).stdout
    header, *rows = (line.split() for line in printed.splitlines())
    assert [row[:2] for row in rows] == [[str(n), "1" if n <= 3 else "2"] for n in range(1, 7)]
    assert len({row[header.index("mean")] for row in rows}) == 1
    assert [row["world"] for row in lab.rows("heat")] == [1, 2, 3, 4, 5, 6]
    assert (lab.folder / "scaling.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def slurm():
    """A lab whose pilot has two nodes of two cores and two GPUs."""
    with pytest.MonkeyPatch.context() as patch, open_lab("slurm", patch) as lab:
        spawn(lab, "--cores", 2, "--gpus", 2, "--idle", "5m")
        yield lab


def test_a_function_runs_on_both_nodes_with_a_device_for_each_rank(slurm):
    slurm.submit("parallel.py:survey", "n=4", "--ranks", "{n}", "--gpus", 1)

    (row,) = slurm.rows("survey")
    assert (row["rank"], row["sum"]) == (0, 10)
    nodes = history(slurm, "survey")[0].nodes
    assert [(rank["node"], rank["gpus"]) for rank in row["ranks"]] == [(node, gpu) for node in nodes for gpu in "01"]


@pytest.fixture(scope="module")
def spread(slurm):
    """The rows of two points of three ranks."""
    slurm.submit("parallel.py:neighbours", "n=1,2", "--ranks", 3)
    return slurm.rows("neighbours")


def test_ranks_know_which_others_are_on_their_node(spread):
    assert [sorted(map(len, row["near"])) for row in spread] == 2 * [[1, 2, 2]]


def test_points_across_nodes_share_no_session_folder_and_leave_none(spread):
    first, second = (set(row["sessions"]) for row in spread)
    assert first.isdisjoint(second)
    until(lambda: not any(os.path.exists(os.path.dirname(each)) for each in first | second), "the folders to go")


def test_a_script_runs_from_a_copy_that_all_nodes_see(slurm):
    slurm.write("where.sh", 'echo "$0"')
    slurm.run("sweepery", "run", "--command", "bash where.sh", "--ranks", 3, "--name", "where", "--detach")
    assert slurm.rows("where")[0]["stdout"].startswith(f"{slurm.home}/nodes/")


def test_a_commands_own_mpirun_is_started_once_and_finds_the_booked_nodes(slurm):
    line = "echo once; mpirun printenv SLURMD_NODENAME"
    slurm.run("sweepery", "run", "--command", line, "--shell", "--ranks", 4, "--name", "own", "--detach")
    first, *nodes = slurm.rows("own")[0]["stdout"].split()
    assert (first, sorted(nodes)) == ("once", sorted(2 * history(slurm, "own")[0].nodes))


@pytest.mark.parametrize(
    ("how", "flags", "error"),
    [
        ("raise", [], "ValueError: the mesh is tangled"),
        ("grow", ["--memory", "300M"], "Out of memory"),
    ],
)
def test_trouble_on_the_other_node_fails_the_point_and_ends_every_rank(slurm, how, flags, error):
    slurm.submit("parallel.py:trouble", f"how={how}", f"tag={how}", "--ranks", 3, "--name", how, *flags)
    rows = json.loads(slurm.run("sweepery", "wait", how, "-j", 0, "--format", "json", status=None).stdout)
    assert rows[0]["_error"].startswith(error)
    assert len(mpi.started(slurm.folder, how)) == 3
    until(lambda: not mpi.living(slurm.folder, how), "the ranks to end")


def test_cancelling_a_batch_ends_its_ranks_on_every_node(slurm):
    slurm.submit("parallel.py:trouble", "how=wait", "tag=cancel", "--ranks", 4, "--name", "cancelled")
    until(lambda: len(mpi.living(slurm.folder, "cancel")) == 4, "the ranks to start")
    slurm.run("sweepery", "cancel", "cancelled")
    until(lambda: not mpi.living(slurm.folder, "cancel"), "the ranks to end")


def test_ranks_on_both_nodes_save_when_their_pilot_is_cancelled_and_go_on_in_the_next(lab_on):
    lab = lab_on("slurm")
    spawn(lab, "--cores", 1)
    lab.submit("parallel.py:resume", "tag=saving", "--ranks", 2)
    until(lambda: len(mpi.living(lab.folder, "saving")) == 2, "the ranks to start")
    lab.run("hpc-spawn", "cancel")
    lab.await_empty_queue()
    assert not mpi.living(lab.folder, "saving")
    assert sorted(path.name for path in lab.home.glob("batches/*/checkpoints/*/*/*")) == ["saved-0", "saved-1"]

    spawn(lab, "--cores", 1, "--idle", "1s")
    assert [row["result"] for row in lab.rows("resume")] == [2]
    assert [attempt.ending for attempt in history(lab, "resume")] == ["lost", "done"]


@pytest.mark.long
def test_a_walltime_ends_every_rank_and_spends_no_retry(lab_on):
    lab = lab_on("ssh")
    lab.write("parallel.py", mpi.FUNCTIONS)
    lab.submit("parallel.py:trouble", "how=wait", "tag=late", "--ranks", 2)
    spawn(lab, "--cores", 1, "--time", "30s")
    (pilot,) = lab.reach("ended")

    assert pilot.reason == "walltime"
    assert (len(mpi.started(lab.folder, "late")), mpi.living(lab.folder, "late")) == (2, [])
    assert [attempt.ending for attempt in history(lab, "trouble")] == ["lost"]


def test_a_pilot_that_loses_a_node_ends_with_all_its_ranks(lab_on):
    lab = lab_on("ssh")
    spawn(lab, "--cores", 1)
    lab.submit("parallel.py:trouble", "how=wait", "tag=lost", "--ranks", 2)
    until(lambda: len(mpi.living(lab.folder, "lost")) == 2, "the ranks to start")
    (taken,) = lab.home.glob("logs/pilots/*.node2.pid")
    os.kill(int(taken.read_text().partition(".")[0]), signal.SIGKILL)

    (pilot,) = lab.reach("ended")
    assert "node2" in pilot.reason
    until(lambda: not mpi.living(lab.folder, "lost"), "the ranks to end")


def test_srun_as_the_sites_launcher_places_ranks_on_the_booked_nodes(lab_on):
    lab = lab_on("slurm")
    lab.write("sweepery.toml", '[profile.default]\nlauncher = "srun --mpi=none"')
    lab.write("node.sh", 'echo "$SLURMD_NODENAME" >node-$SWEEPERY_RANK\necho "{\\"tasks\\": $SLURM_NTASKS}"')
    lab.run("sweepery", "run", "--command", "bash node.sh", "--ranks", 3, "--name", "s", "--detach")
    spawn(lab, "--cores", 2, "--idle", "1s")

    assert [row["tasks"] for row in lab.rows("s")] == [3]
    first, second = history(lab, "s")[0].nodes
    until((lab.home / "results/s/0").exists, "the link, which follows the commit")
    written = sorted(lab.home.glob("results/s/0/node-*"))
    assert [path.read_text().strip() for path in written] == [first, first, second]


def test_a_pilot_fails_and_says_why_if_it_cannot_reach_its_other_node(lab_on):
    lab = lab_on("ssh")
    lab.site.fault("ssh", 'if [[ $* == *command.* ]]; then echo "Permission denied" >&2; exit 255; else real "$@"; fi')
    spawn(lab, "--cores", 1)
    (pilot,) = lab.reach("failed")
    assert "node2" in pilot.reason
    assert "be able to run commands on each other" in pilot.reason
