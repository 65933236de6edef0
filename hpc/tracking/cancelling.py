"""Ending pilots, and the `--auto` that would replace them."""

import contextlib
import signal
from collections.abc import Iterable, Sequence

from sweepery.hpc.base import records
from sweepery.hpc.base.records import AUTOS, OVER, PilotRecord
from sweepery.hpc.tracking.autos import Auto, list_autos
from sweepery.hpc.tracking.polling import by_site
from sweepery.tasks.errors import InputError, SchedulerError, suggest
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server.control import polls
from sweepery.tasks.server.processes import Process, pid_space


def choose(found: dict[str, PilotRecord], ids: Sequence[str], backend: str | None = None) -> dict[str, PilotRecord]:
    """The pilots that `ids` name, each by its id, its name or the id of its array. Without ids, all."""
    found = {name: record for name, record in found.items() if backend in (None, record["backend"])}
    chosen = {} if ids else found
    for id in ids:
        matches = {name: record for name, record in found.items() if id == name or _means(id, record)}
        if not matches:
            known = [record["id"] for record in found.values()]
            raise InputError(f"There is no pilot {id!r}.{suggest(id, known)} `hpc-spawn status` lists them.")
        # Schedulers' ids come round again, so pilots that are over count only if there is no other.
        matches = {name: each for name, each in matches.items() if each["state"] not in OVER} or matches
        if len(backends := {record["backend"] for record in matches.values()}) > 1:
            raise InputError(f"There is a pilot {id} on {' and on '.join(sorted(backends))}. Choose with --backend.")
        chosen |= matches
    return chosen


def _means(id: str, record: PilotRecord) -> bool:
    return bool(record["id"] == id or record["id"].startswith((f"{id}_", f"{id}.", f"{id}[", f"{id};", f"{id}:")))


def cancel(ledger: Ledger, names: Iterable[str]) -> None:
    """Cancel these pilots. One whose scheduler cannot be reached finds the mark in its record, and leaves."""
    now = ledger.now()
    marked = {
        name: records.amend(ledger, name, lambda record: {} if record.get("gone") else {"cancelled": now})
        for name in names
    }
    failures = []
    for site, jobs in by_site({name: record for name, record in marked.items() if not record.get("gone")}):
        try:
            if site.can_ask(ledger.endpoint.home):
                site.scheduler.cancel(record["id"] for record in jobs.values())
        except SchedulerError as error:
            failures.append(str(error))
            continue
        for name in jobs:
            records.amend(ledger, name, lambda record: _never_started(record, now))
    if failures:
        raise SchedulerError("\n".join([*failures, "Those pilots leave as soon as they reach the server."]))


def _never_started(record: PilotRecord, now: float) -> PilotRecord:
    return {} if record.get("seen") else {"state": "ended", "reason": "cancelled", "ended": now}


def own_pilots(ledger: Ledger) -> dict[str, PilotRecord]:
    """The pilots of this home. A shared Redis also holds other people's."""
    home = ledger.endpoint.home
    id = home.id if home.exists else None
    return {
        name: record for name, record in records.pilots(ledger).items() if record.get("site", record).get("home") == id
    }


def stop_autos(ledger: Ledger, backend: str | None = None) -> list[Auto]:
    """Stop this home's `--auto` processes. Returns those that were running, once they have ended."""
    home = ledger.endpoint.home
    ours = [each for each in list_autos(ledger) if home.exists and each.home == home.id]
    running = [each for each in ours if each.running and backend in (None, each.backend)]
    for auto in running:
        record = ledger.update_record(AUTOS, auto.key, lambda record: record | {"stop": True})
        if record["pid_space"] == pid_space():
            with contextlib.suppress(PermissionError):
                Process(*record["process"]).send(signal.SIGCONT)  # which also wakes it
    keys = {auto.key for auto in running}
    for _ in polls(20):
        if not any(each.running and each.key in keys for each in list_autos(ledger)):
            break
    return running
