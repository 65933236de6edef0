"""Workers as the ledger knows them: their descriptions, heartbeats and ends."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from redis import exceptions as redis_errors

from sweepery.tasks.ledger.connection import Connection, ServerAwayError, unpack
from sweepery.tasks.ledger.fields import from_fields
from sweepery.tasks.ledger.shapes import Room

REPUTATIONS = "reputations"  # the kind of record that holds a `Reputation` for each worker


@dataclass(frozen=True, kw_only=True)
class Worker:
    """A worker's description of itself, which each heartbeat replaces."""

    id: str
    name: str  # Celery's name for it
    host: str
    process: str | None = None  # its foreman's: "SPACE/PID/BIRTH", where SPACE names a space of process numbers
    python: str  # such as "3.11"
    machine: str  # machines of one class are expected to compute the same bits
    speed: float  # relative to other workers
    slots: int
    total: Room
    queues: list[str] | None = None  # the Celery queues that it serves; None if it has `only`
    only: list[str] | None = None  # the ids of the batches that it was started for, if it serves no others
    pilot: str | None = None  # the name of its pilot's record
    crew: str | None = None  # if that has several nodes, a name that their workers share
    apart: bool = False  # it does not share the home
    deadline: float | None = None  # when it stops, by its own clock
    inbox: str | None = None  # where the broker keeps its own queue, which is removed with it
    started: float = 0  # by its own clock
    busy: int = 0  # slots in use
    busy_seconds: float = 0  # core seconds for which it has held leases
    points: int = 0  # that it has ended
    trouble: str | None = None  # why it could not run its last lease
    draining: bool = False  # it has been shut down, and ends with the work that it has

    # The ledger adds these.
    seen: float | None = None  # the time of its last heartbeat
    overdue: bool | None = None  # it has been silent for so long that it counts as lost

    def serves(self, batch: str) -> bool:
        """False if it was started for other batches."""
        return self.only is None or batch in self.only


@dataclass(frozen=True, kw_only=True)
class HeartbeatReply:
    void: list[str] = field(default_factory=list)  # the tokens of held leases that no longer count
    more: bool = False  # lost work is left to recover, so the next heartbeat should come at once
    workers: int = 0  # how many there are; only a worker that holds nothing is told
    expired: str | None = None  # a batch that is due to be deleted
    aside: str | None = None  # why the worker gets no work
    epoch: int  # raised whenever work appears
    format: int  # the ledger's


class Reputation(TypedDict):
    """How a worker's results have fared in verification."""

    name: str  # the worker's
    confirmed: int
    outvoted: int
    outvoted_in: list[str]  # batch ids
    unchecked_in: list[str]  # the batches that accepted results of this worker without a replica


def _decode(data: bytes, overdue: bool | None = None) -> Worker:
    stored = unpack(data)
    return from_fields(Worker, stored | {"total": Room.restore(stored["total"]), "overdue": overdue})


class Fleet:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._prefix = connection, connection.prefix

    def heartbeat(
        self,
        worker: Worker,
        *,
        held: list[str],
        resumable: list[str],
        patience: float,
        lease_seconds: float,
        generations: dict[str, int] | None = None,
    ) -> HeartbeatReply:
        """Register a worker or renew it for `patience` seconds, and recover the work of lost ones.

        Its leases whose tokens are not in `held` are handed back. `resumable` names batches seen to keep checkpoints.
        `generations` saves work: give it by batch, if all that are held are stacks that were granted in those.
        """
        reply = self._connection.run(
            "heartbeat",
            worker=vars(worker) | {"total": worker.total.stored()},
            held=held,
            generations=generations,
            resumable=resumable,
            patience=patience,
            lease_seconds=lease_seconds,
        )
        return from_fields(HeartbeatReply, reply)

    def leave(self, worker: str) -> None:
        """Remove a worker that has ended. Leases that it still holds count as lost."""
        self._connection.run_steps("leave", worker=worker)

    def reap(self, lease_seconds: float) -> None:
        """Recover the work of lost workers, as every heartbeat does. For when no worker is left."""
        self._connection.run_steps("reap", lease_seconds=lease_seconds)

    def set_aside(self, worker: str, reason: str) -> bool:
        """Give a worker no more work, and void its leases. False if that was done before."""
        return bool(self._connection.run("set_aside", worker=worker, reason=reason)["first"])

    def aside(self) -> dict[str, str]:
        """The ids of the workers that are set aside, with the reasons."""
        return {worker: why.decode() for worker, why in self._connection.hash(f"{self._prefix}aside").items()}

    def worker(self, id: str) -> Worker | None:
        (data,) = self._descriptions([id.encode()])
        return _decode(data) if data else None

    def workers(self) -> list[Worker]:
        """Those that are not known to be gone. Only here is `overdue` filled in."""
        found = self._connection.read(lambda redis: redis.zrange(f"{self._prefix}workers", 0, -1, withscores=True))
        if not found:
            return []
        now, descriptions = self._connection.now(), self._descriptions([id for id, _ in found])
        return [_decode(data, due < now) for data, (_, due) in zip(descriptions, found, strict=True) if data]

    def neighbours(self, pid_space: str) -> list[Worker]:
        """The workers in one space of process numbers."""
        ids = self._connection.read(lambda redis: redis.smembers(f"{self._prefix}neighbours:{pid_space}"))
        return [_decode(data) for data in self._descriptions(list(ids)) if data]

    def idle(self) -> int:
        """How many workers have found no work, and wait to be woken."""
        return int(self._connection.read(lambda redis: redis.zcard(f"{self._prefix}idle")))

    def _descriptions(self, ids: list[bytes]) -> list[bytes | None]:
        keys = [f"{self._prefix}worker:{id.decode()}" for id in ids]
        return self._connection.read(lambda redis: redis.mget(keys)) if keys else []

    def wakings(self, worker: str) -> Iterator[Literal["claim", "check"]]:
        """Yield whenever the worker should claim, or check its leases by a heartbeat. Ends only by ServerError.

        It begins with "claim", since work may have appeared while nobody listened.
        """
        check = f"{self._prefix}check"
        try:
            with self._connection.endpoint.client().pubsub() as channel:
                channel.subscribe(f"{self._prefix}wake:{worker}", check)
                while True:
                    if not (message := channel.get_message(timeout=3600)):
                        continue
                    if message["type"] == "message" and (message["data"] or message["channel"] == check.encode()):
                        yield "check"
                    else:
                        yield "claim"
        except (redis_errors.RedisError, OSError) as error:
            raise ServerAwayError(str(error)) from error
