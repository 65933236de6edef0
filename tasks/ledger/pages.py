"""The states, outcomes, attempts and logs of one page of points."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from sweepery.tasks.ledger.blocks import Attempt, Block, BlockUse, decode_logs
from sweepery.tasks.ledger.connection import Connection, unpack
from sweepery.tasks.ledger.header import BatchGoneError as BatchGoneError
from sweepery.tasks.ledger.states import AS_POSITIONS, TABLE, StoredState, letters
from sweepery.tasks.ledger.tries import Tries

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

HISTORY = 20  # attempts that the ledger keeps for each point

_BLOCKS_AT_ONCE = 256


class PageChangedError(Exception):
    """A point was reopened between two reads of its page. Read again."""


def kept_attempts(count: int) -> range:
    """The numbers of the attempts that are kept of a point that has had `count`."""
    return range(max(1, count - HISTORY + 1), count + 1)


def attempt_name(offset: int, number: int) -> str:
    """An attempt's name in a page's history and logs."""
    return f"{offset}:{number}"


@dataclass(frozen=True, kw_only=True)
class PageStates:
    """The states of consecutive points of a page, at one moment. Its arrays begin at the offset `first`."""

    first: int
    letters: bytes  # as stored
    owners: bytes  # as stored, or empty if they were not read

    @property
    def states(self) -> bytes:
        """Positions in `STATES`."""
        return self.letters.translate(AS_POSITIONS)

    def is_in(self, offset: int, *states: StoredState) -> bool:
        return self.letters[offset - self.first] in letters(*states).encode()

    def having(self, *states: StoredState) -> "NDArray[np.bool_]":
        """Which points are in one of these states."""
        import numpy as np

        wanted = np.zeros(256, bool)
        wanted[list(letters(*states).encode())] = True
        return wanted[np.frombuffer(self.letters, np.uint8)]

    def is_as_exported(self) -> bool:
        """Whether it has only states that an export holds."""
        return bool(self.having(*(row.exported_as for row in TABLE.values() if row.exported_as)).all())

    def owner(self, offset: int) -> int:
        """The number of the block that holds the outcome of a point that is done."""
        at = 4 * (offset - self.first)
        return int.from_bytes(self.owners[at : at + 4], "little")

    def accepted_blocks(self) -> "NDArray[np.uint32]":
        """For each point, the number of the block that holds its outcome, or 0 if it has none."""
        import numpy as np

        owners = np.frombuffer(self.owners.ljust(4 * len(self.letters), b"\0"), "<u4")
        return np.where(self.having("done"), owners, 0)


@dataclass(frozen=True)
class PageContents:
    """Reads the outcomes, attempts and logs of page `number`, as they are when asked for."""

    _connection: Connection
    batch: str
    number: int

    def _fields(self, part: str, names: Sequence[int | str]) -> list[bytes | None]:
        key = self._connection.key(self.batch, self.number, part)
        return self._connection.read(lambda redis: redis.hmget(key, names)) if names else []

    def blocks(self, numbers: list[int]) -> Iterator[Block]:
        """Fetched a few at a time while they are large, since a page may hold gigabytes."""
        at, count, keys = 0, 4, cache(self._keys)
        while at < len(numbers):
            found = self._fields("blocks", numbers[at : at + count])
            at += count
            for data in found:
                if data is None:
                    raise PageChangedError
                yield Block.decode(data, keys)
            count = max(1, min(_BLOCKS_AT_ONCE, 2**22 * len(found) // sum(len(data or b"") for data in found)))

    def _keys(self, id: str) -> tuple[str, ...]:
        if (data := self._fields("columns", [id])[0]) is None:
            raise PageChangedError
        return tuple(unpack(data))

    def block_codes(self, numbers: list[int]) -> list[str | None]:
        """The code that computed each block; None for one that is gone."""
        return [BlockUse.decode(data).code if data else None for data in self._fields("refs", numbers)]

    def attempts(self, wanted: Iterable[tuple[int, int]]) -> list[Attempt | None]:
        """By offset and attempt number."""
        found = self._fields("history", [attempt_name(offset, number) for offset, number in wanted])
        return [Attempt.decode(data) if data else None for data in found]

    def history(self, offset: int, count: int) -> dict[int, Attempt]:
        """The kept ones of a point's first `count` attempts, by number."""
        numbers = kept_attempts(count)
        found = self.attempts((offset, number) for number in numbers)
        return {number: attempt for number, attempt in zip(numbers, found, strict=True) if attempt}

    def has_logs(self) -> bool:
        """Whether any ended attempt printed anything."""
        return bool(
            self._connection.read(lambda redis: redis.exists(self._connection.key(self.batch, self.number, "logs")))
        )

    def attempt_log(self, offset: int, number: int) -> bytes:
        return self._fields("logs", [attempt_name(offset, number)])[0] or b""

    def block_logs(self, number: int) -> dict[int, bytes]:
        return decode_logs(self._fields("logs", [number])[0])


@dataclass(frozen=True, kw_only=True)
class Page(PageStates, PageContents):
    """A page's states, with the means to read what they refer to."""

    has_tries: bool

    @staticmethod
    def read(ledger: Any, *where: Any, owners: bool = True) -> "Page":
        page: Page = ledger.points.page(*where, owners=owners)
        return page

    def tries(self, offsets: list[int]) -> dict[int, Tries]:
        """The counts of those points that have had an attempt outside a block."""
        found = self._fields("tries", offsets) if self.has_tries else []
        return {offset: unpack(data) for offset, data in zip(offsets, found, strict=False) if data}
