"""Collecting what a runner prints, point by point, within a bound."""

import os
import select
import threading

from sweepery.tasks.base.units import format_bytes
from sweepery.workers.base.journal import BYTES_READ, LIMIT, MARKS, READS, Journal

# A point's log keeps this much of its start, and as much of its end.
KEPT_BYTES = 2 * 2**20
LIVE_BYTES = 128 * 1024
_STACK_BYTES = 2**18  # a stack ends early once its ended points have printed this much, to keep its commit short


class Log:
    def __init__(self) -> None:
        self.size = 0
        self._start, self._end = bytearray(), bytearray()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = KEPT_BYTES - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        del self._end[:-KEPT_BYTES]

    def text(self) -> bytes:
        dropped = self.size - len(self._start) - len(self._end)
        gap = f"\n[... {format_bytes(dropped)} of output left out ...]\n".encode() if dropped else b""
        return bytes(self._start + gap + self._end)

    def tail(self) -> bytes:
        return bytes((self._start[-LIVE_BYTES:] + self._end[-LIVE_BYTES:])[-LIVE_BYTES:])


class Output:
    """Reads the pipe in a thread of its own, so that a point never blocks on printing while Redis is away."""

    def __init__(self, pipe: int, journal: Journal) -> None:
        self._pipe: int | None = pipe
        self._journal = journal
        self._lock = threading.Lock()
        self._open = Log()  # what has been printed since the last mark
        self._ended: dict[int, bytes] = {}
        self._ended_bytes = 0
        self._marks_seen = 0
        os.set_blocking(pipe, False)
        threading.Thread(target=self._follow, args=(pipe,), daemon=True).start()

    def begin(self, size: int) -> None:
        """Before a stack, while the runner is idle."""
        with self._lock:
            self._journal.reset(size)
            self._ended, self._ended_bytes, self._marks_seen = {}, 0, 0

    def take(self, end: int) -> dict[int, bytes]:
        """The logs of the ended points before this position."""
        with self._lock:
            self._read()
            return {position: self._ended.pop(position) for position in list(self._ended) if position < end}

    def take_rest(self) -> bytes:
        """What a point that never ended has printed."""
        with self._lock:
            self._read()
            rest, self._open = self._open, Log()
            return rest.text()

    def live(self) -> tuple[int, bytes]:
        with self._lock:
            self._sort(b"")
            return self._open.size, self._open.tail()

    def _follow(self, pipe: int) -> None:
        waiting = select.poll()
        waiting.register(pipe, select.POLLIN)
        while self._pipe is not None:
            waiting.poll()
            with self._lock:
                self._read()
        os.close(pipe)

    def _read(self) -> None:
        head, data = self._journal.head, b""
        if self._pipe is not None:
            head[READS] += 1
            try:
                data = os.read(self._pipe, 2**20)  # no pipe holds more
                self._pipe = self._pipe if data else None
            except BlockingIOError:
                pass
            head[BYTES_READ] += len(data)
            head[READS] += 1
        self._sort(data)

    def _sort(self, data: bytes) -> None:
        """A point's mark is written before the next point starts, so it is here before any byte that follows it."""
        head, marks = self._journal.head, self._journal.marks
        read = head[BYTES_READ]
        while self._marks_seen < head[MARKS] and (printed := marks[2 * self._marks_seen + 1]) <= read:
            own = max(0, len(data) - (read - printed))
            self._open.add(data[:own])
            text = self._ended[marks[2 * self._marks_seen]] = self._open.text()
            data, self._open = data[own:], Log()
            self._marks_seen += 1
            self._ended_bytes += len(text)
        self._open.add(data)
        if self._ended_bytes > _STACK_BYTES:
            head[LIMIT] = 0
