"""The memory and processor time of processes, from /proc."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import psutil


def _status_bytes(pid: int, field: str) -> int:
    found = re.search(rf"^{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return int(found[1]) * 1024 if found else 0  # a zombie has none


def family(pid: int) -> list[psutil.Process]:
    return [head := psutil.Process(pid), *head.children(recursive=True)]


@contextlib.contextmanager
def own_growth() -> Iterator[Callable[[], int]]:
    """Gives a function that says by how much this process's peak has exceeded its size at the start."""
    pid = psutil.Process().pid
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status_bytes(pid, "VmRSS")
    yield lambda: max(0, _status_bytes(pid, "VmHWM") - before)


@contextlib.contextmanager
def peaks(find: Callable[[], Iterable[psutil.Process]]) -> Iterator[dict[int, int]]:
    """The peak resident bytes of each process. The kernel keeps the peak, so one between two looks is not missed."""
    found: dict[int, int] = {}
    over = threading.Event()

    def look() -> None:
        for process in find():
            with contextlib.suppress(OSError):
                found[process.pid] = max(found.get(process.pid, 0), _status_bytes(process.pid, "VmHWM"))

    def watch() -> None:
        while not over.wait(0.1):
            look()

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield found
    finally:
        over.set()
        watcher.join()
    look()


def pss_bytes(processes: Iterable[psutil.Process]) -> int:
    return sum(each.memory_full_info().pss for each in processes)


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """With that of their ended threads and children, in the kernel's ticks of 10 ms."""
    return sum(sum(each.cpu_times()[:4]) for each in processes)
