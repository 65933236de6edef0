"""Which idle runners to keep: each in proportion to what it cost to start, as far as memory allows."""

from collections.abc import Sequence
from dataclasses import dataclass

WARM_SECONDS, OURS_WARM_SECONDS = 30, 3
_TIMES_ITS_START, _LONGEST_SECONDS = 20, 3600


@dataclass(eq=False)
class Warmth:
    """What a runner is worth. Times are of time.monotonic()."""

    born: float
    is_prepared: bool = False  # its batch has a `prepare` function
    start_seconds: float | None = None  # for imports and `prepare`; None until its first stack has ended
    idle_since: float = 0
    batch: str | None = None  # of its last stack; None if it runs no user code
    resident: int | None = None  # bytes, once measured while it is idle

    def rest(self, now: float, batch: str | None, point_seconds: float = 0) -> None:
        """`point_seconds` is what the points of the stack that has just ended took."""
        if self.start_seconds is None:
            self.start_seconds = max(0, now - self.born - point_seconds) if batch else 0
        self.idle_since, self.batch, self.resident = now, batch, None

    @property
    def worth(self) -> float:
        """The runner with the least goes first: a costly one outlasts cheap ones that were used since."""
        return self.idle_since + min(_LONGEST_SECONDS, _TIMES_ITS_START * (self.start_seconds or 0))

    @property
    def until(self) -> float:
        return max(self.worth, self.idle_since + (WARM_SECONDS if self.batch else OURS_WARM_SECONDS))


def crowding(idle: Sequence[Warmth], room_bytes: int) -> list[Warmth]:
    """Those that must go so that the rest, whose memory has been measured, fit in this room."""
    leaving = []
    for each in sorted(idle, key=lambda each: each.worth, reverse=True):
        if (each.resident or 0) > room_bytes:
            leaving.append(each)
        else:
            room_bytes -= each.resident or 0
    return leaving
