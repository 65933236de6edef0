"""The broker's transport, as a worker's event loop drives it."""

import kombu


def test_stale_news_of_a_readable_connection_does_not_block_the_loop(project):
    with project.app.connection_for_read() as connection, connection.Consumer([kombu.Queue("quiet")]):
        cycle = connection.transport.cycle
        cycle.on_poll_start()
        (waiting,) = cycle.fds
        connection.transport.on_readable(waiting)

        assert connection.default_channel._in_poll, "it has waited for the BRPOP to end"
