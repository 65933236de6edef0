"""The option `scratch`: where a point works, what comes back, and that nothing stays on the node."""

import os
import signal
import time

import psutil
import pytest

import sweepery
from support import mpi
from support.projects import Project
from support.waiting import until
from sweepery.workers.base import scratch


def start_worker(project):
    (project.folder / "disk").mkdir(exist_ok=True)
    return project.worker(env={"TMPDIR": project.folder / "disk", **mpi.VARIABLES})


def left(project):
    return list(project.folder.glob("disk/sweepery-scratch-*"))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("node")) as project:
        start_worker(project)
        yield project


@pytest.fixture
def node(shared):
    yield shared
    until(lambda: not left(shared), "its scratch to be removed")


def work(ending):
    folder = sweepery.current().dir
    for name in ("kept.h5", "litter"):
        (folder / name).write_text(name)
    if ending == "crash":
        os._exit(3)
    time.sleep(600 * (ending == "hang"))
    assert ending == "well"
    return str(folder)


def test_a_program_works_on_the_nodes_disk_and_only_its_declared_outputs_come_back(node):
    script = "mkdir d; touch litter d/a; echo {x} > real; ln -s real out-{x}; echo where=$PWD"
    (point,) = node.app.command(script, shell=True, outputs=["out-{x}", "d"], scratch=True).sweep(x=7).wait()
    assert f"{node.folder}/disk/" in str(point.value)
    assert sorted(os.listdir(point.dir)) == ["d", "out-7"] and os.listdir(point.dir / "d") == ["a"]
    assert (point.dir / "out-7").read_text() == "7\n"


@pytest.mark.parametrize(("outputs", "kept"), [([], {"a", "b"}), (["a"], {"a"})])
def test_a_parser_sees_the_whole_folder_which_is_kept_unless_outputs_are_declared(node, outputs, kept):
    def parse(folder):
        return (folder / "b").exists()

    task = node.app.command("touch a b", name=f"parsed{len(kept)}", outputs=outputs, parse=parse, scratch=True)
    (point,) = task.sweep().wait()
    assert point.value is True and {"a", "b"} & {*os.listdir(point.dir)} == kept


def test_the_files_of_every_rank_come_back(node):
    mpi.need_mpi()

    def on_each_rank():
        from mpi4py import MPI

        if rank := MPI.COMM_WORLD.rank:
            time.sleep(0.2)
        (sweepery.current().dir / f"{rank}.h5").write_text(str(sweepery.current().dir))

    (point,) = node.app.task(on_each_rank, ranks=2, scratch=["*.h5"]).sweep().wait()
    assert sorted(os.listdir(point.dir)) == ["0.h5", "1.h5"] and "/disk/" in (point.dir / "1.h5").read_text()


@pytest.mark.parametrize("isolate", [False, True])
def test_a_function_keeps_the_files_that_it_lists(node, isolate):
    (point,) = node.app.task(work, name=f"kept{isolate}", scratch=["*.h5"], isolate=isolate).sweep(ending="well").wait()
    assert point.value.startswith(f"{node.folder}/disk/") and os.listdir(point.dir) == ["kept.h5"]


@pytest.mark.parametrize("ending", ["error", "crash", "hang"])
def test_a_failed_points_folder_comes_back_whole(node, ending):
    limit = 1 if ending == "hang" else None
    (point,) = node.app.task(work, name=ending, scratch=True, time_limit=limit).sweep(ending=ending).wait()
    assert point.state == "failed" and sorted(os.listdir(point.dir)) == ["kept.h5", "litter"]


def test_a_cancelled_point_leaves_nothing(node):
    batch = node.app.task(work, name="cancelled", scratch=True).sweep(ending="hang")
    until(lambda: list(node.folder.glob("disk/*/*/litter")))
    batch.cancel()
    until(lambda: not left(node))
    assert not list(batch._stored.store.folder.glob("points/*"))


def test_a_killed_worker_leaves_nothing(project):
    start_worker(project)
    project.app.task(work, scratch=True).sweep(ending="hang")
    until(lambda: list(project.folder.glob("disk/*/*/litter")))
    (worker,) = project.ledger.workers()
    psutil.Process(int(worker.process.split("/")[1])).send_signal(signal.SIGKILL)
    until(lambda: not left(project))


def test_what_a_killed_node_left_is_removed_by_the_next_lease_and_live_folders_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with scratch.lease_folder("live") as live:
        os.makedirs(live.replace(f"-{os.getpid()}-", f"-{os.getpid()}-0") + "/0-dead")
        with scratch.lease_folder("next") as following:
            assert {str(each) for each in tmp_path.iterdir()} == {live, following}


def test_a_glob_outside_the_folder_is_refused(shared):
    with pytest.raises(sweepery.InputError, match="scratch must be True, or a list of globs"):
        shared.app.task(work, scratch=["../x"])
