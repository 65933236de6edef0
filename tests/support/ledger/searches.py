"""The model of a search: proposers, workers and a user change one batch in any order, on a real ledger."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

workers = st.sampled_from(["w1", "w2"])


class Searching(RuleBasedStateMachine):
    def __init__(self, desk, met):
        super().__init__()
        self.desk, self.met = desk, met
        desk.clear()
        self.n, self.total, self.is_cancelled = 3, 0, False
        self.proposer = None  # the token of the one lease whose proposals count
        self.proposals, self.stacks = [], []  # all leases that were granted, also the void ones
        desk.submit("b", 0, searched=True, unproposed=self.n, stack=1, max_running=2)

    @property
    def header(self):
        return self.desk.header("b")

    @property
    def is_searching(self):
        return self.total < self.n and not self.is_cancelled

    @rule(worker=workers)
    def claim(self, worker):
        self._claim(worker)

    def _claim(self, worker):
        held = [each.decode() for each in self.desk.redis.smembers(f"s:worker:{worker}:leases")]
        self.desk.heartbeat(worker, held, patience=10**6)
        claim = self.desk.claim(worker, may_propose=True)
        kind = claim.get("lease", {}).get("kind")
        if kind == "proposal":
            assert self.is_searching and not self.proposer, "a search has one proposer"
            self.proposer = claim["lease"]["token"]
            self.proposals.append(claim["lease"] | {"seen": claim["layout"]})
        elif kind == "stack":
            self.stacks.append(claim["lease"])
        elif kind == "collation":
            assert not self.is_searching, "a search with trials to come is not collated"
        return kind

    @precondition(lambda self: self.proposals)
    @rule(age=st.integers(1, 2), count=st.integers(1, 2), times=st.integers(1, 2))
    def propose(self, age, count, times):
        lease, layout = self.proposals[-min(age, len(self.proposals))], self.desk.new_id("layout")
        is_current = lease["token"] == self.proposer
        count = min(count, self.n - self.total) if is_current else count
        request = {"token": lease["token"], "seen": lease["seen"], "layout": layout, "sizes": [1] * count, "data": []}
        segments = [self.desk.new_id("segment") for _ in range(count)]
        left = self.n - self.total - count
        replies = [self.desk.run("propose", *segments, **request, unproposed=left) for _ in range(times)]
        assert bool(replies[0].get("accepted")) == is_current
        self.met["accepted" if is_current else "refused"] += 1
        if is_current:
            lease["seen"], self.total = layout, self.total + count
            self.proposer = self.proposer if left else None

    @precondition(lambda self: self.stacks)
    @rule(letter=st.sampled_from("ddf"))
    def commit(self, letter):
        self.desk.commit(self.stacks.pop(0), letter)

    @rule(worker=workers)
    def lose(self, worker):
        self.desk.run_steps("leave", worker=worker)
        if any(each["token"] == self.proposer and each["worker"] == worker for each in self.proposals):
            self.proposer = None
            self.met["lost"] += 1

    @rule(more=st.integers(0, 2), is_killed=st.booleans())
    def submit_again(self, more, is_killed):
        self.desk.run_steps("resume", batch="b")
        self.n, self.is_cancelled, self.proposer = self.n + more, False, None
        layouts = {"seen": self.header["layout"], "layout": self.desk.new_id("layout")}
        self.desk.submit("b", 0, **layouts, unproposed=self.n - self.total or None)
        if is_killed:
            self.desk.now += 31
        else:
            self.desk.run("steer", batch="b", seconds=0)

    @rule()
    def cancel(self):
        self.desk.run("stop", batch="b", reason="asked")
        self.is_cancelled, self.proposer = True, None

    @rule()
    def retry(self):
        self.desk.run_steps("resume", batch="b")
        if self.total and self.desk.move("b", 0, [0, self.total], "fc", "p")["moved"]:
            self.proposer = None
        if self.is_cancelled:
            self.desk.run("steer", batch="b", seconds=0, unproposed=self.n - self.total or None)
        self.is_cancelled = False

    @invariant()
    def it_is_as_the_model_says(self):
        header = self.header
        assert header["total"] == self.total == self.desk.redis.zcard("s:b:b:segments")
        assert header.get("unproposed", 0) == (self.n - self.total) * self.is_searching
        assert header.get("proposer") == self.proposer
        assert self.desk.redis.sismember("s:searches", "b") == self.is_searching
        assert not (self.is_searching and "settled" in header)

    def teardown(self):
        """Whatever has happened, one worker brings it to exactly `n` settled points."""
        self.retry()
        for worker in ("w1", "w2"):
            self.lose(worker)
        self.desk.now += 4
        self.stacks.clear()
        for _ in range(3 * self.n + 3):
            if self._claim("w1") == "stack":
                self.commit("d")
            if self.proposer:
                self.propose(1, 1, 1)
        assert self.header["done"] + self.header["failed"] == self.n and self.header["settled"]
