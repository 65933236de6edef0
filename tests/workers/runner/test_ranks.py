"""Programs and functions as MPI jobs on one node."""

import json
import os

import pytest

from support import mpi
from support.projects import Project
from support.waiting import until


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """A worker that has this machine's cores to itself, and two devices."""
    with Project(tmp_path_factory.mktemp("ranks")) as project:
        mpi.build_heat(project.folder)
        project.write("parallel.py", mpi.FUNCTIONS)
        project.worker(slots=len(os.sched_getaffinity(0)), env=mpi.VARIABLES, gpus=["5", "7"])
        yield project


def run(node, name, *arguments):
    arguments = ["sweepery", "run", *arguments, "--name", name, "-j", 0, "--format", "json"]
    return json.loads(node.run(*arguments, status=None, env=mpi.VARIABLES).stdout)


def test_a_function_runs_on_every_rank_and_the_first_gives_the_result(node):
    (row,) = run(node, "survey", "parallel.py:survey", "n=2", "--ranks", "{n}", "--gpus", 1)

    assert (row["rank"], row["sum"]) == (0, 3)
    cpus = sorted(os.sched_getaffinity(0))
    assert [(each["cpus"], each["gpus"], each["threads"]) for each in row["ranks"]] == [
        ([cpus[0]], "5", "1"),
        ([cpus[1]], "7", "1"),
    ]
    point = node.app.batch("survey")[0]
    assert sorted(point.log.splitlines()) == ["hello from rank 0", "hello from rank 1"]
    assert sorted(os.listdir(point.dir)) == ["from-0", "from-1"]
    assert (point.history[0].ranks, point.history[0].nodes) == (2, [point.history[0].host])


def test_points_side_by_side_are_bound_to_different_cores(node):
    wait = f"until [ $(ls '{node.folder}' | grep -c ^here-) = 2 ]; do sleep 0.05; done"
    node.write("meet.sh", f"touch '{node.folder}'/here-$1\n{wait}\ntaskset -pc $$ | cut -d: -f2")
    rows = run(node, "beside", "--command", "bash meet.sh {x}", "x=1,2", "--ranks", 1)
    assert sorted(int(row["stdout"]) for row in rows) == sorted(os.sched_getaffinity(0))[:2]


def test_a_programs_result_is_what_rank_0_prints_though_another_prints_later(node):
    node.write("late.sh", 'sleep 0.$((3 * SWEEPERY_RANK))\necho "{\\"rank\\": $SWEEPERY_RANK}"')
    assert [row["rank"] for row in run(node, "late", "--command", "bash late.sh", "--ranks", 2)] == [0]
    assert '{"rank": 1}' in node.app.batch("late")[0].log


def test_arguments_that_a_launcher_knows_reach_the_program_as_they_are(node):
    (row,) = run(node, "words", "--command", "echo : --mca a b -n {text}", "text=it's $HOME", "--ranks", 2)
    assert row["stdout"] == ": --mca a b -n it's $HOME"


def test_ranks_find_programs_on_the_workers_own_path(node):
    (row,) = run(node, "path", "--command", "printenv PATH", "--ranks", 1)
    assert row["stdout"] == os.environ["PATH"]


def test_a_program_that_aborts_has_its_own_words_as_the_cause(node):
    (row,) = run(node, "abort", "--command", "./heat 1 1", "--ranks", 2)
    assert row["_error"].endswith("\nERROR: usage: heat SIZE STEPS, with at least a row for each rank")


@pytest.mark.parametrize(
    ("how", "flags", "ending", "error"),
    [
        ("segfault", [], "crash", "Crash: one of its ranks was killed by SIGSEGV"),
        ("wait", ["--time-limit", "6s"], "timeout", "Timeout"),
    ],
)
def test_one_dead_rank_or_a_time_limit_ends_them_all(node, how, flags, ending, error):
    arguments = ["parallel.py:trouble", f"how={how}", f"tag={how}", "--ranks", 2, "--name", how, *flags, "--detach"]
    node.run("sweepery", "run", *arguments, env=mpi.VARIABLES)
    batch = node.app.batch(how)
    (attempt, *_) = until(lambda: batch[0].history, "an attempt to end")
    batch.cancel()

    assert (attempt.ending, attempt.ranks) == (ending, 2)
    assert attempt.error.startswith(error)
    assert len(mpi.started(node.folder, how)) >= 2
    until(lambda: not mpi.living(node.folder, how), "the ranks to end")


def test_a_launcher_that_starts_lone_processes_fails_the_function(project):
    mpi.need_mpi()
    project.write("parallel.py", mpi.FUNCTIONS)
    project.write("lone", '#!/bin/sh\nshift 2\nPMI_RANK=0 exec "$@"').chmod(0o755)
    variables = mpi.VARIABLES | {"SWEEPERY_LAUNCHER": str(project.folder / "lone")}
    project.run("sweepery", "run", "parallel.py:survey", "n=2", "--ranks", 2, "-j", 2, status=None, env=variables)
    assert "2 ranks were started, and mpi4py finds 1" in project.app.batch("survey")[0].error


def test_debug_runs_a_program_on_all_its_ranks(node):
    run(node, "debugged", "--command", "./heat 4 1", "--ranks", 2)
    done = node.run("sweepery", "debug", "debugged", 0, env=mpi.VARIABLES)
    assert f"mpirun -n 2 {node.folder}/heat 4 1" in done.stderr
    assert '"world": 2' in done.stdout + done.stderr


def test_a_file_that_only_a_later_rank_reads_is_an_observed_input(node):
    node.write("mesh.txt", "1")
    node.write(
        "reader.py",
        """
        from mpi4py import MPI

        def total(x):
            world = MPI.COMM_WORLD
            return world.allreduce(int(open("mesh.txt").read()) if world.rank else 0)
        """,
    )
    assert [row["result"] for row in run(node, "reader", "reader.py:total", "x=1", "--ranks", 2)] == [1]
    node.write("mesh.txt", "22")
    done = node.run("sweepery", "status", "reader")
    assert "mesh.txt" in done.stdout + done.stderr
