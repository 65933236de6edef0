"""The model of stages: a study on a real ledger, changed by the real client, while workers come between its steps.

After every operation, no point may be running or done on other results than those that it draws on now. Once nothing
is left to do, each point must be in the state that follows from those.
"""

import contextlib
import struct
from collections import Counter
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from sweepery import result_of, table_of
from sweepery.tasks.batches import changes
from sweepery.tasks.ledger.blocks import Attempt, Block
from sweepery.tasks.ledger.commits import Commit, Outcomes
from sweepery.tasks.ledger.fleet import Room, Worker
from sweepery.tasks.ledger.leases import Claim, Offer
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.ledger.work import VoidLeaseError
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.submitting.submission import PYTHON, submit

# What each batch draws on, and the parameters that a point shares with the points that it draws on there.
DRAWS = {
    "first": {},
    "second": {"first": ("x", "y")},
    "strict": {"second": ("x",)},
    "lenient": {"second": ("y",)},
    "joined": {"strict": ("x",), "first": ("x", "y"), "lenient": ("y",)},
}
ROOM = Room(64, 2**40, 0)

names = st.sampled_from(list(DRAWS))
workers = st.sampled_from(["w1", "w2"])
endings = st.one_of(st.just("dddd"), st.just("ffff"), st.text("dddfw", min_size=1, max_size=4))
# What happens after each of a client's next steps.
interludes = st.lists(st.sampled_from([None, None, "work", "work", "claim", "lapse", "kill"]), max_size=12)


class Killed(BaseException):
    """The client gets no further, and cannot even lift its hold."""


def anything(**arguments):
    """Never called: the machine commits outcomes itself."""


@dataclass(frozen=True)
class Seen:
    letter: str
    result: int  # the number of its block if it is done, which differs each time


class Study(RuleBasedStateMachine):
    def __init__(self, client, met):
        super().__init__()
        self.client, self.met = client, met
        self.ledger = self.client.ledger
        self.connection, self.redis = self.ledger._connection, self.ledger.endpoint.client()
        self.redis.flushdb()
        self.size, self.ids, self.params = 2, {}, {}
        self.edges = {}  # (batch, index) -> the points that it draws on
        self.used = {}  # (batch, index) -> what those had when it was last claimed
        self.cancelled = set()  # the points that a user's cancellation may have reached
        self.claims, self.before, self.interludes, self.is_client, self.is_dead = [], {}, [], False, False
        self.operate = type(self.connection).run.__get__(self.connection)
        self.connection.run = self._run

    def teardown(self):
        del self.connection.run

    def _run(self, operation, *attachments, **args):
        if self.is_dead:
            raise Killed
        reply = self.operate(operation, *attachments, **args)
        if operation == "submit" and not reply:
            self._connect(args["name"], args["id"])
        if operation == "claim" and reply.get("lease", {}).get("kind") == "stack":
            self._note_claim(reply["name"], reply["lease"]["runs"])
        if operation not in ("blob", "hold"):
            self.nothing_is_stale()
        if self.is_client and self.interludes and operation != "blob":
            self._interlude(self.interludes.pop(0))
        return reply

    def _interlude(self, what):
        self.is_client = False
        if what == "lapse":
            self._lapse()
        if what in ("work", "lapse"):
            self.work("w1", ["dddd", "dddd"])
        elif what == "claim":
            self.claim("w2")
        self.is_client, self.is_dead = True, what == "kill"

    def _lapse(self):
        for token in self.redis.zrange(key := f"{self.connection.prefix}holds", 0, -1):
            self.redis.zadd(key, {token: 0})
            self.met["lapsed hold"] += 1

    @contextlib.contextmanager
    def as_client(self, interludes=()):
        self.is_client, self.interludes = True, list(interludes)
        try:
            yield
        except Killed:
            self.met["killed"] += 1
        self.is_client = self.is_dead = False
        self._lapse()

    def _connect(self, name, batch):
        self.ids[name] = batch
        layout = self.client.batch(name).stored.layout()
        self.params[name] = [layout.params(index, safe=True) for index in range(layout.total)]
        for index, own in enumerate(self.params[name]):
            self.edges[name, index] = [
                (upstream, at)
                for upstream, shared in DRAWS[name].items()
                for at, theirs in enumerate(self.params[upstream])
                if all(own[each] == theirs[each] for each in shared)
            ]

    def _note_claim(self, name, runs):
        seen = self.look()
        for start, count in zip(runs[::2], runs[1::2], strict=True):
            for index in range(start, start + count):
                self.used[name, index] = {each: seen[each].result for each in self.edges[name, index]}

    def look(self):
        seen = {}
        for name, batch in self.ids.items():
            page = self.ledger.points.page(batch, 0)
            for index, result in enumerate(page.accepted_blocks().tolist()):
                seen[name, index] = Seen(chr(page.letters[index]), result)
        return seen

    def nothing_is_stale(self):
        seen = self.look()
        for point, own in seen.items():
            if point in self.before and own.letter != self.before[point].letter:
                self.met[self.before[point].letter + own.letter] += 1
            if own.letter in "pwrdf":
                allowed = "dfcs" if point[0] == "lenient" else "d"
                assert all(seen[each].letter in allowed for each in self.edges[point]), f"{point} was let run early"
            if own.letter in "rd":
                assert self.used[point] == {each: seen[each].result for each in self.edges[point]}, f"{point} is stale"
        for name, batch in self.ids.items():
            if not (header := self.ledger.header(batch)).stopped:
                letters = Counter(own.letter for point, own in seen.items() if point[0] == name)
                assert (header.blocked, header.cancelled) == (letters["b"], letters["c"] + letters["s"])
                assert bool(header.lane) == bool(letters["p"] + letters["w"])
                assert bool(header.settled) == (not any(letters[each] for each in "pwrb"))
        self.before = seen

    def downstream_of(self, points):
        reached = set(points)
        for name in DRAWS:
            reached |= {point for point, edges in self.edges.items() if point[0] == name and reached & set(edges)}
        return reached - set(points)

    def _submit(self, name):
        axes = {
            "first": {"x": range(self.size), "y": [0, 1]},
            "second": {"one": result_of("first"), "z": [0, 1]},
            "strict": {"rows": table_of("second", by="x")},
            "lenient": {"rows": table_of("second", by="y")},
            "joined": {"a": result_of("strict"), "b": result_of("first"), "c": result_of("lenient")},
        }
        options = Options(name=name, stack=3, after_failure="run" if name == "lenient" else "cancel")
        submit(self.client, Recipe(anything, options), axes=axes[name])

    @initialize(done=st.booleans())
    def begin(self, done):
        for name in DRAWS:
            self._submit(name)
        if done:
            self.all_that_can_run_does()

    @rule(between=interludes)
    def grow(self, between):
        self.size = min(self.size + 1, 4)
        with self.as_client(between):
            for name in DRAWS:
                self._submit(name)

    @rule(worker=workers)
    def claim(self, worker):
        self._claim(worker)

    def _claim(self, worker):
        description = Worker(
            id=worker, name=worker, host=worker, python=PYTHON, machine="x", speed=1, slots=4, total=ROOM
        )
        held = [each.lease.token for each in self.claims]
        self.ledger.fleet.heartbeat(description, held=held, resumable=[], patience=1e6, lease_seconds=1e6)
        while True:
            offer = Offer(
                worker=description,
                token=new_id(),
                free=ROOM,
                busy=[],
                warm=None,
                seconds_left=None,
                fresh=False,
                apart=False,
                beat_seconds=4,
            )
            if not isinstance(reply := self.ledger.work.claim(offer), Claim):
                if reply.look_again != 0:
                    return None
            elif reply.lease.kind == "collation":
                self.ledger.work.finish_collation(reply.lease.token, [], "table")
            else:
                self.claims.append(reply)
                return reply

    @rule(number=st.integers(0, 5), letters=endings)
    def commit(self, number, letters):
        if not self.claims:
            return
        lease, outcomes = self.claims.pop(number % len(self.claims)).lease, Outcomes()
        offsets = [
            start + at for start, count in zip(lease.runs[::2], lease.runs[1::2], strict=True) for at in range(count)
        ]
        ended = list(zip(offsets, letters, strict=False))
        where = {"worker": lease.worker, "host": lease.host, "code": "code", "ended": 0}
        for offset, letter in ended:
            if letter == "d":
                outcomes.done()
                seconds, values = struct.pack(f"<{lease.size}f", *[0] * lease.size), b"\xc0" * lease.size
                outcomes.block = Block(
                    lease.runs, **where, generation=0, memory=0, seconds=seconds, values=values, notes={}
                )
            else:
                outcomes.fail() if letter == "f" else outcomes.defer(offset, {})
                outcomes.record(offset, {"n": 1}, Attempt(ending="error", seconds=0, **where), b"")
        measures = {
            "seconds": 0,
            "longest": 0,
            "measured": 0,
            "peak": 0,
            "resumable": False,
            "unfit": letters == "ffff",
        }
        try:
            self.ledger.work.commit(
                Commit(token=lease.token, taken=0, outcomes=outcomes, keep=0, uploaded=[], **measures)
            )
        except VoidLeaseError:
            self.met["void commit"] += 1

    @rule(worker=workers, stacks=st.lists(endings, min_size=1, max_size=6))
    def work(self, worker, stacks):
        for letters in stacks:
            if self._claim(worker):
                self.commit(-1, letters)

    @rule(worker=workers)
    def lose(self, worker):
        self.ledger.fleet.leave(worker)

    @rule(name=names, between=interludes)
    def retry(self, name, between):
        with self.as_client(between):
            self.client.batch(name).retry()

    def _chosen(self, name, numbers):
        return np.array(sorted({number % len(self.params[name]) for number in numbers}))

    @rule(name=names, numbers=st.lists(st.integers(0, 15), min_size=1, max_size=3), between=interludes)
    def start_over(self, name, numbers, between):
        indices, before = self._chosen(name, numbers), self.look()
        with self.as_client(between):
            changes.reopen(self.client.batch(name).stored, [indices], afresh=True)
        if not any(between):
            points = {(name, index) for index in indices.tolist()}
            lost = {point for point, own in self.look().items() if own.result != before[point].result}
            assert lost == {point for point in points | self.downstream_of(points) if before[point].letter == "d"}
            self.met["withdrawn through stages"] += len({name for name, _ in lost}) > 2

    @rule(name=names, numbers=st.lists(st.integers(0, 15), max_size=2), discard=st.booleans(), between=interludes)
    def cancel(self, name, numbers, discard, between):
        batch, indices = self.client.batch(name), self._chosen(name, numbers)
        self.cancelled |= {(name, index) for index in (indices.tolist() if numbers else range(16))}
        with self.as_client(between):
            if numbers:
                (changes.discard if discard else changes.cancel)(batch.stored, [indices])
            else:
                batch.cancel()

    @rule()
    def all_that_can_run_does(self):
        while self.claims:
            self.commit(0, "dddd")
        while self._claim(worker := new_id()):
            self.commit(0, "dddd")
            self.ledger.fleet.leave(worker)
        self.ledger.fleet.leave(worker)
        seen = self.look()
        for point, own in seen.items():
            lacks = point[0] != "lenient" and any(seen[each].letter != "d" for each in self.edges[point])
            is_stopped = self.ledger.header(self.ids[point[0]]).stopped
            expected = ("s" if lacks else "dfs" if is_stopped else "df") + ("c" if point in self.cancelled else "")
            assert own.letter in expected, f"{point} is {own.letter}"
            self.met["ran without rows"] += own.letter == "d" and 0 in self.used[point].values()
