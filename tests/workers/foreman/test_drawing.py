"""A stage's runner reads the ledger itself, and its points must not notice."""

from pathlib import Path

from support.waiting import until
from sweepery import result_of
from sweepery.tasks.base.home import write_private
from sweepery.tasks.errors import ServerError
from sweepery.tasks.server import control
from sweepery.tasks.server.endpoint import Endpoint


def test_points_wait_for_a_server_that_is_away_when_their_runner_first_needs_it(project):
    def prepare():
        reach = Endpoint.ensure_readable

        def noting(endpoint):
            try:
                reach(endpoint)
            except ServerError:
                Path("refused").touch()
                raise

        Endpoint.ensure_readable = noting
        Path("loading").touch()
        until(Path("stopped").exists)

    first = project.app.task(lambda x: x, name="first").sweep(x=[1])
    second = project.app.task(lambda got: got + 1, name="second", prepare=prepare).sweep(got=result_of(first))
    project.worker(slots=1)
    until((project.folder / "loading").exists)
    control.stop(project.ledger.endpoint.home)
    (project.folder / "stopped").touch()
    until((project.folder / "refused").exists)
    project.ledger.endpoint.ensure()
    assert second.wait(workers=0).values() == [2]
    assert "waits for the server" in project.run("sweepery", "logs", "second").stdout


def test_a_ticket_in_the_working_folder_is_no_input_of_a_stage(project, tmp_path):
    first = project.app.task(lambda x: x, name="first").sweep(x=[1])
    second = project.app.task(lambda got: got + 1, name="second").sweep(got=result_of(first))
    write_private(ticket := project.folder / "ticket", project.ledger.endpoint.ticket())
    project.worker(slots=1, env={"SWEEPERY_TICKET": ticket, "SWEEPERY_HOME": tmp_path / "elsewhere"})
    assert second.wait(workers=0).values() == [2]
    ticket.write_bytes(ticket.read_bytes() + b"\n")
    assert "has changed" not in project.run("sweepery", "status", "second").stdout
