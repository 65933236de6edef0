"""One run of redis-server as a child process: its settings, its socket and the few commands that its keeper sends."""

import contextlib
import functools
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from sweepery.tasks.base import linux
from sweepery.tasks.errors import ServerError
from sweepery.tasks.server.processes import Process
from sweepery.tasks.server.tenure import STOP_SECONDS

MOST_CLIENTS = 65_000
_RESERVED_FILES = 32  # Redis keeps these for itself.
_SOCKET_PATH_BYTES = 100
_SOCKET_FOLDER_PREFIX = "sweepery-socket-"

_SETTINGS = {
    "unixsocketperm": "600",
    "appendfsync": "everysec",
    "aof-load-truncated": "no",  # Redis would cut the file without keeping a copy.
    "aof-use-rdb-preamble": "no",  # Snapshots of one version do not open in an older one, which the next host may have.
    "save": "",
    "maxmemory-policy": "noeviction",
    "shutdown-on-sigterm": "force",  # Even on a full disk.
    "tcp-backlog": "4096",  # A job array connects all at once.
    "tcp-keepalive": "60",
    "ignore-warnings": "ARM64-COW-BUG",
}


def raise_file_limit() -> int:
    """Allow this process and its children all the open files that they may have. Returns how many clients fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MOST_CLIENTS + _RESERVED_FILES
    for limit in (wanted, hard, 10_240):  # macOS reports no hard limit, but has one.
        if 0 <= soft < limit <= wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                soft = limit
    return MOST_CLIENTS if soft < 0 else max(1, min(MOST_CLIENTS, soft - _RESERVED_FILES))


def new_socket_path(folder: Path | None = None) -> Path:
    """A path for the socket: in `folder` if that is short enough and can hold one, else in a private folder."""
    name = f"{os.urandom(4).hex()}.sock"  # Never reused: a server that is on its way out unlinks its own.
    if folder and _can_bind(folder / name):
        return folder / name
    # Not TMPDIR first: that is often long, or a job's own and soon deleted.
    for parent in ("/tmp", tempfile.gettempdir(), "/dev/shm"):
        with contextlib.suppress(OSError):
            path = Path(tempfile.mkdtemp(prefix=_SOCKET_FOLDER_PREFIX, dir=parent), name)
            if _can_bind(path):
                return path
            path.parent.rmdir()
    raise ServerError("Cannot make a Unix socket in the home or in /tmp. Set TMPDIR to a short, writable path.")


def _can_bind(path: Path) -> bool:
    if len(os.fsencode(path)) > _SOCKET_PATH_BYTES:
        return False
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.bind(str(path))
        path.unlink()
    except OSError:
        return False
    return True


def remove_socket(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink(missing_ok=True)
        if path.parent.name.startswith(_SOCKET_FOLDER_PREFIX):
            path.parent.rmdir()


class Instance:
    """One Redis process. It starts in two steps, so that its pid can be recorded before it touches any data."""

    def __init__(self, program: Path, data: Path, log: BinaryIO, socket_path: Path, password: str) -> None:
        self._socket_path = socket_path
        self._password = password
        self.child = subprocess.Popen(
            [program, "-", "--port", "0"],  # Settings come on standard input, out of sight of `ps`.
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=data,
            env={**os.environ, "LC_ALL": "C"},  # Redis exits on a locale that is not installed, as ssh often passes.
            start_new_session=True,
            preexec_fn=_die_with_parent(),
        )
        self.process = Process.of(self.child.pid)

    def configure(self, max_clients: int, *, durable: bool = True) -> None:
        own = {"unixsocket": str(self._socket_path), "requirepass": self._password, "maxclients": str(max_clients)}
        own["appendonly"] = "yes" if durable else "no"
        assert self.child.stdin
        with contextlib.suppress(BrokenPipeError), self.child.stdin as settings:
            for name, value in (_SETTINGS | own).items():
                text = "".join(chr(b) if bytes([b]).isalnum() else f"\\x{b:02x}" for b in os.fsencode(value))
                settings.write(f'{name} "{text}"\n'.encode())

    def command(self, *words: str) -> str:
        """Send a command whose reply is a string. The keeper lives long, and stays small by not importing redis."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(60)
            connection.connect(str(self._socket_path))
            with connection.makefile("rb") as replies:
                for request in (("AUTH", self._password), words):
                    parts = [b"$%d\r\n%s\r\n" % (len(part), part) for part in map(os.fsencode, request)]
                    connection.sendall(b"*%d\r\n%s" % (len(parts), b"".join(parts)))
                    line = replies.readline()
                    if line[:1] not in (b"+", b"$"):
                        raise ConnectionError(line[1:].decode(errors="replace").strip() or "Redis hung up")
                return (replies.read(int(line[1:])) if line[:1] == b"$" else line[1:]).decode(errors="replace")

    def info(self) -> dict[str, str]:
        """Empty if it does not answer."""
        try:
            return dict(line.split(":", 1) for line in self.command("INFO").splitlines() if ":" in line)
        except OSError:
            return {}

    def version_once_loaded(self) -> str | None:
        info = self.info()
        return info.get("valkey_version", info["redis_version"]) if info.get("loading") == "0" else None

    def end(self) -> None:
        self.process.end(STOP_SECONDS)
        self.child.wait()


def _die_with_parent() -> Callable[[], object] | None:
    """Have this process signalled when its parent ends.

    Redis must not outlive the keeper, whose heartbeat is all that tells other hosts not to start a second one.
    """
    if sys.platform != "linux":
        return None
    return functools.partial(linux.signal_on_parent_death, signal.SIGTERM, os.getpid())
