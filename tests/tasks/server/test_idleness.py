"""A server that a command started ends when nothing needs it."""

import pytest

from support.waiting import until
from sweepery.hpc.server_needed import is_needed
from sweepery.tasks.base.home import Home
from sweepery.tasks.server import control

BRIEF = {"SWEEPERY_SERVER_IDLE": "1s"}


def has_stopped(project):
    return control.status(Home(project.home)).state == "stopped"


def test_an_idle_server_ends_and_the_next_command_starts_it_again(project):
    project.run("sweepery", "run", "--command", "echo {x}", "x=7", "--name", "b", "-j", "1", env=BRIEF)
    until(lambda: has_stopped(project))
    assert "has not been needed" in (project.home / "server/server.log").read_text()
    assert "7" in project.run("sweepery", "results", "b").stdout


@pytest.mark.parametrize("reason", ["asked for", "work waits", "client"])
def test_a_server_that_is_needed_outlives_an_idle_one(project, tmp_path_factory, reason):
    project.home.mkdir(mode=0o700)
    if reason == "asked for":
        project.run("sweepery", "server", "start", env=BRIEF)
    elif reason == "work waits":
        more = {"SWEEPERY_NAMESPACE": "other"}
        project.run("sweepery", "run", "--command", "echo {x}", "x=7", "--detach", env=BRIEF | more)
    else:
        project.start("sweepery", "worker", "-j", "1", env=BRIEF)
        until(lambda: not has_stopped(project))
    tenure = control.status(Home(project.home)).holder.number
    with type(project)(tmp_path_factory.mktemp("idle")) as idle:
        idle.home.mkdir(mode=0o700)
        idle.run("sweepery", "status", env={"SWEEPERY_SERVER_IDLE": "3s"})
        until(lambda: has_stopped(idle))
    assert not has_stopped(project)
    assert control.status(Home(project.home)).holder.number == tenure


def test_a_plain_task_that_waits_needs_the_server(project):
    assert not is_needed(project.ledger)
    project.app.send_task("some.task")
    assert is_needed(project.ledger)


def test_a_pilot_needs_the_server_until_it_ends(project):
    project.run("hpc-spawn", "--backend", "local", "-n", "1", "--idle", "1h")
    assert is_needed(project.ledger)
    project.run("hpc-spawn", "cancel")
    until(lambda: not is_needed(project.ledger))
