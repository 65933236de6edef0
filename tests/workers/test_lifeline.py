"""A worker does not outlive whoever started it."""

import contextlib
import json
import multiprocessing
import subprocess
import sys

import psutil
import pytest

from support.waiting import is_gone, until
from sweepery.workers.base.settings import Settings
from sweepery.workers.launch import WorkerProcess

HANGING_WORKER = """
import pathlib, threading
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.workers import main
from sweepery.workers.base import lifeline
from sweepery.workers.foreman.foreman import Foreman

def hang(*_):
    pathlib.Path("hanging").touch()
    threading.Event().wait()

lifeline.END_SECONDS, {method} = 1, hang
main.main()
"""


def workers_once_a_runner_starts(client):
    """Without a pause, since the moment to catch lasts milliseconds."""
    while client.poll() is None:
        with contextlib.suppress(psutil.Error):
            lines = {each.pid: " ".join(each.cmdline()) for each in psutil.Process(client.pid).children(recursive=True)}
            if any("warden" in line for line in lines.values()):
                return [pid for pid, line in lines.items() if "sweepery.workers" in line]
    raise AssertionError("no runner started")


def test_a_client_killed_as_a_runner_starts_takes_its_worker_with_it(project):
    argv = ["sweepery", "run", "--command", "echo {a}", "a=1..6", "-j", "2", "--format", "json"]
    client = project.start(*argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    family = workers_once_a_runner_starts(client)
    client.kill()
    until(lambda: all(map(is_gone, family)), "the worker to end")
    assert project.ledger.workers() == [], "it ended in good order, and not by its timer"
    assert [row["a"] for row in json.loads(project.run(*argv).stdout)] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("method", ["Ledger.open", "Foreman._step"], ids=["as it starts", "in its foreman"])
def test_a_worker_that_hangs_ends_once_its_lifeline_closes(project, method):
    project.ledger.open()
    argv = [sys.executable, "-c", HANGING_WORKER.format(method=method)]
    worker = WorkerProcess(project.ledger, Settings(slots=1), argv=argv)
    try:
        until((project.folder / "hanging").exists)
        family = [worker.process.pid, *(each.pid for each in psutil.Process(worker.process.pid).children())]
        worker.process.stdin.close()
        until(lambda: all(map(is_gone, family)), "the worker to end")
    finally:
        worker.end()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_of_the_client_does_not_keep_the_lifeline_open(project):
    project.ledger.open()
    worker = WorkerProcess(project.ledger, Settings(), argv=["cat"])
    context = multiprocessing.get_context("fork")
    fork = context.Process(target=context.Event().wait)
    fork.start()
    try:
        worker.process.stdin.close()
        until(lambda: worker.process.poll() == 0, "the end of its input")
    finally:
        fork.kill()
        fork.join()
        worker.end()


SLOW_FORKS = """
import os, time
worker = os.getpid()
def await_its_death():
    while os.getppid() == worker:
        time.sleep(0.01)
os.register_at_fork(after_in_child=await_its_death)
from sweepery.workers.main import main
main()
"""


def test_a_worker_killed_just_after_its_forks_leaves_none_of_them(project):
    project.ledger.open()
    worker = project.start(sys.executable, "-c", SLOW_FORKS, env=Settings(slots=2).environment())
    forks = until(lambda: len(found := psutil.Process(worker.pid).children()) == 3 and found)
    worker.kill()
    until(lambda: all(is_gone(fork.pid) for fork in forks))
