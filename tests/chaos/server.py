"""The home's own server, and the ways in which it can end."""

import contextlib
import os
import shlex
import signal
import threading

import psutil
from chaos.hosts import living, send

from support.waiting import until
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server import control
from sweepery.tasks.server.endpoint import Endpoint
from sweepery.tasks.server.files import server_path
from sweepery.tasks.server.program import find_program

_SYNC_MARK = b"sweepery:sync"  # written by every forced sync
_REWRITING = "auto-aof-rewrite-percentage"


def _forbid_rewriting(folder):
    """The audit reads the whole history, which a rewrite would fold up. One may begin as soon as Redis has started."""
    folder.mkdir()
    program = folder / "redis-server"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(str(find_program()))} "$@" --{_REWRITING} 0\n')
    program.chmod(0o700)
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"


class Server:
    """Only the holder of `lock` starts it, so that nothing does while its log is being cut."""

    def __init__(self, home, ticket):
        _forbid_rewriting(home.with_name("bin"))
        self.lock = threading.Lock()
        self.endpoint = Endpoint(home=home, may_start=False)
        self.ledger = Ledger(self.endpoint, patience=120)
        self.home, self._ticket = self.endpoint.home, ticket
        self.bytes_cut = 0
        self.start()

    def start(self, *, on_another_port=False):
        if on_another_port:
            server_path(self.home, "port").unlink()
        control.start(self.home)
        # A worker that lacks the home cannot follow a move by itself. It is handed the new address.
        draft = self._ticket.with_suffix(".draft")
        draft.touch(0o600)
        draft.write_bytes(self.endpoint.ticket())
        draft.replace(self._ticket)
        assert self.ledger._connection.read(lambda redis: redis.config_get(_REWRITING)) == {_REWRITING: "0"}
        holder = control.status(self.home).holder
        self.keeper, self.redis = psutil.Process(holder.keeper.pid), psutil.Process(holder.redis.pid)

    def stop(self):
        control.stop(self.home)

    def kill(self, *processes):
        send(processes, signal.SIGKILL)
        until(lambda: not living([self.keeper, self.redis]), "Redis and its keeper to end")

    def log(self):
        (path,) = server_path(self.home, "data", "appendonlydir").glob("*.incr.aof")
        return path

    @contextlib.contextmanager
    def power_failure(self, random):
        """Redis's own next sync is late, and at the end of the block the power fails: a part of the tail is lost.

        What was forced to disk meanwhile is never cut. Forcing also restarts the regular syncs, whose progress Redis
        does not tell, so after it nothing is cut at all.
        """
        self.ledger._connection.read(lambda redis: redis.config_set("appendfsync", "no"))
        until(
            lambda: not self.ledger._connection.read(lambda redis: redis.info("persistence"))["aof_pending_bio_fsync"]
        )
        safe = self.log().stat().st_size
        late = self.ledger._connection.read(lambda redis: redis.config_get("appendfsync")) == {"appendfsync": "no"}
        yield
        self.kill(self.redis, self.keeper)
        with self.log().open("rb") as file:
            file.seek(safe)
            tail = file.read()
        if late and _SYNC_MARK not in tail:
            kept = random.choice([0, random.randint(0, len(tail))])  # mostly in the middle of a command
            os.truncate(self.log(), safe + kept)
            self.bytes_cut += len(tail) - kept
        self.start()
