"""A scheduler signals a job's processes one by one, so a point can end before its worker has heard of the stop."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from support.waiting import until
from sweepery.workers.runner.signals import pause_after

# Its status is 0 whatever becomes of its child, and it prints something only when it is left alone.
SCRIPT = """\
#!/bin/sh
test -e "$1/child" && echo finished && exit
sleep 600 &
echo $! >"$1/new" && mv "$1/new" "$1/child"
wait
"""


def started(project):
    """The script's child, the script and the runner."""
    until((project.folder / "child").exists, "the script's child")
    child = psutil.Process(int((project.folder / "child").read_text()))
    return child, *child.parents()[:2]


def calling_script(project, *, then_raise=False):
    argv = ["sh", str(project.write("sim", SCRIPT)), str(project.folder)]

    def simulate(*table):
        output = subprocess.run(argv, stdout=subprocess.PIPE, text=True).stdout
        return output.split()[0] if then_raise else output.strip()

    return simulate


@pytest.mark.parametrize("kind", ["program", "function", "function that raises"])
def test_a_point_that_ends_because_slurm_signalled_its_child_first_runs_again(project, kind):
    project.worker(slots=1)
    if kind == "program":
        batch = project.app.command(["sh", project.write("sim", SCRIPT), project.folder]).sweep()
    else:
        simulate = calling_script(project, then_raise=kind != "function")
        batch = project.app.task(lambda: simulate(), name="simulate").sweep()
    child, script, runner = started(project)

    runner.send_signal(signal.SIGCONT)
    child.terminate()
    until(lambda: not script.is_running(), "the script to be reaped")
    runner.terminate()

    (value,) = batch.wait().values()
    assert (value["stdout"].strip() if kind == "program" else value) == "finished"
    assert [attempt.ending for attempt in batch[0].history] == ["lost", "done"]


@pytest.mark.parametrize("role", ["point", "collate"])
def test_a_function_that_returns_after_it_and_its_child_were_signalled_is_called_again(project, role):
    project.worker(slots=1)
    simulate = calling_script(project)
    batch = project.app.task((lambda: simulate()) if role == "point" else (lambda: 1), name="simulate").sweep()
    collated = batch.collate(simulate) if role == "collate" else None
    child, _, runner = started(project)

    runner.terminate()
    child.terminate()

    assert (collated.get() if collated else batch.wait().values()[0]) == "finished"


def test_a_runner_that_was_signalled_while_idle_runs_nothing_more(project):
    project.worker(slots=2)
    task = project.app.task(lambda x: os.getpid(), name="pid")
    (first,) = task.sweep(x=[1]).wait().values()
    os.kill(first, signal.SIGTERM)

    batch = task.sweep(x=[1, 2]).wait()
    assert batch.values()[1] != first
    assert [attempt.ending for attempt in batch[1].history] == ["done"]


def test_a_script_that_tidies_up_by_signalling_its_process_group_keeps_its_result(project):
    project.worker(slots=1)
    script = project.write("tidy", "trap : TERM\ntrap 'kill 0' EXIT\necho $1\n")
    batch = project.app.command(["sh", script, "{x}"]).sweep(x=[1, 2]).wait()
    assert batch.values() == [{"stdout": "1"}, {"stdout": "2"}]
    assert [point.attempts for point in batch] == [1, 1]


def test_a_point_keeps_its_result_when_its_job_is_only_resumed(project):
    project.worker(slots=1)

    @project.app.task
    def resumed():
        os.system(f"kill -CONT {os.getpid()}")
        return "finished"

    batch = resumed.sweep().wait()
    assert batch.values() == ["finished"]
    assert [attempt.ending for attempt in batch[0].history] == ["done"]


@pytest.mark.parametrize(("seconds", "pause"), [(0.1, 0), (2, 0.02), (30, 0.3), (86400, 0.5)])
def test_the_pause_for_a_signal_that_comes_unannounced_follows_the_work_at_stake(seconds, pause):
    assert pause_after(seconds) == pytest.approx(pause)


@pytest.mark.parametrize(("before", "seen"), [("os.system('true')", "True True"), ("", "False False")])
def test_a_signal_in_the_pause_counts_and_code_without_subprocesses_has_no_pause(project, before, seen):
    code = f"""
        import os, signal, time
        from sweepery.workers.base.journal import Journal
        from sweepery.workers.runner.signals import Signals
        def run():
            signals = Signals(journal := Journal(Journal.create()), lambda: None)
            time.sleep = lambda _: signal.raise_signal(signal.SIGTERM)
            {before}
            signals.settle(3600)
            print(signals.struck, journal.clock[0] > 0)  # a time limit counts from the clock
        os.wait() if os.fork() else run()  # as under a warden, whatever children the imports had
        """
    assert project.run(sys.executable, project.write("pause.py", code)).stdout.strip() == seen


def test_a_point_that_catches_the_schedulers_signal_before_its_worker_hears_has_not_finished(project):
    worker, ready, caught = project.worker(slots=1), project.folder / "ready", project.folder / "caught"

    @project.app.task
    def catching():
        if caught.exists():
            return "finished"
        before = signal.signal(signal.SIGTERM, lambda *_: caught.touch())
        (project_folder / "pid").write_text(str(os.getpid()))
        ready.touch()
        while not caught.exists():
            time.sleep(0.01)
        signal.signal(signal.SIGTERM, before)
        return "unfinished"

    project_folder = project.folder
    batch = catching.sweep()
    until(ready.exists)
    runner = psutil.Process(int((project.folder / "pid").read_text()))
    foreman = runner.parent().parent()
    runner.terminate()
    until(caught.exists)
    foreman.terminate()
    until(lambda: batch[0].history)
    worker.end()
    assert batch.wait(workers=1).values() == ["finished"]
