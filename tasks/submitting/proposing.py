"""A proposer: it appends trials to a batch as slots come free, under a lease, and keeps its samplers in memory.

All that it knows comes from the ledger, so another can take its place at any moment.
"""

import contextlib
import math
import time
from dataclasses import replace

import msgpack
import numpy as np
from optuna.trial import TrialState

from sweepery.tasks.base import folders
from sweepery.tasks.base.outcomes import DONE
from sweepery.tasks.batches import changes, searches
from sweepery.tasks.batches.reading import done_by, having, states
from sweepery.tasks.batches.status import Status
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.ledger.searches import Proposal
from sweepery.tasks.ledger.work import VoidLeaseError
from sweepery.tasks.search.study import read_trials
from sweepery.tasks.submitting.searching import Package, unpacked
from sweepery.tasks.submitting.trials import Draft, Pursuit

_REST_SECONDS = 60  # with nothing to propose for this long, it gives its lease and its memory back
_ROUND_SECONDS = 0.03  # trials that are ready do not wait longer for the rest
_CENSUS_SECONDS = 0.5
_SHORT_SECONDS, _MOST_AHEAD = 0.02, 12


class Proposer:
    def __init__(self, batch: StoredBatch, token: str) -> None:
        self._batch, self._ledger, self._token = batch, batch.ledger, token
        self._searches = searches.read(batch)
        self._draft = Draft(batch)
        self._pursuits: list[Pursuit] = []
        self.is_plain = True  # it has loaded no code of the user's
        self._settled = -1  # how many of the batch's points were, when it last read results
        self._counted_at, self._slots, self._lent = -math.inf, 1, 0

    def run(self) -> None:
        """Propose until the searches have all their trials, or there is no call for any. The lease may be left."""
        with contextlib.suppress(VoidLeaseError), contextlib.closing(self._ledger.batches.news(self._batch.id)) as news:
            if not self._load():
                return
            busy = time.monotonic()
            while self._is_current():
                self._learn()
                if self._propose(room := self._room()):
                    if not self._commit() or self._draft.is_outdated:
                        return
                    busy = time.monotonic()
                elif room > 0 or time.monotonic() < busy + _REST_SECONDS:
                    news.wait(_CENSUS_SECONDS, 0)
                else:
                    return

    def _is_current(self) -> bool:
        header = self._batch.refresh()
        return header.proposer == self._token and header.layout == self._draft.seen

    def _load(self) -> bool:
        """False if trials had to be reopened first, which ends the lease."""
        batch, total = self._batch, self._batch.header.total
        # If Redis has lost the end of its log, the next indices were those of other trials.
        folders.remove(folders.checkpoints(batch.store.checkpoints, set(range(total, total + 4096))))
        stale_codes = batch.done_by_code().keys() - {batch.header.code, *batch.value("kept", [])}
        stale = set(done_by(batch, np.arange(total), stale_codes).tolist()) if stale_codes else set()
        unfinished = [each for each in self._searches if each.lacking or each.is_unchecked]
        unusable = stale | set(having(batch, np.arange(total), "cancelled").tolist())
        again = stale.intersection(index for each in unfinished for index in each.indices())
        if again := again.union(*(unusable.intersection(each.trials[-1]) for each in unfinished if each.is_unchecked)):
            changes.reopen(batch, [np.array(sorted(again))], afresh=True)
            return False
        packages: dict[str, Package] = {}
        for each in unfinished:
            if each.package not in packages:
                packages[each.package] = unpacked(batch, each)["search"]
            self._draft.is_changed |= each.is_unchecked
            each.is_unchecked = False
            own = packages[each.package]
            self.is_plain &= own.is_plain
            self._pursuits.append(Pursuit(each, own, self._draft, unusable))
        return True

    def _learn(self) -> None:
        """Tell the methods of the trials that have settled."""
        header = self._batch.header
        settled = header.done + header.failed + header.cancelled
        if settled == self._settled:
            return
        self._settled = settled
        waiting = [(each, place, indices) for each in self._pursuits for place, indices in each.open.items()]
        every = np.array([index for _, _, indices in waiting for index in indices], np.int64)
        ended = set(every[states(self._batch, every) >= DONE].tolist())
        if not (waiting := [each for each in waiting if ended.issuperset(each[2])]):
            return
        chosen = np.array([index for _, _, indices in waiting for index in indices], np.int64)
        read = read_trials(self._draft.reader(chosen), chosen, with_steps=self._batch.prunes)
        trials = {each.index: each for each in read}
        for pursuit, place, indices in waiting:
            if (trial := trials.get(indices[0])) and trial.state is not TrialState.RUNNING:
                pursuit.tell(place, trial)

    def _room(self) -> int:
        """How many more points may be open."""
        header = self._batch.header
        if time.monotonic() >= self._counted_at:
            self._count_slots()
        unsettled = header.total - header.done - header.failed - header.cancelled
        # One waits while other batches have slots, so that this batch gets its turn.
        most = max(self._slots - self._lent, min(self._slots, header.running + 1))
        if self._slots > 1 and (header.mean or math.inf) < _SHORT_SECONDS:  # a round would cost more than a trial
            most += min(_MOST_AHEAD, header.done // (20 * max(1, len(self._pursuits))))
        return min(most, header.max_running or most) - unsettled

    def _count_slots(self) -> None:
        header = self._batch.header
        workers = Status.read(self._ledger, header).workers
        ranks = header.shape.get("ranks") or 1
        self._slots = max(1, sum(min(each.slots, each.total.places(header.shape) // ranks) for each in workers))
        leases = self._ledger.work.held_by(each.id for each in workers)
        self._lent = sum(each.kind == "stack" and each.batch != header.id for each in leases)
        self._settled = -1  # the count may also come round again, when a broken node's failures are undone
        self._counted_at = time.monotonic() + _CENSUS_SECONDS + len(leases) / 1000

    def _propose(self, room: int) -> bool:
        """Add to the draft. Returns whether there is anything to commit."""
        until, willing = time.monotonic() + _ROUND_SECONDS, [each for each in self._pursuits if not each.has_ended()]
        while willing and self._draft.size < room and time.monotonic() < until and not self._draft.is_outdated:
            pursuit = min(willing, key=lambda each: (len(each.open), len(each.stored.trials)))
            if not pursuit.propose() or pursuit.has_ended():
                willing.remove(pursuit)
        return self._draft.is_changed or self._unproposed() != self._batch.header.unproposed

    def _unproposed(self) -> int:
        return sum(each.stored.lacking for each in self._pursuits if not each.failure)

    def _commit(self) -> bool:
        """Returns whether more is to come."""
        draft, header = self._draft, self._batch.header
        data = {searches.RECORD: searches.encode(self._searches)}
        data |= {searches.state_name(first): msgpack.packb(state) for first, state in draft.states.items()}
        sizing = draft.sizing()
        reasons = [each.failure for each in self._pursuits if each.failure]
        reasons += [searches.exhaustion(each) for each in self._searches if each.is_cut_short]
        proposal = Proposal(
            seen=draft.seen,
            layout=new_id(),
            segments=draft.segments,
            data=data | sizing.data,
            unproposed=max(self._unproposed(), int(draft.is_outdated)),
            uploaded=sorted(self._batch.store.uploaded),
            shape=sizing.settings(header.shape).get("shape"),
            note=" ".join(reasons[:3]) or None,
            failed=any(each.failure for each in self._pursuits),
        )
        self._ledger.searches.propose(self._token, proposal)
        draft.committed(proposal.layout)
        self._batch.header = replace(header, layout=proposal.layout)
        return bool(proposal.unproposed)
