"""A worker among the others of its pilot, when that has several nodes.

Each claims for its own node. An MPI job that is too wide for any node is claimed by one of them, which books room on
the others' nodes and starts the launcher. There its ranks are *guests*, which that node's worker watches and ends.
"""

import time
from collections.abc import Callable

from sweepery.tasks.ledger.crews import Holdings
from sweepery.tasks.ledger.shapes import Needs
from sweepery.tasks.programs.mpi import marks
from sweepery.workers.base.resources import Booking
from sweepery.workers.base.settings import SHUT_DOWN
from sweepery.workers.foreman.shift import Shift

NODE_ENDS = "a node's worker ended"
_JOINING_SECONDS = 300  # for which a node that has not joined keeps the others from leaving as idle


class Crew:
    """Its methods raise ServerError. `stop` ends this worker, given a reason."""

    def __init__(self, shift: Shift, stop: Callable[[str], None]) -> None:
        self._shift, self._resources, self._stop = shift, shift.resources, stop
        self.is_due = True  # an exchange should be made soon
        self._mates: dict[str, Holdings] = {}
        self._guests: dict[str, int] = {}  # by lease, the bytes that they use
        self._told: tuple[set[str], str | None] | None = None  # the leases across nodes, and the stop
        self._leases = 0
        self._stopped: set[str] = set()  # guests that have been asked to end
        self._began = self.worked = time.monotonic()  # `worked`: when another was last seen at work

    @property
    def has_guests(self) -> bool:
        return bool(self._guests)

    @property
    def is_at_work(self) -> bool:
        """Whether another worker held a lease at the last exchange."""
        return any(each.within.cores or each.across for each in self._mates.values())

    def exchange(self, *, measure: bool = False) -> None:
        """Tell the others what this worker holds, and act on what they hold."""
        shift, resources = self._shift, self._resources
        self.is_due = False
        if measure:
            self._guests = {token: marks.memory(token, shift.host) for token in self._guests}
        within, across = resources.held()
        stop = shift.stop_reason
        if stop and stop not in ("idle", "walltime", SHUT_DOWN) and not stop.startswith(NODE_ENDS):
            stop = f"{NODE_ENDS}, on {shift.host}: {stop}"
        own, telling = Holdings(resources.node, within, across, self._guests, self._leases), (set(across), stop)
        news = shift.ledger.crews.exchange(
            shift.settings.crew or "", shift.settings.id, own, wake=telling != self._told, stop=stop
        )
        self._told = telling
        self._note_work(news.mates)
        self._mates = news.mates
        self._follow_guests()
        resources.mates = list(news.mates.values())
        if news.stop:
            self._stop(news.stop)

    def _note_work(self, mates: dict[str, Holdings]) -> None:
        now = time.monotonic()
        is_joining = len(mates) + 1 < self._shift.settings.nodes and now - self._began < _JOINING_SECONDS
        # Work that was last seen going on may have ended only now, and its worker be about to book the next.
        if (
            is_joining
            or self.is_at_work
            or any(
                each.within.cores or each.across or id not in self._mates or each.leases != self._mates[id].leases
                for id, each in mates.items()
            )
        ):
            self.worked = now

    def _follow_guests(self) -> None:
        host, across = self._shift.host, (item for each in self._mates.values() for item in each.across.items())
        present = {token for token, parts in across if any(part.node == host for part in parts)}
        for token in self._guests.keys() - present:  # before their room is used again
            self._evict(token)
        self._guests = {token: self._guests.get(token, 0) for token in present}

    def stop_guests(self) -> None:
        """Ask each to end, once. Call it after an exchange, so that their own workers know why they end."""
        self._stopped |= {token for token in self._guests.keys() - self._stopped if marks.stop(token, self._shift.host)}

    def kill_guests(self) -> None:
        for token in self._guests:
            self._evict(token)

    def _evict(self, token: str) -> None:
        marks.kill(token, self._shift.host)
        marks.remove_session(token)

    def book(self, token: str, needs: Needs) -> Booking | None:
        """Book room for a lease. None if another worker has taken it since the offer was made."""
        self._leases += 1
        while booking := self._resources.take_if_free(token, needs):
            try:
                self.exchange()
            except BaseException:
                self._resources.give_back(token)
                raise
            if not self._resources.is_contested(token):
                return booking
            self._resources.give_back(token)
        self.exchange()
        return None
