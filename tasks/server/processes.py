"""Naming a process so that a reboot, a recycled pid or a container cannot pass another off as it."""

import contextlib
import functools
import os
import signal
import socket
import time
from typing import NamedTuple

from sweepery.tasks.base import linux


@functools.cache
def boot() -> str:
    """An id that is equal for processes under one running kernel."""
    return linux.boot_id() or socket.gethostname()


def pid_space() -> str:
    """An id that is equal for processes that mean the same thing by a pid."""
    namespace = linux.pid_namespace()
    return f"{boot()} pid:[{namespace}]" if namespace else boot()


def _birth(pid: int) -> str | None:
    if linux.has_proc():
        return linux.birth(pid)
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    except psutil.Error:
        return None


class Process(NamedTuple):
    pid: int
    birth: str | None

    @classmethod
    def of(cls, pid: int) -> "Process":
        return cls(pid, _birth(pid))

    @property
    def alive(self) -> bool:
        return self.birth is not None and _birth(self.pid) == self.birth

    def send(self, number: int) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def end(self, grace_seconds: float) -> None:
        """Send SIGTERM, and SIGKILL if the process is still there after that long. Returns once it is gone."""
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        deadline = time.monotonic() + grace_seconds
        while self.alive:
            if time.monotonic() > deadline:
                self.send(signal.SIGKILL)
            time.sleep(0.01)
