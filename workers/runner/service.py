"""A runner's main loop: it takes jobs from its foreman, one after the other."""

import contextlib
import faulthandler
import importlib
import os
import signal
import socket
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweepery.tasks.base import collecting
from sweepery.tasks.base.blobs import LostValueError
from sweepery.tasks.base.checksums import is_intact
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.recipes.spec import Spec
from sweepery.workers.base import wire
from sweepery.workers.base.job import Job
from sweepery.workers.base.journal import Journal
from sweepery.workers.runner.execution import Execution
from sweepery.workers.runner.failures import describe
from sweepery.workers.runner.output import Output


class ForemanBlobs:
    """A batch's blobs. The foreman fetches those that this machine lacks, or has damaged."""

    def __init__(self, foreman: socket.socket) -> None:
        self._foreman = foreman
        self._lock = threading.Lock()
        self.folder = Path()

    def path(self, digest: str) -> Path:
        if not is_intact(path := self.folder / digest):
            (problem,) = self.ask("blob", digest)
            if problem:
                message, is_missing = problem
                raise LostValueError(message) if is_missing else SweeperyError(message)
        return path

    def ask(self, *request: Any) -> list[Any]:
        """A soft time limit waits meanwhile, since an answer that was left unread would be taken for the next."""
        with self._lock:
            timer = signal.setitimer(signal.ITIMER_REAL, 0)
            try:
                wire.send(self._foreman, *request)
                return wire.receive(self._foreman)
            finally:
                signal.setitimer(signal.ITIMER_REAL, *timer)


def serve(control: int, journal: int) -> None:
    foreman = socket.socket(fileno=control)
    foreman.set_inheritable(False)
    blobs = ForemanBlobs(foreman)
    execution = Execution(Journal(journal), blobs, blobs.ask)
    output = Output(execution.journal)
    os.close(journal)
    faulthandler.enable()
    while True:
        try:
            kind, fields = wire.receive(foreman)
        except EOFError:
            return
        if kind == "stack":
            job = Job(**fields)
            blobs.folder = Path(job.batch_folder, "blobs")
            if job.placement and (spec := Spec.decode(job.spec)).kind != "command":
                from sweepery.workers.runner.ranks import run_on_ranks

                run_on_ranks(execution, output, job, spec, job.placement)
            else:
                execution.run(job)
            wire.send(foreman, "finished", {"retire": execution.spent})
        elif kind == "import":  # ahead of need, so it is not answered, and a failure is left to that need
            with collecting.lasting(), contextlib.suppress(Exception):
                for module in fields:
                    importlib.import_module(module)
        else:
            began = time.monotonic()
            reply = _call(kind, fields)
            execution.signals.settle(time.monotonic() - began)
            wire.send(foreman, "finished", reply | {"struck": execution.signals.struck})


def _call(name: str, arguments: Mapping[str, object]) -> dict[str, object]:
    module, _, function = name.partition(":")
    try:
        return {"value": getattr(importlib.import_module(module), function)(**arguments)}
    except BaseException as error:
        return {"failure": describe(error)}
