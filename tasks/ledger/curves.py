"""Curves as the ledger stores them, and the trials by which a pruner compares points."""

import hashlib
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack

from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.connection import Connection, unpack
from sweepery.tasks.ledger.work import VoidLeaseError

# A curve is a row of records, one for each reported number: its step, the id of its name, and its value.
RECORD = struct.Struct("<dQd")
# A record with this id begins an attempt's reports. It voids the earlier records from its step on.
NEW_ATTEMPT = 0
_AT_ONCE = 1000


def name_id(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) | 1


@dataclass
class Addition:
    """What one point has reported since the ledger last heard of it."""

    records: bytearray = field(default_factory=bytearray)
    trial: bytes = b""  # replaces the stored one, unless it is empty


class CurveHead(NamedTuple):
    pieces: int
    lineage: str  # `Spec.lineage`

    def encode(self) -> bytes:
        data: bytes = msgpack.packb(self)
        return data

    @staticmethod
    def decode(data: bytes) -> "CurveHead":
        return CurveHead(*unpack(data))


class TrialNews(NamedTuple):
    trials: dict[int, bytes | None]  # by index; None if the point has started over
    time: float  # to ask with, the next time


class Curves:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(
        self,
        token: str,
        number: int,
        additions: Mapping[int, Addition],
        *,
        names: Sequence[str],
        lineage: str,
        is_done: bool,
    ) -> bool:
        """Extend the curves of a lease's points, given by index. `number` counts the lease's calls, from 1.

        False if the lease is a hedge, whose reports count only once its point `is_done`. Raises VoidLeaseError.
        """
        reply = self._connection.run(
            "report",
            *(data for each in additions.values() for data in (bytes(each.records), each.trial)),
            token=token,
            number=number,
            offsets=[index % PAGE for index in additions],
            names=list(names),
            lineage=lineage,
            done=is_done,
        )
        if not reply:
            raise VoidLeaseError
        return bool(reply.get("accepted"))

    def forget(self, batch: str, number: int, offsets: Sequence[int]) -> None:
        """Drop the curves of those of these points that are not done."""
        for at in range(0, len(offsets), _AT_ONCE // 4):
            self._connection.run("forget_curves", batch=batch, page=number, offsets=offsets[at : at + _AT_ONCE // 4])

    def names(self, batch: str) -> dict[int, str]:
        """Of the numbers that have been reported, by id, in the order of their first reports."""
        places = self._connection.hash(self._connection.key(batch, "reported"))
        return {name_id(name): name for name in sorted(places, key=lambda name: int(places[name]))}

    def heads(self, batch: str, number: int, offsets: Sequence[int] | None = None) -> dict[int, CurveHead]:
        """By offset, of the points of a page that have a curve. With `offsets`, it may leave out the others."""
        key = self._connection.key(batch, number, "curves")
        if offsets and len(offsets) <= _AT_ONCE:
            found = zip(offsets, self._connection.read(lambda redis: redis.hmget(key, offsets)), strict=True)
        else:
            found = self._connection.read(lambda redis: redis.hgetall(key)).items()
        return {int(offset): CurveHead.decode(data) for offset, data in found if data}

    def records(self, batch: str, number: int, heads: Mapping[int, CurveHead]) -> Iterator[bytes]:
        """Each of these curves. One whose point has started over meanwhile may be empty."""
        pieces = self._pieces(self._connection.key(batch, number, "pieces"), piece_names(heads))
        for head in heads.values():
            own = [next(pieces) for _ in range(head.pieces)]
            yield b"" if None in own else b"".join(filter(None, own))

    def _pieces(self, key: str, names: list[str]) -> Iterator[bytes | None]:
        at, count = 0, 16
        while some := names[at : at + count]:
            found = self._connection.read(lambda redis, some=some: redis.hmget(key, some))  # type: ignore[misc]
            yield from found
            at += count
            count = max(16, min(_AT_ONCE, 4 * 2**20 * count // (1 + sum(map(len, filter(None, found))))))

    def trials(self, batch: str, since: float | None, most: int, own: int | None) -> TrialNews:
        """The latest trials that have changed since then, or with None a random sample. Also that of point `own`."""
        hash, order = (self._connection.key(batch, part) for part in ("trials", "judged"))

        def queue(pipe: Any) -> None:
            pipe.time()
            if since is None:
                pipe.hrandfield(hash, most)
            else:
                pipe.zrevrangebyscore(order, "+inf", since, 0, most)

        (seconds, microseconds), changed = self._connection.read_together(queue)
        indices = [*map(int, changed or ()), *([] if own is None else [own])]
        found = self._pieces(hash, list(map(str, indices)))
        return TrialNews(dict(zip(indices, found, strict=True)), seconds + microseconds / 1e6 - 0.001)


def piece_names(heads: Mapping[int, CurveHead]) -> list[str]:
    return [f"{offset}:{piece}" for offset, head in heads.items() for piece in range(1, head.pieces + 1)]
