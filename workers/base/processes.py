"""Process trees on Linux: finding, measuring and ending them. The runner imports this, so it stays light."""

import contextlib
import ctypes
import os
import signal

# Every signal by which some scheduler, terminal or user says "end soon".
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def signal_on_parent_death(number: int, parent: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)
    if os.getppid() != parent:
        os.kill(os.getpid(), number)


def adopt_orphans() -> None:
    """Descendants whose parent dies become this process's children, even after `setsid`."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    if os.path.exists(f"/proc/{pid}/task/{pid}/children"):
        return [int(child) for thread in threads for child in _read(f"/proc/{pid}/task/{thread}/children").split()]
    others = [int(name) for name in os.listdir("/proc") if name.isdigit()]  # a kernel without that file
    return [other for other in others if _stat(other)[1:2] == [b"%d" % pid]]


def _stat(pid: int) -> list[bytes]:
    """From the state onward."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def descendants(pid: int) -> list[int]:
    found = children(pid)
    for each in found:
        found += children(each)
    return found


def kill_children(spared: frozenset[int] = frozenset()) -> None:
    """End and reap this process's children and all below them. It must have adopted orphans."""
    while victims := [child for child in children(os.getpid()) if child not in spared]:
        ended = []
        for child in victims:
            for pid in (child, *descendants(child)):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
                    ended += [pid] * (pid == child)
        for child in ended:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child, 0)
        spared |= {*victims} - {*ended}  # such as a set-uid program


def resident_bytes(pid: int) -> int:
    fields = _read(f"/proc/{pid}/statm").split()
    return int(fields[1]) * _PAGE_BYTES if fields else 0


def _kilobytes(text: bytes, label: bytes) -> int:
    return int(text.partition(label)[2].split(maxsplit=1)[0]) * 1024 if label in text else 0


def proportional_bytes(pid: int) -> int:
    """Like `resident_bytes`, but pages shared with forks count once in all. It is slow."""
    return _kilobytes(_read(f"/proc/{pid}/smaps_rollup"), b"\nPss:") or resident_bytes(pid)


def peak_bytes(pid: int) -> int:
    return _kilobytes(_read(f"/proc/{pid}/status"), b"\nVmHWM:")


def reset_peak(pid: int) -> None:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/clear_refs", "wb", buffering=0) as file:
        file.write(b"5")


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed for memory since it started."""
    return int(_read("/proc/vmstat").partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)


def identity(pid: int) -> str | None:
    """Tells a living process from any other, on any machine, and from a later one with its number."""
    stat = _stat(pid)
    return f"{pid_space()}/{pid}/{stat[19].decode()}" if stat and stat[0] != b"Z" else None


def pid_space() -> str:
    """The same for two processes of one user that see the same process numbers."""
    boot = _read("/proc/sys/kernel/random/boot_id").decode().strip()
    return f"{boot}:{os.stat('/proc/self/ns/pid').st_ino}:{os.getuid()}"
