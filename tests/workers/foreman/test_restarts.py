"""Redis loses a change between its being made and its being synced."""

import os

import pytest

from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server import control


@pytest.fixture
def forgetting(project, monkeypatch):
    """Calls a function. Just before its first sync, the server restarts without all that the function has written."""
    plain, home = Ledger.sync, project.ledger.endpoint.home

    def call(function):
        project.ledger.sync()
        (log,) = project.home.rglob("*.incr.aof")
        size, cut = log.stat().st_size, []

        def sync(ledger):
            monkeypatch.setattr(Ledger, "sync", plain)
            control.stop(home)
            cut.append(log.stat().st_size - size)
            os.truncate(log, size)
            control.start(home)
            plain(ledger)

        monkeypatch.setattr(Ledger, "sync", sync)
        result = function()
        assert cut[0] > 0
        return result

    return call


def test_a_change_that_has_returned_is_there(project, forgetting):
    task = project.app.task(lambda x: x).options(name="kept")

    def stored():
        return {state: count for state, count in project.app.batch("kept").counts().items() if count}

    forgetting(lambda: task.sweep(x=[1, 2]))
    assert stored() == {"pending": 2}
    batch = forgetting(lambda: task.sweep(x=[1, 2, 3]))
    assert stored() == {"pending": 3}
    forgetting(batch.cancel)
    assert stored() == {"cancelled": 3}
    forgetting(batch.retry)
    assert stored() == {"pending": 3}
    forgetting(batch.delete)
    assert project.app.batches() == []


def test_a_broken_connection_closes_with_a_message_in_hand(project):
    """A worker that loses Redis drops the transport, and then closes what it could not before. An error ends it."""
    connection = project.app.connection_for_read()
    queue = connection.SimpleQueue("held")
    queue.put("message")
    assert queue.get(timeout=30).payload == "message"
    connection._do_close_transport()
    queue.channel.close()
    assert project.ledger.endpoint.client().hlen(f"{project.ledger._connection.prefix}celery:unacked") == 1
