"""What a batch stores of its searches. It has one for each combination of the axes that are not searched."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import msgpack

from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import plural
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.layout import View
from sweepery.tasks.layout.views import Part
from sweepery.tasks.ledger.ledger import new_id

RECORD = "searches"  # among the batch's data, as are the two below
PARAMETERS = "the parameters"  # the term that lists their names
PAUSE_SECONDS = 30  # for which a client may hold proposals back. If it is killed, they then go on by themselves.
Range = tuple[str, float, float]  # of a searched parameter: the kind of its distribution, and its bounds
Asked = Mapping[str, tuple[int, int]]  # by key, the `n` and `repeat` that one sweep gave its searches


@dataclass(kw_only=True)
class StoredSearch:
    key: str  # a digest of its other parameters
    label: str  # those, for messages; empty if it is its sweep's only search
    package: str  # the name of the data that holds its method, distributions and other parameters
    position: int  # of its other parameters among the package's
    terms: dict[str, str]  # its objectives and distributions as text, by which a change is noticed
    ranges: dict[str, Range]
    n: int
    repeat: int
    trials: list[list[int]] = field(default_factory=list)  # the indices of each one's repeats, as they were proposed
    is_exhausted: bool = False  # its distributions have no other point
    is_unchecked: bool = False  # its latest trial is an old point, and counts once that is reopened
    rows: str = ""  # of a promise that has been kept: the `rows_digest` of its points then
    cancelled_n: int = 0  # the `n` that it had until it was cancelled while others went on. Stored only if it has one.

    @property
    def is_cut_short(self) -> bool:
        return self.is_exhausted and len(self.trials) < self.n

    @property
    def title(self) -> str:
        return f"The search for {self.label}" if self.label else "The search"

    def indices(self) -> list[int]:
        trials = self.trials[:-1] if self.is_unchecked else self.trials
        return [index for trial in trials[: self.n] for index in trial[: self.repeat]]

    @property
    def lacking(self) -> int:
        """How many points are still to be proposed."""
        trials = min(self.n, len(self.trials)) if self.is_exhausted else self.n
        return trials * self.repeat - len(self.indices())

    @property
    def forgone(self) -> int:
        """How many more would be, had it not been cancelled while others went on."""
        return replace(self, n=self.cancelled_n).lacking - self.lacking if self.cancelled_n > self.n else 0


def state_name(first: int) -> str:
    """Of the data in which samplers keep what they know of the trials of the segment that begins at this index."""
    return f"sampled:{first}"


def examples_name(package: str) -> str:
    """Of the data that has, by parameter, examples of the values to come that are no scalars."""
    return f"{package}:examples"


def encode(searches: Iterable[StoredSearch]) -> bytes:
    records = [dict(vars(each)) for each in searches]
    for each in records:
        if not each["cancelled_n"]:
            del each["cancelled_n"]
    return bytes(msgpack.packb(records))


def read(batch: StoredBatch) -> list[StoredSearch]:
    """As of `batch.header`: trials that were proposed since are left out."""
    if not batch.header.searched:
        return []
    found = [StoredSearch(**each) for each in batch.value(RECORD, [])]
    for each in found:
        kept = ([index for index in trial if index < batch.header.total] for trial in each.trials)
        trials = list(filter(None, kept))
        if len(trials) < len(each.trials):
            each.is_exhausted = each.is_unchecked = False
        each.trials = trials
    return found


def chosen(batch: StoredBatch, asked: Asked) -> list[StoredSearch]:
    """The searches of one sweep, cut to what it asked for."""
    by_key = {each.key: each for each in read(batch)}
    return [_cut_to(by_key[key], n, repeat) for key, (n, repeat) in asked.items() if key in by_key]


def _cut_to(search: StoredSearch, n: int, repeat: int) -> StoredSearch:
    """A later sweep may have asked for fewer trials or repeats. Those that there are still count for this one."""
    trials = search.trials[:n]
    repeats = min(map(len, trials)) if trials and len(trials) >= min(n, search.n) else 0
    return replace(
        search,
        n=min(n, max(search.n, len(trials))),
        repeat=min(repeat, max(search.repeat, repeats)),
        cancelled_n=min(n, search.cancelled_n),
    )


def view_of(searches: Iterable[StoredSearch]) -> View:
    """Their trials so far, one search after another."""
    runs: list[list[int]] = []
    for index in (index for each in searches for index in each.indices()):
        if runs and sum(runs[-1]) == index:
            runs[-1][1] += 1
        else:
            runs.append([index, 1])
    return View(Part.consecutive(start, size) for start, size in runs)


def to_come(batch: StoredBatch, asked: Asked) -> int:
    """How many points of these searches will yet be proposed."""
    return min(batch.header.unproposed, sum(each.lacking for each in chosen(batch, asked)))


def revive(batch: StoredBatch, asked: Asked | None = None) -> int:
    """Go on with the searches that were cancelled, imported unfinished or gave up. Returns the points that it adds.

    Of those that were cancelled while others went on, it takes only the `asked` ones, if there are any.
    """

    def restored(each: StoredSearch) -> StoredSearch:
        is_ours = each.forgone and (not asked or each.key in asked)
        return replace(each, n=each.cancelled_n, cancelled_n=0) if is_ours else each

    added = _rewrite(batch, restored)
    if not batch.refresh().unproposed and (added := sum(each.lacking for each in read(batch))):
        batch.ledger.batches.resume(batch.id)
        batch.ledger.searches.revive(batch.id, added)
    for stage in filter(None, map(batch.ledger.header, batch.header.feeds or ())) if added else ():
        if stage.search_failed:
            revive(StoredBatch(batch.ledger, stage, batch.store.root))
        elif not stage.unproposed:
            say(f"{batch.header.name}: for {stage.name} to draw on the new points too, submit it again.")
    return added


def cut_short(batch: StoredBatch, asked: Asked) -> int:
    """End these searches with the trials that they have, while others go on. Returns the points that they lose."""

    def cut(each: StoredSearch) -> StoredSearch:
        is_ours = each.key in asked and len(each.trials) < each.n
        return replace(each, n=len(each.trials), cancelled_n=each.n) if is_ours else each

    return -_rewrite(batch, cut) if batch.refresh().unproposed else 0


def _rewrite(batch: StoredBatch, change: Callable[[StoredSearch], StoredSearch]) -> int:
    """Change each record, while proposals are held back. Returns how many more points the searches then lack."""
    ledger, is_paused = batch.ledger, False
    try:
        while True:
            header, had = batch.refresh(), read(batch)
            if (records := list(map(change, had))) == had:
                return 0
            if header.unproposed and not is_paused:
                ledger.searches.pause(batch.id, PAUSE_SECONDS)
                is_paused = True
                continue
            lacking = sum(each.lacking for each in records)
            if ledger.batches.submit(
                batch.id,
                owner=header.owner,
                name=header.name,
                seen=header.layout,
                layout=new_id(),
                settings={"unproposed": lacking or None} if header.unproposed else {},
                data={RECORD: encode(records)},
            ):
                return lacking - sum(each.lacking for each in had)
    finally:
        if is_paused:
            ledger.searches.pause(batch.id, 0)


def exhaustion(search: StoredSearch) -> str:
    return f"{search.title} ends after {len(search.trials):,} of {search.n:,} trials: there is no other point to try."


def notes(batch: StoredBatch) -> list[str]:
    """Why a batch that has settled has fewer trials than were asked for."""
    header = batch.header
    if header.search_note:
        return [header.search_note]
    if header.settled and (lacking := sum(each.lacking + each.forgone for each in read(batch))):
        if header.references:
            return [f"Some of its points were never made; `sweepery retry {header.name}` goes on with them."]
        return [f"Its search lacks {plural(lacking, 'point')}; `sweepery retry {header.name}` goes on with it."]
    return []
