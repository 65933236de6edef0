"""The part of the journal in which a runner leaves reports for its foreman, so that a crash loses none."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgpack

REPORT_BYTES = 2**20

# What follows it in an entry: the step and its numbers; a record for pruners; the step at which the point was pruned.
Kind = Literal["numbers", "trial", "pruned"]


class TrialQuery(NamedTuple):
    """What a runner that prunes wants to know; see `Curves.trials`."""

    since: float | None
    most: int
    own: int | None


class Reports:
    def __init__(self, memory: memoryview) -> None:
        self._ends = memory[:16].cast("q")  # of what has been written, and of what has been taken
        self._data = memory[16:]

    def add(self, position: int, kind: Kind, content: Any) -> bool:
        """False if there is no room, until the foreman has called `clear`."""
        data, start = msgpack.packb((position, kind, content)), self._ends[0]
        if (end := start + len(data)) > len(self._data):
            return False
        self._data[start:end] = data
        self._ends[0] = end
        return True

    def take(self) -> Iterator[tuple[int, Kind, Any]]:
        """The entries that are new."""
        if (end := self._ends[0]) > (start := self._ends[1]):
            reader = msgpack.Unpacker()
            reader.feed(self._data[start:end])
            self._ends[1] = end
            yield from reader

    def clear(self) -> None:
        """Only while the runner is idle, or waits for an answer."""
        self._ends[0] = self._ends[1] = 0
