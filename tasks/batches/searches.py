"""What a batch stores of its searches. It has one for each combination of the axes that are not searched."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import msgpack

from sweepery.tasks.base.messages import say
from sweepery.tasks.base.places import Move
from sweepery.tasks.base.units import plural
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.working_folders import WorkingFolders
from sweepery.tasks.layout import Layout, Segment, View
from sweepery.tasks.layout.views import Part
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.recipes.spec import Spec
from sweepery.tasks.spaces import REPEAT

RECORD = "searches"  # among the batch's data, as are the three below
PARAMETERS = "the parameters"  # the term that lists their names
GOAL = "the objective"  # another term
DRAWN = "the searches of "  # with an argument's name, a promise's term that lists the keys which that stands for
SEARCHED = "pruning and the searched parameters"  # a batch has one set of them, by which it tells its searches apart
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

    def drawn_on(self, argument: str) -> set[str]:
        """Of a promise: the keys of the searches or promises that a reference stands for. Empty for a whole batch."""
        return set(self.terms.get(DRAWN + argument, "").split())

    def set_aside(self) -> "StoredSearch":
        """Ended with the trials that it has, so that others can go on without it until it is retried."""
        if len(self.trials) >= self.n:
            return self
        return replace(self, n=len(self.trials), cancelled_n=max(self.n, self.cancelled_n))

    def differing(self, terms: Mapping[str, str]) -> tuple[str, str, str] | None:
        """The first of these terms that is not its own: the name, its own text, and the other."""
        own = self.terms | {SEARCHED: listing(self.ranges)}
        return next(((name, own[name], text or "none") for name, text in terms.items() if own[name] != text), None)


def goal(options: Options) -> str:
    return ", ".join(f"{each.direction} {each.column}" for each in options.objectives)


def listing(parameters: Iterable[str]) -> str:
    """As in a search's terms."""
    return ", ".join(sorted(set(parameters) - {REPEAT}))


def state_name(first: int) -> str:
    """Of the data in which samplers keep what they know of the trials of the segment that begins at this index."""
    return f"sampled:{first}"


def examples_name(package: str) -> str:
    """Of the data that has, by parameter, examples of the values to come that are no scalars."""
    return f"{package}:examples"


def spec_name(package: str) -> str:
    """Of the data that has the digest of the spec that the package was submitted with."""
    return f"{package}:spec"


def submitted_with(batch: StoredBatch, search: StoredSearch) -> Spec:
    """The spec of its submission. Where that was not recorded, the current one."""
    return batch.spec(batch.value(spec_name(search.package), None))


def displacement(batch: StoredBatch, search: StoredSearch, folder: str, move: Move) -> str | None:
    """Why its new points would read other files than its earlier ones, if they ran in this folder after this move."""
    spec = submitted_with(batch, search)
    own = batch.move(spec.place)
    if own(spec.folder) != folder:
        return f"was submitted from {own(spec.folder)}"
    if own != move and any(own(path) != move(path) for path in batch.value("files", {})):
        return "has marked files by the paths that they had before the project moved"
    return None


def _obstacle(batch: StoredBatch, search: StoredSearch, latest: StoredSearch) -> str | None:
    """Why it cannot go on in the batch as later sweeps have left that. `latest` is the last one submitted."""
    folders = WorkingFolders(batch)
    last = folders.division.leading([batch.header.total, 1])[0].spec
    if found := displacement(batch, search, folders.folder(last), folders.move(last)):
        return found
    if batch.header.references:
        return None
    # A search has a segment for each trial, and the first one with the backfill has all the names.
    first = [(start, Segment.decode(data)) for start, data in batch.ledger.batches.each_segment(batch.id, 1)]
    names = Layout(first, batch.ledger.batches.data(batch.id, "backfill"), batch.store).names
    spec = batch.spec()
    terms = {GOAL: goal(spec.options), PARAMETERS: listing([*names, *latest.terms[PARAMETERS].split(", ")])}
    if batch.prunes:
        terms[SEARCHED] = listing(spec.searched)
    differs = search.differing(terms)
    return "has {} {}, and the batch now has {}".format(*differs) if differs else None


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


def has_ended_early(batch: StoredBatch, search: StoredSearch) -> bool:
    """Whether it lacks points that nobody is going to propose."""
    return bool(search.forgone or (search.lacking and not batch.header.unproposed))


def revive(batch: StoredBatch, asked: Collection[str] | None = None) -> int:
    """Go on with the searches that were cancelled, imported unfinished or gave up. Returns the points that it adds.

    It takes only the `asked` ones, if there are any, and names those that the batch no longer suits.
    """
    batch.refresh()
    had, wanted = read(batch), set()
    for each in had:
        if (asked and each.key not in asked) or not has_ended_early(batch, each):
            continue
        if obstacle := _obstacle(batch, each, had[-1]):
            title = "One of its sweeps" if batch.header.references else each.title
            say(f"{batch.header.name}: warning: {title} {obstacle}. To go on with it, submit it again.")
        else:
            wanted.add(each.key)

    def restored(each: StoredSearch) -> StoredSearch:
        if each.key in wanted:
            return replace(each, n=each.cancelled_n, cancelled_n=0) if each.forgone else each
        return each.set_aside() if wanted and each.lacking and not batch.header.unproposed else each

    added = _rewrite(batch, restored)
    if wanted and not batch.refresh().unproposed and (added := sum(each.lacking for each in read(batch))):
        batch.ledger.batches.resume(batch.id)
        batch.ledger.searches.revive(batch.id, added)
    for stage in filter(None, map(batch.ledger.header, batch.header.feeds or ())) if added else ():
        later = StoredBatch(batch.ledger, stage, batch.store.root)
        if waiting := _waiting_for(later, batch, wanted):
            revive(later, waiting)
        elif not stage.unproposed:
            say(f"{batch.header.name}: for {stage.name} to draw on the new points too, submit it again.")
    return added


def _waiting_for(stage: StoredBatch, upstream: StoredBatch, keys: set[str]) -> set[str]:
    """The stage's promises that go on with these searches: those that draw on them, and all that a failure stopped."""
    arguments = [each["name"] for each in stage.header.references or () if each["batch"] == upstream.id]
    return {
        each.key
        for each in read(stage)
        if (each.lacking and stage.header.search_failed)
        or (each.forgone and any(keys & each.drawn_on(name) for name in arguments))
    }


def cut_short(batch: StoredBatch, asked: Asked) -> int:
    """End these searches with the trials that they have, while others go on. Returns the points that they lose."""

    def cut(each: StoredSearch) -> StoredSearch:
        return each.set_aside() if each.key in asked else each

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
    had = read(batch) if header.settled else []
    if not (ended := [each for each in had if has_ended_early(batch, each)]):
        return []
    # Searches of one package meet the same obstacles, and a sweep may have a thousand.
    packages = {each.package: each for each in ended}
    hindered = {name for name, each in packages.items() if _obstacle(batch, each, had[-1])}
    found = []
    for is_hindered, remedy in (False, f"`sweepery retry {header.name}`"), (True, "submitting its sweep again"):
        lacking = sum(each.lacking + each.forgone for each in ended if (each.package in hindered) == is_hindered)
        if lacking and header.references:
            found.append(f"Some of its points were never made; {remedy} goes on with them.")
        elif lacking:
            which = "Its search" if len(ended) == len(had) else "A search that ended early"
            found.append(f"{which} lacks {plural(lacking, 'point')}; {remedy} goes on with it.")
    return found
