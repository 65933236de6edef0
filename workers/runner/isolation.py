"""Running one point in a fork of the warm runner, so that nothing that it changes reaches another."""

import atexit
import contextlib
import gc
import os
import pickle
import resource
import signal
import traceback
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from sweepery.tasks.base import linux
from sweepery.workers.base import processes
from sweepery.workers.base.notes import Failure
from sweepery.workers.runner.attempt import Traces
from sweepery.workers.runner.signals import Signals


class ForkEnding(NamedTuple):
    """What an isolated point's process hands to its runner."""

    data: bytes  # the packed value
    failure: Failure | None
    traces: Traces | None
    is_cut_short: bool
    findings: list[str]


class FailedInFork(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Isolation:
    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._reply = linux.memory_file(0)
        self._child = 0
        self.peak_bytes = 0  # of the latest point
        gc.freeze()  # or a fork's first collection would copy every page that holds an object

    def call(self, work: Callable[[], ForkEnding]) -> ForkEnding:
        """What `work` returns in a fork. If the fork dies, this process dies alike, and the foreman names the cause."""
        os.ftruncate(self._reply, 0)
        runner = os.getpid()
        child = self._signals.fork_as_runner()
        if not child:
            self._child = 0
            self._serve(work, runner)
        self._child = child
        try:
            _, status, usage = os.wait4(child, 0)
        finally:
            self._child = 0
        self.peak_bytes = usage.ru_maxrss * 1024
        size = os.fstat(self._reply).st_size
        if status or not size:
            _die_alike(status)
        value: ForkEnding = pickle.loads(os.pread(self._reply, size, 0))
        return value

    def pass_on_stop(self) -> None:
        if self._child:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._child, signal.SIGTERM)

    def _serve(self, work: Callable[[], object], runner: int) -> NoReturn:
        try:
            linux.signal_on_parent_death(signal.SIGKILL, runner)
            atexit._clear()  # the runner's own are called when the runner ends
            reply = pickle.dumps(work())
            atexit._run_exitfuncs()
            _end_children()
            os.pwrite(self._reply, reply, 0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


def _end_children() -> None:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # far cheaper than finding none in /proc
    except ChildProcessError:
        return
    # Not SIGKILL: multiprocessing's tracker ignores SIGTERM, and then frees what a pool has left in /dev/shm.
    for child in processes.descendants(os.getpid()):
        with contextlib.suppress(OSError):
            os.kill(child, signal.SIGTERM)


def _die_alike(status: int) -> NoReturn:
    code = os.waitstatus_to_exitcode(status)
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the fork's core is the one to read
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(abs(code))
