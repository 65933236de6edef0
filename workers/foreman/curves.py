"""Passing the reports of a stack's points on to the ledger."""

import contextlib
from collections.abc import Callable
from functools import partial

from sweepery.tasks.errors import ServerError
from sweepery.tasks.ledger.curves import NEW_ATTEMPT, RECORD, Addition, TrialNews, name_id
from sweepery.tasks.ledger.work import VoidLeaseError
from sweepery.workers.base.notes import Note
from sweepery.workers.base.reports import Reports, TrialQuery
from sweepery.workers.foreman.held import HeldLease

# One call holds Redis for a few milliseconds at most.
_POINTS_AT_ONCE = 200
_BYTES_AT_ONCE = RECORD.size * 2**15


class CurveSender:
    """`index` gives the index of the point at a position in the stack."""

    def __init__(self, lease: HeldLease, lineage: str, index: Callable[[int], int]) -> None:
        self._lease, self._lineage, self._index = lease, lineage, index
        self._curves = lease.shift.ledger.curves
        self._unsent: dict[int, Addition] = {}  # by position
        self._parcel: dict[int, Addition] = {}  # by index: on its way. It stays as it is, since it may have arrived.
        self._calls = 0
        self._ids: dict[str, int] = {}
        self._names_sent = 0
        self._parcel_names: list[str] = []
        self._reporting = -1  # the position of the latest point that has reported
        self._pruned: dict[int, float] = {}  # by position, the step

    def send(self, reports: Reports, leased: int) -> None:
        """Send what the points before position `leased` have reported. It waits here while Redis is away."""
        self._take(reports)
        with contextlib.suppress(ServerError, VoidLeaseError):  # the heartbeat finds out about a void lease
            self._send(leased, is_done=False)

    def answer(self, reports: Reports, leased: int, query: TrialQuery | None) -> TrialNews | None:
        """For a runner that waits until its reports are sent. None also while Redis is away."""
        self.send(reports, leased)
        reports.clear()
        with contextlib.suppress(ServerError):
            return self._curves.trials(self._lease.batch, *query) if query else None
        return None

    def before_commit(self, reports: Reports, leased: int, notes: dict[int, Note], ended: range) -> None:
        """Complete the curves of the points that have ended, and add to their notes, which count from the first."""
        self._take(reports)
        for position in [position for position in self._pruned if position in ended]:
            notes.setdefault(position - ended.start, Note())["pruned"] = self._pruned.pop(position)
        if self._unsent or self._parcel:
            is_done = bool(ended) and "failure" not in notes.get(0, ())  # it matters for a hedge, which has one point
            self._lease.insist(partial(self._send, leased, is_done=is_done))

    def _take(self, reports: Reports) -> None:
        ids = self._ids
        for position, kind, content in reports.take():
            if kind == "pruned":
                self._pruned[position] = content
                continue
            if (addition := self._unsent.get(position)) is None:
                addition = self._unsent[position] = Addition()
            if kind == "trial":
                addition.trial = content
                continue
            step, numbers = content
            if position != self._reporting:
                self._reporting = position
                addition.records += RECORD.pack(step, NEW_ATTEMPT, 0)
            for name, value in numbers.items():
                addition.records += RECORD.pack(step, ids.get(name) or ids.setdefault(name, name_id(name)), value)

    def _send(self, leased: int, *, is_done: bool) -> None:
        while self._parcel or self._fill_parcel(leased):
            names = self._parcel_names
            if not self._curves.add(
                self._lease.token, self._calls, self._parcel, names=names, lineage=self._lineage, is_done=is_done
            ):
                return
            self._parcel = {}

    def _fill_parcel(self, leased: int) -> bool:
        room = _BYTES_AT_ONCE
        while self._unsent and room > 0 and len(self._parcel) < _POINTS_AT_ONCE:
            position, addition = next(iter(self._unsent.items()))
            if position < leased:  # else the point has been handed back
                self._parcel[self._index(position)] = part = Addition(addition.records[:room], addition.trial)
                del addition.records[:room]
                room -= len(part.records) + len(part.trial) // RECORD.size * RECORD.size
            if position >= leased or not addition.records:
                del self._unsent[position]
        if self._parcel:
            self._calls += 1
            self._parcel_names, self._names_sent = list(self._ids)[self._names_sent :], len(self._ids)
        return bool(self._parcel)
