"""A runner's signals, and whether the outcome of user code can be trusted in their light.

A scheduler may signal every process of a job, one by one. User code whose subprocess is ended that way often returns as
if all were well, and Slurm and PBS reach children first, so it may return before the runner has been signalled itself.
"""

import mmap
import os
import resource
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

from sweepery.tasks.base import linux
from sweepery.workers.base.journal import STOPPING, Journal
from sweepery.workers.base.processes import STOP_SIGNALS

LONG_SECONDS = 0.5
_PAUSE_SHARE, _MOST_PAUSE_SECONDS = 0.01, 0.5
_NEWS_SECONDS = 2  # for a signal that is on its way through a job to reach the runner or the foreman
_HERALD = signal.SIGCONT  # Slurm sends it to all of a job's processes before it sends SIGTERM to any


def pause_after(seconds: float) -> float:
    """How long to hold back the outcome of code that ran this long, for a stop that nothing has announced."""
    return min(_PAUSE_SHARE * seconds, _MOST_PAUSE_SECONDS) if seconds > LONG_SECONDS else 0


class Signals:
    """Takes over this process's signals. Here they mean "stop soon". The user's forks get the default handlers."""

    def __init__(self, journal: Journal, on_stop: Callable[[], None]) -> None:
        self._journal, self._on_stop = journal, on_stop
        self.struck = False  # a stop has reached this process, and so perhaps those below it
        self.forked = False
        self._forks_as_runner = False
        self._masks = threading.local()
        # Python writes each signal's number here, whoever's handler it then calls. It is mapped, so that
        # looking at it costs no system call.
        self._end = linux.memory_file(mmap.PAGESIZE)
        os.set_blocking(self._end, False)
        self.received = mmap.mmap(self._end, mmap.PAGESIZE)
        signal.set_wakeup_fd(self._end, warn_on_full_buffer=False)
        for number in (*STOP_SIGNALS, _HERALD):
            signal.signal(number, self._handle)
        signal.siginterrupt(_HERALD, False)
        os.register_at_fork(before=self._before_fork, after_in_parent=self._after_fork, after_in_child=self._in_fork)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    @property
    def taken_by_user(self) -> bool:
        return signal.getsignal(signal.SIGTERM) != self._handle

    def settle(self, seconds: float) -> float:
        """After user code that ran for `seconds`, wait until `struck` can be believed. Returns the time waited."""
        began, head = time.monotonic(), self._journal.head
        until = began + (pause_after(seconds) if seconds > LONG_SECONDS and _has_had_children() else 0)
        suspect = False
        while not self.struck:
            numbers = self._take_received()
            if numbers & {*STOP_SIGNALS} or (_HERALD in numbers and _has_had_children()):
                suspect, until = True, began + _NEWS_SECONDS
            if suspect and head[STOPPING]:  # the user's own handler may have taken the signal
                self.struck = True
            elif (now := time.monotonic()) < until:
                self._journal.clock[0] = now  # or the wait would count against a time limit
                time.sleep(min(0.01, until - now))
            else:
                break
        return time.monotonic() - began

    def fork_as_runner(self) -> int:
        """Like `os.fork`, but the child keeps these handlers."""
        self._forks_as_runner = True
        try:
            return os.fork()
        finally:
            self._forks_as_runner = False

    def _take_received(self) -> set[int]:
        held = signal.pthread_sigmask(signal.SIG_BLOCK, (*STOP_SIGNALS, _HERALD))
        numbers = {*os.pread(self._end, os.lseek(self._end, 0, os.SEEK_CUR), 0)}
        self.received[0] = os.lseek(self._end, 0, os.SEEK_SET)
        signal.pthread_sigmask(signal.SIG_SETMASK, held)
        return numbers

    def _handle(self, number: int, frame: Any) -> None:
        if number != _HERALD:
            self.struck = True
            self._on_stop()

    def _before_fork(self) -> None:  # a pool may terminate a child before that has run a line
        self._masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def _after_fork(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._masks.before)

    def _in_fork(self) -> None:
        if not self._forks_as_runner:
            self.forked = True
            signal.set_wakeup_fd(-1)
            for number in (*STOP_SIGNALS, _HERALD):
                if signal.getsignal(number) == self._handle:
                    signal.signal(number, signal.SIG_DFL)
        self._after_fork()


def _has_had_children() -> bool:
    return bool(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss or linux.children(os.getpid()))
