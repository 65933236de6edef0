"""When a server that nobody asked for by name has been unused for long enough to end."""

import os
import subprocess
import sys
import time

from sweepery.tasks.base.home import Home
from sweepery.tasks.base.units import parse_seconds
from sweepery.tasks.server.instance import Instance

_VARIABLE = "SWEEPERY_SERVER_IDLE"
_LOOK_SECONDS = 60
_ASK_SECONDS = 600
# A process of its own reads the ledger and asks the schedulers, so that the keeper stays small.
_IS_NEEDED = (sys.executable, "-P", "-m", "sweepery.hpc.server_needed")
NOT_NEEDED = 10  # its exit status; any other keeps the server


def idle_seconds() -> float:
    return parse_seconds(os.environ.get(_VARIABLE) or "4h", _VARIABLE)


class Idleness:
    def __init__(self, home: Home, redis: Instance, seconds: float) -> None:
        self._home, self._redis, self.seconds = home, redis, seconds
        self._used = self._looked = time.monotonic()
        self._connections = 0
        self._asking: subprocess.Popen[bytes] | None = None
        self._changes = ""

    def has_lasted(self) -> bool:
        """Whether there has been no client for long, and no work or pilot waits. Call it often; it seldom waits."""
        now = time.monotonic()
        if self._asking:
            return self._hear(self._asking, now)
        if now - self._looked < min(_LOOK_SECONDS, self.seconds / 4):
            return False
        self._looked, info = now, self._redis.info()
        connections = int(info.get("total_connections_received", 0))
        if info.get("connected_clients") != "1" or connections != self._connections + 1:  # The keeper's own is one.
            self._used = now
        self._connections, self._changes = connections, info.get("rdb_changes_since_last_save", "")
        if now - self._used >= self.seconds:
            self._asking = subprocess.Popen([*_IS_NEEDED, self._home.path], stdin=subprocess.DEVNULL)
        return False

    def _hear(self, asking: "subprocess.Popen[bytes]", now: float) -> bool:
        if asking.poll() is None:
            if now - self._looked > _ASK_SECONDS:
                asking.kill()
            return False
        self._asking, self._used, info = None, now, self._redis.info()
        is_untouched = info.get("connected_clients") == "1" and info["rdb_changes_since_last_save"] == self._changes
        return asking.returncode == NOT_NEEDED and is_untouched

    def close(self) -> None:
        if self._asking:
            self._asking.kill()
            self._asking.wait()
