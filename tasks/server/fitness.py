"""Whether a Redis can be trusted with a ledger."""

import redis

from sweepery.tasks.errors import ServerError
from sweepery.tasks.server.network import is_loopback
from sweepery.tasks.server.program import OLDEST_MAJOR
from sweepery.tasks.server.route import Route

_OR_OURS = "or unset SWEEPERY_URL, and Sweepery runs a server itself"


def refuse_unfit(info: dict[str, object], name: str) -> None:
    version = str(info.get("redis_version", "0"))
    if int(version.split(".")[0]) < OLDEST_MAJOR:
        raise ServerError(f"{name} is version {version}. Use Redis or Valkey {OLDEST_MAJOR} or newer, {_OR_OURS}.")
    mode = str(info.get("redis_mode") or info.get("server_mode") or "standalone")
    if mode != "standalone":
        raise ServerError(f"{name} runs as Redis {mode.title()}, which is not supported. Use a plain one, {_OR_OURS}.")
    if info.get("role", "master") != "master":
        raise ServerError(f"{name} is a read-only replica. Use its primary, {_OR_OURS}.")
    policy = info.get("maxmemory_policy", "noeviction")
    if policy != "noeviction":
        raise ServerError(
            f"{name} is set to evict keys when its memory is full (maxmemory-policy {policy}), which would lose work "
            f"in silence. Set `maxmemory-policy noeviction` there, {_OR_OURS}."
        )


def caveat(client: redis.Redis, info: dict[str, object], route: Route, name: str) -> str | None:
    """All that the user should know about a server that is usable, as one message."""
    faults = []
    if info.get("aof_last_write_status", "ok") != "ok":
        faults.append("cannot write to its disk, which is probably full, and refuses changes until it can")
    if not route.managed:
        if not info.get("aof_enabled"):
            faults.append("has no persistence by append-only file, so a restart loses work (set `appendonly yes`)")
        elif fsync_policy(client) == "no":
            faults.append("never syncs its append-only file, so a power cut loses work (set `appendfsync everysec`)")
        if not route.password and not (route.tls and route.tls.client_certificate_file):
            faults.append("has no password, so whoever can reach it can run code as you (set `requirepass`)")
        if not route.tls and not all(map(is_loopback, route.hosts)):
            faults.append("is reached without TLS, so whoever reads that traffic can run code as you (use rediss://)")
    return f"Warning: {name} {', and '.join(faults)}." if faults else None


def fsync_policy(client: redis.Redis) -> str:
    try:
        return str(client.config_get("appendfsync").get("appendfsync", "everysec"))
    except redis.ResponseError:  # Hosted servers often withhold CONFIG.
        return "everysec"
