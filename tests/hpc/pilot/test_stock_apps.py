"""`-A APP`: pilots for a Celery app that knows nothing of Sweepery, and for one that does."""

import psutil
import pytest

from support.waiting import until
from sweepery.hpc.tracking.pilots import expected

PLAIN = """
import os, pathlib, subprocess, time
from celery import Celery

app = Celery("plain")

@app.task
def touch(name):
    pathlib.Path(name).write_text(os.environ["SWEEPERY_JOB_ID"])

@app.task
def gate():
    pathlib.Path("at-gate").touch()
    subprocess.run("until [ -e open ]; do sleep 0.1; done", shell=True, check=True)
    pathlib.Path("through").touch()
"""


@pytest.fixture
def broker(project):
    """A Redis that is not the lab's."""
    url = project.run("sweepery", "server", "url").stdout.strip()
    return {"CELERY_BROKER_URL": url.replace("unix://", "redis+socket://")}


def send(lab, broker, calls):
    lab.run("python", "-c", f"from plain import *; {calls}", env=broker)


def test_a_plain_app_is_drained_and_its_pilot_waits_for_a_countdown_before_it_leaves(lab_on, broker, project):
    lab = lab_on("sge")
    lab.write("plain.py", PLAIN)
    send(lab, broker, "touch.apply_async(['late'], queue='images', countdown=7); touch.delay('other')")
    id = lab.spawn("-n", 1, "-A", "plain", "-Q", "images", "--idle", "1s", env=broker).stdout.strip()

    (pilot,) = lab.reach("ended")
    assert (pilot.reason, pilot.points) == ("idle", 1)
    assert (lab.folder / "late").read_text() == id
    assert not (lab.folder / "other").exists()
    shown = lab.spawn("-n", 1, "-A", "plain", "--dry-run", env=broker).stdout + lab.run("hpc-spawn", "logs").stdout
    assert (project.home / "server/password").read_text() not in shown


def test_shutting_a_plain_apps_worker_down_ends_its_pilot(lab, broker):
    lab.write("plain.py", PLAIN)
    lab.spawn("-n", 1, "-A", "plain", env=broker)
    lab.reach("running")
    lab.run("celery", "-A", "plain", "control", "shutdown", "-t", 3, env=broker, status=None)

    assert [each.reason for each in lab.reach("ended")] == ["shut down"]


def test_a_signal_is_a_warm_shutdown_and_a_killed_pilot_takes_the_tasks_children_along(lab, broker):
    lab.write("plain.py", PLAIN)
    for number, ending in enumerate((psutil.Process.kill, psutil.Process.terminate), 1):
        send(lab, broker, "gate.delay()")
        id = lab.spawn("-n", 1, "-A", "plain", env=broker).stdout
        lab.await_file("at-gate")
        lab.reach("running")
        assert not expected(lab.ledger), "a sweep must not wait for this pilot"
        (lab.folder / "at-gate").unlink()
        ending(psutil.Process(int(id.split(".")[0])))
        if ending is psutil.Process.terminate:
            lab.reach("ending")
            (lab.folder / "open").touch()
        until(lambda: not lab.job_processes(), "the pilot's processes to end")
        lab.reach("ended", number)
    assert (lab.folder / "through").exists()


def test_auto_follows_a_plain_apps_queue(lab, broker):
    lab.write("plain.py", PLAIN)
    send(lab, broker, "touch.delay('one')")
    lab.submit("square", "x=1..9", "--gpus", 1)  # which is none of its business
    assert "submitted 1 pilot" in lab.spawn("--auto", "-n", 5, "-A", "plain", env=broker).stderr
    lab.await_file("one")
    assert [each.reason for each in lab.reach("ended")] == ["cancelled"]


def test_a_sweepery_app_drains_sweeps_and_plain_tasks(lab):
    lab.write("ours.py", PLAIN.replace("from celery import Celery", "from sweepery import App as Celery"))
    lab.run("python", "-c", "from ours import *; touch.delay('plain'); touch.sweep(name=['swept'])")
    lab.spawn("-n", 1, "-A", "ours", "--idle", "2s")

    assert [each.reason for each in lab.reach("ended")] == ["idle"]
    assert (lab.folder / "plain").read_text() == (lab.folder / "swept").read_text()


def test_an_app_that_cannot_be_loaded_is_refused_before_anything_is_submitted(lab):
    assert "No module named 'absent'" in lab.spawn("-n", 1, "-A", "absent", status=2).stderr
    assert not lab.home.exists()
