"""What runs beside what, and what a point may do with its share."""

import itertools
import os
import sys
import time

import numpy as np
import pytest

import sweepery
from support.waiting import until


def span(x, seconds=0.3):
    start = time.time()
    time.sleep(seconds)
    return {
        "start": start,
        "end": time.time(),
        **{name: os.environ.get(name) for name in ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES")},
    }


def most_at_once(spans):
    return max(sum(other["start"] <= each["start"] < other["end"] for other in spans) for each in spans)


def meet(x, folder, count):
    """Returns only once `count` points are running together."""
    open(f"{folder}/{x}", "w").close()
    until(lambda: len(os.listdir(folder)) >= count)
    return os.environ.get("CUDA_VISIBLE_DEVICES")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    from support.projects import Project

    with Project(tmp_path_factory.mktemp("node")) as project:
        project.worker(slots=4, memory=4 * 2**30, gpus=["5", "7"])
        yield project


def span_in_company(x, folder, count):
    meet(x, folder, count)
    return span(x)


def test_cores_and_memory_decide_how_many_run_at_once_and_thread_counts_follow(node, tmp_path):
    wide = node.app.task(span, cores=3, name="wide").sweep(x=range(3)).values()
    assert most_at_once(wide) == 1 and {each["OMP_NUM_THREADS"] for each in wide} == {"3"}
    task = node.app.task(span_in_company, memory="1.5G", name="large")
    large = task.sweep(x=range(6), folder=str(tmp_path), count=2).values()
    assert most_at_once(large) == 2 and {each["OMP_NUM_THREADS"] for each in large} == {"1"}
    assert {each["CUDA_VISIBLE_DEVICES"] for each in large} == {""}


@pytest.mark.parametrize(("gpus", "seen"), [(1, ["5", "7"]), (0.5, ["5", "5", "7", "7"]), (2, ["5,7"])])
def test_each_point_gets_its_own_devices(node, tmp_path, gpus, seen):
    task = node.app.task(meet, gpus=gpus, name=f"gpus-{gpus}")
    assert sorted(task.sweep(x=range(len(seen)), folder=str(tmp_path), count=len(seen)).values()) == seen


def test_a_wide_point_does_not_starve_behind_narrow_ones(node):
    narrow = node.app.task(span, name="narrow").sweep(x=range(10**6), seconds=0.1)
    until(lambda: narrow.counts()["done"])
    assert node.app.task(span, cores=4, name="whole").sweep(x=[1, 2]).wait(timeout=90).counts()["done"] == 2
    narrow.delete()


def test_a_small_batch_is_not_stuck_behind_a_huge_one(node):
    task = node.app.task(span)
    huge = task.options(name="huge").sweep(x=range(10**7), seconds=0.01)
    until(lambda: huge.counts()["done"])
    assert task.options(name="small").sweep(x=range(20), seconds=0).wait(timeout=90).counts()["done"] == 20
    huge.delete()


def test_points_may_use_multiprocessing_joblib_and_threads(node):
    node.write(
        "parallel.py",
        """
        import concurrent.futures, multiprocessing, os, joblib, sweepery

        def pid(_):
            return os.getpid()

        def f(way):
            if way == "threads":
                thread = concurrent.futures.ThreadPoolExecutor().submit(lambda: sweepery.current().params)
                return thread.result() == {"way": way}
            if way == "joblib":
                return os.getpid() not in joblib.Parallel(2)(joblib.delayed(pid)(i) for i in range(4))
            for _ in range(20 if way == "fork" else 1):
                with multiprocessing.get_context(way).Pool(2) as pool:
                    pids = pool.map(pid, range(4))
            return os.getpid() not in pids

        print(sweepery.App().task(f, cores=2).sweep(way=["threads", "joblib", "fork", "spawn"]).values())
        """,
    )
    assert node.run(sys.executable, "parallel.py").stdout == "[True, True, True, True]\n"


def test_local_slots_are_refused_for_points_that_cannot_fit(project):
    batch = project.app.task(span, memory="999T").sweep(x=[1])
    with pytest.raises(sweepery.InputError, match="needs 999T of memory"):
        batch.wait(workers=1)


def test_with_no_worker_wait_uses_this_machine_unless_a_scheduler_is_installed(project, monkeypatch, capsys):
    project.ledger.open()
    tools = project.folder / "bin"
    for name in ("sbatch", "squeue", "scancel"):
        project.write(f"bin/{name}", "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tools))
    batch = project.app.task(lambda x: x).sweep(x=[1])
    with pytest.raises(TimeoutError):
        batch.wait(timeout=1)
    assert "hpc-spawn --backend slurm" in capsys.readouterr().err and project.ledger.workers() == []
    monkeypatch.setenv("PATH", str(project.folder))
    assert batch.values() == [1] and batch.table_path and project.ledger.workers() == []


def test_a_worker_that_shares_no_folder_gets_code_and_sends_results_and_files(project, tmp_path):
    from support.projects import Project

    project.ledger.open()
    url = project.run("sweepery", "server", "url").stdout.strip()
    with Project(tmp_path / "client") as client, Project(tmp_path / "far") as far:
        client.app, far.app = (sweepery.App(url=url, home=each.home) for each in (client, far))
        far.worker(slots=1)

        def remote(x, constant):
            (sweepery.current().dir / "out").write_text(str(x))
            return constant * x

        batch = client.app.task(remote).sweep(x=[2, 3], constant=np.ones((1000, 200)))
        assert [value.sum() for value in batch.values()] == [400_000, 600_000]
        assert (batch[1].dir / "out").read_text() == "3"
        assert batch.collate(lambda table: np.stack(table.result)).get(timeout=90).shape == (2, 1000, 200)
        assert until(lambda: batch.table_path).is_relative_to(client.home)
        assert not list(itertools.chain(far.home.glob("batches/*"), project.home.glob("batches/*")))
