"""A study that runs beside a trial's sweeps, while its upstream points are started over; and the verdict on it."""

from collections import Counter

from chaos import audit, stages
from chaos.clients import Client, call

from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.ledger import PAGE

_NEED_SOURCES = b"pwrdf"


def _with_all_users(point):
    return [point, *(each for user in stages.users(*point) for each in _with_all_users(user))]


class Study:
    def __init__(self, trial, folder):
        self._trial, self._plan = trial, trial.plan
        self.journal = folder / "stages"
        self.journal.touch()
        groups = max(4, self._plan.points // 1000)
        firsts = groups * stages.GROUP
        self._sizes = dict(zip(stages.NAMES, (firsts, firsts * stages.SIDES, groups), strict=True))
        self._asked = set()  # the points that a retry concerned
        self._replaced = set()  # the signatures of results that a retry has had to replace
        self.retries = Counter(whole=0, killed=0)

    def _call(self, function, *arguments, kill_at=None):
        """In a client of its own. Returns whether it came to its end."""
        client = Client(self._trial.shared, function, arguments, [kill_at], target=call)
        try:
            return client.hear()[0] == "returned"
        finally:
            client.kill()

    def run(self):
        """Every second retry is first killed between two of its writes, and in every fourth it is left at that."""
        trial, plan, random = self._trial, self._plan, self._trial.random("study")
        while not self._call(stages.submit, self._sizes["third"], str(self.journal), plan.point_seconds):
            pass
        rounds = max(4, plan.faults // 5)
        for number in range(rounds):
            if not trial.wait(lambda: trial.executed() >= 0.8 * plan.points * number / rounds):  # noqa: B023
                return
            name = random.choice(["first", "first", "second"])
            point = name, random.randrange(self._sizes[name])
            affected = _with_all_users(point)
            self._asked.update(affected)
            if number % 2:
                is_whole = self._call(stages.retry, *point, kill_at=random.randrange(2, 8))
                self.retries["whole" if is_whole else "killed"] += 1
                trial.say(f"a retry of {point} was {'too quick to be ' * is_whole}killed")
            if number % 4 != 3:
                had = {self._signature(*each) for each in affected}
                while not self._call(stages.retry, *point):
                    pass
                self._replaced |= had
                self.retries["whole"] += 1
                trial.say(f"{point} was started over")

    def _signature(self, name, index):
        ledger = self._trial.ledger
        values = BatchView(StoredBatch(ledger, ledger.find("default", name))).values(must_be_done=False)
        return values[index] and values[index]["run"]

    def is_finished(self, headers):
        return all(name in headers and headers[name].settled and headers[name].is_collated for name in stages.NAMES)

    def ids(self):
        return {header.id: header.name for header in self._trial.ledger.headers() if header.name in stages.NAMES}

    def judge(self, app, accepted):
        """The points that are lost, recorded twice, wrong and stale."""
        ids, ran = self.ids(), set(map(int, self.journal.read_text().split()))
        rows = {(name, row["_index"]): row for name in ids.values() for row in app.batch(name).to_arrow().to_pylist()}
        done = {point: row for point, row in rows.items() if row["_state"] == "done"}
        lost = {(name, index) for name, size in self._sizes.items() for index in range(size)} - done.keys()
        reopened, stale = self._replay(ids)
        outcomes = {(ids[batch], index): count for (batch, index), count in accepted.items() if batch in ids}
        twice = {point for point, count in outcomes.items() if count > 1 + reopened[point]}
        wrong = {point for point, row in done.items() if row["run"] not in ran or not outcomes.get(point)}
        wrong |= reopened.keys() - self._asked
        for point, row in done.items():
            seen = sum(done[each]["run"] for each in stages.sources(*point) if each in done)
            if row["seen"] != seen or row["run"] in self._replaced:
                stale.add(point)
        self.retries["withdrawn"] = sum(count for (name, _), count in reopened.items() if name == "third")
        return {"lost": lost, "twice": twice, "wrong": wrong, "stale": stale}

    def _replay(self, ids):
        """How often each point stopped being done, and those that were ever ahead of their sources, by Redis's log."""
        letters, reopened, stale = {}, Counter(), set()
        for command in audit.commands(self._trial.server.log()):
            parts = command[1].decode().split(":") if command[0].upper() == b"SETRANGE" else [""]
            if parts[-1] != "states" or parts[-3] not in ids:
                continue
            for index, letter in enumerate(command[3], int(parts[-2]) * PAGE + int(command[2])):
                point = ids[parts[-3]], index
                if letters.get(point) == ord("d") != letter:
                    reopened[point] += 1
                    stale.update(each for each in stages.users(*point) if letters.get(each, 0) in _NEED_SOURCES)
                if letter in _NEED_SOURCES and any(letters.get(each) != ord("d") for each in stages.sources(*point)):
                    stale.add(point)
                letters[point] = letter
        return reopened, stale
