"""What the ledger keeps about pilots. Times are the server's.

pilots    job name -> a record, which three parties change, each atomically:
            the submitter  id, backend, site, log, submitted, asked (cores, memory, gpus, seconds), queues, app, plain
                           (the app is known to take no points), auto, cancelled
            the pilot      state, reason, node, cores, slots, memory, gpus, started, deadline, seen, healthy, busy,
                           used (core seconds), points, samples, warnings, unfit, ended
            a poller       state and reason while the pilot cannot speak, polled, absent, doubt
          `gone` says that the job has left the queue for good; one that was signalled may yet be requeued.
polls     site key -> when its scheduler was last asked
autos     site key -> the state of `hpc-spawn --auto`
usage     "pilots" -> count, used and idle core seconds of the records that have been dropped
"""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweepery.tasks.ledger.ledger import Ledger

Record = dict[str, Any]

PILOTS, POLLS, AUTOS, USAGE = "pilots", "polls", "autos", "usage"
OVER = ("ended", "failed")
KEPT = 500  # records of pilots that are over
BEAT_SECONDS = 20  # the longest that a living pilot leaves its record untouched
SILENT_SECONDS = 3 * BEAT_SECONDS
_FORGOTTEN_SECONDS = 30 * 86400


def amend(ledger: Ledger, name: str, change: Callable[[Record], Record]) -> Record:
    """Add the fields that `change` returns to a pilot's record, if there is one."""
    return ledger.update_record(PILOTS, name, lambda old: old and old | change(old)) or {}


def last_news(record: Record) -> float:
    return float(max(record.get(key) or 0 for key in ("submitted", "seen", "polled", "ended")))


def runs_app(record: Record) -> bool:
    """Whether an app given by -A got to work in it. If that is a plain one, the ledger never lists its worker."""
    return bool(record.get("app") and record.get("healthy"))


def core_seconds(record: Record, until: float) -> float:
    """All that the pilot was granted."""
    return float(max(0, until - record["started"]) * record["cores"]) if record.get("started") else 0


def prune(ledger: Ledger, records: dict[str, Record], now: float) -> None:
    """Drop the oldest pilots that are over, and any of which nobody has had news for a month. Logs stay."""
    over = sorted((name for name in records if records[name]["state"] in OVER), key=lambda n: last_news(records[n]))
    forgotten = [name for name, record in records.items() if now - last_news(record) > _FORGOTTEN_SECONDS]
    for name in {*over[:-KEPT], *forgotten}:
        _drop(ledger, name)


def _drop(ledger: Ledger, name: str) -> None:
    seen: list[Record | None] = []
    ledger.update_record(PILOTS, name, seen.append)
    if not (record := seen[-1]):  # another process was first
        return
    used = record.get("used", 0)
    idle = max(0, core_seconds(record, record.get("ended") or record.get("seen") or 0) - used)
    more = {"count": 1, "used": used, "idle": idle}
    ledger.update_record(USAGE, PILOTS, lambda old: {key: (old or {}).get(key, 0) + more[key] for key in more})
    if record.get("log") and record["backend"] in ("local", "ssh"):
        with contextlib.suppress(OSError):  # these back ends read every such file at each submission
            Path(record["log"].removesuffix(".1.log") + ".pid").unlink()
