"""A submitting client that can be halted between any two of its requests to Redis."""

import itertools
import multiprocessing
import os
import sys

import redis
from chaos import workload

import sweepery
from sweepery.tasks.errors import ServerError

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [__name__, "sweepery.app", "sweepery.tasks.submitting.submission", "sweepery.tasks.batches.reading"]
)


def _halt_at(line, halts):
    """Returns the counter of writes."""
    count, plain = itertools.count(), redis.Connection.send_packed_command

    def halting(connection, command, *more, **options):
        # The first use of an operation is sent twice, by digest and then whole; either is a place to halt.
        if b"EVAL" in command[0][:20] or b"MULTI" in command[0][:20]:
            step = next(count)
            if step in halts:
                line.send(("halted", step))
                line.recv()
        return plain(connection, command, *more, **options)

    redis.Connection.send_packed_command = halting
    return count


def call(line, environment, function, arguments, halts):
    os.environ.update(environment)
    _halt_at(line, halts)
    try:
        function(*arguments)
        line.send(("returned", None))
    except ServerError as error:
        print(f"The client gave up: {error}", file=sys.stderr)
        line.send(("refused", None))


def _submit(line, environment, name, priority, points, constants, halts):
    os.environ.update(environment)
    count = _halt_at(line, halts)
    try:
        task = workload.task(sweepery.App(), name, os.path.abspath("point.sh")).options(priority=priority)
        task.sweep(i=points, **constants)
        line.send(("submitted", next(count)))
        line.recv()
        line.send(("collator", sweepery.App().batch(name).collate(workload.summarise).id))
    except ServerError as error:
        print(f"The client gave up: {error}", file=sys.stderr)
        line.send(("refused", None))


class Client:
    """It halts before the writes whose numbers are in `halts`, and when its submission has returned."""

    def __init__(self, *arguments, target=_submit):
        self._line, theirs = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=target, args=(theirs, *arguments), daemon=True)
        self._process.start()
        theirs.close()

    def hear(self):
        try:
            return self._line.recv()
        except EOFError:
            raise AssertionError("a client ended with an error that is not about the server") from None

    def go_on(self):
        self._line.send(None)

    def kill(self):
        self._process.kill()
        self._process.join()
        self._line.close()
