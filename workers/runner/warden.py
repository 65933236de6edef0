"""A runner's start. The process forks: the child runs user code, and the parent, the warden, outlives it.

The warden ends every process that user code started, when the runner dies or when the foreman lets go or is killed.
It is started with the signals blocked that would end it.
"""

import contextlib
import os
import select
import signal
import sys
import time

from sweepery.tasks.base import collecting, linux
from sweepery.tasks.programs.errors import MEMORY_FOLDER, SCRATCH_PREFIX, SCRATCH_VARIABLE, SHARED_VARIABLE
from sweepery.workers.base import processes, scratch


def main() -> None:
    lifeline, control, journal = map(int, sys.argv[1:])
    del sys.argv[1:]
    linux.adopt_orphans()
    warden, foreman = os.getpid(), os.getppid()
    os.environ[SCRATCH_VARIABLE] = os.urandom(8).hex()
    if runner := os.fork():
        os.close(control)
        _attend(runner, lifeline, foreman)
    os.close(lifeline)
    signal.pthread_sigmask(signal.SIG_SETMASK, processes.STOP_SIGNALS)
    linux.signal_on_parent_death(signal.SIGKILL, warden)
    with collecting.lasting():
        from sweepery.workers.runner.service import serve

    serve(control, journal)


def _attend(runner: int, lifeline: int, foreman: int) -> None:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    waiting = select.poll()
    waiting.register(lifeline, select.POLLIN)
    waiting.register(woken, select.POLLIN)
    status = None
    with contextlib.suppress(OSError):
        os.write(lifeline, runner.to_bytes(4))
        while status is None:
            pid, result = os.waitpid(-1, os.WNOHANG)
            if pid == runner:
                status = result
            elif not pid:
                if lifeline in dict(waiting.poll()):
                    break
                os.read(woken, 4096)
    processes.kill_children()
    for parent in filter(None, (os.environ.get("TMPDIR") or "/tmp", MEMORY_FOLDER, os.environ.get(SHARED_VARIABLE))):
        _remove_scratch(parent)
    if status is not None:
        with contextlib.suppress(OSError):
            os.write(lifeline, status.to_bytes(4))
    if dict(waiting.poll(0)).get(lifeline, 0) & select.POLLHUP:
        _clear_up_after(foreman)
    os._exit(0)


def _clear_up_after(foreman: int) -> None:
    """It has been killed. Its descriptors close a moment before it counts as ended."""
    patience = time.monotonic() + 1
    while linux.birth(foreman) and time.monotonic() < patience:
        time.sleep(0.01)
    scratch.remove_abandoned()


def _remove_scratch(parent: str) -> None:
    prefix = SCRATCH_PREFIX + os.environ[SCRATCH_VARIABLE]
    with contextlib.suppress(OSError), os.scandir(parent) as entries:
        for entry in entries:
            if entry.name.startswith(prefix):
                import shutil

                shutil.rmtree(entry.path, ignore_errors=True)
