"""The journal: memory that a runner shares with its foreman, where each point's outcome lands as it ends.

So the foreman can tell which point is running and for how long, and loses no finished outcome to a crash or a hang.
"""

import mmap
from collections.abc import Iterator
from typing import Any

import msgpack

from sweepery.tasks.base import linux
from sweepery.tasks.ledger import PAGE
from sweepery.workers.base.notes import Note, Observation
from sweepery.workers.base.reports import REPORT_BYTES, Reports

# Words of `head`. The runner writes the first five, the foreman the rest.
ENDED = 0  # points that have ended
NOTES_END = 1
MARKS = 2  # entries in `marks`
RESUMABLE = 3  # a point has used its checkpoint
PROGRAM_PEAK = 4
LIMIT = 5  # no point at this position or beyond may start
STOPPING = 6
READS = 7  # odd while the foreman is reading the output pipe
BYTES_READ = 8

# A stack ends early once it has filled this much, so that one commit holds Redis only briefly.
FULL_BYTES = 2**20
_ROOM_BYTES = 4 * 2**20
_PARTS = (128, 8, 4 * PAGE, 8 * (PAGE + 1), 16 * (PAGE + 1), _ROOM_BYTES, _ROOM_BYTES, REPORT_BYTES)


class Journal:
    def __init__(self, descriptor: int) -> None:
        whole, parts = memoryview(mmap.mmap(descriptor, sum(_PARTS))), []
        for size in _PARTS:
            parts.append(whole[:size])
            whole = whole[size:]
        self.head = parts[0].cast("q")
        self.clock = parts[1].cast("d")  # time.monotonic() when the running point began; 0 while loading
        self.seconds = parts[2].cast("f")
        self.offsets = parts[3].cast("q")  # the value at position i is values[offsets[i]:offsets[i + 1]]
        self.marks = parts[4].cast("q")  # position, then how many bytes had been printed when it ended
        self.values = parts[5]
        self._notes = parts[6]
        self.reports = Reports(parts[7])

    @staticmethod
    def create() -> int:
        return linux.memory_file(sum(_PARTS))

    def reset(self, size: int) -> None:
        for word in (ENDED, NOTES_END, MARKS, RESUMABLE, PROGRAM_PEAK, STOPPING):
            self.head[word] = 0
        self.head[LIMIT] = size
        self.clock[0] = 0
        self.reports.clear()

    def add_note(self, position: int, note: Note) -> None:
        """What there is to say of a point beyond its value. It counts once the point has ended."""
        self._append(position, note)

    def add_observation(self, position: int, observation: Observation) -> None:
        self._append(~position, observation)  # negative, so that a stack with observations can still have no notes

    def notes(self, first: int, end: int) -> Iterator[tuple[int, Note]]:
        return ((position, note) for position, note in self._entries() if first <= position < end)

    def observations(self, end: int) -> Iterator[tuple[int, Observation]]:
        """Of all the points before this position."""
        return ((~position, observation) for position, observation in self._entries() if 0 <= ~position < end)

    def _append(self, position: int, entry: Note | Observation) -> None:
        data, start = msgpack.packb([position, entry]), self.head[NOTES_END]
        self._notes[start : start + len(data)] = data
        self.head[NOTES_END] = start + len(data)

    def _entries(self) -> Iterator[Any]:
        if size := self.head[NOTES_END]:
            reader = msgpack.Unpacker(strict_map_key=False, max_buffer_size=size)
            reader.feed(self._notes[:size])
            yield from reader
