"""How long each operation can hold Redis: the table of `docs/guarantees.md`.

Run it as `PYTHONPATH=tests python -m support.ledger.worst_cases`.
It counts the CPU time of Redis's main thread, which means the same on a busy machine.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from support.ledger.desk import Desk, own_redis
from support.ledger.wired import wire
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.sizes import PointSize
from sweepery.tasks.ledger.wiring import Groups, Wiring

MOST_MILLISECONDS, REPEATS = 50, 3
CASES = {}


def case(title):
    """The function sets the scene, yields, and does what is measured."""
    return lambda function: CASES.setdefault(title, function)


def _leases(desk, count, stack=1, **settings):
    desk.submit("b", 10**7, stack=stack, **settings)
    desk.heartbeat("w")
    return [desk.claim("w")["lease"] for _ in range(count)]


def _beat_to_the_end(desk, held):
    while desk.heartbeat("w", held)["more"]:
        pass


@case("Submit 100 million points")
def submit(desk):
    yield
    desk.submit("b", 10**8)


@case("Cancel, reopen, delete and purge 10 million points, some pages cancelled point by point")
def whole_batch(desk):
    desk.submit("b", 10**7)
    for page in range(3):
        desk.chequer("b", page)
    yield
    desk.run("stop", batch="b", reason="asked")
    desk.run_steps("resume", batch="b")
    desk.move("b", 5, [0, PAGE], "fc", "p")
    desk.run("delete", batch="b")
    desk.run_steps("purge", batch="b")


@case("Claim and commit a stack of 16,384 points: 256 failures, and 6.25 MB of values and logs")
def big_stack(desk):
    _leases(desk, 0, PAGE)
    yield
    desk.commit(desk.claim("w")["lease"], ("d" * 63 + "f") * 256, block=bytes(25 * 2**18))


@case("Retry 512 points that have 20 attempts and a block each")
def long_histories(desk):
    _leases(desk, 0, 1)
    for _ in range(512):
        desk.commit(desk.claim("w")["lease"], "d")
    records = {f"{offset}:{number}": b"attempt" for offset in range(512) for number in range(1, 21)}
    for part in ("history", "logs"):
        desk.redis.hset(f"s:b:b:0:{part}", mapping=records)
    desk.redis.hset("s:b:b:0:tries", mapping=dict.fromkeys(range(512), b"\x81\xa1n\x14"))
    yield
    desk.move("b", 0, [0, 512], "dfcw", "p", afresh=True)


@case("Heartbeat of a worker with 1,024 leases, and again when all are void")
def heartbeat(desk):
    held = [lease["token"] for lease in _leases(desk, 1024)]
    yield
    _beat_to_the_end(desk, held)
    desk.run("stop", batch="b", reason="asked")
    _beat_to_the_end(desk, held)


@case("Recover a lost worker's 1,024 leases")
def reap(desk):
    _leases(desk, 1024)
    yield
    for _ in range(3):
        desk.now += 9
        desk.run_steps("reap", lease_seconds=20)
    assert not desk.header("b")["running"]


@case("Set aside a worker with 1,024 leases, each on 256 scattered points")
def scattered(desk):
    _leases(desk, 0, 256)
    for page in range(32):
        desk.chequer("b", page)
    for _ in range(1024):
        desk.claim("w")
    yield
    desk.run_steps("set_aside", worker="w", reason="it lies")
    assert not desk.header("b")["running"]


@case("Undo 4,096 failures of a broken node")
def broken_node(desk):
    for lease in _leases(desk, 16, 256):
        desk.commit(lease, "f" * 256)
    assert desk.header("b")["failed"] == 4096
    desk.heartbeat("good")
    yield
    for _ in range(2):
        desk.commit(lease := desk.claim("good")["lease"], "d" * lease["size"])
    assert not desk.header("b")["failed"]


@case("Claim among 1,000 batches of different shapes, all waiting for a retry")
def many_shapes(desk):
    desk.heartbeat("w")
    for number in range(1000):
        desk.submit(f"b{number}", 1, memory=number)
        desk.commit(desk.claim("w", only=[f"b{number}"])["lease"], "w", delay=100)
    yield
    desk.claim("w")


@case("Claim by a slow worker among 1,000 batches of different shapes and 64 faster workers")
def slow_worker(desk):
    for number in range(64):
        desk.heartbeat(f"fast{number}", speed=2 + number, queues=["elsewhere"] if number else None)
    for number in range(1000):
        desk.submit(f"b{number}", 1, memory=number)
    desk.heartbeat("w")
    yield
    desk.claim("w")


@case("Submit, claim from and resize a page of 16,384 points of as many sizes")
def many_sizes(desk):
    sizes = [PointSize(memory=number, time_limit=number) for number in range(1, PAGE + 1)]
    desk.heartbeat("w")
    yield
    desk.submit("b", PAGE, sizes=sizes)
    desk.claim("w", seconds_left=10)
    desk.submit("b", 0, seen="first", sizes=sizes[::-1])


@case("Settle a batch that 1,000 others wait for")
def many_dependents(desk):
    desk.heartbeat("w")
    desk.submit("b", 1)
    for number in range(1000):
        desk.submit(f"b{number}", 1, after=["b"])
    yield
    desk.commit(desk.claim("w")["lease"], "d")
    _beat_to_the_end(desk, [])


@case("Cancel the first of a chain of 1,000 batches")
def chain(desk):
    for number in range(1000):
        desk.submit(f"b{number}", 1, after=[f"b{number - 1}"])
    yield
    desk.run("stop", batch="b0", reason="asked")
    _beat_to_the_end(desk, [])
    assert desk.header("b999")["stopped"]


@case("Submit stages over 1 million points, in order, shuffled and in groups; commit a page, let run and withdraw")
def stages(desk):
    size, hold = 10**6, ["token", 60]
    _leases(desk, 0)
    desk.submit("up", size, stack=PAGE)
    lease, shuffled = desk.claim("w", only=["up"])["lease"], np.random.default_rng(0).permutation(size)
    groups = Groups(np.arange(0, size + 1, 1000), np.arange(size).reshape(1000, -1).T.ravel())
    yield
    wire(desk, "ordered", "up", Wiring(np.arange(size)))
    wire(desk, "shuffled", "up", Wiring(shuffled))
    wire(desk, "grouped", "up", Wiring(np.arange(1000), groups))
    desk.commit(lease, "d" * PAGE)
    desk.run_steps("review")
    desk.run("hold", token=hold[0], seconds=hold[1])
    desk.run("move", batch="ordered", page=0, runs=[0, PAGE], to="b", afresh=True, hold=hold, **{"from": "pw"})
    desk.run("move", batch="up", page=0, runs=[0, 512], to="p", afresh=True, hold=hold, **{"from": "d"})
    desk.run_steps("review", lift=hold[0])


@case("Start over 1 million points under a stage: a page of each, done and scattered, and the reviews that follow")
def starting_over(desk):
    size, hold = 10**6, ["token", 60]
    _leases(desk, 0)
    desk.submit("up", size, stack=PAGE)
    desk.commit(desk.claim("w", only=["up"])["lease"], "d" * PAGE)
    wire(desk, "stage", "up", Wiring(np.random.default_rng(0).permutation(size) % PAGE), stack=PAGE)
    desk.run_steps("review")
    desk.commit(desk.claim("w", only=["stage"])["lease"], "d" * PAGE)
    yield
    desk.run("hold", token=hold[0], seconds=hold[1])
    for page in range(1, size // PAGE):
        desk.run("move", batch="stage", page=page, runs=[0, PAGE], to="b", afresh=True, hold=hold, **{"from": "pw"})
    for batch, to in (("stage", "b"), ("up", "p")):
        for first in (start + odd for start in range(0, PAGE, 1024) for odd in (0, 1)):
            runs = [each for offset in range(first, first + 1024, 2) for each in (offset, 1)]
            desk.run("move", batch=batch, page=0, runs=runs, to=to, afresh=True, hold=hold, **{"from": "d"})
    desk.run_steps("review", lift=hold[0])
    assert (desk.header("stage")["done"], desk.header("up")["done"]) == (0, 0)


class TimedDesk(Desk):
    def __init__(self, client):
        self._account = Path(f"/proc/{client.info()['process_id']}/schedstat")
        self.costs = []
        super().__init__(client)

    def _spent(self):
        self.redis.ping()  # so that it has finished with the call before, and the kernel has counted that
        return int(self._account.read_text().split()[0]) / 1e6

    def measure(self, function):
        """The dearest call. Each call's cost is the least of some repeats, since other processes can only add to it."""
        repeats = []
        for _ in range(REPEATS):
            self.clear()
            steps = function(self)
            next(steps)
            self.costs, self.run = [], self._timed_run
            next(steps, None)
            del self.run
            repeats.append(self.costs)
        return max(map(min, zip(*repeats, strict=False)))

    def _timed_run(self, *arguments, **more):
        before = self._spent()
        reply = Desk.run(self, *arguments, **more)
        self.costs.append(self._spent() - before)
        return reply


def main():
    worst = 0
    with tempfile.TemporaryDirectory() as folder, own_redis(folder, "--appendonly", "yes") as client:
        client.config_set("auto-aof-rewrite-percentage", 0)  # its fork is no part of any call
        desk = TimedDesk(client)
        print("| Case | Longest call, ms |\n|---|--:|")
        for title, function in CASES.items():
            if function.__name__ in (sys.argv[1:] or [function.__name__]):
                worst = max(worst, cost := desk.measure(function))
                print(f"| {title} | {cost:.0f} |", flush=True)
    return int(worst > MOST_MILLISECONDS)


if __name__ == "__main__":
    sys.exit(main())
