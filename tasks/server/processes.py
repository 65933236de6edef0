"""Naming a process so that a reboot, a recycled pid or a container cannot pass another off as it."""

import contextlib
import functools
import os
import signal
import socket
import time
from pathlib import Path
from typing import NamedTuple


@functools.cache
def boot() -> str:
    """An id that is equal for processes under one running kernel."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return socket.gethostname()


def pid_space() -> str:
    """An id that is equal for processes that mean the same thing by a pid."""
    try:
        return f"{boot()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return boot()


def _birth(pid: int) -> str | None:
    if os.path.exists("/proc/self/stat"):
        try:
            state, *rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except (OSError, ValueError):
            return None
        # Ticks since boot, which setting the clock does not change.
        return None if state in b"ZX" else rest[18].decode()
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
