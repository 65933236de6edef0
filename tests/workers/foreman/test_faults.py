"""One fault at a time. `tests/chaos` mixes them."""

import ctypes
import glob
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import sweepery
from support.waiting import is_gone, until
from sweepery.tasks.batches.status import Status
from sweepery.tasks.ledger.ledger import ServerAwayError
from sweepery.tasks.server import control

SHORT_LEASE = {"SWEEPERY_LEASE_SECONDS": "2"}


def family(worker):
    main = psutil.Process(worker.process.pid)
    return [main, *main.children(recursive=True)]


def notes(batch):
    return " ".join(Status.read(batch._client.ledger, batch._stored.refresh()).notes)


def held(x, folder):
    """Leaves a detached child, and on its first attempt waits for the gate."""
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    (sweepery.current().dir / "by").write_text(str(sweepery.current().attempt))
    print(os.getpid(), child.pid)
    until(lambda: sweepery.current().attempt > 1 or os.path.exists(f"{folder}/gate"), timeout=600)
    child.kill()
    return sweepery.current().attempt


def start_held(project):
    batch = project.app.task(held).sweep(x=[1], folder=str(project.folder))
    return batch, [int(pid) for pid in until(lambda: batch[0].log, "the live log").split()]


def test_a_crash_is_blamed_on_its_point_and_its_neighbours_run_once(pool, tmp_path):
    @pool.app.task(stack=50)
    def brittle(x, folder):
        with open(f"{folder}/runs", "a") as file:
            file.write(f"{x} ")
        print("last words", x)
        if x == 20:
            ctypes.string_at(0)
        return os._exit(3) if x == 30 else x

    batch = brittle.sweep(x=range(50), folder=str(tmp_path)).wait()
    assert batch.values(errors="ignore") == [None if x in (20, 30) else x for x in range(50)]
    assert "SIGSEGV" in batch[20].error and "status 3" in batch[30].error
    assert batch[20].log.startswith("last words 20\n") and "in brittle" in batch[20].log
    assert [attempt.ending for attempt in batch[20].history] == ["crash"] * 3
    assert sorted(map(int, (tmp_path / "runs").read_text().split())) == sorted([*range(50), 20, 20, 30, 30])


def test_a_slow_point_holds_up_none_of_its_stack_and_nothing_runs_twice(pool, tmp_path):
    @pool.app.task
    def uneven(x, folder):
        with open(f"{folder}/runs", "a") as file:
            file.write(f"{x} ")
        until(lambda: x != 2500 or os.path.exists(f"{folder}/gate"))

    batch = uneven.sweep(x=range(5000), folder=str(tmp_path))
    until(lambda: batch.counts()["done"] == 4999)
    (tmp_path / "gate").touch()
    assert batch.wait().counts()["done"] == len((tmp_path / "runs").read_text().split()) == 5000


def test_memory_is_enforced_and_can_be_raised_automatically(pool):
    def hungry(megabytes, child):
        code = f"import time; held = b'x' * ({megabytes} << 20); time.sleep({600 * (megabytes > 100)})"
        return subprocess.call([sys.executable, "-c", code]) if child else len(b"x" * (megabytes << 20))

    task = pool.app.task(hungry, memory="200M")
    batch = task.sweep(megabytes=[300, 1], child=[False, True]).wait()
    assert [point.history[-1].ending for point in batch] == ["memory", "memory", "done", "done"]
    assert "memory=200M" in batch[0].error
    raised = task.options(max_memory="1G").sweep(megabytes=[300], child=False)
    assert raised.values() == [300 << 20]
    assert raised.to_pandas()._memory[0] > 300 << 20
    assert pool.app.task(lambda: bytearray(1 << 50)).sweep().wait()[0].history[-1].ending == "memory"


def test_a_gigabyte_of_result_or_of_output(pool):
    @pool.app.task
    def vast(what):
        if what == "result":
            return {"size": 1, "data": np.full(2**27, 7.0)}
        print("first")
        subprocess.run(["head", "-c", "1G", "/dev/zero"], check=True)
        print("last")
        return None

    batch = vast.sweep(what=["result", "output"]).wait()
    assert batch[0].value["data"].shape == (2**27,) and batch[0].value["data"][-1] == 7
    log = batch[1].log
    assert log.startswith("first\n") and log.endswith("last\n") and "1020M of output left out" in log
    until(lambda: batch.table_path)
    assert pool.ledger.endpoint.client().info()["used_memory"] < 2**26
    batch.delete()


@pytest.mark.parametrize("victim", ["runner", "warden", "foreman", "main", "group"])
def test_whatever_is_killed_the_point_runs_again_and_nothing_is_orphaned(project, victim):
    worker = project.worker(slots=1, env=SHORT_LEASE)
    batch, (runner, child) = start_held(project)
    warden = psutil.Process(runner).ppid()
    pid = {"runner": runner, "warden": warden, "foreman": psutil.Process(warden).ppid(), "main": worker.process.pid}
    before = [each.pid for each in family(worker)]
    os.kill(pid.get(victim, -worker.process.pid), signal.SIGKILL)
    until(lambda: is_gone(runner) and is_gone(child), "the user's processes to end")
    if victim not in ("runner", "warden"):
        until(lambda: all(map(is_gone, before)), "the worker to end")
        project.worker(slots=1)
    assert batch.values() == [2]
    first = batch[0].history[0]
    assert first.ending == ("crash" if victim in ("runner", "warden") else "lost")


def slow_start():
    time.sleep(6)  # so its runner is kept warm for longer than a test waits


def leaves_a_child():
    return os.getppid(), subprocess.Popen(["sleep", "600"], start_new_session=True).pid


def test_what_an_idle_runner_left_does_not_outlive_its_warden(project):
    worker = project.worker(slots=1, env=SHORT_LEASE)
    batch = project.app.task(leaves_a_child, prepare=slow_start).sweep()
    ((warden, child),) = batch.values()
    until(lambda: batch.table_path)
    os.kill(warden, signal.SIGKILL)
    until(lambda: is_gone(child), "the user's process to end")
    assert worker.process.poll() is None


def test_a_program_does_not_outlive_its_runners_process_group(project):
    project.worker(slots=1)
    batch = project.app.command("test {_attempt} = 2 || {{ sleep 600 & echo $$ $!; wait; }}", shell=True).sweep()
    program, child = map(int, until(lambda: batch[0].log, "the live log").split())
    os.killpg(os.getpgid(psutil.Process(program).ppid()), signal.SIGKILL)
    until(lambda: is_gone(program) and is_gone(child), "the user's processes to end")
    assert [attempt.ending for attempt in batch.wait()[0].history] == ["crash", "done"]


def test_a_frozen_worker_that_returns_cannot_overwrite_the_result_or_its_files(project):
    frozen = project.worker(slots=1, env=SHORT_LEASE)
    batch, (runner, _) = start_held(project)
    project.worker(slots=1, env=SHORT_LEASE)
    everyone = family(frozen)
    for process in everyone:
        process.suspend()
    assert batch.values() == [2]
    (project.folder / "gate").touch()
    for process in reversed(everyone):  # once the foreman runs, it kills the runner
        process.resume()
    until(lambda: is_gone(runner), "the losing copy to end")
    assert batch.values() == [2] and (batch[0].dir / "by").read_text() == "2"
    until((project.home / "results/held/0").exists, "the link, which follows the commit")
    assert (project.home / "results/held/0/by").read_text() == "2"


def test_status_names_a_worker_whose_celery_side_is_stuck(project):
    celery = psutil.Process(project.worker(slots=1, env=SHORT_LEASE).process.pid)
    task = project.app.task(lambda x: x)
    first = task.sweep(x=[1])
    until(lambda: first.table_path, "the worker to be idle")
    celery.suspend()
    batch = task.sweep(x=[2])
    until(lambda: "does not take up the messages" in notes(batch), "the note")
    celery.resume()
    assert batch.wait(workers=0).values() == [2]


def test_a_point_that_holds_the_gil_for_several_leases_starts_once(project):
    for _ in range(2):
        project.worker(slots=1, env={"SWEEPERY_LEASE_SECONDS": "3"})
    batch = project.app.task(lambda x: ctypes.PyDLL(None).sleep(7)).sweep(x=[1])
    assert batch.wait()[0].attempts == 1


def test_a_running_point_finishes_and_commits_across_a_killed_redis(project):
    project.worker(slots=1)
    batch, (_, child) = start_held(project)
    project.ledger.sync()
    server = project.ledger.endpoint.client().info()["process_id"]
    os.kill(server, signal.SIGKILL)
    (project.folder / "gate").touch()
    until(lambda: is_gone(child), "the point to end")
    assert batch.values() == [1] and project.ledger.endpoint.client().info()["process_id"] != server
    assert project.app.task(lambda x: -x).sweep(x=[1]).values() == [-1]


def test_a_worker_waits_a_bounded_time_for_a_server_that_is_gone(project):
    worker = project.worker(slots=1, env=SHORT_LEASE, server_seconds=1, report=str(project.folder / "report"))
    control.stop(project.ledger.endpoint.home)
    worker.process.wait()
    assert "the server is gone" in (project.folder / "report").read_text()


def test_at_maxmemory_nothing_is_lost_and_the_error_says_why(project):
    project.worker(slots=1)
    batch, _ = start_held(project)
    client = project.ledger.endpoint.client()
    client.config_set("maxmemory", 1)
    (project.folder / "gate").touch()
    with pytest.raises(ServerAwayError, match="maxmemory"):
        project.app.task(lambda x: x).sweep(x=[1])
    until(lambda: client.info("errorstats").get("errorstat_OOM", {}).get("count", 0) > 3, "refused commits")
    client.config_set("maxmemory", 0)
    assert batch.values() == [1]


def test_a_worker_on_which_everything_fails_cannot_fail_the_batch(project):
    def needs_library(x, folder):
        if os.environ.get("BROKEN"):
            raise OSError("libfoo.so is missing")
        until(lambda: os.path.exists(f"{folder}/gate"))
        return 1 // (x != 150)

    project.worker(slots=1)
    batch = project.app.task(needs_library).sweep(x=range(200), folder=str(project.folder))
    until(lambda: batch.counts()["running"])
    project.worker(slots=1, env={"BROKEN": "1"})
    until(lambda: batch.counts()["failed"] == 199)
    (project.folder / "gate").touch()
    assert batch.values(errors="ignore") == [None if x == 150 else 1 for x in range(200)]
    assert batch[150].error.startswith("ZeroDivisionError")


def test_a_stopping_point_saves_and_resumes_without_spending_a_retry(project):
    def long(x):
        now = sweepery.current()
        saved = now.checkpoint / "step"
        if saved.exists():
            return saved.read_text()
        print(now.deadline)
        until(lambda: now.stopping)
        saved.write_text("resumed")
        return "half done"

    deadline = time.time() + 600
    worker = project.worker(deadline=deadline)
    batch = project.app.task(long).sweep(x=[1])
    program = project.app.command(
        "if [ -e {_checkpoint}/s ]; then echo resumed; "
        "else trap 'touch {_checkpoint}/s; exit 0' TERM; echo up; sleep 600 & wait; fi",
        shell=True,
    ).sweep()
    assert float(until(lambda: batch[0].log)) == deadline and until(lambda: program[0].log)
    worker.stop()
    worker.process.wait()
    assert batch.counts()["pending"] == program.counts()["pending"] == 1
    project.worker()
    assert (batch.values(), program.values()) == (["resumed"], [{"stdout": "resumed"}])
    assert [attempt.ending for attempt in batch[0].history] == ["lost", "done"]
    until(lambda: not glob.glob("batches/*/checkpoints/*/*", root_dir=project.home, include_hidden=True))


def test_what_fits_no_worker_is_reported_with_the_reason(project):
    project.worker(slots=2, memory=2**30, gpus=[], deadline=time.time() + 600)
    task = project.app.task(lambda x: x)
    for options, reason in [
        ({"cores": 3}, "needs 3 cores, and the worker has 2"),
        ({"memory": "2G"}, "needs 2G of memory, and the worker has 1G"),
        ({"gpus": 1}, "needs 1 GPUs"),
        ({"time_limit": "1h"}, "its time_limit is 1h 00m"),
        ({"queue": "gpu"}, "on the queue gpu"),
    ]:
        assert reason in notes(task.options(name=str(*options), **options).sweep(x=[1]))
    alien = task.options(name="alien", queue="x").sweep(x=[1])
    shape = alien._stored.header.shape | {"python": "3.99", "queue": "celery"}
    project.ledger._connection.run("adjust", batch=alien._stored.id, settings={"shape": shape}, unset=[])
    assert task.sweep(x=[1]).values() == [1]
    assert "submitted with Python 3.99" in notes(alien)
    assert [batch.counts()["pending"] for batch in project.app.batches()] == [1] * 6 + [0]


def test_a_killed_client_leaves_no_local_worker_and_its_batch_resumes(project):
    project.write(
        "job.py",
        """
        import os, time, sweepery
        def f(x):
            print(os.getpid())
            time.sleep(600 * (not os.path.exists("gate")))
            return x
        print(sweepery.App().task(f).sweep(x=[1, 2, 3]).wait(workers=2).values())
        """,
    )
    client = project.start(sys.executable, "job.py")
    until(lambda: project.app.batches() and project.app.batch("f")[1].log)
    workers = [
        each.pid for each in psutil.Process(client.pid).children(recursive=True) if "server" not in str(each.cmdline())
    ]
    assert workers
    os.killpg(client.pid, signal.SIGKILL)
    until(lambda: all(map(is_gone, workers)), "the local worker to end")
    assert project.app.batch("f").counts()["pending"] == 3
    (project.folder / "gate").touch()
    assert project.run(sys.executable, "job.py").stdout == "[1, 2, 3]\n"
