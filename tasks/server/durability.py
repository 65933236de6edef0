"""Waiting until what was written is on disk."""

import contextlib
import os
import time

import redis

from sweepery.tasks.errors import ServerError
from sweepery.tasks.server.control import polls
from sweepery.tasks.server.fitness import fsync_policy

SYNC_SECONDS = 120
_TURN = "sweepery:sync"  # One for the whole server, like the setting that it guards. It exists only during a sync.


def force(client: redis.Redis) -> None:
    """Make a home's own server sync now. WAITAOF would wait for the next one-second tick, and 7.0 lacks it.

    Under `appendfsync always`, Redis syncs the whole file before it answers a write. Only the last caller to have
    switched that on may switch it off, after its own answer; so nobody's write is answered with it off. If that caller
    dies, the server is slower until the next sync, and no less safe.
    """
    token = os.urandom(8)
    with client.pipeline() as pipe:
        pipe.config_set("appendfsync", "always")
        pipe.set(_TURN, token)
        pipe.execute()
    with client.pipeline() as pipe, contextlib.suppress(redis.WatchError):
        pipe.watch(_TURN)  # type: ignore[no-untyped-call]
        if pipe.get(_TURN) == token:
            pipe.multi()
            pipe.config_set("appendfsync", "everysec")
            pipe.delete(_TURN)
            pipe.execute()


def await_sync(client: redis.Redis, namespace: str) -> None:
    """Wait for the server's own next sync, changing no setting. Returns at once if it never syncs, or always does."""
    if not client.info("persistence").get("aof_enabled") or fsync_policy(client) != "everysec":
        return
    # WAITAOF covers the writes of its own connection, so it follows one; the file is synced in order.
    with client.pipeline(transaction=False) as pipe:
        pipe.set(key := f"sweepery:{namespace}:sync", b"")
        pipe.delete(key)
        pipe.execute_command("WAITAOF", 1, 0, SYNC_SECONDS * 1000)  # type: ignore[no-untyped-call]
        written, _, counts = pipe.execute(raise_on_error=False)
    if not isinstance(written, Exception) and not isinstance(counts, Exception):
        if not counts[0]:
            raise _stalled()
        return
    # Redis 7.0, or one too full to write. Once no sync is under way, the next begins within a second and a tick.
    _await_idle(client)
    time.sleep(1.0 + 1.5 / client.info("server").get("hz", 10))
    _await_idle(client)


def _await_idle(client: redis.Redis) -> None:
    for _ in polls(SYNC_SECONDS):
        info = client.info("persistence")
        if info.get("aof_last_write_status", "ok") != "ok":
            raise redis.ResponseError("MISCONF Errors writing to the AOF file")
        if not info.get("aof_pending_bio_fsync"):
            return
    raise _stalled()


def _stalled() -> ServerError:
    return ServerError(f"Redis has not synced its append-only file in {SYNC_SECONDS} s. Check the disk that holds it.")
