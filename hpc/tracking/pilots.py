"""Pilots as users see them: their records, brought up to date with their workers and their schedulers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from sweepery.hpc.base import records
from sweepery.hpc.base.records import OVER, PilotRecord
from sweepery.tasks.base.units import format_seconds
from sweepery.tasks.ledger.fleet import Worker
from sweepery.tasks.ledger.ledger import Ledger

_UNCONFIRMED_SECONDS = 600


class Sample(NamedTuple):
    time: float
    busy: int  # slots at that moment
    used_core_seconds: float  # since the start; its slope is the mean number of busy cores


@dataclass(frozen=True, kw_only=True)
class Pilot:
    """Times are seconds since the epoch, by the server's clock.

    `state` is pending, held, starting, running, suspended, ending, unknown, ended, or failed: it never got to work.
    """

    id: str  # the scheduler's
    name: str  # unique across clusters; a worker's description has it as `pilot`
    backend: str
    via: str | None
    state: str
    reason: str
    node: str | None  # its first
    nodes: int  # its amounts and counts are theirs together
    submitted: float | None
    started: float | None
    ended: float | None
    deadline: float | None  # the end of its walltime
    cores: int  # like memory and gpus: as granted, or until it starts, as asked for
    memory: int | None
    gpus: int
    slots: int
    busy: int
    points: int
    used_core_seconds: float
    idle_core_seconds: float
    samples: Sequence[Sample]
    warnings: Sequence[str]
    log: str | None
    auto: str | None  # the `--auto` that submitted it

    @property
    def over(self) -> bool:
        return self.state in OVER

    def as_json(self) -> dict[str, object]:
        return {name: value for name, value in asdict(self).items() if name != "samples"}


class Usage(NamedTuple):
    pilots: int
    used_core_seconds: float
    idle_core_seconds: float


def list_pilots(ledger: Ledger, refresh: bool = True) -> list[Pilot]:
    """Oldest first. With `refresh`, schedulers are polled if that is due, so it may be called as often as wanted."""
    found = records.pilots(ledger)
    if not found:
        return []
    workers = live_workers(ledger)
    if refresh and not ledger.endpoint.only_reads and not all(record.get("gone") for record in found.values()):
        from sweepery.hpc.tracking.polling import poll

        found = poll(ledger, found, workers)
    now = ledger.now()
    pilots = [describe(name, record, workers.get(name), now) for name, record in found.items()]
    return sorted(pilots, key=lambda pilot: (pilot.submitted or pilot.started or 0, len(pilot.name), pilot.name))


def last_failure(ledger: Ledger, since: float) -> str | None:
    """A sentence that says why the latest pilot failed, if it did after that time. No scheduler is asked."""
    for pilot in list_pilots(ledger, refresh=False)[-1:]:
        if pilot.state == "failed" and (pilot.ended or 0) >= since:
            return f"The last pilot, {pilot.id}, failed: {pilot.reason.rstrip('.')}. `hpc-spawn logs` says more."
    return None


def live_workers(ledger: Ledger) -> dict[str, Worker]:
    """The workers that are alive, by the name of their pilot."""
    return {each.pilot: each for each in ledger.workers() if each.pilot and not each.overdue}


def usage(ledger: Ledger, pilots: Sequence[Pilot]) -> Usage:
    """The core time of these pilots, and of all that are too old to be listed."""
    old = records.dropped_usage(ledger)
    return Usage(
        old["count"] + len(pilots),
        old["used"] + sum(pilot.used_core_seconds for pilot in pilots),
        old["idle"] + sum(pilot.idle_core_seconds for pilot in pilots),
    )


def describe(name: str, record: PilotRecord, worker: Worker | None, now: float) -> Pilot:
    state, reason = _state(record, worker is not None, now)
    size = record if record.get("started") else record.get("asked", record)
    alive = state in ("starting", "running", "ending")
    used, points = record.get("used", 0), record.get("points", 0)
    busy = record.get("busy", 0) if alive else 0
    if worker and alive and worker.id == record.get("worker") and "nodes" not in record:
        earlier_used, earlier_points = record["earlier"]
        used, busy = max(used, earlier_used + worker.busy_seconds), worker.busy
        points = max(points, earlier_points + worker.points)
    until = record.get("ended") or (now if alive else record.get("seen", 0))
    return Pilot(
        node=record.get("node"),
        nodes=records.node_count(record),
        submitted=record.get("submitted"),
        started=record.get("started"),
        ended=record.get("ended"),
        deadline=record.get("deadline"),
        log=record.get("log"),
        auto=record.get("auto"),
        id=record["id"],
        name=name,
        backend=record["backend"],
        via=record["site"]["via"] if "site" in record else None,
        state=state,
        reason=reason,
        cores=size.get("cores") or 1,
        memory=size.get("memory"),
        gpus=size.get("gpus", 0),
        slots=record.get("slots") or size.get("cores") or 1,
        busy=busy,
        points=points,
        used_core_seconds=used,
        idle_core_seconds=max(0, records.core_seconds(record, until) - used),
        samples=[Sample(*each) for each in record.get("samples", ())],
        warnings=record.get("warnings", []),
    )


def _state(record: PilotRecord, has_worker: bool, now: float) -> tuple[str, str]:
    """The state and its reason. The state is `unknown` once neither the pilot nor a poll has confirmed it for long."""
    state, reason = record["state"], record.get("reason", "")
    if state in OVER:
        return state, reason
    if record.get("cancelled"):
        state, reason = "ending", "cancelled"
    if has_worker:
        return "running" if state == "starting" else state, reason
    if record["state"] in ("starting", "running", "ending") and record.get("seen"):
        if (silence := now - record["seen"]) > records.SILENT_SECONDS:
            return "unknown", f"silent for {format_seconds(silence)}. {record.get('doubt') or ''}".strip()
    elif doubt := record.get("doubt"):
        return "unknown", doubt
    elif (silence := now - records.last_news(record)) > _UNCONFIRMED_SECONDS:
        return "unknown", f"it was {state} when its scheduler was last asked, {format_seconds(silence)} ago"
    return state, reason


def expected(ledger: Ledger) -> bool:
    """Whether a worker is on its way. Pilots of a plain Celery app bring none."""
    if records.autos(ledger):
        from sweepery.hpc.tracking.autos import list_autos

        if any(auto.running and not auto.plain for auto in list_autos(ledger)):
            return True
    if not (pilots := [pilot for pilot in list_pilots(ledger) if not pilot.over]):
        return False
    found, workers, now = records.pilots(ledger), live_workers(ledger), ledger.now()

    def brings_one(pilot: Pilot, record: PilotRecord) -> bool:
        if record.get("plain") or record.get("cancelled") or (records.runs_app(record) and pilot.name not in workers):
            return False
        if pilot.state == "unknown":  # one failed poll is no reason to give up on a queued pilot
            return not pilot.started and now - records.last_news(record) < _UNCONFIRMED_SECONDS
        return pilot.state in ("pending", "held", "starting", "running")

    return any(brings_one(pilot, found.get(pilot.name, {})) for pilot in pilots)
