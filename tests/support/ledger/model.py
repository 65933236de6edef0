"""What the ledger should do, with lists and dicts. It leaves open only which points a claim is given."""

from dataclasses import dataclass, field

from sweepery.tasks.ledger.states import TABLE

CHANGES = {row.letter + TABLE[state].letter for row in TABLE.values() for state in row.becomes}


class Letters(list):
    """A batch's states. Changing one in a way that the ledger's table lacks is an error."""

    def __init__(self):
        self.changes = set()

    def __setitem__(self, index, letter):
        if (change := self[index] + letter) != 2 * letter:
            assert change in CHANGES, f"the table of states has no change from {change[0]} to {change[1]}"
            self.changes.add(change)
        super().__setitem__(index, letter)


@dataclass
class Batch:
    id: str
    name: str
    owner: str
    transient: bool
    letters: Letters = field(default_factory=Letters)
    outcomes: dict = field(default_factory=dict)  # index -> the block and the code of its accepted outcome
    due: dict = field(default_factory=dict)  # index -> the earliest time for which it was ever deferred
    blamed: set = field(default_factory=set)  # failures of workers that had done nothing: they may be undone
    proven: set = field(default_factory=set)
    blockers: set = field(default_factory=set)
    after: set = field(default_factory=set)
    code: str = "code"
    layout: str | None = None
    generation: int = 0
    sizes: list | None = None  # of each point, if they have one each
    max_running: int | None = None
    ending: dict = field(default_factory=dict)  # token -> until when a lease that was taken away keeps its place
    hedge: bool = False
    despite_failure: bool = False
    stopped: bool = False
    settled: bool = False
    deleted: bool = False
    table: tuple | None = None  # the content that was last collated

    def count(self, letters):
        return sum(letter in letters for letter in self.letters)

    @property
    def is_runnable(self):
        return bool(self.count("pw")) and not self.stopped and not self.blockers

    @property
    def content(self):
        """What a table of the settled batch shows."""
        shown = [self.outcomes[i] if letter in "dx" else letter == "f" for i, letter in enumerate(self.letters)]
        return self.layout, shown


@dataclass
class Lease:
    terms: dict  # as granted
    batch: Batch
    points: list  # still held
    generation: int
    content: tuple | None = None  # of a collation: the batch as it began
    taken: int = 0
    hedge: "Lease | None" = None

    @property
    def token(self):
        return self.terms["token"]

    @property
    def worker(self):
        return self.terms["worker"]

    @property
    def is_stack(self):
        return self.terms["kind"] == "stack"

    @property
    def is_current(self):
        return not self.batch.deleted and self.generation == self.batch.generation


class Model:
    def __init__(self, clock):
        self.clock = clock
        self.batches = {}  # until they are purged
        self.leases = {}  # those that stand
        self.workers = {}  # id -> when it counts as lost
        self.aside = set()
        self.tick, self.grace = None, 0

    def live(self):
        return [batch for batch in self.batches.values() if not batch.deleted]

    def held_by(self, worker):
        return [lease for lease in self.leases.values() if lease.worker == worker]

    def is_at_limit(self, batch):
        held = sum(lease.batch is batch for lease in self.leases.values())
        ending = sum(until > self.clock() for until in batch.ending.values())
        return bool(batch.max_running) and held + ending >= batch.max_running

    def keep_place(self, lease):
        if lease.batch.max_running and lease.is_stack:
            lease.batch.ending[lease.token] = self.clock() + 3

    def stop(self, batch):
        if not batch.stopped and not batch.settled:
            batch.stopped, batch.generation = True, batch.generation + 1

    def refresh(self, batch):
        was, batch.settled = batch.settled, batch.stopped or not batch.count("pwr")
        for later in self.live() if batch.settled and not was else ():
            if batch.id in later.blockers:
                later.blockers.remove(batch.id)
                if batch.count("dx") < len(batch.letters) and not later.despite_failure:
                    self.stop(later)
                self.refresh(later)

    def wait_for(self, batch, earlier):
        batch.after = {each.id for each in earlier}
        batch.blockers = {each.id for each in earlier if not each.settled}
        unmet = any(each.settled and each.count("dx") < len(each.letters) for each in earlier)
        if unmet and not batch.despite_failure and batch.count("dx") < len(batch.letters):
            batch.settled = False
            self.stop(batch)

    def hand_back(self, lease, points):
        for index in points:
            lease.batch.letters[index] = "w" if lease.is_current and lease.terms.get("conditions") else "p"

    def release(self, lease):
        del self.leases[lease.token]
        self.keep_place(lease)
        if lease.hedge:
            lease.hedge.hedge = None
        elif lease.is_stack and not lease.batch.deleted:
            self.hand_back(lease, lease.points)
            self.refresh(lease.batch)

    def commit(self, lease, letters, keep, block, due):
        """Returns whether it is accepted."""
        batch = lease.batch
        if lease.token not in self.leases:
            return False
        if not lease.is_current or (lease.hedge and letters != "d" and (letters or not keep)):
            ending = lease.batch.ending.copy()
            self.release(lease)
            if lease.is_current:  # it has yielded to its hedge, and so has ended by itself
                lease.batch.ending = ending
            return False
        if lease.hedge and letters:
            self.keep_place(lease.hedge)
            del self.leases[lease.hedge.token]
        for index, letter in zip(lease.points, letters, strict=False):
            assert batch.letters[index] == "r" and index not in batch.outcomes
            batch.letters[index] = letter
            if letter == "d":
                batch.outcomes[index] = block, batch.code
                batch.proven.add(lease.worker)
            elif letter == "w":
                batch.due[index] = min(due, batch.due.get(index, due))
            elif lease.worker not in batch.proven:
                batch.blamed.add(index)
        rest = lease.points[len(letters) :]
        self.hand_back(lease, rest[keep:])
        lease.points, lease.taken = rest[:keep], lease.taken + len(letters)
        if not lease.points:
            del self.leases[lease.token]
        return True

    def move(self, batch, indices, letters, to):
        moved = [index for index in set(indices) if batch.letters[index] in letters]
        for index in moved:
            if to != "x":
                batch.outcomes.pop(index, None)
                batch.letters[index] = to
            elif batch.letters[index] == "d":
                batch.letters[index] = "x"
        if moved and to == "p" and batch.settled:
            batch.blockers = {each.id for each in self.live() if each.id in batch.after and not each.settled}
        self.refresh(batch)
        return len(moved)

    def resume(self, batch):
        if batch.stopped:
            for lease in [each for each in self.leases.values() if each.batch is batch and each.is_stack]:
                self.release(lease)
            for index, letter in enumerate(batch.letters):
                if letter in "pw":
                    batch.letters[index] = "c"
            batch.stopped = False

    def remove_worker(self, worker):
        self.workers.pop(worker, None)
        for lease in self.held_by(worker):
            self.release(lease)

    def reap(self, now, lease_seconds):
        if self.tick is not None and now - self.tick > lease_seconds / 2:
            self.grace = now + lease_seconds / 2
        self.tick = now
        for worker in [worker for worker, due in self.workers.items() if due <= now and now >= self.grace]:
            self.remove_worker(worker)
