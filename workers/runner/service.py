"""A runner's life: taking jobs from its foreman, one after the other."""

import faulthandler
import importlib
import os
import signal
import socket
import threading
from pathlib import Path
from typing import Any

from sweepery.tasks.errors import SweeperyError
from sweepery.workers import processes, wire
from sweepery.workers.runner.execution import Execution
from sweepery.workers.runner.failures import describe
from sweepery.workers.runner.journal import Journal


class ForemanBlobs:
    """A batch's blobs. The foreman fetches those that are not on this machine yet."""

    def __init__(self, foreman: socket.socket) -> None:
        self._foreman = foreman
        self._lock = threading.Lock()
        self.folder = Path()

    def path(self, digest: str) -> Path:
        if not (path := self.folder / digest).exists():
            with self._lock:
                wire.send(self._foreman, "blob", digest)
                (problem,) = wire.receive(self._foreman)
            if problem:
                raise SweeperyError(problem)
        return path


def serve(control: int, journal: int) -> None:
    foreman = socket.socket(fileno=control)
    foreman.set_inheritable(False)
    execution = Execution(Journal(journal), blobs := ForemanBlobs(foreman))
    os.close(journal)
    faulthandler.enable()
    _take_signals(execution)
    while True:
        try:
            kind, job = wire.receive(foreman)
        except EOFError:
            return
        if kind == "stack":
            blobs.folder = Path(job["batch_folder"], "blobs")
            execution.run(job)
            wire.send(foreman, "finished", {"retire": execution.spent})
        else:
            wire.send(foreman, "finished", _call(kind, job))


def _call(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    module, _, function = name.partition(":")
    try:
        return {"value": getattr(importlib.import_module(module), function)(**arguments)}
    except BaseException as error:
        return {"failure": describe(error)}


def _take_signals(execution: Execution) -> None:
    """Some schedulers signal every process of a job. Here that means "stop soon"; in the user's forks, the usual."""

    def on_signal(number: int, frame: Any) -> None:
        execution.stop()

    def in_fork() -> None:
        execution.forked = True
        signal.set_wakeup_fd(-1)
        for number in processes.STOP_SIGNALS:
            if signal.getsignal(number) is on_signal:
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.before)

    def before_fork() -> None:  # a pool may terminate a child before that has run a line
        masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, processes.STOP_SIGNALS)

    masks = threading.local()
    for number in processes.STOP_SIGNALS:
        signal.signal(number, on_signal)
    execution.signal_handler = on_signal
    signal.set_wakeup_fd(execution.signals_end, warn_on_full_buffer=False)
    os.register_at_fork(
        before=before_fork,
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, masks.before),
        after_in_child=in_fork,
    )
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
