"""The records of `hpc-spawn --auto`: one for each home, site and profile. Its token says who is in charge."""

from dataclasses import dataclass
from typing import Any

from sweepery.hpc.base.records import AUTOS
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server.processes import Process, pid_space

_SILENT_SECONDS = 300  # a slow submission keeps it from its record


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
    return [_describe(key, record, now) for key, record in sorted(ledger.records(AUTOS).items())]


def _describe(key: str, record: dict[str, Any], now: float) -> Auto:
    process = Process(*record["process"])
    alive = process.alive if record["pid_space"] == pid_space() else now - record["seen"] < _SILENT_SECONDS
    killed = not alive and not record.get("ended")
    return Auto(
        **{name: record[name] for name in ("home", "backend", "title", "most", "plain", "host", "seen", "log")},
        key=key,
        pid=process.pid,
        running=alive and not record.get("ended"),
        note="it was killed; run `hpc-spawn --auto` again to carry on" if killed else record.get("note", ""),
    )
