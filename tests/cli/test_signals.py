"""Interrupting `run` and `worker`, and the progress bar."""

import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

import sweepery
from support.waiting import is_gone, until

GATED = """
    import os, time

    def f(a):
        open(f"started-{a}", "w").close()
        while a and not os.path.exists("gate"):
            time.sleep(0.02)
        return a
"""


def started(project, process):
    """The command's processes, once it is inside the point that waits."""
    until(lambda: (project.folder / "started-1").exists())
    found = psutil.Process(process.pid).children(recursive=True)
    assert found
    return found


def are_gone(processes):
    return until(lambda: all(is_gone(each.pid) for each in processes), "the processes to end")


@pytest.fixture
def gated(project):
    project.write("gated.py", GATED)
    project.run("sweepery", "run", "gated.py:f", "a=0..2", "--stack", 1, "--detach")
    return project.app.batch("f")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_stops_its_workers_and_keeps_the_batch(project, gated, number):
    argv = ("sweepery", "run", "gated.py:f", "a=0..2", "--stack", "1", "-j", "1")
    process = project.start(*argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    children = started(project, process)
    os.killpg(process.pid, number)
    out, err = process.communicate()
    assert (process.returncode, out) == (130, "")
    assert "resume with `sweepery wait f -j 1`, or cancel with `sweepery cancel f`" in err
    assert "Traceback" not in err
    assert are_gone(children)
    assert [point.state for point in gated] == ["done", "pending", "pending"]


def test_a_terminal_gets_a_live_bar_and_its_cursor_back(project, gated):
    ours, theirs = pty.openpty()
    process = project.start("sweepery", "wait", "f", "-j", "0", stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        seen = b""
        while b"0/3 done, 3 pending" not in seen:
            seen += terminal.read(4096)
        process.send_signal(signal.SIGINT)
        while b"Interrupted" not in seen:
            seen += terminal.read(4096)
        assert process.wait() == 130
    assert seen.rfind(b"\x1b[?25h") > seen.rfind(b"\x1b[?25l") >= 0


def test_a_worker_that_is_stopped_once_finishes_its_point_and_takes_no_other(project):
    def f(a):
        """Point 0 ends only after point 1 has seen that the worker is stopping."""
        Path(f"started-{a}").touch()
        while not (sweepery.current().stopping if a else os.path.exists("told")):
            time.sleep(0.02)
        Path("told").touch()

    batch = project.app.task(f, stack=1).sweep(a=range(3))
    process = project.start("sweepery", "worker", "-j", "2")
    until((project.folder / "started-0").exists)
    children = started(project, process)
    process.terminate()
    assert process.wait() == 0
    assert are_gone(children)
    assert [point.state for point in batch] == ["done", "pending", "pending"]
    assert not (project.folder / "started-2").exists()


def test_a_second_signal_ends_a_worker_at_once(project, gated):
    process = project.start("sweepery", "worker", "-j", "1", stderr=subprocess.PIPE)
    children = started(project, process)
    process.send_signal(signal.SIGINT)
    assert any("again" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert are_gone(children)
    assert [point.state for point in gated] == ["done", "pending", "pending"]


def test_a_killed_worker_leaves_no_orphan(project, gated):
    process = project.start("sweepery", "worker", "-j", "1")
    children = started(project, process)
    process.kill()
    assert are_gone(children)


def test_a_worker_offers_what_it_is_told_to_and_leaves_when_idle(project, gated):
    flags = "-j 1 --cores 3 --memory 1G --gpus 1 -Q gpu,big --idle 2s"
    process = project.start("sweepery", "worker", *flags.split(), env={"CUDA_VISIBLE_DEVICES": "4,5"})
    (worker,) = until(project.ledger.workers)
    assert (worker.slots, sorted(worker.queues)) == (1, ["big", "gpu"])
    assert vars(worker.total) == {"cores": 3, "memory": 2**30, "gpus": 1, "nodes": ()}
    assert process.wait() == 0
    assert gated.counts()["pending"] == 3
