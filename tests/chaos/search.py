"""A search that runs beside a trial's sweeps, and is asked for more trials as they go; and the verdict on it."""

from chaos import tuning
from chaos.clients import Client, call

_ROUNDS = 4


class Search:
    def __init__(self, trial, folder):
        self._trial, self._plan = trial, trial.plan
        self._journal = folder / "trials"
        self._journal.touch()
        self._n = min(300, max(48, self._plan.points // 300))

    def run(self):
        """Each submission is first killed between two of its writes."""
        trial, plan, random = self._trial, self._plan, self._trial.random("search")
        for number in range(_ROUNDS):
            if not trial.wait(lambda: trial.executed() >= 0.8 * plan.points * number / _ROUNDS):  # noqa: B023
                return
            arguments = self._n * (number + 1) // _ROUNDS, str(self._journal), 10 * plan.point_seconds
            self._submit(arguments, random.randrange(2, 10))
            while not self._submit(arguments, None):
                pass
            trial.say(f"the search was asked for {arguments[0]} trials")

    def _submit(self, arguments, kill_at):
        client = Client(self._trial.shared, tuning.submit, arguments, [kill_at], target=call)
        try:
            return client.hear()[0] == "returned"
        finally:
            client.kill()

    def is_finished(self, headers):
        return (header := headers.get(tuning.NAME)) and header.settled and header.is_collated

    def judge(self, app, accepted):
        """What is amiss. It must have exactly `n` different points, each with one right outcome."""
        if not self._trial.ledger.find("default", tuning.NAME):
            return ["the search is lost"]
        batch, ran = app.batch(tuning.NAME), set(map(int, self._journal.read_text().split()))
        rows, amiss = batch.to_arrow().to_pylist(), []
        if not len(rows) == len({(row["x"], row["k"]) for row in rows}) == self._n:
            amiss.append(f"the search has {len(rows)} points, not {self._n} different ones: {batch._stored.header}")
        for row in rows:
            is_right = row.get("loss") == tuning.loss(row["x"], row["k"]) and row["run"] in ran
            if not is_right or accepted[batch._stored.id, row["_index"]] != 1:
                amiss.append(f"a trial of the search is wrong, or was not recorded once: {row}")
        return amiss[:10]
