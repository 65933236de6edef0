"""Reading a home that cannot be written: a private Redis that is given the home's log, and refuses every change."""

import contextlib
import os
import socket
import time
import weakref
from pathlib import Path

from sweepery.tasks.base.home import Home
from sweepery.tasks.errors import ServerError
from sweepery.tasks.server import append_only
from sweepery.tasks.server.files import server_path
from sweepery.tasks.server.instance import Instance, new_socket_path, remove_socket
from sweepery.tasks.server.program import find_program
from sweepery.tasks.server.route import Route

REFUSAL = "NOREPLICAS"  # begins Redis's answer to a change


class Reader:
    """It belongs to one process, ends with it, and writes no file."""

    def __init__(self, home: Home) -> None:
        self._data = server_path(home, "data")
        self._socket_path, self._password = new_socket_path(), os.urandom(32).hex()
        self.route = Route(socket=str(self._socket_path), password=self._password, managed=True)
        with open(os.devnull, "wb") as nowhere:
            self._redis = Instance(find_program(), self._socket_path.parent, nowhere, self._socket_path, self._password)
        self.close = weakref.finalize(self, _end, self._redis, self._socket_path, os.getpid())
        try:
            self._load()
        except OSError as error:
            self.close()
            raise ServerError(f"Cannot read {self._data}: {error}.") from None

    def is_current(self) -> bool:
        """Whether it still runs, and no server has changed the home's log since."""
        with contextlib.suppress(OSError):
            return self._redis.process.alive and self._sizes == _sizes(self._data)
        return False

    def _load(self) -> None:
        self._redis.configure(1000, durable=False)
        while not self._redis.version_once_loaded():
            if self._redis.child.poll() is not None:
                raise ConnectionError(f"Redis ended with status {self._redis.child.returncode}")
            time.sleep(0.01)
        self._sizes = _sizes(self._data)
        for path in self._sizes:
            self._replay(path)
        if "errorstat_" in self._redis.command("INFO", "errorstats") and not append_only.torn_end(self._data):
            raise ConnectionError("it is damaged")
        self._redis.command("CONFIG", "SET", "min-replicas-to-write", "1")

    def _replay(self, path: Path) -> None:
        """Send a file's commands. Redis drops an unfinished one at the end, as the home's own server would."""
        with path.open("rb") as file, socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self._socket_path))
            connection.sendall(f"AUTH {self._password}\r\nCLIENT REPLY OFF\r\n".encode())
            with contextlib.suppress(ConnectionError):  # It hangs up at damage, which it also counts as an error.
                connection.sendfile(file)
                connection.shutdown(socket.SHUT_WR)
                while connection.recv(4096):
                    pass


def _sizes(data: Path) -> dict[Path, int]:
    return {path: path.stat().st_size for path in append_only.files(data)}


def _end(redis: Instance, socket_path: Path, owner: int) -> None:
    if os.getpid() == owner:
        redis.end()
        remove_socket(socket_path)
