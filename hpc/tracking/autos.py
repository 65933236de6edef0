"""Listing the `hpc-spawn --auto` processes, of which there is one for each home, site and profile."""

from dataclasses import dataclass

from sweepery.hpc.base import records
from sweepery.hpc.base.records import AutoRecord
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server.processes import Process, pid_space

_SILENT_SECONDS = 300  # it cannot update its record during a slow submission


@dataclass(frozen=True, kw_only=True)
class Auto:
    key: str
    home: str
    backend: str
    title: str
    most: int
    plain: bool  # its pilots run an app that takes no points
    host: str
    pid: int
    running: bool
    note: str  # why it holds back, or why it ended
    seen: float
    log: str


def list_autos(ledger: Ledger) -> list[Auto]:
    now = ledger.now()
    return [_describe(key, record, now) for key, record in sorted(records.autos(ledger).items())]


def _describe(key: str, record: AutoRecord, now: float) -> Auto:
    process = Process(*record["process"])
    alive = process.alive if record["pid_space"] == pid_space() else now - record["seen"] < _SILENT_SECONDS
    killed = not alive and not record.get("ended")
    return Auto(
        home=record["home"],
        backend=record["backend"],
        title=record["title"],
        most=record["most"],
        plain=record["plain"],
        host=record["host"],
        seen=record["seen"],
        log=record["log"],
        key=key,
        pid=process.pid,
        running=alive and not record.get("ended"),
        note="it was killed; run `hpc-spawn --auto` again to carry on" if killed else record.get("note", ""),
    )
