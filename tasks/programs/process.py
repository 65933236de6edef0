"""One program's process: started, relayed to the log, and stopped on request."""

import contextlib
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from sweepery.tasks.programs.diagnosis import DIAGNOSED_BYTES
from sweepery.tasks.programs.output import RESULT_BYTES, Tail

if TYPE_CHECKING:
    import psutil

_LINGER_SECONDS = 1.0  # how long output is awaited from children that the program left behind
_POLL_MILLISECONDS = 100
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def _spawn(
    argv: Sequence[str],
    executable: str,
    folder: str,
    environment: Mapping[bytes, bytes],
    out: int,
    err: int,
    group: int,
) -> int:
    """Start a program, at half the cost of `subprocess`. Our own folder is changed for a moment, to set its."""
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_DUP2, out, 1),
        (os.POSIX_SPAWN_DUP2, err, 2),
    ]
    ours = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
    try:
        os.chdir(folder)
        return os.posix_spawnp(
            executable, [*argv], environment, file_actions=streams, setsigdef=_IGNORED_BY_PYTHON, setpgroup=group
        )
    finally:
        os.fchdir(ours)
        os.close(ours)


class Process:
    """A point's running program. Raises OSError or ValueError if the program cannot start.

    It leads a process group, or a script that tidies up with `kill 0` would signal its runner as a scheduler does.
    `on_terminal` keeps it in ours, where the terminal's signals reach it.
    """

    def __init__(
        self, argv: Sequence[str], executable: str, folder: str, environment: Mapping[bytes, bytes], on_terminal: bool
    ) -> None:
        self.stdout, self.stderr = Tail(RESULT_BYTES), Tail(DIAGNOSED_BYTES)
        self.status: int | None = None  # negative for a signal
        self.peak_bytes = 0
        self.stopped = False
        self._signalled: list[psutil.Process] = []
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        self._streams = {out: (self.stdout, 1), err: (self.stderr, 2)}
        try:
            self.pid = _spawn(
                argv, executable, folder, environment, out_end, err_end, os.getpgrp() if on_terminal else 0
            )
        except BaseException:
            self._close()
            raise
        finally:
            os.close(out_end)
            os.close(err_end)

    def stop(self, *, children: bool) -> None:
        """Ask the program to end. May be called from a signal handler."""
        if self.status is None and not self.stopped:
            self.stopped = True
            self._signalled = self._descendants() if children else []
            self._send(signal.SIGTERM)

    def wait(self, look: Callable[[], None] = lambda: None, *, may_redirect: bool = False) -> None:
        """Relay output until the program has ended. If interrupted, by a time limit say, leave no process behind.

        `look` is called now and then while it runs. A shell `may_redirect` both streams, and so close them early.
        """
        try:
            self._relay(look)
            pause = 0.0001
            while may_redirect and self.status is None:
                self._reap(os.WNOHANG)
                if self.status is None:
                    look()
                    time.sleep(pause := min(1.5 * pause, _POLL_MILLISECONDS / 1000))
            if self.status is None:
                self._reap(0)
            while self._still_saving():
                time.sleep(0.02)
        except BaseException:
            if self.status is None:
                self._signalled += self._descendants()
            self._send(signal.SIGKILL)
            if self.status is None:
                self._reap(0)
            raise
        finally:
            self._close()

    def _relay(self, look: Callable[[], None]) -> None:
        poll = select.poll()
        for stream in self._streams:
            poll.register(stream, select.POLLIN)
        check_at = time.monotonic() + _POLL_MILLISECONDS / 1000
        give_up_at = float("inf")
        while self._streams:
            for stream, _ in poll.poll(_POLL_MILLISECONDS):
                if not self._pass_on(stream):
                    poll.unregister(stream)
                    del self._streams[stream]
                    os.close(stream)
            if (now := time.monotonic()) > give_up_at:
                for stream, _ in poll.poll(0):  # what the program wrote last, if the log was slow to take the rest
                    self._pass_on(stream)
                return
            if now > check_at:
                check_at = now + _POLL_MILLISECONDS / 1000
                if self.status is None:
                    self._reap(os.WNOHANG)
                if self.status is None:
                    look()
                elif not self._still_saving():
                    give_up_at = min(give_up_at, now + _LINGER_SECONDS)

    def _pass_on(self, stream: int) -> bool:
        tail, log = self._streams[stream]
        data = os.read(stream, 2**16)
        if not data:
            return False
        tail.add(data)
        with contextlib.suppress(OSError):  # a full log must not cost the result
            while data:
                data = data[os.write(log, data) :]
        return True

    def _reap(self, flags: int) -> None:
        pid, status, usage = os.wait4(self.pid, flags)
        if pid:
            self.status = os.waitstatus_to_exitcode(status)
            self.peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def _descendants(self) -> "list[psutil.Process]":
        import psutil

        try:
            return psutil.Process(self.pid).children(recursive=True)
        except psutil.Error:
            return []

    def _send(self, number: int) -> None:
        if self.status is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)
        for process in self._signalled:
            with contextlib.suppress(OSError):
                if process.is_running():
                    os.kill(process.pid, number)

    def _still_saving(self) -> bool:
        """Whether processes of the program are left.

        A shell dies of the signal at once, while its children are still writing their checkpoints.
        """
        if not self._signalled:
            return False
        import psutil

        for process in self._signalled:
            with contextlib.suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    return True
        return False

    def _close(self) -> None:
        while self._streams:
            os.close(self._streams.popitem()[0])
