"""How a batch is getting on: its rate, when it will finish, and why nothing is running."""

from collections.abc import Sequence
from dataclasses import dataclass

from sweepery.tasks.base.outcomes import State
from sweepery.tasks.base.units import format_bytes, format_seconds, plural
from sweepery.tasks.batches import fitting, searches
from sweepery.tasks.batches.stages import upstream_ids
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.ledger.conditions import Conditions
from sweepery.tasks.ledger.fleet import REPUTATIONS, Worker
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.ledger.sizes import PointSize
from sweepery.tasks.ledger.suspects import Standing

NO_WORKER = "No worker is running."
_MOST_ASKED = 16  # workers whose leases are read; they stand for the rest


@dataclass(frozen=True)
class Status:
    header: Header
    counts: dict[State, int]
    rate: float | None  # points a second, lately
    eta: float | None  # seconds
    elapsed: float | None  # of the latest run
    workers: list[Worker]  # the live ones that can run its points
    notes: list[str]  # what holds it up

    @staticmethod
    def read(ledger: Ledger, header: Header, workers: Sequence[Worker] | None = None) -> "Status":
        """Read it, at a cost that does not depend on the batch's size. Pass `ledger.workers()` when reading many."""
        counts, now = header.counts(), ledger.now()
        elapsed = (header.settled or now) - header.started if header.started else None
        if header.settled:
            finished = header.done + header.failed - header.old_settled
            notes = [f"Stopped: {header.stopped}."] if header.stopped and header.stopped != "it was cancelled" else []
            if header.collation_error:
                cause = header.collation_error.removeprefix("SweeperyError: ").removeprefix("LostValueError: ")
                notes.append(f"Its table could not be written: {cause}")
                notes.append(
                    "Its points stay done, and `sweepery results` does not need that file. Submit again to write it."
                )
            notes += searches.notes(StoredBatch(ledger, header))
            rate = finished / elapsed if elapsed and finished > 0 else None
            return Status(header, counts, rate, None, elapsed, [], notes + _outvoted(ledger, header))

        live = [each for each in (ledger.workers() if workers is None else workers) if not each.overdue]
        live = [each for each in live if each.serves(header.id)]
        aside = ledger.fleet.aside()
        standing = ledger.suspects.standings(header.id) if header.failed or header.done or header.replicas else {}
        misfits = {each.id: _misfit(header, each, now, aside, standing) for each in live}
        able = [each for each in live if not misfits[each.id]]
        rate = _rate(ledger, header, now) if able or counts["running"] else None
        if not rate and header.mean and counts["running"]:
            rate = min(counts["running"], sum(each.slots for each in able) or 1) / header.mean
        eta = (counts["pending"] + counts["running"]) / rate if rate and not header.open else None
        notes = _holdups(ledger, header, live, able, [why for why in misfits.values() if why], now)
        notes += [f"{each.name} is set aside: {misfits[each.id]}." for each in live if standing.get(each.id) == "aside"]
        notes += [f"{each.name} cannot run points: {each.trouble}" for each in able if each.trouble][:3]
        notes += [header.search_note] if header.search_note else []
        return Status(header, counts, rate, eta, elapsed, able, notes + _outvoted(ledger, header))

    def as_json(self) -> dict[str, object]:
        header = self.header
        return {
            "name": header.name,
            "owner": header.owner,
            "total": header.total + header.unproposed,
            **{str(state): count for state, count in self.counts.items()},
            "rate": self.rate,
            "eta": self.eta,
            "elapsed": self.elapsed,
            "compute_seconds": header.seconds,
            "peak_memory": header.peak,
            "bytes_in_home": header.bytes_in_home,
            "bytes_in_redis": header.bytes_in_redis,
            "priority": header.priority,
            "workers": len(self.workers),
            "slots": sum(each.slots for each in self.workers),
            "notes": self.notes,
        }


def _outvoted(ledger: Ledger, header: Header) -> list[str]:
    if not header.replicas:
        return []
    aside = ledger.fleet.aside()
    return [
        f"The worker {record['name']} is set aside: {aside[worker]}."
        if worker in aside
        else f"The worker {record['name']} was outvoted on {plural(record['outvoted'], 'result')}."
        for worker, record in ledger.records(REPUTATIONS).items()
        if header.id in record["outvoted_in"]
    ]


def _rate(ledger: Ledger, header: Header, now: float) -> float | None:
    recent = [each for each in ledger.batches.progress(header.id, latest=20) if each.time >= (header.started or now)]
    if not recent or now <= recent[0].time:
        return None
    then, done, failed = recent[0]
    return max(0, header.done + header.failed - done - failed) / (now - then) or None


def _misfit(
    header: Header, worker: Worker, now: float, aside: dict[str, str], standing: dict[str, Standing]
) -> str | None:
    """Why this worker takes none of the batch's points."""
    shape = header.shape
    if worker.id in aside:
        return aside[worker.id]
    if standing.get(worker.id) == "aside":
        return "every point failed on it, and one of them then succeeded elsewhere"
    if shape["python"] != worker.python:
        return f"it was submitted with Python {shape['python']}, and the worker has {worker.python}"
    if worker.draining:
        return "the worker is shutting down"
    if worker.queues is not None and shape["queue"] not in worker.queues:
        return f"it is on the queue {shape['queue']}, and the worker serves {', '.join(worker.queues) or 'none'}"
    return None if header.varied else fitting.too_large(header, PointSize.of(header), worker, now)


def _holdups(
    ledger: Ledger, header: Header, live: list[Worker], able: list[Worker], misfits: list[str], now: float
) -> list[str]:
    counts = header.counts()
    if header.blockers:
        return [f"It starts after {', '.join(header.blockers.values())}."]
    if not live:
        return [f"{NO_WORKER} Points that were running will run again." if counts["running"] else NO_WORKER]
    if not counts["pending"]:
        return []
    if not header.runnable:
        upstream = filter(None, map(ledger.header, upstream_ids(header)))
        names = [each.name for each in upstream if not each.settled]
        return [f"Its points wait for those of {', '.join(names)}."] if names and not counts["running"] else []
    if not able:
        return [f"No worker can take its points: {why}." for why in list(dict.fromkeys(misfits))[:3]]
    if header.unproposed and not header.awaits_sources and header.in_home and all(each.apart for each in able):
        return [
            "Its next points cannot be proposed: some of its results are only in the home, which none of its workers "
            "shares. Start one that does."
        ]
    if header.varied and (unfit := fitting.misfits(ledger, header, able, now)):
        return unfit
    if header.max_running and counts["running"] >= header.max_running:
        return [f"max_running={header.max_running} holds the other points back; `sweepery set` changes it."]
    if counts["running"]:
        return []
    if waiting := ledger.points.waiting(header.id, 1):
        note = _waiting_for(header, waiting[0].conditions, waiting[0].due - now, able, now)
        return [note] if note else []
    return _busy_with(ledger, header, able) if all(each.busy >= each.slots for each in able) else []


def _busy_with(ledger: Ledger, header: Header, workers: list[Worker]) -> list[str]:
    """What keeps these workers from the batch. Their leases tell, since `busy` is as old as their last heartbeat."""
    asked = {each.id for each in workers[:_MOST_ASKED]}
    leases = [each for each in ledger.work.held_by(asked) if each.batch != header.id]
    if {each.worker for each in leases} != asked:
        return []
    if any(each.kind == "stack" for each in leases):
        return ["Its workers are busy with other batches."]
    return ["Its workers are collating other batches."]


def _waiting_for(header: Header, conditions: Conditions, delay: float, able: list[Worker], now: float) -> str | None:
    if delay > 0:
        return f"The next retry is due in {format_seconds(delay)}."
    if (memory := conditions.get("memory")) and all(each.total.memory < memory for each in able):
        return f"A point is to be retried with {format_bytes(memory)} of memory, and no worker has that much."
    if (need := conditions.get("need")) and all(each.deadline and each.deadline < now + need for each in able):
        return (
            f"A point was cut off by its pilot's walltime, and now waits for one with {format_seconds(need)} left. "
            "Ask for more --time, or have it save in current().checkpoint."
        )
    others = [each for each in able if each.id not in conditions.get("avoid", ())]
    if header.replicas and not any(conditions.get("machine", each.machine) == each.machine for each in others):
        of_class = f" of the class {conditions['machine']}" if "machine" in conditions else ""
        return (
            f"Too few workers: verify={header.replicas} needs a result from another worker{of_class}, and the "
            f"{plural(len(able), 'worker')} running cannot give it. Start one more."
        )
    return None
