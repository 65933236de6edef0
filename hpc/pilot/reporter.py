"""A pilot's side of its record. It works in a thread, so that a silent server never delays a signal or the deadline."""

import threading
import time
from collections.abc import Callable
from typing import Unpack, cast

from redis import RedisError

from sweepery.hpc.base.records import BEAT_SECONDS, PILOTS, NodeRecord, PilotRecord
from sweepery.hpc.pilot.progress import Progress, live_file, read_json
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.workers.base.settings import SHUT_DOWN, Settings

MOST_SAMPLES = 64
_EXIT_FIELDS = ("state", "reason", "node", "cores", "used", "points", "started", "ended")
_LAST_WORDS_SECONDS = 3


class Reporter:
    """Keeps one pilot's record up to date. `wake` is called when `reached`, `healthy` or `cancelled` changes."""

    def __init__(self, ledger: Ledger, name: str, facts: PilotRecord, wake: Callable[[], None]) -> None:
        self._ledger, self._name, self._wake = ledger, name, wake
        self._facts: PilotRecord = facts | {"state": "starting", "reason": "", "busy": 0, "used": 0, "points": 0}
        self._facts |= {"earlier": (0, 0), "healthy": False, "gone": False}
        self._facts |= {"ended": None, "doubt": None, "absent": None}
        self._lock = threading.Lock()
        self._due = threading.Event()
        self._settings: Settings | None = None
        self._samples: list[tuple[float, int, float]] = []
        self._spacing = 1.0
        self._skew: float | None = None  # the server's clock less ours
        self._written = -1e9
        self.reached = self.healthy = self.cancelled = False
        self.problem = "no answer"
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def note(self, **facts: Unpack[PilotRecord]) -> None:
        with self._lock:
            self._facts |= facts
        self._due.set()

    def follow(self, settings: Settings) -> None:
        with self._lock:
            self._settings = settings
            self._facts |= {"worker": settings.id, "earlier": (self._facts["used"], self._facts["points"])}

    def worker_ended(self, report: Progress) -> None:
        if settings := self._settings:
            self._count(settings, read_json(live_file(settings)) | report | {"busy": 0})
        self.healthy = self.healthy or bool(report)

    def close(self, state: str, reason: str, *, gone: bool, unfit: bool) -> PilotRecord | None:
        """Write the exit record. It is returned if the server did not take it."""
        self.note(state=state, reason=reason, busy=0, ended=time.time(), gone=gone, unfit=unfit)
        self._thread.join(_LAST_WORDS_SECONDS)
        if not self._thread.is_alive():
            return None
        return cast(PilotRecord, {key: value for key, value in self._dated().items() if key in _EXIT_FIELDS})

    def _run(self) -> None:
        begun = time.monotonic()
        while True:
            urgent, age = self._due.is_set(), time.monotonic() - begun
            self._due.clear()
            pause = min(BEAT_SECONDS, max(2, age / 8))
            try:
                before = self.reached, self.healthy, self.cancelled
                self._look()
                if urgent or self.healthy != before[1] or time.monotonic() >= self._written + pause * 0.9:
                    if self._write():
                        return
                    self.reached = True
                if before != (self.reached, self.healthy, self.cancelled):
                    self._wake()
            except (SweeperyError, RedisError, OSError) as error:
                self.problem, self._written, pause = str(error), -1e9, min(pause, 1 + age / 60)
            self._due.wait(pause if self.healthy else 1)

    def _look(self) -> None:
        if not (settings := self._settings):
            return
        news = read_json(live_file(settings))
        self._count(settings, news)
        if news and not self.healthy:  # such a worker does without our server
            self.healthy = True
            self._written = -1e9
            self._wake()
        if worker := self._ledger.fleet.worker(settings.id):
            self._count(settings, {"busy": worker.busy, "busy_seconds": worker.busy_seconds, "points": worker.points})
            self.healthy = True
            with self._lock:
                self._facts["slots"] = worker.slots
                if worker.draining and self._facts["state"] == "starting":
                    self._facts |= {"state": "ending", "reason": SHUT_DOWN}

    def _count(self, settings: Settings, news: Progress) -> None:
        with self._lock:
            if news and settings is self._settings:
                facts, (used, points) = self._facts, self._facts["earlier"]
                facts["busy"] = 0 if facts["ended"] else news.get("busy", 0)
                facts["used"] = max(facts["used"], used + news.get("busy_seconds", 0))
                facts["points"] = max(facts["points"], points + news.get("points", 0))

    def _dated(self) -> PilotRecord:
        """The facts, with their times by the server's clock."""
        with self._lock:
            facts, skew = self._facts.copy(), self._skew or 0
        facts["started"] += skew
        facts["deadline"] = facts["deadline"] and facts["deadline"] + skew
        facts["ended"] = facts["ended"] and facts["ended"] + skew
        return facts

    def _write(self) -> bool:
        """Write the record. Returns whether that was the exit record."""
        if self._skew is None:
            skew = self._ledger.now() - time.time()
            self._keep_earlier_run()
            self._skew = skew
        facts, now = self._dated(), time.time() + self._skew
        if self.healthy and facts["state"] == "starting":
            facts["state"] = "running"
        if "nodes" in facts:
            facts |= _totals(facts, self._ledger.record(PILOTS, self._name) or PilotRecord())
        self._sample(now, facts)
        facts |= {"seen": now, "healthy": self.healthy, "samples": self._samples}
        record = self._ledger.update_record(PILOTS, self._name, lambda old: self._merged(old or PilotRecord(), facts))
        self.cancelled, self._written = bool(record.get("cancelled")), time.monotonic()
        return bool(facts["ended"])

    def _keep_earlier_run(self) -> None:
        """Copy the record of this job's earlier run to another name, since a requeued job keeps its own."""
        old = self._ledger.record(PILOTS, self._name)
        if old and old.get("started"):
            over = {"state": "ended", "reason": "requeued", "gone": True, "ended": old.get("ended") or old["seen"]}
            self._ledger.set_record(PILOTS, f"{self._name}~{old['started']:.0f}", old | over)
            if "followers" in old:
                self._ledger.update_record(PILOTS, self._name, lambda old: old | {"followers": {}})

    def _sample(self, now: float, facts: PilotRecord) -> None:
        if facts["ended"] or not self._samples or now - self._samples[-1][0] >= self._spacing:
            self._samples.append((round(now, 1), facts["busy"], round(facts["used"], 1)))
        if len(self._samples) > MOST_SAMPLES:
            self._samples = self._samples[::2]
            self._spacing = (now - self._samples[0][0]) / len(self._samples)

    def _merged(self, old: PilotRecord, facts: PilotRecord) -> PilotRecord:
        """The submitter's id is kept, since it is in the form that the scheduler's commands take."""
        merged = old | facts
        merged["id"] = old.get("id", facts["id"])
        if old.get("cancelled") and facts["ended"]:
            merged["reason"] = "cancelled"
        return merged


class FollowerReporter(Reporter):
    """Keeps only its own node's part of the record, which the first node adds up."""

    def _keep_earlier_run(self) -> None:
        """That is the first node's to do."""

    def _merged(self, old: PilotRecord, facts: PilotRecord) -> PilotRecord:
        own = NodeRecord(
            slots=facts["slots"],
            memory=facts["memory"],
            gpus=facts["gpus"],
            busy=facts["busy"],
            used=facts["used"],
            points=facts["points"],
            failure=facts["reason"] if facts["state"] == "failed" else None,
        )
        merged = PilotRecord(state="starting", reason="") | old
        return merged | {"followers": old.get("followers", {}) | {facts["node"]: own}}


def _totals(facts: PilotRecord, old: PilotRecord) -> PilotRecord:
    """Of all the pilot's nodes. One that has not reported yet is taken to be like the first."""
    others = old.get("followers", {}).values()
    alike = len(facts["nodes"]) - len(others)
    totals = PilotRecord(
        slots=alike * facts["slots"] + sum(each["slots"] for each in others),
        memory=facts["memory"] and alike * facts["memory"] + sum(each["memory"] or 0 for each in others),
        gpus=alike * facts["gpus"] + sum(each["gpus"] for each in others),
        busy=0 if facts["ended"] else facts["busy"] + sum(each["busy"] for each in others),
        used=facts["used"] + sum(each["used"] for each in others),
        points=facts["points"] + sum(each["points"] for each in others),
    )
    failures = [f"On {node}: {each['failure']}" for node, each in old.get("followers", {}).items() if each["failure"]]
    return totals | {"state": "failed", "reason": failures[0]} if failures and facts["ended"] else totals
