"""Reading the states, outcomes, attempts and logs of one page of points."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sweepery.tasks.base.outcomes import CANCELLED, DONE, FAILED, PENDING, RUNNING
from sweepery.tasks.errors import InputError
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.blocks import Attempt, Block, decode_logs
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import Ledger, unpack

HISTORY = 20  # attempts that the ledger keeps for each point
LIVE_LOG_HEAD = struct.Struct("<IQ")  # the point's offset, and how many bytes it has printed in all

_AS_STATES = bytes.maketrans(b"pwrdxfc", bytes([PENDING, PENDING, RUNNING, DONE, DONE, FAILED, CANCELLED]))
_WHEN_STOPPED = bytes.maketrans(b"pwr", b"ccc")
_BLOCKS_AT_ONCE = 256


class BatchGoneError(InputError):
    """The batch was deleted while it was in use."""

    def __init__(self, message: str = "This batch has been deleted.") -> None:
        super().__init__(message)


class PageChangedError(Exception):
    """A point was reopened between two reads of its page. Read again."""


@dataclass(frozen=True)
class Page:
    """The states of the points from `first` to `first + len(letters)` of page `number`, at one moment."""

    ledger: Ledger
    batch: str
    number: int
    first: int
    letters: bytes
    owners: bytes
    has_tries: bool

    @staticmethod
    def read(
        ledger: Ledger, batch: str, number: int, first: int = 0, last: int | None = None, *, owners: bool = True
    ) -> "Page":
        """To the batch's end, or exactly to `last`: points that Redis lost with the end of its log read as pending."""
        end = PAGE - 1 if last is None else last

        def queue(pipe: Any) -> None:
            pipe.get(ledger.key(batch))
            pipe.getrange(ledger.key(batch, number, "states"), first, end)
            pipe.exists(ledger.key(batch, number, "tries"))
            if owners:
                pipe.getrange(ledger.key(batch, number, "owners"), 4 * first, 4 * end + 3)

        stored, letters, has_tries, *numbers = ledger.read_together(queue)
        if not (header := Header.decode(stored)):
            raise BatchGoneError
        size = (min(PAGE, header.total - number * PAGE) if last is None else last + 1) - first
        letters = letters.ljust(size, b"x" if number < header.freed_pages else b"p")
        if header.stopped:
            letters = letters.translate(_WHEN_STOPPED)
        return Page(
            ledger, batch, number, first, letters, b"".join(numbers).ljust(4 * size * owners, b"\0"), bool(has_tries)
        )

    @property
    def states(self) -> bytes:
        """Positions in `STATES`."""
        return self.letters.translate(_AS_STATES)

    def owner(self, offset: int) -> int:
        at = 4 * (offset - self.first)
        return int.from_bytes(self.owners[at : at + 4], "little")

    def fields(self, part: str, names: list[Any]) -> list[bytes | None]:
        key = self.ledger.key(self.batch, self.number, part)
        return self.ledger.read(lambda redis: redis.hmget(key, names)) if names else []

    def blocks(self, numbers: list[int]) -> Iterator[Block]:
        """Fetched a few at a time while they are large, since a page may hold gigabytes."""
        at, count = 0, 4
        while at < len(numbers):
            found = self.fields("blocks", numbers[at : at + count])
            at += count
            for data in found:
                if data is None:
                    raise PageChangedError
                yield Block.decode(data)
            count = max(1, min(_BLOCKS_AT_ONCE, 2**22 * len(found) // sum(len(data or b"") for data in found)))

    def block_codes(self, numbers: list[int]) -> list[str | None]:
        return [unpack(data)[1] if data else None for data in self.fields("refs", numbers)]

    def tries(self, offsets: list[int]) -> dict[int, dict[str, Any]]:
        """The counts of those points that have had an attempt outside a block."""
        found = self.fields("tries", offsets) if self.has_tries else []
        return {offset: unpack(data) for offset, data in zip(offsets, found, strict=False) if data}

    def attempts(self, wanted: Iterable[tuple[int, int]]) -> list[Attempt | None]:
        """By offset and attempt number."""
        found = self.fields("history", [f"{offset}:{number}" for offset, number in wanted])
        return [Attempt.decode(data) if data else None for data in found]

    def history(self, offset: int, count: int) -> dict[int, Attempt]:
        """The kept ones of a point's first `count` attempts, by number."""
        numbers = range(max(1, count - HISTORY + 1), count + 1)
        found = self.attempts((offset, number) for number in numbers)
        return {number: attempt for number, attempt in zip(numbers, found, strict=True) if attempt}

    def attempt_log(self, offset: int, number: int) -> bytes:
        return self.fields("logs", [f"{offset}:{number}"])[0] or b""

    def block_logs(self, number: int) -> dict[int, bytes]:
        return decode_logs(self.fields("logs", [number])[0])


def live_logs(ledger: Ledger, batch: str) -> dict[int, tuple[int, bytes]]:
    """For each running point that has printed: how many bytes in all, and the last of them."""
    leases = ledger.leases(batch)
    keys = [f"{ledger.prefix}lease:{lease['token']}:log" for lease in leases]
    logs = {}
    for lease, data in zip(leases, ledger.read(lambda redis: redis.mget(keys)) if keys else [], strict=True):
        if data:
            offset, size = LIVE_LOG_HEAD.unpack_from(data)
            logs[lease["page"] * PAGE + offset] = size, data[LIVE_LOG_HEAD.size :]
    return logs
