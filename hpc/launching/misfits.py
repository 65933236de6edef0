"""Why a batch waits although pilots were asked for. A worker can say so only while it lives; records can afterwards."""

from sweepery.hpc.base.profiles import Profile
from sweepery.hpc.base.records import OVER, PILOTS, Record
from sweepery.hpc.launching import sizing
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import Ledger


def misfit(ledger: Ledger, header: Header) -> str | None:
    """A sentence, if none of the pilots that there are, or else of those that left it waiting, fits its points."""
    if header.settled or header.counts()["running"] or not header.counts()["pending"]:
        return None
    found = [each for each in ledger.records(PILOTS).values() if "asked" in each and not each.get("plain")]
    pilots = [each for each in found if each["state"] not in OVER] or [
        each for each in found if each["state"] == "ended" and each.get("started") and each["ended"] > header.created
    ]
    if not pilots:
        return None
    (demand,) = sizing.demands(ledger, [header])
    whys = [sizing.misfit(_as_options(each), demand) for each in sorted(pilots, key=lambda each: each["submitted"])]
    return f"No pilot so far can take its points: {whys[-1]}." if all(whys) else None


def _as_options(record: Record) -> Profile:
    """What it was granted, or until it starts, what was asked for."""
    size, seconds = record["asked"], record["asked"]["seconds"]
    if record.get("started"):
        size, seconds = record, record["deadline"] and record["deadline"] - record["started"]
    return Profile(
        cores=size["cores"],
        memory_bytes=size["memory"],
        gpus=size["gpus"],
        seconds=seconds,
        app=record.get("app"),
        celery_queues=tuple(record["queues"]),
    )
