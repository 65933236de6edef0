"""Whether what a heartbeat and a point cost Redis grows with the workers: simulated ones take turns without pause."""

import contextlib
from collections.abc import Callable, Generator
from typing import Any

from harness.plan import Figures, Plan, check, timed
from harness.recording import Command, Lease, Recording, Voice, granted, record
from harness.site import Site
from harness.workloads import nap
from sweepery.tasks.ledger.ledger import new_id, unpack
from sweepery.tasks.server import connection

# Yields the commands of one round trip, and is sent the reply to the last of them.
Talk = Generator[list[Command], Any, None]

CONNECTIONS = 50  # each has one request under way, as a worker's has
POINT_SECONDS = 60.0


class Slot:
    """A worker of one slot. The ledger has to accept all that it says."""

    def __init__(self, recording: Recording) -> None:
        self._voice = Voice(recording, slots=1)
        self._held: list[Lease] = []

    def beat(self) -> Talk:
        # The rounds are not paced by the clock, so a slow one must not make anyone count as lost.
        reply = unpack((yield [self._voice.heartbeat(self._held, patience=3600)]))
        check(not reply["void"], "a lease was void")

    def claim(self) -> Talk:
        reply = unpack((yield [self._voice.claim(free_cores=1)]))
        check(reply.get("lease", {}).get("size") == 1, f"a claim was answered with {reply}")
        self._held = [reply["lease"]]

    def turn(self) -> Talk:
        """A real worker is waiting in BRPOP when it is woken. Here that follows the push, so as not to block."""
        reply = unpack(
            (yield [self._voice.exchange(self._held[0]["batch"], self._held, POINT_SECONDS, successors := [new_id()])])
        )
        self._held = granted(reply, successors)
        check(reply["commits"][0].get("accepted") and self._held, f"an exchange was answered with {reply}")
        for name in ("wake", "wait", "events"):
            yield [self._voice.celery[name]]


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
    batch = site.task(nap).sweep(x=range(2 * most * (plan.repeats + 1)), seconds=POINT_SECONDS)
    pool = connection.new_client(connection.following(lambda: route)).connection_pool
    lines = [pool.get_connection() for _ in range(plan.size(CONNECTIONS, 4))]
    slots: list[Slot] = []
    figures: Figures = {}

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
