"""A warm Octave, MATLAB or R process. It loads the code once, and forks for each point, which so leaves nothing.

They talk through a temporary folder. Values are in the files `request` and `reply`. A byte in the pipe `go` starts a
point, and the pipe `news` gives a line with the id of the point's process, then the line `done`.
With plain code that line is `stays`, and a byte in the pipe `again` has the same process run the next point.
"""

import atexit
import contextlib
import os
import select
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from sweepery.tasks.programs.errors import SCRATCH_PREFIX, SCRATCH_VARIABLE, ProgramError

_GLANCE_MILLISECONDS = 20


class Interpreter:
    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = os.path.realpath(tempfile.mkdtemp(prefix=SCRATCH_PREFIX + os.environ.get(SCRATCH_VARIABLE, "")))
        self._owner, self._pid = os.getpid(), 0
        self._staying = 0  # the process that will take the next point
        self._go, self._again, self._news = map(self._pipe, ("go", "again", "news"))
        self._poll = select.poll()
        self._poll.register(self._news, select.POLLIN)
        self._heard = b""
        atexit.register(self.close)

    def _pipe(self, name: str) -> int:
        os.mkfifo(path := f"{self.folder}/{name}")
        return os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def start(self, argv: Sequence[str], working_folder: str, request: Sequence[bytes], output: int = 1) -> bytes:
        """Returns the reply to loading the code. `output` is the descriptor that gets what it prints."""
        self._put(request)
        os.mkdir(temporary := f"{self.folder}/tmp")
        environment = {**os.environ, "SWEEPERY_INTERPRETER": self.folder, "TMPDIR": temporary, "PWD": working_folder}
        streams = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, output, 1)]
        try:
            with contextlib.chdir(working_folder):
                self._pid = os.posix_spawnp(
                    argv[0], [*argv], environment, file_actions=streams, setsigdef=[signal.SIGPIPE], setpgroup=0
                )
        except OSError as error:
            raise ProgramError(
                f"{argv[0]} could not start: {error.strerror}. Install it on this machine, or load it with "
                "hpc-spawn --setup."
            ) from None
        self._hear(self._pid, f"{argv[0]}, while loading {self.name},")
        return self._reply()

    def run(self, request: Sequence[bytes], meanwhile: Callable[[], None]) -> bytes:
        """Returns the reply to one point. If it is interrupted, by a time limit say, the point is ended."""
        self._put(request)
        process, self._staying = self._staying, 0
        try:
            if process and _is_running(process):
                os.write(self._again, b".")
            else:
                process = 0
                os.write(self._go, b".")
                word = self._hear(self._pid, self.name)
                process = int(word) if word.isdigit() else self._pid
            if self._hear(process, self.name, meanwhile) == b"stays":
                self._staying = process
        except BaseException:
            self._end(process)
            raise
        return self._reply()

    def _end(self, process: int) -> None:
        """End a point's process with all below it, and forget what was on its way to it or from it."""
        if process in (0, self._pid):
            self._kill()
            return
        with contextlib.suppress(psutil.Error):
            for each in [*psutil.Process(process).children(recursive=True), psutil.Process(process)]:
                with contextlib.suppress(psutil.Error):
                    each.kill()
        while _is_running(process):
            time.sleep(0.001)
        for pipe in (self._again, self._news):
            with contextlib.suppress(BlockingIOError):
                os.read(pipe, 256)
        self._heard = b""

    def _kill(self) -> None:
        if self._pid:
            with contextlib.suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)
            self._pid = 0

    @property
    def is_alive(self) -> bool:
        return bool(self._pid) and _is_running(self._pid)

    def close(self) -> None:
        self._kill()
        if self._owner == os.getpid():
            self._owner = 0
            atexit.unregister(self.close)
            for pipe in (self._go, self._again, self._news):
                os.close(pipe)
            shutil.rmtree(self.folder, ignore_errors=True)

    def _put(self, request: Sequence[bytes]) -> None:
        with open(f"{self.folder}/request", "wb") as file:
            file.writelines(request)

    def _reply(self) -> bytes:
        with open(f"{self.folder}/reply", "rb") as file:
            data = file.read()
        for name in ("request", "reply"):  # ext4 writes a file to the disk at once if it is overwritten
            os.unlink(f"{self.folder}/{name}")
        return data

    def _hear(self, process: int, who: str, meanwhile: Callable[[], None] | None = None) -> bytes:
        """The next line of news. Raises ProgramError if `process` ends first."""
        while b"\n" not in self._heard:
            if self._poll.poll(_GLANCE_MILLISECONDS):
                self._heard += os.read(self._news, 256)
            elif not _is_running(process) and not self._poll.poll(0):
                raise _ending(process, who)
            elif meanwhile:
                meanwhile()
        line, _, self._heard = self._heard.partition(b"\n")
        return line


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _ending(pid: int, who: str) -> ProgramError:
    """Why a process ended that its parent has not waited for."""
    try:
        status = os.waitstatus_to_exitcode(int(Path(f"/proc/{pid}/stat").read_bytes().split()[-1]))
    except (OSError, ValueError):
        return ProgramError(f"{who} ended without returning. Its log may say why.")
    if status < 0:
        return ProgramError(f"{who} was killed by signal {-status} ({signal.strsignal(-status)}).", -status)
    return ProgramError(f"{who} exited with status {status} instead of returning.")
