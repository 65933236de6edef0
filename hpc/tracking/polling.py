"""Asking schedulers about pilots: once for all the jobs of a site, and seldom, however many processes want to know."""

import contextlib
import json
import re
from collections.abc import Collection
from functools import partial
from typing import cast

from sweepery.hpc.base import records
from sweepery.hpc.base.records import OVER, POLLS, PilotRecord, PollRecord
from sweepery.hpc.schedulers.base.jobs import JobLog, JobState, JobStatus
from sweepery.hpc.tracking.sites import Site
from sweepery.tasks.errors import SchedulerError
from sweepery.tasks.ledger.ledger import Ledger, new_id

STEADY_SECONDS = 30
_SOONEST_SECONDS = 2
_LOGS_READ = 8  # in one poll of a remote site: pilots that fail together mostly fail alike
_CONFIRM_SECONDS = 120
_LOG_LINES = 60  # enough to see past a site's epilogue
# How a job script, bash or Python says that a pilot cannot start.
_FAILURE = re.compile(r"^sweepery: job |^[\w.]*Error: |No module named|: exec: |No such file|Permission denied")


def poll(
    ledger: Ledger, found: dict[str, PilotRecord], working: Collection[str], *, eager: bool = True, force: bool = False
) -> dict[str, PilotRecord]:
    """The records, after any polls that were due. `working` names the pilots that have a live worker.

    With `eager`, polls come sooner for a little while after something has happened.
    """
    now, polled = ledger.now(), False
    for site, jobs in by_site({name: each for name, each in found.items() if not each.get("gone")}):
        if not site.can_ask(ledger.endpoint.home):
            continue
        pause = _pause(site, jobs, working, now) if eager else STEADY_SECONDS
        if _take_turn(ledger, site, now, 0 if force else pause):
            _Poll(ledger, site, working, now).apply(jobs)
            polled = True
    if not polled:
        return found
    found = records.pilots(ledger)
    records.prune(ledger, found, now)
    return found


def by_site(found: dict[str, PilotRecord]) -> list[tuple[Site, dict[str, PilotRecord]]]:
    """Each site as it was last described, with its records."""
    sites: dict[str, Site] = {}
    jobs: dict[str, dict[str, PilotRecord]] = {}
    for name, record in sorted(found.items(), key=lambda item: item[1].get("submitted", 0)):
        if "site" in record:
            site = Site.decode(record["site"])
            sites[site.key] = site
            jobs.setdefault(site.key, {})[name] = record
    return [(sites[key], jobs[key]) for key in sites]


def _pause(site: Site, jobs: dict[str, PilotRecord], working: Collection[str], now: float) -> float:
    if site.host:  # no scheduler is burdened
        return 0.5
    events = [
        record.get("cancelled") or record.get("seen") or record["submitted"]
        for name, record in jobs.items()
        if record.get("cancelled") or not (name in working or record["state"] in OVER or records.runs_app(record))
    ]
    return min(STEADY_SECONDS, max(_SOONEST_SECONDS, (now - max(events, default=0)) / 2))


def _take_turn(ledger: Ledger, site: Site, now: float, pause: float) -> bool:
    def due(last: PollRecord | None) -> bool:
        return not last or abs(now - last["at"]) >= pause

    if not due(ledger.record(POLLS, site.key)):
        return False
    turn = PollRecord(at=now, by=new_id())
    return bool(ledger.update_record(POLLS, site.key, lambda last: turn if due(last) else last) == turn)


class _Poll:
    def __init__(self, ledger: Ledger, site: Site, working: Collection[str], now: float) -> None:
        self._ledger, self._site, self._working, self._now = ledger, site, working, now
        self._logs_left = _LOGS_READ if site.via or site.backend == "ssh" else records.KEPT

    def apply(self, jobs: dict[str, PilotRecord]) -> None:
        statuses = self._site.scheduler.query(record["id"] for record in jobs.values())
        for name, record in jobs.items():
            changes = self._changes(name, record, statuses[record["id"]])
            if changes.get("polled") and self._now - record.get("polled", 0) < _CONFIRM_SECONDS:
                del changes["polled"]
            if any(record.get(key) != value for key, value in changes.items()):
                records.amend(self._ledger, name, partial(_unless_it_spoke, record, changes))

    def _changes(self, name: str, record: PilotRecord, status: JobStatus) -> PilotRecord:
        if status.state is JobState.UNKNOWN:
            return {"doubt": status.reason}
        if status.state is JobState.ENDED:
            return self._ending(name, record, status.reason)
        news: PilotRecord = {"polled": self._now, "doubt": None, "absent": None}
        if status.state in (JobState.PENDING, JobState.HELD, JobState.SUSPENDED):
            # Having run, it was requeued; but a listing can lag behind a job that has just started.
            lags = status.state is JobState.PENDING and record["state"] not in OVER and self._speaks(name, record)
            return news if lags else news | {"state": str(status.state), "reason": status.reason}
        if record["state"] in ("pending", "held", "suspended") and status.state is JobState.RUNNING:
            resumed = record["state"] == "suspended" and record.get("healthy")
            return news | {"state": "running" if resumed else "starting", "reason": ""}
        return news

    def _speaks(self, name: str, record: PilotRecord) -> bool:
        """Whether the pilot has a live worker, or has written its record lately."""
        return name in self._working or self._now - record.get("seen", 0) < records.BEAT_SECONDS + 5

    def _ending(self, name: str, record: PilotRecord, said: str) -> PilotRecord:
        if record["state"] in OVER:
            return {"gone": True}
        # A listing may come back empty by mistake, so mere absence must be repeated, and the pilot silent.
        certain = bool(said or record.get("cancelled")) or self._site.backend in ("local", "ssh")
        if not certain and self._speaks(name, record):
            return {}
        log, verdict = JobLog("") if record.get("cancelled") else self._log(record)
        said = verdict or said
        if not (certain or record.get("absent") or log or verdict):
            return {"absent": True}
        ended: PilotRecord = {"gone": True, "doubt": None, "busy": 0, "ended": record.get("seen") or self._now}
        if own := re.findall(r"^exit record: (\{.*\})$", log, re.MULTILINE):  # it could not reach the server
            with contextlib.suppress(ValueError):
                return ended | cast(PilotRecord, json.loads(own[-1]))
        if record.get("cancelled"):
            return ended | {"state": "ended", "reason": "cancelled"}
        if record.get("healthy") or name in self._working:
            cause = record["reason"] if record["state"] == "ending" else "it was killed"
            return ended | {"state": "ended", "reason": f"{cause} ({said})" if said else cause}
        if not log and (not said or re.search("cancel|remov", said, re.IGNORECASE)):
            return ended | {"state": "failed" if not said else "ended", "reason": said or "it left the queue unstarted"}
        return ended | {"state": "failed", "reason": "; ".join(filter(None, [_cause(log), said]))}

    def _log(self, record: PilotRecord) -> JobLog:
        self._logs_left -= 1
        if self._logs_left >= 0:
            with contextlib.suppress(SchedulerError):
                return self._site.log_end(record["id"], record["log"], _LOG_LINES)
        return JobLog("")


def _cause(log: str) -> str:
    """The last line that states a failure, or else the last line. Many sites append a summary of the job."""
    lines = [line.strip()[:300] for line in log.splitlines() if line.strip()]
    return "".join(([line for line in lines if _FAILURE.search(line)] or lines)[-1:])


def _unless_it_spoke(seen: PilotRecord, changes: PilotRecord, record: PilotRecord) -> PilotRecord:
    """Drop the changes if the pilot wrote its record during the poll, since that is newer than the answer."""
    return changes if record.get("seen") == seen.get("seen") else {}
