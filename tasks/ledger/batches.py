"""Operations on whole batches, and reading what they hold apart from their points' states."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from sweepery.tasks.errors import InputError
from sweepery.tasks.ledger.connection import Connection, unpack
from sweepery.tasks.ledger.header import BatchGoneError, BatchSettings
from sweepery.tasks.ledger.news import News
from sweepery.tasks.ledger.stages import Hold, HoldNeededError
from sweepery.tasks.ledger.wiring import StoredReference

_SEGMENTS_AT_ONCE = 32


class NewSegment(Protocol):
    """A segment to append: how many points it holds, and its stored form."""

    @property
    def size(self) -> int: ...

    @property
    def data(self) -> bytes: ...


class Progress(NamedTuple):
    """How many points were done and failed at one time."""

    time: float
    done: int
    failed: int


class Batches:
    """`batch` is a batch's id."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def submit(
        self,
        batch: str,
        *,
        owner: str,
        name: str,
        seen: str | None,
        layout: str,
        settings: BatchSettings,
        segments: Sequence[NewSegment] = (),
        data: Mapping[str, bytes],
        after: Sequence[str] | None = None,
        uploaded: Sequence[str] = (),
        references: Sequence[StoredReference] | None = None,
        hold: Hold | None = None,
        same_program: bool = False,
    ) -> bool:
        """Create a batch, or change one whose layout token is still `seen`. False if something came between.

        `after` replaces the batches that it starts after. `uploaded` are the blobs that must be whole in Redis.
        `references` replace those of a stage. Raises HoldNeededError if `hold` has lapsed.
        With `same_program`, new code differs only in its parser, and voids no lease.
        """
        reply = self._connection.run(
            "submit",
            *(segment.data for segment in segments),
            *data.values(),
            id=batch,
            owner=owner,
            name=name,
            seen=seen,
            layout=layout,
            sizes=[segment.size for segment in segments],
            data=list(data),
            settings=settings,
            unset=[field for field, value in settings.items() if value is None],
            after=after,
            uploaded=uploaded,
            references=references,
            same_program=same_program,
            hold=hold,
        )
        if reply.get("unheld"):
            raise HoldNeededError
        return not reply.get("conflict")

    def feed(
        self,
        batch: str,
        *,
        seen: str,
        layout: str,
        segments: Sequence[NewSegment],
        needs: Sequence[str],
        spent: Mapping[int, int],
        blobs: Sequence[str],
        expires_in: float,
    ) -> Literal["taken", "behind", "stopped"]:
        """One step of a stream: append `segments`, whose blobs are `needs`, drop what is used up, and renew the expiry.

        `spent` has the sizes of the segments to drop, by first index, and `blobs` are dropped too. "behind" means
        that Redis lost earlier steps with the end of its log.
        """
        reply = self._connection.run(
            "feed",
            *(segment.data for segment in segments),
            batch=batch,
            seen=seen,
            layout=layout,
            sizes=[segment.size for segment in segments],
            needs=needs,
            spent=list(spent.items()),
            blobs=blobs,
            expires_in=expires_in,
        )
        if reply.get("gone"):
            raise BatchGoneError
        if reply.get("behind"):
            return "behind"
        return "stopped" if reply.get("stopped") else "taken"

    def set_priority(self, batch: str, priority: int) -> None:
        self._connection.run("adjust", batch=batch, settings={"priority": priority}, unset=[])

    def set_max_running(self, batch: str, count: int | None) -> None:
        self._connection.run("adjust", batch=batch, settings={"max_running": count}, unset=["max_running"])

    def set_expiry(self, batch: str, seconds: float | None) -> None:
        """Have it deleted this long from now, or never."""
        self._connection.run("adjust", batch=batch, settings={}, unset=["expires"], expires_in=seconds)

    def stop(self, batch: str, reason: str) -> int:
        """Cancel all points that are not settled, at the same cost for any size. Returns how many they are."""
        reply = self._connection.run("stop", batch=batch, reason=reason)
        if reply.get("gone"):
            raise BatchGoneError
        return int(reply["cancelled"])

    def resume(self, batch: str) -> None:
        """Write a stop out as cancelled points, after which single points can be reopened."""
        self._connection.run_steps("resume", batch=batch)

    def delete(self, batch: str) -> bool:
        """Take it out of sight, and leave what it holds to `purge`. False if it was gone already."""
        reply = self._connection.run("delete", batch=batch)
        if feeds := sorted(reply.get("feeds", {}).values()):
            raise InputError(
                f"{reply['name']} is not deleted, since {', '.join(feeds)} {'draw' if feeds[1:] else 'draws'} on it. "
                f"Delete {'those' if feeds[1:] else 'that'} first."
            )
        return not reply.get("gone")

    def purge(self, batch: str) -> None:
        """Free the keys of a batch, or other holder of blobs, that is in the trash."""
        self._connection.run_steps("purge", batch=batch)

    def in_trash(self) -> list[str]:
        """Those that are due to be purged."""
        return self._due("trash")

    def expired(self) -> list[str]:
        """Those that are due to be deleted."""
        return self._due("expiries")

    def _due(self, schedule: str) -> list[str]:
        key, now = self._connection.prefix + schedule, self._connection.now()
        return [batch.decode() for batch in self._connection.read(lambda redis: redis.zrangebyscore(key, "-inf", now))]

    def data(self, batch: str, name: str) -> bytes | None:
        """One of the things that submissions stored with it."""
        value: bytes | None = self._connection.read(lambda redis: redis.hget(self._connection.key(batch, "data"), name))
        return value

    def segments(self, batch: str, first: int = 0, last: int | None = None) -> list[tuple[int, bytes]]:
        """The segments that hold the points from `first` to `last`, with their first indices, as of one moment."""
        key = self._connection.key(batch, "segments")

        def queue(pipe: Any) -> None:
            pipe.zrevrangebyscore(key, first, "-inf", 0, 1, withscores=True)
            pipe.zrangebyscore(key, f"({first}", "+inf" if last is None else last, withscores=True)

        return [(int(start), data) for part in self._connection.read_together(queue) for data, start in part]

    def each_segment(self, batch: str, total: int) -> Iterator[tuple[int, bytes]]:
        """The segments of the first `total` points, fetched a few at a time."""
        key, after = self._connection.key(batch, "segments"), "-inf"

        def following(redis: Any) -> Any:
            return redis.zrangebyscore(key, after, f"({total}", 0, _SEGMENTS_AT_ONCE, withscores=True)

        while found := self._connection.read(following):
            yield from ((int(start), data) for data, start in found)
            after = f"({int(found[-1][1])}"

    def done_by_code(self, batch: str) -> dict[str, int]:
        """How many points each version of its code has done."""
        return {code: int(count) for code, count in self._connection.hash(self._connection.key(batch, "codes")).items()}

    def progress(self, batch: str, latest: int | None = None) -> list[Progress]:
        """The samples of its progress, or the `latest` few, oldest first."""
        key, first = self._connection.key(batch, "progress"), -latest if latest else 0
        return [Progress(*unpack(each)) for each in self._connection.read(lambda redis: redis.lrange(key, first, -1))]

    def news(self, batch: str) -> News:
        """A way to sleep until it changes."""
        return News(self._connection, batch)
