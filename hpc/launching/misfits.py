"""Explains from pilots' records why none takes a batch's points, so also before their workers start and after."""

from sweepery.hpc.base import records
from sweepery.hpc.base.profiles import Profile
from sweepery.hpc.base.records import OVER, PilotRecord
from sweepery.hpc.launching import sizing
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import Ledger


def misfit(ledger: Ledger, header: Header) -> str | None:
    """A sentence, if none of the pilots that there are, or else of those that left it waiting, fits its points."""
    if header.settled or header.counts()["running"] or not header.runnable:
        return None
    found = [each for each in records.pilots(ledger).values() if "asked" in each and not each.get("plain")]
    pilots = [each for each in found if each["state"] not in OVER] or [
        each
        for each in found
        if each["state"] == "ended" and each.get("started") and (each["ended"] or 0) > header.created
    ]
    if not pilots:
        return None
    kinds = [_as_options(each) for each in sorted(pilots, key=lambda each: -each["submitted"])]
    waiting = sizing.demands(ledger, [header])
    if not waiting or not all(sizing.misfit(kind, demand) for demand in waiting for kind in kinds):
        return None
    widest = max(waiting, key=lambda each: each.cores * each.ranks)
    return f"No pilot so far can take its points: {sizing.misfit(kinds[0], widest)}."


def _as_options(record: PilotRecord) -> Profile:
    """The options that describe a pilot: what it was granted, or until it starts, what was asked for."""
    size = record["asked"]
    if record.get("started"):
        seconds = record["deadline"] and record["deadline"] - record["started"]
        size = {"cores": record["cores"], "memory": record["memory"], "gpus": record["gpus"], "seconds": seconds}
    nodes = records.node_count(record)
    return Profile(
        nodes=nodes,
        cores=size["cores"] and size["cores"] // nodes,
        memory_bytes=size["memory"] and size["memory"] // nodes,
        gpus=size["gpus"] // nodes,
        seconds=size["seconds"],
        app=record.get("app"),
        celery_queues=tuple(record["queues"]),
    )
