"""Threads and subprocesses that a point leaves running. Those of libraries, and idle pools, do no harm."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from sweepery.workers.runner import hooks, own_code

PATIENCE_SECONDS = 2  # for a thread to end; one that is a daemon gets a tenth of it
_PLUMBING = ("threading", "subprocess")


class Threads:
    def __init__(self, on_start: Callable[[], None]) -> None:
        self._on_start = on_start
        self._started: dict[threading.Thread, bool] = {}  # True if the user's own code started it
        self._subprocesses: list[Any] = []
        self._processes: list[Any] = []  # of multiprocessing
        start = threading.Thread.start

        @functools.wraps(start)
        def start_noted(thread: threading.Thread) -> None:
            self._note_thread(thread, sys._getframe(1))
            start(thread)

        # Wrapped, since early releases of Python 3.11 raise no audit event for a new thread.
        threading.Thread.start = start_noted  # type: ignore[assignment,method-assign]
        hooks.when_imported("multiprocessing.process", "threads", self._wrap_processes)

    def _wrap_processes(self, module: Any) -> None:
        start = module.BaseProcess.start

        @functools.wraps(start)
        def start_noted(process: Any) -> None:
            start(process)
            if _is_own_call(frame := sys._getframe(1)) and not own_code.runs_once(frame):
                self._processes.append(process)
                self._on_start()

        module.BaseProcess.start = start_noted

    def _note_thread(self, thread: threading.Thread, frame: FrameType) -> None:
        is_own = _is_own_call(frame)
        if not (is_own and own_code.runs_once(frame)):
            self._started[thread] = is_own
            self._on_start()

    def note_subprocess(self, frame: FrameType) -> None:
        """`frame` is that of the method of `subprocess.Popen` that starts it."""
        if _is_own_call(frame) and not own_code.runs_once(frame):
            self._subprocesses.append(frame.f_locals.get("self"))

    def keep(self) -> None:
        """Those that run now belong to no point."""
        self._started = {thread: False for thread, is_own in self._started.copy().items() if not is_own}
        self._subprocesses, self._processes = [], []

    def any(self) -> bool:
        """Whether there is a thread or a subprocess to look at."""
        return bool(self._started or self._subprocesses or self._processes)

    def await_threads(self, on_wait: Callable[[], None]) -> str | None:
        """Give the point's threads time to end, so that their output is its own. Names one that goes on."""
        if not self._started:
            return None
        began = time.monotonic()
        while busy := self._busy():
            patience = PATIENCE_SECONDS / 10 if all(each.daemon for each in busy) else PATIENCE_SECONDS
            if time.monotonic() - began > patience:
                return _label(busy[0])
            on_wait()
            time.sleep(0.002)
        return None

    def running_subprocess(self) -> str | None:
        started, self._subprocesses = self._subprocesses, []
        for process in started:
            if getattr(process, "pid", None) and process.poll() is None:
                return str(process.args if isinstance(process.args, str) else process.args[0])[:60]
        started, self._processes = self._processes, []
        for process in started:
            with contextlib.suppress(ValueError):  # it was closed
                if process.is_alive():
                    return str(process.name.rstrip("0123456789:-"))
        return None

    def _busy(self) -> list[threading.Thread]:
        for thread in list(self._started):
            if thread.ident and not thread.is_alive():
                del self._started[thread]
        frames = sys._current_frames()
        return [
            thread
            for thread, is_own in self._started.copy().items()
            if thread.ident and (is_own or _runs_own_code(frames.get(thread.ident)))
        ]


def _is_own_call(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__") in _PLUMBING:
        frame = frame.f_back
    return frame is not None and own_code.is_own_file(frame.f_code.co_filename)


def _runs_own_code(frame: FrameType | None) -> bool:
    while frame and not own_code.is_own_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None


def _label(thread: threading.Thread) -> str:
    """Its function's name, which unlike its own is the same in every runner."""
    if thread.name.startswith("Thread-"):
        target = getattr(thread, "_target", None) or getattr(thread, "function", None) or type(thread)
        return str(getattr(target, "__name__", type(thread).__name__))
    return thread.name.rstrip("0123456789_-")
