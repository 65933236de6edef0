"""Process trees: finding, naming and ending them. The runner imports this, so it stays light."""

import contextlib
import os
import signal

from sweepery.tasks.base import linux

# Every signal by which some scheduler, terminal or user says "end soon".
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)


def descendants(pid: int) -> list[int]:
    found = linux.children(pid)
    for each in found:
        found += linux.children(each)
    return found


def kill_children(spared: frozenset[int] = frozenset()) -> None:
    """End and reap this process's children and all below them. It must have adopted orphans."""
    while victims := [child for child in linux.children(os.getpid()) if child not in spared]:
        ended = []
        for child in victims:
            for pid in (child, *descendants(child)):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
                    if pid == child:
                        ended.append(pid)
        for child in ended:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child, 0)
        spared |= {*victims} - {*ended}  # such as a set-uid program


def identity(pid: int) -> str | None:
    """A name for a process that no other has, on any machine or at any time. None if it has ended."""
    birth = linux.birth(pid)
    return birth and f"{pid_space()}/{pid}/{birth}"


def pid_space() -> str:
    """The same for two processes of one user that see the same process numbers."""
    return f"{linux.boot_id()}:{linux.pid_namespace()}:{os.getuid()}"
