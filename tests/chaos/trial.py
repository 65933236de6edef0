"""One trial: sweeps are submitted, run and collated under faults, and then judged. `Plan.run` starts it."""

import json
import os
import sys
import threading
import time
import traceback
from collections import Counter
from pathlib import Path
from random import Random

import msgpack
from chaos import audit, workload
from chaos.clients import Client
from chaos.faults import FAULTS, deck
from chaos.hosts import SERVER_ADDRESS, Host, make_network
from chaos.plan import Plan
from chaos.search import Search
from chaos.server import Server
from chaos.study import Study

import sweepery
from support.waiting import until

AT_COLLATION = [
    *("kill_runner", "kill_worker_group", "freeze_host", "partition"),
    *("delete_message", "duplicate_message", "kill_redis", "lose_the_tail"),
]
AT_SUBMISSION = ["kill_client", "lose_the_tail", "kill_redis"]


class Trial:
    def __init__(self, plan, folder):
        self.plan, self.began = plan, time.monotonic()
        self.struck, self.orphans, self.amiss = [], [], []
        self.journal = folder / "executions"
        self.journal.touch()
        (folder / "point.sh").write_text(workload.SCRIPT)
        (folder / "point.sh").chmod(0o700)
        self.collators = {}
        self.threads = []
        self.over = False
        size = plan.points // plan.batches
        self.batches = {f"part{number}": range(number * size, (number + 1) * size) for number in range(plan.batches)}

        self.study = Study(self, folder)
        self.search = Search(self, folder)

        make_network()
        os.environ.update(SWEEPERY_BIND=SERVER_ADDRESS, SWEEPERY_LEASE_SECONDS=str(plan.lease_seconds))
        self.server = Server(folder / ".sweepery", folder / "ticket")
        self.ledger = self.server.ledger
        self.shared = self.server.endpoint.environment()
        apart = {"SWEEPERY_HOME": str(folder / "elsewhere"), "SWEEPERY_TICKET": str(folder / "ticket")}
        self.hosts = [
            Host(
                number, plan.slots, {**os.environ, "TMPDIR": str(folder), **(self.shared if number else apart)}, folder
            )
            for number in range(plan.hosts)
        ]

    def say(self, text):
        print(f"{time.monotonic() - self.began:7.1f} s {self.executed():7} {text}", flush=True)

    def executed(self):
        return self.journal.stat().st_size // workload.RECORD_BYTES

    def random(self, *purpose):
        return Random(repr((self.plan.seed, *purpose)))

    def beside(self, function, *arguments):
        def guarded():
            try:
                function(*arguments)
            except Exception:
                self.amiss.append(traceback.format_exc())
                self.say(self.amiss[-1])
                self.over = True

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        self.threads.append(thread)
        return thread

    def wait(self, condition):
        """Returns its first true value, or None if the trial is over first."""
        while not self.over:
            if value := condition():
                return value
            time.sleep(0.03)
        return None

    def start_worker(self, host):
        """A worker that starts while the server is away says so and ends. Its pilot would try again."""

        def has_joined():
            if not host.worker or not host.has_worker():
                host.start_worker()
            return any(each.id == host.worker for each in self.ledger.workers())

        host.worker = None
        until(has_joined, f"a worker on {host.name}", self.plan.stall_seconds)

    def strike(self, fault, host, random, phase):
        """The caller holds the host's lock, and the server's if the fault needs it. This releases them."""
        try:
            self.say(f"{fault.name} on {host.name}, {phase}")
            if not host.has_worker():
                self.amiss.append(f"the worker on {host.name} ended though nothing killed it")
                self.orphans += host.orphans()
                self.start_worker(host)
            if hit := fault.strike(self, host, random):
                self.struck.append((fault.name, fault.family, phase))
            self.say(f"    {fault.name} on {host.name} {'is over' if hit else 'missed'}")
            return hit
        finally:
            host.lock.release()
            if fault.on_server:
                self.server.lock.release()

    def seize(self, fault, hosts):
        if fault.on_server and not self.server.lock.acquire(blocking=False):
            return None
        host = next((each for each in hosts if each.lock.acquire(blocking=False)), None)
        if fault.on_server and not host:
            self.server.lock.release()
        return host

    def harass_points(self):
        """Faults keep step with the points, not the clock, so that a slow machine meets the same ones."""

        def until_it_hits(fault, host, random):
            while host and not self.strike(fault, host, random, "running"):
                time.sleep(0.3)
                host = self.wait(lambda: self.seize(fault, random.sample(self.hosts, len(self.hosts))))

        for number, fault in zip(range(self.plan.faults), deck(self.random("deck")), strict=False):
            random = self.random("fault", number)
            due, hosts = 0.85 * self.plan.points * (number + 1) / self.plan.faults, self.hosts[:]
            random.shuffle(hosts)
            if host := self.wait(lambda: self.executed() >= due and self.seize(fault, hosts)):  # noqa: B023
                self.beside(until_it_hits, fault, host, random)

    def submit_all(self):
        half, random = self.plan.points // self.plan.batches // 2, self.random("submission")
        kinds = random.sample(AT_SUBMISSION, len(AT_SUBMISSION))
        self.writes = 4
        for step in range(2 * self.plan.batches):
            name, points = list(self.batches.items())[step // 2]
            points = points if step % 2 else points[:half]
            # The next points come only once the faults have caught up, so that every fault meets work.
            enough = self.plan.faults * (step - 1.5) / (2 * self.plan.batches)
            if not self.wait(lambda: self.executed() >= (step - 1.3) * half and self.count("running") >= enough):  # noqa: B023
                return
            faults = [kinds[step % 3], "kill_client"]
            while not self.submit(name, step // 2, points, faults.pop() if faults else None, random):
                pass

    def submit(self, name, priority, points, fault, random):
        """With `fault` between two of its writes. Returns whether it was completed."""
        constants = {
            "journal": str(self.journal),
            "seconds": self.plan.point_seconds,
            "long_seconds": 1.5 * self.plan.lease_seconds,
        }
        halt = random.randrange(1, self.writes)
        client = Client(self.shared, name, priority, points, constants, [halt - 1, halt] if fault else [])
        try:
            word, detail = client.hear()
            if word == "halted":
                self.say(f"{fault} at write {halt} of {name}, submission")
                with self.server.lock:
                    if fault == "lose_the_tail":  # the write before the halt is what is at stake
                        with self.server.power_failure(random):
                            client.go_on()
                            word, detail = client.hear()
                    else:
                        client.go_on()
                        word, detail = client.hear()
                    if fault == "kill_redis":
                        FAULTS[fault].strike(self, None, random)
                self.struck.append((fault, FAULTS[fault].family if fault in FAULTS else "kill", "submission"))
                if fault == "kill_client":
                    return False
            if word == "halted":
                client.go_on()
                word, detail = client.hear()
            if word == "submitted":
                self.writes = max(2, detail)
                header = self.ledger.find("default", name)
                if not header or header.total != len(points):
                    self.amiss.append(
                        f"the submission of {len(points)} points to {name} returned, and they are not there"
                    )
                    return False
                client.go_on()
                word, self.collators[name] = client.hear()
            return word == "collator"
        finally:
            client.kill()

    def harass_collations(self):
        """Each batch's last collation meets two faults, on whichever host holds it."""
        order = self.random("collation").sample(AT_COLLATION, len(AT_COLLATION)) * self.plan.batches
        for number, name in enumerate(self.batches):
            for kind in order[2 * number : 2 * number + 2]:
                host = self.wait(lambda: self.collating_host(name, FAULTS[kind]))  # noqa: B023
                if isinstance(host, Host):
                    self.strike(FAULTS[kind], host, self.random("collation", name, kind), "collation")

    def collating_host(self, name, fault):
        """Seized. True if it is too late."""
        header = self.ledger.find("default", name)
        if not header or header.total < len(self.batches[name]) or not header.settled:
            return None
        if header.is_collated:
            return True
        token = msgpack.unpackb(
            self.ledger._connection.read(lambda redis: redis.get(self.ledger._connection.key(header.id)))
        ).get("collation")
        lease = self.ledger._connection.read(lambda redis: redis.get(f"{self.ledger._connection.prefix}lease:{token}"))
        return lease and self.seize(
            fault, [each for each in self.hosts if each.worker == msgpack.unpackb(lease)["worker"]]
        )

    def count(self, phase):
        return sum(each[2] == phase for each in self.struck)

    def is_finished(self):
        headers = {header.name: header for header in self.ledger.headers()}
        return (
            self.study.is_finished(headers)
            and self.search.is_finished(headers)
            and all(
                name in headers
                and headers[name].total == len(points)
                and headers[name].settled
                and headers[name].is_collated
                for name, points in self.batches.items()
            )
        )

    def run(self):
        for thread in [self.beside(self.start_worker, host) for host in self.hosts]:
            thread.join()
        stories = [self.beside(story) for story in (self.submit_all, self.harass_points, self.harass_collations)]
        stories += [self.beside(self.study.run), self.beside(self.search.run)]
        seen, moved = 0, time.monotonic()
        while not self.over and (any(each.is_alive() for each in stories) or not self.is_finished()):
            if seen != (seen := self.executed()):
                moved = time.monotonic()
            if time.monotonic() - moved > self.plan.stall_seconds:
                self.amiss.append(f"nothing has run for {self.plan.stall_seconds} s, and the sweeps are not finished")
                break
            time.sleep(0.5)
        self.over = True
        for thread in self.threads:
            thread.join(self.plan.stall_seconds)
        until(lambda: self.amiss or self.is_finished(), "what the last faults undid")
        for host in self.hosts:
            self.amiss += [f"the worker on {host.name} ended though nothing killed it"] * (not host.has_worker())
            host.cut_lifeline()
        for host in self.hosts:
            self.orphans += host.orphans()

    def report(self):
        seconds = time.monotonic() - self.began
        self.ledger.sync()
        ran = audit.executions(self.journal)
        accepted, overwritten = audit.acceptances(self.server.log(), self.study.ids())
        self.amiss += [f"{each} was overwritten" for each in overwritten[:10]]
        app, totals = sweepery.App(home=self.server.home.path), Counter(lost=0, twice=0, wrong=0, stale=0)
        self.amiss += self.search.judge(app, accepted)
        for kind, points in self.study.judge(app, accepted).items():
            totals[kind] += len(points)
            self.amiss += [f"{kind} in the study: {sorted(points)[:10]}"] * bool(points)
        for name, points in self.batches.items():
            if not self.ledger.find("default", name):
                totals["lost"] += len(points)
                continue
            lost, twice, wrong, amiss = audit.judge_batch(batch := app.batch(name), points, ran, accepted)
            totals.update(lost=len(lost), twice=len(twice), wrong=len(wrong))
            self.amiss += amiss[:10]
            if not lost and not amiss:
                result = app.AsyncResult(self.collators[name])
                if not result.ready() or result.get() != workload.summarise(batch.to_pandas()):
                    self.amiss.append(f"the collate function of {name} is {result.state}, with {result.result!r}")
        return {
            **totals,
            "seed": self.plan.seed,
            "points": sum(map(len, self.batches.values())),
            "again": sum(len(runs) - 1 for runs in ran.values() if runs),
            "faults": self.struck,
            "retries": self.study.retries,
            "bytes_cut": self.server.bytes_cut,
            "orphans": self.orphans,
            "amiss": self.amiss,
            "seconds": seconds,
        }


def main():
    trial = Trial(Plan(**json.loads(sys.argv[1])), Path.cwd())
    trial.run()
    report = trial.report()
    trial.server.stop()
    Path("report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main()
