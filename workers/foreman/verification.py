"""Verifying results by replication: weighing a point's candidates, and keeping each worker's reputation.

A point's `votes` are kept with its counts: for each candidate its attempt number, worker, host, and the earlier
attempts that it agrees with. The candidates' values are in the point's history.
"""

import random
from collections import Counter
from dataclasses import replace
from functools import cached_property, partial

from sweepery.tasks import codec, stand_ins
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.blocks import Attempt
from sweepery.tasks.ledger.conditions import Conditions
from sweepery.tasks.ledger.fleet import REPUTATIONS, Reputation
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.ledger.pages import PageChangedError
from sweepery.tasks.ledger.tries import Tries, Vote
from sweepery.tasks.recipes.spec import Spec
from sweepery.workers.base.job import Candidate
from sweepery.workers.base.resources import machine_class
from sweepery.workers.foreman.held import HeldLease
from sweepery.workers.foreman.shift import log
from sweepery.workers.foreman.verdicts import Ruling

TRUST_AFTER = 10  # confirmed results, with none outvoted, before `adaptive` checks only a sample
SAMPLE = 0.1
OUTVOTED_LIMIT, OUTVOTED_SHARE = 3, 0.002  # a worker is set aside when it has reached both
EXTRA_REPLICAS = 2


class Verifier:
    def __init__(self, lease: HeldLease, spec: Spec, tries: dict[int, Tries]) -> None:
        self._shift, self._ledger, self._batch = lease.shift, lease.shift.ledger, lease.batch
        self._options = options = spec.options
        self._replicas = options.verify or 1
        self._quorum = options.quorum or self._replicas // 2 + 1
        self._page = self._ledger.points.contents(lease.batch, lease.claim.lease.page)
        wanted = [(offset, vote[0]) for offset, counts in tries.items() for vote in counts.get("votes", ())]
        found = zip(wanted, self._page.attempts(wanted), strict=True)
        self._earlier = {key: attempt for key, attempt in found if attempt and attempt.code == spec.code}
        own = self._ledger.record(REPUTATIONS, self._shift.settings.id) if options.adaptive else None
        self._trusted = bool(own and own["confirmed"] >= TRUST_AFTER and not own["outvoted"])
        self._scores: dict[str, Counter[str]] = {}
        self._hosts: dict[str, str] = {}
        self._lease = lease

    def candidates(self) -> dict[int, list[Candidate]]:
        """For the runner, by index: attempt number, value, digest of the files, and their folder."""
        found: dict[int, list[Candidate]] = {}
        for (offset, number), attempt in self._earlier.items():
            found.setdefault(self._page.number * PAGE + offset, []).append(
                (number, attempt.value or b"", attempt.outputs, attempt.folder)
            )
        return found

    def weigh(self, offset: int, counts: Tries, attempt: Attempt, agrees: list[int], unseen: list[int]) -> Ruling:
        """What follows from one more result, which is added to the votes in `counts`.

        The votes that it could not read are dropped, not outvoted. Their workers can read this one, and vote again.
        """
        votes = [
            vote for vote in counts.get("votes", ()) if (offset, vote[0]) in self._earlier and vote[0] not in unseen
        ]
        if not votes and not unseen and self._trusted and random.random() >= SAMPLE:
            self._note(attempt.worker, attempt.host, "unchecked")
            return Ruling(canonical=attempt, unchecked=True)
        votes = counts["votes"] = [*votes, (counts["n"], attempt.worker, attempt.host, agrees)]
        attempts = {vote[0]: self._earlier.get((offset, vote[0]), attempt) for vote in votes}
        used = sorted({vote[1] for vote in votes})

        def allies(vote: Vote) -> list[Vote]:
            return [other for other in votes if other is vote or other[0] in vote[3] or vote[0] in other[3]]

        # The latest wins a tie, since its value and files are at hand.
        best = max(reversed(votes), key=lambda vote: len({ally[1] for ally in allies(vote)}))
        if len(used) >= self._replicas and len({ally[1] for ally in allies(best)}) >= self._quorum:
            for vote in votes:
                self._note(vote[1], vote[2], "confirmed" if vote in allies(best) else "outvoted")
            earlier_log = (
                None if best is votes[-1] else self._lease.insist(lambda: self._page.attempt_log(offset, best[0]))
            )
            return Ruling(canonical=attempts[best[0]], log=earlier_log)
        if len(votes) >= (self._options.max_replicas or self._replicas + EXTRA_REPLICAS):
            return Ruling(failure=replace(attempt, ending="error", error=self._disagreement(list(attempts.values()))))
        conditions: Conditions = {"avoid": used, "hosts": sorted({vote[2] for vote in votes})}
        if len(used) >= self._replicas and not self._others - {*used}:
            conditions = {"avoid": [attempt.worker]}  # there is no fresh worker to break the tie, so they try again
        if self._options.homogeneous:
            conditions["machine"] = machine_class()
        return Ruling(conditions=conditions)

    @cached_property
    def _others(self) -> set[str]:
        aside = self._lease.insist(self._ledger.fleet.aside)
        return {
            worker.id
            for worker in self._lease.insist(self._ledger.fleet.workers)
            if worker.id not in aside
            and worker.serves(self._batch)
            and (worker.machine == machine_class() or not self._options.homogeneous)
        }

    def _disagreement(self, attempts: list[Attempt]) -> str:
        lines = [f"Disagreement: no {self._quorum} workers agree among {len(attempts)} results"]
        files_differ = len({attempt.outputs for attempt in attempts}) > 1
        for attempt in attempts:
            files = f", files {(attempt.outputs or 'none')[:8]}" if files_differ else ""
            value = stand_ins.preview(attempt.value and codec.decode_safely(attempt.value))
            lines.append(f"  {attempt.worker}@{attempt.host}: {value}{files}")
        return "\n".join(lines)

    def _note(self, worker: str, host: str, what: str) -> None:
        self._scores.setdefault(worker, Counter())[what] += 1
        self._hosts[worker] = host

    def update_reputations(self) -> None:
        """Add this stack's results to the workers' reputations, and set aside those that are outvoted too often.

        It comes before the commit, so that the batch cannot settle on results that are about to be doubted.
        """
        for worker, score in list(self._scores.items()):
            record = self._ledger.update_record(REPUTATIONS, worker, partial(self._added, worker, score))
            outvoted, checked = record["outvoted"], record["outvoted"] + record["confirmed"]
            if score["outvoted"] and outvoted >= max(OUTVOTED_LIMIT, OUTVOTED_SHARE * checked):
                reason = f"it was outvoted on {outvoted} of {checked} verified results"
                if self._ledger.fleet.set_aside(worker, reason):
                    log.warning("The worker %s is set aside: %s.", record["name"], reason)
                for batch in record["unchecked_in"]:
                    _reopen_unchecked(self._ledger, batch, worker)
            del self._scores[worker]

    def _added(self, worker: str, score: Counter[str], record: Reputation | None) -> Reputation:
        if record is None:
            names = {each.id: each.name for each in self._ledger.fleet.workers()}
            name = names.get(worker, f"{worker}@{self._hosts[worker]}")
            record = {"name": name, "confirmed": 0, "outvoted": 0, "outvoted_in": [], "unchecked_in": []}
        for what in ("confirmed", "outvoted"):
            record[what] += score[what]
        for what, batches in (("outvoted", record["outvoted_in"]), ("unchecked", record["unchecked_in"])):
            if score[what] and self._batch not in batches:
                batches.append(self._batch)
        return record


def _reopen_unchecked(ledger: Ledger, batch: str, worker: str) -> None:
    import numpy as np

    from sweepery.tasks.batches import changes
    from sweepery.tasks.batches.stored import StoredBatch

    header = ledger.header(batch)
    number = header.freed_pages if header else 0
    while header and number * PAGE < header.total:
        page = ledger.points.page(batch, number)
        done = np.flatnonzero(page.having("done")).tolist()
        owners = sorted({page.owner(offset) for offset in done})
        try:
            blocks = {
                owner: block for owner, block in zip(owners, page.blocks(owners), strict=True) if block.worker == worker
            }
        except PageChangedError:
            continue
        doubted = [
            number * PAGE + offset
            for offset in done
            if (block := blocks.get(page.owner(offset)))
            and "unchecked" in block.notes.get(block.position(offset) or 0, ())
        ]
        changes.reopen(StoredBatch(ledger, header), [np.array(doubted, np.int64)], afresh=True)
        number += 1
