"""What one real worker says to Redis, for simulated ones to say in their own names.

It is recorded afresh each time, so it cannot drift from the protocol.
"""

import codecs
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import msgpack

from harness.plan import check, until
from harness.site import Site, operations
from harness.workloads import nap
from sweepery.tasks.ledger.blocks import Block
from sweepery.tasks.ledger.ledger import new_id, unpack

Command = list[bytes]
Lease = dict[str, Any]

_WORD = re.compile(rb'"((?:[^"\\]|\\.)*)"')
_ARGUMENTS = 4  # EVALSHA, the SHA-1, 0, the prefix, the arguments, attachments
_POINTS = 8


@dataclass(frozen=True)
class Recording:
    worker: bytes
    ledger: dict[str, Command]  # a heartbeat, a claim and an exchange
    greetings: dict[str, list[Command]]  # what it says first on each connection
    celery: dict[str, Command]  # waiting for a message, ending that wait, its heartbeat, and one point's events


def record(site: Site) -> Recording:
    names, heard = operations(), defaultdict(list)
    with site.redis.monitor() as monitor:

        def hear() -> dict[bytes, list[Command]]:
            """All that has come over the network so far, by connection."""
            site.redis.echo("recorded")
            while not (line := monitor.connection.read_response()).endswith(b'"recorded"'):
                source, _, words = line.partition(b'] "')
                command = [codecs.escape_decode(word)[0] for word in _WORD.findall(b'"' + words)]
                if b" 127." in source and command[0] != b"AUTH":
                    heard[source.split()[-1]].append(command)
            return {source: list(commands) for source, commands in heard.items()}

        site.start_workers(slots=1, through=site.network_route())
        worker = site.workers[0].settings.id.encode()
        until(lambda: {b"BRPOP", b"PSUBSCRIBE"} <= {each[0] for line in hear().values() for each in line}, "a worker")
        opening = hear()
        site.await_table(site.task(nap, stack=1).sweep(x=range(_POINTS), seconds=0.01).wait())
        site.end_workers()
        commands = [each for line in hear().values() for each in line]
    until(lambda: not site.ledger.workers(), "the real worker to leave")

    def found(name: bytes, part: bytes = b"") -> list[Command]:
        matches = [each for each in commands if each[0] == name and part in each[1]]
        check(matches, f"the worker sent no {name.decode()} {part.decode()}")
        return matches

    ledger = {names[each[1]]: each for each in reversed(found(b"EVALSHA")) if each[1] in names}
    check({"heartbeat", "claim", "exchange"} <= ledger.keys(), f"the worker called only {list(ledger)}")
    events = found(b"PUBLISH", b"task.multi")
    joined = b"".join(each[2] for each in events)
    celery = {
        "wait": found(b"BRPOP")[-1],
        "wake": found(b"LPUSH")[0],
        "heartbeat": found(b"PUBLISH", b"worker.")[0],
        "events": [*events[0][:2], joined[: len(joined) // _POINTS]],
    }
    greetings: dict[str, list[Command]] = defaultdict(list)
    for line in opening.values():
        words = {names.get(each[1], each[0]) if len(each) > 1 else each[0] for each in line}
        roles = {"heartbeat": "ledger", b"SUBSCRIBE": "wakings", b"PSUBSCRIBE": "control", b"BRPOP": "queues"}
        role = next((role for word, role in roles.items() if word in words), "events")
        greetings[role] += [
            each for each in line if each[0] not in (b"BRPOP", b"EVAL") and not names.keys() & each[1:2]
        ]
    return Recording(worker, ledger, greetings, celery)


class Voice:
    """The recording, in the name of one more worker, on a machine of its own."""

    def __init__(self, recording: Recording, slots: int) -> None:
        self._recording = recording
        self.id = new_id()[: len(recording.worker)]
        self.celery = {name: self._own(command) for name, command in recording.celery.items()}
        self._args = {name: unpack(self._own(command)[_ARGUMENTS]) for name, command in recording.ledger.items()}
        self._block = Block.decode(recording.ledger["exchange"][_ARGUMENTS + 1])
        worker = self._args["heartbeat"]["worker"]
        worker |= {"slots": slots, "process": f"{self.id}:{worker['process']}"}
        worker["total"]["cores"] = self._args["claim"]["total"]["cores"] = slots
        self._args["exchange"]["total"] = worker["total"]

    def _own(self, command: Command) -> Command:
        return [word.replace(self._recording.worker, self.id.encode()) for word in command]

    def _call(self, operation: str, *attachments: bytes, **changes: Any) -> Command:
        packed = msgpack.packb(self._args[operation] | changes)
        return [*self._recording.ledger[operation][:_ARGUMENTS], packed, *attachments]

    def greeting(self, role: str) -> list[Command]:
        return [self._own(command) for command in self._recording.greetings[role]]

    def heartbeat(self, held: list[Lease], patience: float) -> Command:
        generations = {lease["batch"]: lease["generation"] for lease in held}
        return self._call(
            "heartbeat", held=[each["token"] for each in held], generations=generations, patience=patience
        )

    def claim(self, free_cores: int) -> Command:
        return self._call("claim", token=new_id(), free=self._args["claim"]["free"] | {"cores": free_cores})

    def exchange(self, batch: str, ended: list[Lease], seconds: float, successors: list[str]) -> Command:
        (model,) = self._args["exchange"]["commits"]
        others = self._recording.ledger["exchange"][_ARGUMENTS + 2 :]
        commits = [model | {"token": each["token"], "seconds": seconds, "longest": seconds} for each in ended]
        blocks = [replace(self._block, runs=each["runs"], worker=self.id).encode() for each in ended]
        attachments = [part for block in blocks for part in (block, *others)]
        return self._call("exchange", *attachments, commits=commits, successors=successors, warm=batch)


def granted(reply: dict[str, Any], successors: list[str]) -> list[Lease]:
    """The leases in the reply to an exchange."""
    leases: list[Lease] = []
    for claim in reply["claims"]:
        leases.append(first := claim["lease"])
        for offset in claim["also"]:
            leases.append(first | {"token": successors[len(leases)], "runs": [offset, 1]})
    return leases
