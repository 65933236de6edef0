"""What the ledger keeps about pilots, polls and `--auto`. Times are the server's."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

from sweepery.tasks.ledger.ledger import Ledger

PILOTS, POLLS, AUTOS, USAGE = "pilots", "polls", "autos", "usage"
OVER = ("ended", "failed")
KEPT = 500  # records of pilots that are over
BEAT_SECONDS = 20  # the longest that a living pilot leaves its record untouched
SILENT_SECONDS = 3 * BEAT_SECONDS
_FORGOTTEN_SECONDS = 30 * 86400


class SiteRecord(TypedDict):
    """A `Site`, as it is stored."""

    backend: str
    via: str | None
    home: str
    host: str | None
    ssh_options: Sequence[str]
    via_setup: Sequence[str]
    timeout_seconds: float
    grace_seconds: float


class SizeRecord(TypedDict):
    """A `Size`, as it is stored. The amounts are those of all its nodes together."""

    cores: int | None
    memory: int | None
    gpus: int
    seconds: float | None
    nodes: NotRequired[int]


class NodeRecord(TypedDict):
    """One node's part of a `PilotRecord`'s fields of these names."""

    slots: int
    memory: int | None
    gpus: int
    busy: int
    used: float
    points: int
    failure: str | None  # why it could not go on


class PilotRecord(TypedDict, total=False):
    """One pilot, by its job's name. Three parties add to it, each atomically, so any field may still be absent."""

    # From the submitter.
    id: str  # the scheduler's
    backend: str
    site: SiteRecord
    log: str
    submitted: float
    asked: SizeRecord
    queues: Sequence[str]
    app: str | None  # given by -A
    plain: bool  # that app is known to take no points
    auto: str | None  # the key of the `--auto` that submitted it
    cancelled: float  # when

    # From the pilot. A poller also sets `state`, `reason` and `ended` while the pilot cannot.
    state: str
    reason: str
    home: str  # its id
    node: str  # its first
    nodes: Sequence[str]  # all of them, if it has several. Its amounts and counts are then theirs together.
    followers: dict[str, NodeRecord]  # from the pilots on those other nodes
    cores: int
    slots: int
    memory: int | None
    gpus: int
    started: float
    deadline: float | None  # the end of its walltime
    ended: float | None
    seen: float  # when it last wrote here
    healthy: bool  # a worker of its has been ready
    worker: str  # the id of its present worker
    earlier: tuple[float, int]  # `used` and `points` of its earlier workers
    busy: int  # slots
    used: float  # core seconds
    points: int
    samples: Sequence[tuple[float, int, float]]  # time, `busy` and `used`
    warnings: Sequence[str]
    unfit: bool  # another node may do better
    gone: bool  # the job has left the queue for good; one that was signalled may yet be requeued

    # From a poller.
    polled: float
    absent: bool | None  # one listing has lacked it
    doubt: str | None  # why the last poll told nothing


class PollRecord(TypedDict):
    """The last poll of a site, by the site's key."""

    at: float
    by: str  # a random id, by which a process knows that the turn is its own


class AutoRecord(TypedDict, total=False):
    """One `hpc-spawn --auto`, by its site's key and its profile."""

    token: str  # of the process that is in charge
    home: str
    backend: str
    title: str
    most: int  # pilots at once
    plain: bool  # its pilots run an app that takes no points
    host: str
    pid_space: str
    process: tuple[int, str | None]
    log: str
    seen: float
    note: str  # why it holds back, or why it ended
    stop: bool  # it has been asked to
    ended: bool


class UsageRecord(TypedDict):
    """The sum of the pilots whose records have been dropped. Times are core seconds."""

    count: int
    used: float
    idle: float


def pilots(ledger: Ledger) -> dict[str, PilotRecord]:
    return ledger.records(PILOTS)


def autos(ledger: Ledger) -> dict[str, AutoRecord]:
    return ledger.records(AUTOS)


def dropped_usage(ledger: Ledger) -> UsageRecord:
    return ledger.record(USAGE, PILOTS) or _NO_USAGE


_NO_USAGE = UsageRecord(count=0, used=0, idle=0)


def amend(ledger: Ledger, name: str, change: Callable[[PilotRecord], PilotRecord]) -> PilotRecord:
    """Add the fields that `change` returns to a pilot's record, if there is one."""
    amended: PilotRecord | None = ledger.update_record(PILOTS, name, lambda old: old and old | change(old))
    return amended or {}


def last_news(record: PilotRecord) -> float:
    return max(record.get("submitted", 0), record.get("seen", 0), record.get("polled", 0), record.get("ended") or 0)


def runs_app(record: PilotRecord) -> bool:
    """Whether the pilot has started the worker of an app given by -A. The ledger never lists a plain app's worker."""
    return bool(record.get("app") and record.get("healthy"))


def core_seconds(record: PilotRecord, until: float) -> float:
    """The core seconds that the pilot was granted up to that time."""
    return float(max(0, until - record["started"]) * record["cores"]) if record.get("started") else 0


def prune(ledger: Ledger, records: dict[str, PilotRecord], now: float) -> None:
    """Drop the oldest pilots that are over, and any of which nobody has had news for a month. Logs stay."""
    over = sorted((name for name in records if records[name]["state"] in OVER), key=lambda n: last_news(records[n]))
    forgotten = [name for name, record in records.items() if now - last_news(record) > _FORGOTTEN_SECONDS]
    for name in {*over[:-KEPT], *forgotten}:
        _drop(ledger, name)


def _drop(ledger: Ledger, name: str) -> None:
    seen: list[PilotRecord | None] = []
    ledger.update_record(PILOTS, name, seen.append)
    if not (record := seen[-1]):  # another process was first
        return
    used = record.get("used", 0)
    idle = max(0, core_seconds(record, record.get("ended") or record.get("seen") or 0) - used)

    def add(old: UsageRecord | None) -> UsageRecord:
        old = old or _NO_USAGE
        return UsageRecord(count=old["count"] + 1, used=old["used"] + used, idle=old["idle"] + idle)

    ledger.update_record(USAGE, PILOTS, add)
    if record.get("log") and record["backend"] in ("local", "ssh"):
        with contextlib.suppress(OSError):  # these back ends read every such file at each submission
            Path(record["log"].removesuffix(".1.log") + ".pid").unlink()


def node_count(record: PilotRecord) -> int:
    """As granted, or until it starts, as asked for."""
    if record.get("started") or "asked" not in record:
        return len(record.get("nodes", ())) or 1
    return record["asked"].get("nodes", 1)
