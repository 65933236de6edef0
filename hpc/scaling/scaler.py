"""One step of `--auto`: compare the pilots with the backlog, submit or cancel, and back off after failures."""

import time
from collections.abc import Sequence

from sweepery.hpc.base import records
from sweepery.hpc.base.records import PilotRecord
from sweepery.hpc.launching.launcher import Launcher
from sweepery.hpc.scaling.backlog import Backlog, Need
from sweepery.hpc.schedulers.base.jobs import Job, SubmitError, SubmitLimitError
from sweepery.hpc.tracking import cancelling
from sweepery.hpc.tracking.pilots import Pilot, describe, live_workers
from sweepery.hpc.tracking.polling import STEADY_SECONDS, poll
from sweepery.tasks.base.units import format_seconds, plural

_FIRST_PAUSE, _LONGEST_PAUSE = 10, 900
_BAD_NODE_SECONDS = 3600


class Scaler:
    """Decides which pilots to submit or cancel. It reads all from the ledger, so another can take its place."""

    def __init__(self, launcher: Launcher, most: int, since: float) -> None:
        self._launcher, self._ledger, self._most = launcher, launcher.ledger, most
        self.key = f"{launcher.site.key} {launcher.options.name or ''}"
        self.backlog = Backlog(launcher)
        self._since = since  # what happened earlier says nothing of these options
        self._judged: set[str] = set()
        self._setbacks = 0
        self._proven = False  # one of its pilots has got to work
        self._resume = 0.0
        self._full: tuple[int, float] | None = None  # the pilots that the site allowed, and when to try for more
        self._bad_nodes: dict[str, float] = {}
        self.note = ""

    def pilots(self) -> dict[str, tuple[Pilot, PilotRecord]]:
        ledger, workers = self._ledger, live_workers(self._ledger)
        found, now = poll(ledger, records.pilots(ledger), workers, eager=not self._proven), ledger.now()
        own = {name: record for name, record in found.items() if record.get("auto") == self.key}
        return {name: (describe(name, record, workers.get(name), now), record) for name, record in own.items()}

    def step(self) -> tuple[Need, list[Job], SubmitError | None]:
        own = self.pilots()
        self._judge(own)
        live = [pilot for pilot, _ in own.values() if not pilot.over]
        need = self.backlog.need(live)
        if need.spare:
            cancelling.cancel(self._ledger, [pilot.name for pilot in need.spare])
        now = time.monotonic()
        if not self._setbacks and not self._full:
            self.note = "; ".join(need.misfits[:3] or _stuck(live))
        if self._full and now >= self._full[1]:
            self._full = None
        room = (self._full[0] if self._full else self._most) - len(live)
        if self._setbacks:  # one at a time, until one gets to work
            room = min(room, 1 - sum(not _has_worked(pilot) for pilot in live))
        jobs: list[Job] = []
        failure = None
        for place, (size, lacking) in enumerate(need.lacking if now >= self._resume else ()):
            left = len(need.lacking) - place - 1  # each later size gets at least one
            if (count := min(lacking, max(1, room - left), room)) > 0 and not failure:
                avoid = [node for node, at in self._bad_nodes.items() if now - at < _BAD_NODE_SECONDS]
                new, failure = self._launcher.submit(count, size, self.key, avoid if self._proven else ())
                jobs, room = jobs + new, room - len(new)
        if isinstance(failure, SubmitLimitError):
            self._full = len(live) + len(jobs), now + 2 * STEADY_SECONDS
            self.note = f"it has {plural(self._full[0], 'pilot')}, and adds more as jobs end. {failure}"
        elif failure:
            self._bad_nodes.clear()  # they may have been all that there are
            self.back_off(str(failure).split("\n\n")[0])
        return need, jobs, failure

    def _judge(self, own: dict[str, tuple[Pilot, PilotRecord]]) -> None:
        """Back off for each pilot that never got to work. Preemption and walltime are no fault of the site."""
        recent = {name: pair for name, pair in own.items() if (pair[0].submitted or 0) >= self._since}
        for name, (pilot, record) in recent.items():
            if name in self._judged:
                continue
            if _has_worked(pilot):
                self._setbacks, self._resume, self._proven = 0, 0, True
            elif not pilot.over:
                continue
            elif pilot.state == "failed":
                self.back_off(f"pilot {pilot.id} failed at start: {pilot.reason}")
            elif pilot.reason in ("idle", "walltime") and not any(each.busy for each, _ in own.values()):
                self.back_off(f"pilot {pilot.id} could take none of the waiting points; `sweepery status` says why")
            if pilot.over and record.get("unfit") and pilot.node:
                self._bad_nodes[pilot.node] = time.monotonic()
            self._judged.add(name)
        self._judged &= set(recent)

    def back_off(self, why: str) -> None:
        """Pause submitting, for longer after each setback. Pilots that fail during one pause count once."""
        now = time.monotonic()
        if now >= self._resume:
            self._setbacks += 1
            self._resume = now + min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** min(self._setbacks - 1, 10))
            self.note = f"backing off for {format_seconds(self._resume - now)}, because {why}"


def _has_worked(pilot: Pilot) -> bool:
    """Whether it has run a point. `points` alone would not tell, since it counts only those that ended there."""
    return bool(pilot.points or pilot.busy or pilot.used_core_seconds)


def _stuck(live: Sequence[Pilot]) -> list[str]:
    return [f"pilot {each.id} is {each.state}: {each.reason}" for each in live if each.state in ("held", "unknown")][:1]
