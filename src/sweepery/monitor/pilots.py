"""Pilots, as the API describes them, and what they say about a batch that has no worker."""

import contextlib
import threading
from collections import Counter
from collections.abc import Sequence

import numpy as np

from sweepery.hpc.tracking.autos import list_autos
from sweepery.hpc.tracking.pilots import Pilot, list_pilots, usage
from sweepery.tasks.base.units import plural
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.ledger.ledger import Ledger

_SPANS = 120
_POLL_WAIT_SECONDS = 0.3
_RECENT_SECONDS = 86400


class Pilots:
    """Lists pilots for the monitor.

    Schedulers are asked only while someone looks, and in the background, since one may take a minute to answer.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._polling = threading.Lock()

    def overview(self) -> dict[str, object]:
        ledger, pilots = self._ledger, self._list()
        now, total = ledger.now(), usage(ledger, pilots)
        return {
            "now": now,
            "pilots": [pilot.as_json() for pilot in pilots],
            "used_core_hours": total.used_core_seconds / 3600,
            "idle_core_hours": total.idle_core_seconds / 3600,
            "timeline": timeline(pilots),
            "autos": [
                {name: getattr(auto, name) for name in ("backend", "title", "most", "running", "note")}
                for auto in list_autos(ledger)
                if auto.running or now - auto.seen < _RECENT_SECONDS
            ],
            "workers": [
                {name: getattr(worker, name) for name in ("name", "host", "slots", "busy", "points")}
                for worker in ledger.workers()
                if not worker.overdue and not worker.pilot
            ],
        }

    def prospects(self) -> str:
        """What follows "No worker is running": whether one is coming, and if not, what to do."""
        pilots = self._list()
        if coming := [pilot for pilot in pilots if not pilot.over and pilot.state != "ending"]:
            groups = Counter((pilot.state, pilot.reason) for pilot in coming).most_common(3)
            said = (
                f"{plural(count, 'pilot')} {state}" + (f" ({reason})" if reason else "")
                for (state, reason), count in groups
            )
            return f"Waiting for {', '.join(said)}."
        if autos := [auto for auto in list_autos(self._ledger) if auto.running]:
            return f"`hpc-spawn --auto` is at work{f': {autos[0].note}' if autos[0].note else '.'}"
        last = max(pilots, key=lambda pilot: pilot.ended or 0, default=None)
        if last and last.state == "failed" and self._ledger.now() - (last.ended or 0) < _RECENT_SECONDS:
            return f"The last pilot failed: {last.reason.rstrip('.')}. `hpc-spawn logs` shows its output."
        return "Start some with `sweepery worker` or `hpc-spawn -n 10`."

    def _list(self) -> list[Pilot]:
        if self._polling.acquire(blocking=False):
            thread = threading.Thread(target=self._poll, daemon=True)
            thread.start()
            thread.join(_POLL_WAIT_SECONDS)
        return list_pilots(self._ledger, refresh=False)

    def _poll(self) -> None:
        try:
            with contextlib.suppress(SweeperyError):  # the request meets the same trouble, and reports it
                list_pilots(self._ledger)
        finally:
            self._polling.release()


def timeline(pilots: Sequence[Pilot]) -> dict[str, list[float]]:
    """The core-hours used and left idle between each two neighbours of `time`."""
    lives = [
        (pilot, pilot.started, pilot.started + granted / pilot.cores)
        for pilot in pilots
        if pilot.started and (granted := pilot.used_core_seconds + pilot.idle_core_seconds)
    ]
    if not lives:
        return {"time": [], "used": [], "idle": []}
    edges = np.linspace(min(start for _, start, _ in lives), max(end for _, _, end in lives), _SPANS + 1)
    used, held = np.zeros(_SPANS), np.zeros(_SPANS)
    for pilot, start, end in lives:
        known = [(each.time, each.used_core_seconds) for each in pilot.samples if start < each.time < end]
        times, totals = zip((start, 0.0), *known, (end, pilot.used_core_seconds), strict=True)
        own = np.diff(np.clip(edges, start, end)) * pilot.cores
        held += own
        used += _within(np.diff(np.interp(edges, times, np.minimum(totals, pilot.used_core_seconds))), own)
    return {
        "time": edges.tolist(),
        "used": (used / 3600).tolist(),
        "idle": (np.maximum(held - used, 0) / 3600).tolist(),
    }


def _within(used: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Limit each span's use to what it held.

    Workers report late, so a span may seem to use more than it had. The excess goes back to the spans before.
    """
    ahead = np.cumsum(used[::-1] - held[::-1])
    carried = ahead - np.minimum.accumulate(np.minimum(ahead, 0))
    return np.asarray(np.clip(used[::-1] - np.diff(carried, prepend=0), 0, held[::-1])[::-1])
