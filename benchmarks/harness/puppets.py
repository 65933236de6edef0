"""A simulated worker: it keeps a real one's five connections and its pace, and its points only take time."""

import asyncio
import contextlib
import math
import random
import time
from array import array
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from harness.lines import Line
from harness.plan import check
from harness.recording import Command, Lease, Recording, Voice, granted
from harness.site import operations
from sweepery.tasks.celery.celery_internals import BUSY_EVENT_SECONDS, EVENT_SECONDS, REST_SECONDS
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.ledger import LEASE_SECONDS, new_id, unpack
from sweepery.tasks.ledger.scripts import script
from sweepery.tasks.server.route import Route
from sweepery.workers.foreman.exchange import MOST_COMMITS, linger_seconds
from sweepery.workers.foreman.heartbeat import BEAT_SECONDS, PATIENCE_SHARE, RETRY_SECONDS
from sweepery.workers.main import HEARTBEAT_SECONDS

JITTER = 0.005  # points differ from their stated length by up to this share
_GAP_SECONDS = 0.003  # what a real worker takes from a grant to the start of its point


@dataclass
class Stage:
    """What the workers share, and what they have done. Times are of time.monotonic()."""

    recording: Recording
    route: Route
    slots: int  # of each worker
    point_seconds: float
    is_staggered: bool  # each slot's first point is cut short at random, so that no two slots keep step
    starts: array = field(default_factory=lambda: array("d"))  # of every point
    ends: array = field(default_factory=lambda: array("d"))
    begun: set[int] = field(default_factory=set)
    lost: int = 0  # points that were begun again
    accepted: int = 0
    exchanges: int = 0
    chance: random.Random = field(default_factory=lambda: random.Random(0))


@dataclass
class _Point:
    lease: Lease
    claimed: float
    end: float


class Puppet:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._voice, self._loop = stage, Voice(stage.recording, stage.slots), asyncio.get_running_loop()
        self._held: dict[str, _Point] = {}
        self._celery: tuple[Line, Line] | None = None  # for its queues and its events, while it takes messages
        self._nudged = asyncio.Event()
        self._beat_at = self._claim_at = self._rest_until = self._events_at = 0.0
        self._unsent = self._begun = 0
        self.heard = 0.0  # when a heartbeat was last answered
        self.tasks = [asyncio.create_task(self._again(part)) for part in (self._lead, self._listen, self._consume)]

    @property
    def is_at_work(self) -> bool:
        """Whether it is connected, and has had a point for every slot."""
        return bool(self._celery) and self._begun >= self._stage.slots

    async def _again(self, part: Callable[[], Any]) -> None:
        while True:
            with contextlib.suppress(OSError):
                await part()
            await asyncio.sleep(RETRY_SECONDS)

    @contextlib.asynccontextmanager
    async def _line(self, role: str, on_close: Callable[[], object]) -> AsyncIterator[Line]:
        with contextlib.closing(Line(self._wake, on_close)) as line:
            await line.open(self._stage.route)
            in_transaction = False  # which takes one round trip
            for command in self._voice.greeting(role) if role != "ledger" or not self.heard else ():
                if in_transaction := command[0] == b"MULTI" or (in_transaction and command[0] != b"EXEC"):
                    line.tell(command)
                else:
                    await line.ask(command)
            yield line

    def _wake(self) -> None:
        self._claim_at = 0
        self._nudged.set()

    async def _listen(self) -> None:
        async with self._line("wakings", (closed := asyncio.Event()).set):
            self._wake()
            await closed.wait()

    async def _consume(self) -> None:
        """The Celery worker's part."""
        close = (closed := asyncio.Event()).set
        async with (
            self._line("events", close) as events,
            self._line("control", close),
            self._line("queues", close) as q,
        ):
            self._celery = q, events
            self._wake()
            try:
                while not closed.is_set():
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(closed.wait(), HEARTBEAT_SECONDS)
                    events.tell(self._voice.celery["heartbeat"])
            finally:
                self._celery = None

    async def _lead(self) -> None:
        """The foreman's part."""
        self._beat_at = self._claim_at = 0
        async with self._line("ledger", lambda: None) as line:
            while True:
                self._nudged.clear()
                now, commit_at = time.monotonic(), self._commit_at()
                claim_at = self._claim_at if self._celery and len(self._held) < self._stage.slots else math.inf
                if now >= self._beat_at:
                    await self._beat(line, now)
                elif now >= commit_at:
                    await self._exchange(line, now)
                elif now >= claim_at:
                    await self._claim(line)
                else:
                    timer = self._loop.call_at(min(self._beat_at, commit_at, claim_at), self._nudged.set)
                    await self._nudged.wait()
                    timer.cancel()

    def _commit_at(self) -> float:
        if not self._held:
            return math.inf
        first = min(self._held.values(), key=attrgetter("end"))
        linger = linger_seconds(self._stage.point_seconds)
        ends = [each.end for each in self._held.values() if abs(each.claimed - first.claimed) <= linger]
        return min(first.end + linger, max(ends))

    async def _run(self, line: Line, command: Command) -> dict[str, Any]:
        if isinstance(reply := await line.ask(command), Exception) and str(reply).startswith("NOSCRIPT"):
            reply = await line.ask([b"EVAL", script(operations()[command[1]])[1].encode(), *command[2:]])
        check(not isinstance(reply, Exception), f"the ledger answered {reply!r}")
        return unpack(reply) or {}

    async def _beat(self, line: Line, now: float) -> None:
        points = list(self._held.values())
        patience = LEASE_SECONDS + PATIENCE_SHARE * max((now - each.claimed for each in points), default=0)
        reply = await self._run(line, self._voice.heartbeat([each.lease for each in points], patience))
        self._beat_at, self.heard = 0 if reply.get("more") else now + BEAT_SECONDS, time.monotonic()
        for token in reply["void"]:
            del self._held[token]
            self._claim_at = 0

    async def _claim(self, line: Line) -> None:
        reply = await self._run(line, self._voice.claim(self._stage.slots - len(self._held)))
        if "lease" in reply:
            leases, free = [reply["lease"]], self._stage.slots - len(self._held) - 1
            if len(more := [new_id() for _ in range(min(free, MOST_COMMITS))]) > 1:
                request = self._voice.exchange(reply["lease"]["batch"], [], 0, more)
                leases += granted(await self._run(line, request), more)
            self._begin(leases)
        elif reply.get("unknown"):
            self._beat_at = 0
        else:
            self._claim_at = time.monotonic() + reply.get("look_again", BEAT_SECONDS)

    async def _exchange(self, line: Line, now: float) -> None:
        ended = [each.lease for each in self._held.values() if each.end <= now][:MOST_COMMITS]
        successors = [new_id() for _ in ended] if self._celery else []
        reply = await self._run(
            line, self._voice.exchange(ended[0]["batch"], ended, self._stage.point_seconds, successors)
        )
        for lease in ended:
            del self._held[lease["token"]]
        self._stage.accepted += sum(bool(each and each.get("accepted")) for each in reply["commits"])
        self._stage.exchanges += 1
        self._begin(granted(reply, successors))
        self._claim_at = 0

    def _begin(self, leases: list[Lease]) -> None:
        stage, now = self._stage, time.monotonic()
        for lease in leases:
            check(lease.get("size") == 1, f"a lease is not on one point: {lease}")
            index = lease["page"] * PAGE + lease["runs"][0]
            stage.lost += index in stage.begun
            stage.begun.add(index)
            seconds = stage.point_seconds * stage.chance.uniform(1 - JITTER, 1 + JITTER)
            spent = seconds * stage.chance.random() if stage.is_staggered and self._begun < stage.slots else 0
            self._held[lease["token"]] = point = _Point(lease, now - spent, now + _GAP_SECONDS + seconds - spent)
            self._begun += 1
            stage.starts.append(now + _GAP_SECONDS)
            stage.ends.append(point.end)
        if not leases or not self._celery:
            return
        if len(self._held) == stage.slots and now >= self._rest_until:
            self._rest_until = now + REST_SECONDS
            self._celery[0].tell(self._voice.celery["wait"])
            self._celery[1].tell(self._voice.celery["wake"])
        if not self._unsent:
            self._loop.call_at(max(now + EVENT_SECONDS, self._events_at + BUSY_EVENT_SECONDS), self._send_events)
        self._unsent += len(leases)

    def _send_events(self) -> None:
        *head, events = self._voice.celery["events"]
        if self._celery:
            self._celery[1].tell([*head, events * self._unsent])
        self._unsent, self._events_at = 0, time.monotonic()
