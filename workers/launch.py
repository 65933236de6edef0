"""Starting a worker as a child that cannot outlive this process, and ending it."""

import contextlib
import os
import signal
import subprocess
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import IO, Any

from sweepery.tasks.errors import ServerError
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server.endpoint import SECRET_VARIABLES
from sweepery.workers.base import lifeline, standby
from sweepery.workers.base.settings import Settings

WORKER = standby.WORKER
_EXIT_SECONDS = lifeline.END_SECONDS + 2
_lifelines: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()


def _drop_lifelines() -> None:
    """A fork of this process, as `multiprocessing` makes, must not keep its workers alive."""
    for each in list(_lifelines):
        each.close()


os.register_at_fork(after_in_child=_drop_lifelines)


class WorkerProcess:
    """In a process group of its own, so that a signal to the starter's group is the starter's to pass on.

    `argv` may be any Celery worker of a Sweepery app. Its output goes to `log`, or else where ours does.
    """

    def __init__(
        self, ledger: Ledger, settings: Settings, log: IO[Any] | None = None, argv: Sequence[str] = WORKER
    ) -> None:
        self._ledger = Ledger(ledger.endpoint, patience=0)
        self.settings = replace(settings, lifeline=True)
        inherited = {name: value for name, value in os.environ.items() if name not in SECRET_VARIABLES}
        environment = inherited | ledger.endpoint.environment() | self.settings.environment()
        early = standby.take(environment, log.name) if log and self.settings.only and argv == WORKER else None
        self.process = early or subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment, process_group=0
        )
        assert self.process.stdin
        _lifelines.add(self.process.stdin)

    def stop(self) -> None:
        """Ask it to end: running points see `stopping`, and have `grace_seconds`."""
        self.process.send_signal(signal.SIGTERM)

    def end(self) -> int:
        """End it at once if it has not ended, hand back what it held, and return its exit status."""
        assert self.process.stdin
        self.process.stdin.close()
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGCONT)
        try:
            self.process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
        status = self.process.wait()
        with contextlib.suppress(ServerError):
            self._ledger.fleet.leave(self.settings.id)
        return status
