"""A pilot's side of its record. It works in a thread, so that a silent server never delays a signal or the deadline."""

import contextlib
import json
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from redis import RedisError

from sweepery.hpc.base.records import BEAT_SECONDS, PILOTS, Record
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.ledger.ledger import Ledger, unpack
from sweepery.workers.base.settings import Settings

MOST_SAMPLES = 64
_TIMES = ("started", "deadline", "ended")
_LAST_WORDS_SECONDS = 3


def read_json(path: str) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(Path(path).read_bytes()))
    return {}


def live_file(settings: Settings) -> str:
    """Where the worker of an app given by -A says what it is doing."""
    return f"{settings.report}.live"


class Reporter:
    """`wake` is called when `reached`, `healthy` or `cancelled` changes."""

    def __init__(self, ledger: Ledger, name: str, facts: Record, wake: Callable[[], None]) -> None:
        self._ledger, self._name, self._wake = ledger, name, wake
        self._facts: Record = facts | {"state": "starting", "reason": "", "busy": 0, "used": 0, "points": 0}
        self._facts |= {"earlier": (0, 0), "healthy": False, "gone": False}
        self._facts |= dict.fromkeys(("ended", "doubt", "absent"))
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

    def note(self, **facts: Any) -> None:
        with self._lock:
            self._facts |= facts
        self._due.set()

    def follow(self, settings: Settings) -> None:
        with self._lock:
            self._settings = settings
            self._facts |= {"worker": settings.id, "earlier": (self._facts["used"], self._facts["points"])}

    def worker_ended(self, report: dict[str, Any]) -> None:
        if settings := self._settings:
            self._count(settings, read_json(live_file(settings)) | report | {"busy": 0})
        self.healthy = self.healthy or bool(report)

    def close(self, state: str, reason: str, **facts: Any) -> Record | None:
        """Write the exit record. It is returned if the server did not take it."""
        self.note(state=state, reason=reason, busy=0, ended=time.time(), **facts)
        self._thread.join(_LAST_WORDS_SECONDS)
        kept = ("state", "reason", "node", "cores", "used", "points", "started", "ended")
        return {key: self._dated()[key] for key in kept} if self._thread.is_alive() else None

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
        if data := self._ledger.read(lambda redis: redis.get(f"{self._ledger.prefix}worker:{settings.id}")):
            self._count(settings, unpack(data))
            self.healthy = True

    def _count(self, settings: Settings, news: dict[str, Any]) -> None:
        with self._lock:
            if news and settings is self._settings:
                facts, (used, points) = self._facts, self._facts["earlier"]
                facts["busy"] = 0 if facts["ended"] else news.get("busy", 0)
                facts["used"] = max(facts["used"], used + news.get("busy_seconds", 0))
                facts["points"] = max(facts["points"], points + news.get("points", 0))

    def _dated(self) -> Record:
        with self._lock:
            return self._facts | {key: self._facts[key] + (self._skew or 0) for key in _TIMES if self._facts.get(key)}

    def _write(self) -> bool:
        """Returns whether that was the exit record."""
        if self._skew is None:
            skew = self._ledger.now() - time.time()
            self._keep_earlier_run()
            self._skew = skew
        facts, now = self._dated(), time.time() + self._skew
        if self.healthy and facts["state"] == "starting":
            facts["state"] = "running"
        self._sample(now, facts)
        facts |= {"seen": now, "healthy": self.healthy, "samples": self._samples}
        record = self._ledger.update_record(PILOTS, self._name, lambda old: facts | (old or {}) | _own(facts, old))
        self.cancelled, self._written = bool(record.get("cancelled")), time.monotonic()
        return bool(facts["ended"])

    def _keep_earlier_run(self) -> None:
        """A requeued job has its old name."""
        old = self._ledger.record(PILOTS, self._name)
        if old and old.get("started"):
            over = {"state": "ended", "reason": "requeued", "gone": True, "ended": old.get("ended") or old["seen"]}
            self._ledger.set_record(PILOTS, f"{self._name}~{old['started']:.0f}", old | over)

    def _sample(self, now: float, facts: Record) -> None:
        if facts["ended"] or not self._samples or now - self._samples[-1][0] >= self._spacing:
            self._samples.append((round(now, 1), facts["busy"], round(facts["used"], 1)))
        if len(self._samples) > MOST_SAMPLES:
            self._samples = self._samples[::2]
            self._spacing = (now - self._samples[0][0]) / len(self._samples)


def _own(facts: Record, old: Record | None) -> Record:
    """The submitter knows the id in the form that the scheduler's commands take."""
    own = {key: value for key, value in facts.items() if key != "id"}
    return own | {"reason": "cancelled"} if old and old.get("cancelled") and facts["ended"] else own
