"""A state machine that does each operation to a real Redis and to the model. Pages hold 8 points here."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from support.ledger import invariants
from support.ledger.desk import LEASE_SECONDS, ROOM, as_runs, offsets_of
from support.ledger.model import Batch, Lease, Model
from sweepery.tasks.ledger.sizes import PointSize

PAGE = 8

picks = st.integers(0, 11)
workers = st.sampled_from(["w1", "w2", "w3"])
rarely = st.sampled_from([False, False, False, True])
endings = st.one_of(st.sampled_from(["d", "d" * PAGE, "f" * PAGE, "w" * PAGE, "f", ""]), st.text("ddfw", max_size=PAGE))
submissions = st.fixed_dictionaries(
    {
        "size": st.sampled_from([9, 1, 2, 3, 17, 0]),
        "stack": st.sampled_from([3, 1, PAGE, None]),
        "hedge": st.sampled_from([True, None]),
        "despite_failure": st.sampled_from([None, True]),
        "memory": st.sampled_from([0, 1]),
        "ranks": st.sampled_from([None, (1, 3), None, (2, None, 2, 4)]),  # of its points, in turn
        "max_running": st.sampled_from([None, None, None, 1, 3]),
    }
)


def plain(**given):
    return {"stack": 3, "hedge": None, "despite_failure": None, "memory": 0, "ranks": None, "max_running": None} | given


def pick(items, number):
    items = list(items)
    return items[number % len(items)] if items else None


class Ledger(RuleBasedStateMachine):
    def __init__(self, desk, met):
        super().__init__()
        desk.clear()
        self.desk, self.met, self.model, self.granted = desk, met, Model(lambda: desk.now), []

    @initialize(first=submissions, transient=rarely)
    def begin(self, first, transient):
        self.submit("a", first, transient, None, False)
        for worker in ("w1", "w2", "w3"):
            self.heartbeat(worker, None, False)
        self.claim("w1", 2, False)

    @invariant()
    def redis_agrees_with_the_model(self):
        invariants.check(self.desk.dump(), self.model, PAGE)

    @rule(name=st.sampled_from("abc"), given=submissions, transient=rarely, after=st.none() | picks, new_code=rarely)
    def submit(self, name, given, transient, after, new_code):
        desk, model, given = self.desk, self.model, dict(given)
        old = next((batch for batch in model.live() if batch.name == name), None)
        size = given.pop("size") or int(not old)
        batch = old or Batch(desk.new_id("batch"), name, "ann" if name == "a" else "bob", transient)
        earlier = [] if after is None else [each for each in model.live() if each.name < name][after % 2 :]
        code = desk.new_id("code") if new_code else batch.code
        layout = desk.new_id("layout") if size or new_code else batch.layout
        given |= {"name": name, "owner": batch.owner, "code": code, "transient": batch.transient or None}
        given |= {"seen": batch.layout, "layout": layout, "after": [each.id for each in earlier]}
        ranks, indices = given.pop("ranks"), range(len(batch.letters) + size)
        given["sizes"] = ranks and [PointSize(ranks=ranks[index % len(ranks)]) for index in indices]
        if batch.stopped and size:
            assert desk.submit(batch.id, size, **given) == {"conflict": True}
        self._resume(batch)
        assert desk.submit(batch.id, size, **given) == {}
        if layout != batch.layout:
            assert desk.submit(batch.id, size, **given) == {"conflict": True}, "a repeat adds nothing"
        model.batches[batch.id] = batch
        batch.generation += bool(old and new_code)
        batch.letters += "p" * size
        batch.code, batch.layout = code, layout
        batch.hedge, batch.despite_failure = given["hedge"], given["despite_failure"]
        batch.sizes, batch.max_running = given["sizes"], given["max_running"]
        model.wait_for(batch, earlier)
        model.refresh(batch)
        self.met["after"] += bool(batch.blockers)

    @rule(worker=workers, count=st.integers(1, 4), repeated=rarely)
    def claim(self, worker, count, repeated):
        for _ in range(count):
            if (lease := self._claim(worker)) and repeated:
                self.model.release(lease)
                self._claim(worker, lease.token)

    @rule(worker=workers, cores=st.integers(1, 3))
    def claim_on_a_small_machine(self, worker, cores):
        self._claim(worker, cores=cores)

    def _claim(self, worker, token=None, cores=ROOM["cores"]):
        desk, model, room = self.desk, self.model, ROOM | {"cores": cores}
        reply = desk.claim(worker, token, free=room, total=room)
        assert reply.get("unknown", False) == (worker not in model.workers)
        if "lease" not in reply:
            for batch in model.live() if worker in model.workers.keys() - model.aside else ():
                shunned = desk.redis.hget(f"s:b:{batch.id}:standing", worker) == b"aside"
                pending = [index for index, letter in enumerate(batch.letters) if letter == "p"]
                fits = any(not batch.sizes or batch.sizes[index].all_cores <= cores for index in pending)
                if batch.is_runnable and fits and not shunned:
                    assert model.is_at_limit(batch), "a pending point that fits can be claimed"
                    self.met["at limit"] += 1
            return None
        return self._accept(worker, reply, cores)

    def _accept(self, worker, reply, cores):
        desk, model, terms = self.desk, self.model, reply["lease"]
        batch = model.batches[terms["batch"]]
        points = [terms["page"] * PAGE + offset for offset in offsets_of(terms["runs"])] if "runs" in terms else []
        lease = Lease(terms, batch, points, batch.generation)
        assert worker not in model.aside and not batch.deleted
        if lease.is_stack:
            assert not model.is_at_limit(batch)
            ranks = {batch.sizes[index].ranks for index in points} if batch.sizes else {None}
            assert ranks == {reply["shape"].get("ranks")} and (ranks.pop() or 1) <= cores
            self.met["sized"] += bool(batch.sizes)
        if not lease.is_stack:
            assert batch.settled
            lease.content = batch.content
        elif "twin" in terms:
            lease.hedge = slow = model.leases[terms["twin"]]
            assert batch.hedge and slow.is_current and not slow.hedge and slow.worker != worker
            assert slow.points == points and len(points) == 1
            slow.hedge = lease
            self.met["hedge"] += 1
        else:
            assert batch.is_runnable and points and worker not in terms.get("conditions", {}).get("avoid", ())
            for index in points:
                waited = batch.letters[index] == "w" and batch.due.get(index, 0) <= desk.now
                assert batch.letters[index] == "p" or waited
                batch.letters[index] = "r"
                self.met["deferred"] += waited
            self.met["second page"] += terms["page"] > 0
        model.leases[lease.token] = lease
        self.granted = [each for each in self.granted if each.token != lease.token] + [lease]
        return lease

    @rule(number=picks, letters=endings, keep=st.sampled_from([1, 0, PAGE]), delay=rarely, avoid=rarely, ended=rarely)
    def commit(self, number, letters, keep, delay, avoid, ended):
        if lease := pick(reversed(self.granted) if ended else self.model.leases.values(), number):
            self._finish(lease, letters, keep, 5 * delay, {"avoid": [lease.worker]} if avoid else {})

    @rule(worker=workers, most=st.integers(1, 4), more=st.booleans())
    def exchange(self, worker, most, more):
        desk, model = self.desk, self.model
        if more:
            self.claim(worker, most, False)
        # Failures that a success undoes are left to `_finish`.
        leases = [each for each in model.held_by(worker) if each.is_stack and not each.batch.blamed][:most]
        if not leases:
            return
        letters, blocks = ["d" * len(each.points) for each in leases], [desk.new_id("block").encode() for _ in leases]
        terms = [each.terms | {"taken": each.taken} for each in leases]
        expected = []
        for lease, own, block in zip(leases, letters, blocks, strict=True):
            expected.append(model.commit(lease, own, 0, block, desk.now))
            model.refresh(lease.batch)
        accepted, claims = desk.exchange(terms, letters, blocks)
        assert accepted == expected and len(claims) <= len(leases)
        for claim in claims:
            assert self._accept(worker, claim, ROOM["cores"]).batch is leases[0].batch
            self.met["successor"] += 1

    @rule(worker=workers, stacks=st.lists(endings, min_size=1, max_size=4))
    def work(self, worker, stacks):
        for letters in stacks:
            if lease := self._claim(worker):
                self._finish(lease, letters)
        self._claim(worker)

    @rule(worker=st.sampled_from(["w2", "w3"]), number=picks, letters=endings, keep=st.sampled_from([0, 1]))
    def race_a_hedge(self, worker, number, letters, keep):
        self.submit("c", plain(size=2, stack=1, hedge=True), False, None, False)
        self.work("w1", ["d"])
        while self._claim("w1"):
            pass
        self.desk.now += 2
        if (lease := self._claim(worker)) and lease.hedge and number < 8:
            self._finish(pick([lease, lease.hedge], number), letters, keep)

    @rule(worker=workers, letters=st.text("ddfw", min_size=2, max_size=4))
    def commit_point_by_point(self, worker, letters):
        self.submit("b", plain(size=5, stack=PAGE), False, None, False)
        if lease := self._claim(worker):
            for letter in letters:
                self._finish(lease, letter, PAGE)
                self.redis_agrees_with_the_model()

    @rule(broken=st.sampled_from(["w2", "w3"]), probe=st.sampled_from(["d", "d", "f"]))
    def a_worker_fails_everything(self, broken, probe):
        self.submit("b", plain(size=9), False, None, False)
        self.work(broken, ["fff", "fff"])
        self.work("w1", ["d", probe, probe])

    def _finish(self, lease, letters, keep=0, delay=0, conditions=None):
        desk, model, batch = self.desk, self.model, lease.batch
        if not lease.is_stack:
            return self._collate(lease, failed=letters.startswith("f"))
        letters, block = letters[: len(lease.points)], desk.new_id("block").encode()
        blobs = [block.decode()] if letters == "d" and not batch.deleted else []
        for name in blobs:
            desk.upload(batch.id, name)
        request = {"letters": letters, "taken": lease.taken, "keep": keep, "block": block, "blobs": blobs}
        request |= {"delay": delay, "conditions": conditions, "unfit": letters == "f"}
        self.met["void commit"] += lease.token in model.leases and not lease.is_current
        self.met["late commit"] += lease.token not in model.leases
        accepted = model.commit(lease, letters, keep, block, desk.now + delay)
        assert desk.commit(lease.terms, **request).get("accepted", False) == accepted
        if accepted:
            # As when the reply is lost. The invariants show that nothing changes.
            assert desk.commit(lease.terms, **request).get("accepted", False) == bool(lease.points)
            self.met["repeated commit"] += bool(letters and lease.points)
            stored = invariants.stored_letters(desk.dump(), batch, PAGE) if batch.blamed else ""
            for index in batch.blamed:
                if batch.letters[index] == "f" and stored[index] in "pw":
                    batch.letters[index], batch.due[index] = stored[index], 0
                    self.met["failure undone"] += 1
            model.refresh(batch)
        return None

    def _collate(self, lease, failed):
        batch, model = lease.batch, self.model
        stands = lease.token in model.leases and not batch.deleted
        stands = stands and self.desk.header(batch.id).get("collation") == lease.token
        step = {"error": "no room"} if failed else {"finished": True, "table": lease.token}
        assert self.desk.run("collated", token=lease.token, **step).get("accepted", False) == stands
        self.met["collation" if stands else "late collation"] += 1
        if stands:
            batch.table = lease.content
            del model.leases[lease.token]

    @rule(number=picks)
    def commit_after_redis_lost_a_commit_or_a_blob(self, number):
        if lease := pick((each for each in self.model.leases.values() if each.is_stack), number):
            assert not self.desk.commit(lease.terms, "d", taken=lease.taken + 1).get("accepted")
            assert not self.desk.commit(lease.terms, "d", taken=lease.taken, blobs=["lost"]).get("accepted")
            self.model.release(lease)

    @rule(worker=workers, forgotten=st.none() | picks, with_ended=st.booleans())
    def heartbeat(self, worker, forgotten, with_ended):
        desk, model = self.desk, self.model
        standing = model.held_by(worker)
        held = [lease for lease in standing if forgotten is None or lease is not pick(standing, forgotten)]
        ended = [each.token for each in self.granted if with_ended and each.token not in model.leases]

        def is_wanted(lease):
            if lease.is_stack or lease.batch.deleted:
                return lease.is_current
            return desk.header(lease.batch.id).get("collation") == lease.token

        wanted = {lease.token for lease in held if is_wanted(lease)}
        generations = {each.batch.id: each.terms.get("generation") for each in held}
        is_uniform = all(each.is_stack and each.terms["generation"] == generations[each.batch.id] for each in held)
        tokens = [lease.token for lease in held] + ended
        reply = desk.heartbeat(worker, tokens, generations=generations if is_uniform else None)
        assert set(reply["void"]) == {lease.token for lease in held}.union(ended) - wanted
        for lease in standing:
            if lease.token not in wanted:
                model.release(lease)
        model.workers[worker] = desk.now + LEASE_SECONDS
        model.reap(desk.now, LEASE_SECONDS)

    @rule(silent=workers, seconds=st.sampled_from([9, 3, 11]), beats=st.sampled_from([3, 1, 4]))
    def time_passes(self, silent, seconds, beats):
        held = len(self.model.held_by(silent))
        for _ in range(beats):
            self.desk.now += seconds
            for worker in sorted({"w1", "w2", "w3"} - {silent}):
                self.heartbeat(worker, None, False)
        self.desk.run_steps("reap", lease_seconds=LEASE_SECONDS)
        self.model.reap(self.desk.now, LEASE_SECONDS)
        self.met["reaped"] += held and silent not in self.model.workers

    @rule(worker=workers, how=st.sampled_from(["leave", "set aside", "take back", "take back"]))
    def dismiss(self, worker, how):
        if how == "leave":
            self.desk.run_steps("leave", worker=worker)
            self.model.remove_worker(worker)
        elif how == "set aside":
            self.desk.run_steps("set_aside", worker=worker, reason="it lies")
            self.model.aside.add(worker)
            for lease in self.model.held_by(worker):
                self.model.release(lease)
        else:
            self.desk.run("set_aside", worker=worker)
            self.model.aside.discard(worker)

    @rule(number=picks)
    def release(self, number):
        if lease := pick(self.granted[::-1], number):
            self.desk.run("release", tokens=[lease.token], notify=True)
            if lease.token in self.model.leases:
                self.model.release(lease)

    @rule(number=picks, letters=endings, new_code=st.booleans())
    def commit_after_a_stop_or_new_code(self, number, letters, new_code):
        if (lease := pick(self.model.leases.values(), number)) and not (batch := lease.batch).deleted:
            if new_code:
                self.submit(batch.name, plain(size=0, hedge=batch.hedge), False, None, True)
            else:
                self.end(list(self.model.batches).index(batch.id), "stop")
            self._finish(lease, letters)

    @rule(number=picks, how=st.sampled_from(["stop", "resume", "stop", "resume", "delete", "purge"]))
    def end(self, number, how):
        desk, model = self.desk, self.model
        if not (batch := pick(model.batches.values(), number)):
            return
        if batch.deleted:
            assert desk.run("stop", batch=batch.id, reason="asked") == {"gone": True}
            self._purge(batch)
        elif how == "resume":
            self._resume(batch)
        else:
            desk.run("stop" if how == "stop" else "delete", batch=batch.id, reason="asked")
            batch.deleted = how != "stop"
            model.stop(batch)
            model.refresh(batch)
            if how == "purge":
                self._purge(batch)

    def _resume(self, batch):
        self.met["resumed"] += batch.stopped
        self.desk.run_steps("resume", batch=batch.id)
        self.model.resume(batch)

    def _purge(self, batch):
        self.desk.run_steps("purge", batch=batch.id)
        self.model.leases = {token: each for token, each in self.model.leases.items() if each.batch is not batch}
        del self.model.batches[batch.id]
        self.met["purged"] += 1

    @rule(
        number=picks,
        page=picks,
        offsets=st.just(list(range(PAGE))) | st.lists(st.integers(0, PAGE - 1), max_size=5).map(sorted),
        change=st.sampled_from([("fc", "p"), ("dfcw", "p"), ("pw", "c"), ("dfcw", "c"), ("dfc", "x")]),
    )
    def move(self, number, page, offsets, change):
        letters, to = change
        if not (batch := pick((each for each in self.model.live() if to != "x" or each.transient), number)):
            return
        page %= -(-len(batch.letters) // PAGE)
        offsets = [offset for offset in offsets if page * PAGE + offset < len(batch.letters)]
        request = batch.id, page, as_runs(offsets), letters, to, "d" in letters
        if batch.stopped and to != "x":
            assert self.desk.move(*request) == {"stopped": True}
            self._resume(batch)
        indices = [page * PAGE + offset for offset in offsets]
        assert self.desk.move(*request)["moved"] == self.model.move(batch, indices, letters, to)

    @rule()
    def a_new_worker_finishes_everything(self):
        for worker in list(self.model.workers):
            self.dismiss(worker, "leave")
        self.desk.now += 6
        self.heartbeat(fresh := self.desk.new_id("worker"), None, False)
        while lease := self._claim(fresh):
            self._finish(lease, "d" * PAGE)
        for batch in self.model.live():
            assert batch.settled and (batch.transient or batch.table == batch.content)
        self.dismiss(fresh, "leave")
        for worker in ("w1", "w2", "w3"):
            self.heartbeat(worker, None, False)
