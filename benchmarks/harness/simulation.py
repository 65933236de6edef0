"""Thousands of one-slot workers without their processes: what one real worker says to Redis, said in all their names.

The requests are recorded afresh each time, so they cannot drift from the protocol. The ledger has to accept every one.
"""

import codecs
import contextlib
import re
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import msgpack

from harness.plan import Figures, Plan, check, timed, until
from harness.site import Site, operations
from harness.workloads import nap
from sweepery.tasks.ledger.blocks import Block
from sweepery.tasks.ledger.ledger import new_id, unpack
from sweepery.tasks.server import connection
from sweepery.workers.foreman.heartbeat import BEAT_SECONDS

Command = list[bytes]
# Yields the commands of one round trip, and is sent the reply to the last of them.
Talk = Generator[list[Command], Any, None]

CONNECTIONS = 50  # each has one request under way, as a worker's has
POINT_SECONDS = 60.0
_WORD = re.compile(rb'"((?:[^"\\]|\\.)*)"')
_ARGUMENTS = 4  # EVALSHA, the SHA-1, 0, the prefix, the arguments, attachments


@dataclass(frozen=True)
class Recording:
    worker: bytes
    token: bytes
    ledger: dict[str, Command]  # a heartbeat, a claim and a commit
    celery: list[list[Command]]  # one point's message and events, by round trip


def record(site: Site) -> Recording:
    site.start_workers(slots=1)
    worker, names = site.workers[0].settings.id.encode(), operations()
    site.await_table(site.task(nap, stack=1).sweep(x=[0, 1], seconds=0).wait())
    heard: list[Command] = []
    with site.redis.monitor() as monitor:
        site.await_table(site.task(nap, stack=1).sweep(x=0, seconds=[0.01 + i / 1e6 for i in range(8)]).wait())
        site.end_workers()  # it ends with a heartbeat
        site.redis.echo("recorded")
        while heard[-1:] != [[b"ECHO", b"recorded"]]:
            source, _, words = monitor.connection.read_response().partition(b'] "')
            if not source.endswith(b" lua"):
                heard.append([codecs.escape_decode(word)[0] for word in _WORD.findall(b'"' + words)])

    def operation(command: Command) -> str | None:
        return names.get(command[1]) if command[0] == b"EVALSHA" else None

    commits = [at for at, command in enumerate(heard) if operation(command) == "commit"]
    # The middle one by length has neither a timer's commands too many nor a late event too few.
    cycles = sorted((heard[start + 1 : end + 1] for start, end in pairwise(commits)), key=len)
    cycle = cycles[len(cycles) // 2]
    ledger = {name: command for command in (*heard, *cycle) if (name := operation(command))}
    check({"heartbeat", "claim", "commit"} <= ledger.keys(), f"the worker called only {list(ledger)}")
    celery = [
        each
        for each in cycle
        if not operation(each) and (each[0] in (b"MULTI", b"EXEC") or any(b":celery:" in word for word in each))
    ]
    token = unpack(ledger["commit"][_ARGUMENTS])["token"].encode()
    return Recording(worker, token, ledger, _round_trips(celery))


def _round_trips(commands: list[Command]) -> list[list[Command]]:
    """A real worker is waiting in BRPOP when its message comes. Here that follows the push, so as not to block."""
    pushes, pops = ([each for each in commands if each[0] == name] for name in (b"LPUSH", b"BRPOP"))
    check(len(pushes) == 1 and pops, "a point did not travel as one Celery message")
    trips: list[list[Command]] = [pushes, pops[:1]]
    in_transaction = False
    for command in commands:
        if command[0] not in (b"LPUSH", b"BRPOP"):
            if not in_transaction:
                trips.append([])
            trips[-1].append(command)
            in_transaction = command[0] == b"MULTI" or (in_transaction and command[0] != b"EXEC")
    return trips


class Slot:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._id = new_id()[: len(recording.worker)]
        self._lease: dict[str, Any] = {}
        self._description = unpack(self._own(recording.ledger["heartbeat"][_ARGUMENTS]))["worker"]
        # On a machine of its own: a real worker would take one on this machine for dead.
        self._description |= {"host": self._id, "process": f"{self._id}:{self._description['process']}"}

    def _own(self, word: bytes) -> bytes:
        word = word.replace(self._recording.worker, self._id.encode())
        return word.replace(self._recording.token, self._lease["token"].encode()) if self._lease else word

    def _call(self, operation: str, **changes: Any) -> Command:
        command = list(self._recording.ledger[operation])
        command[_ARGUMENTS] = msgpack.packb(unpack(self._own(command[_ARGUMENTS])) | changes)
        return command

    def beat(self) -> Talk:
        # The rounds are not paced by the clock, so a slow one must not make anyone count as lost.
        held = [self._lease["token"]] if self._lease else []
        reply = unpack((yield [self._call("heartbeat", worker=self._description, held=held, patience=3600)]))
        check(not reply["void"], "a lease was void")

    def claim(self) -> Talk:
        reply = unpack((yield [self._call("claim", token=new_id())]))
        check(reply.get("lease", {}).get("size") == 1, f"a claim was answered with {reply}")
        self._lease = reply["lease"]
        for trip in self._recording.celery:
            answer = yield [[self._own(word) for word in command] for command in trip]
            check(answer or trip[0][0] != b"BRPOP", "a message did not arrive")

    def commit(self) -> Talk:
        command = self._call("commit", seconds=POINT_SECONDS, longest=POINT_SECONDS)
        block = Block.decode(command[_ARGUMENTS + 1])
        command[_ARGUMENTS + 1] = replace(block, runs=self._lease["runs"], worker=self._id).encode()
        check(unpack((yield [command])).get("accepted"), "a commit was refused")
        self._lease = {}

    def turn(self) -> Talk:
        yield from self.commit()
        yield from self.claim()


def _converse(lines: list[Any], slots: list[Slot], talk: Callable[[Slot], Talk]) -> None:
    for first in range(0, len(slots), len(lines)):
        active = [
            (line, talk(slot), None) for line, slot in zip(lines, slots[first : first + len(lines)], strict=False)
        ]
        while active:
            asked = []
            for line, each, reply in active:
                with contextlib.suppress(StopIteration):
                    commands = each.send(reply)
                    line.send_packed_command([b"".join(line.pack_commands(commands))], check_health=False)
                    asked.append((line, each, len(commands)))
            active = [(line, each, [line.read_response() for _ in range(count)][-1]) for line, each, count in asked]


def simulated(site: Site, plan: Plan) -> Figures:
    """A tenth of the slots and then all: a cost that grows with the number of workers shows as a difference."""
    recording, route, most = record(site), site.network_route(), plan.size(10_000, 40)
    until(lambda: not site.ledger.workers(), "the real worker to leave")
    batch = site.task(nap).sweep(x=range(2 * most * (plan.repeats + 1)), seconds=POINT_SECONDS)
    pool = connection.new_client(connection.following(lambda: route)).connection_pool
    lines = [pool.get_connection() for _ in range(plan.size(CONNECTIONS, 4))]
    slots: list[Slot] = []
    figures: Figures = {"beat_seconds": BEAT_SECONDS, "celery_commands": sum(map(len, recording.celery))}

    def cost(kind: str, talk: Callable[[Slot], Talk]) -> Figures:
        before = site.counters()
        seconds, _ = timed(lambda: _converse(lines, slots, talk))
        used = site.since(before) | {"wall_seconds": seconds}
        return {f"{kind}_{name}": value / len(slots) for name, value in used.items() if "bytes" not in name}

    def newcomer() -> float:
        """All that Redis sends while one more real worker starts. It serves another queue, and so takes no point."""
        before = site.counters()
        site.start_workers(slots=1, through=route, queues=["other"])
        sent = site.since(before)["sent_bytes"]
        site.end_workers()
        return sent

    def status() -> float:
        return site.command("sweepery", "status", batch.name, "--json")[0]

    try:
        done = 0
        for stage, count in (("few", most // 10), ("many", most)):
            joining = [Slot(recording) for _ in range(count - len(slots))]
            for talk in (Slot.beat, Slot.claim):
                _converse(lines, joining, talk)
            slots += joining
            found = plan.medians(lambda: cost("beat", Slot.beat) | cost("point", Slot.turn)) | {"slots": count}
            found |= {"newcomer_bytes": newcomer(), "status_seconds": plan.median(status)}
            figures |= {f"{stage}_{name}": value for name, value in found.items()}
            done += count * plan.repeats
            counts = batch.counts()
            check((counts["done"], counts["running"]) == (done, count), f"the ledger counts {counts}")
        batch.cancel()  # for the sake of the longest Lua call: every slot holds a lease
    finally:
        pool.disconnect()
    return figures
