"""Reading and changing the states of a batch's points, a page at a time."""

import zlib
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from sweepery.tasks.base.folders import archive_name
from sweepery.tasks.ledger import PAGE, states
from sweepery.tasks.ledger.blocks import Attempt
from sweepery.tasks.ledger.conditions import Conditions
from sweepery.tasks.ledger.connection import Connection, unpack
from sweepery.tasks.ledger.header import BatchGoneError, Header
from sweepery.tasks.ledger.pages import Page, PageContents
from sweepery.tasks.ledger.stages import Hold, HoldNeededError
from sweepery.tasks.ledger.states import UNSTARTED, StoredState


@dataclass(frozen=True)
class Move:
    """A change that a client makes to chosen points. Those in other states than `sources` stay as they are."""

    sources: tuple[StoredState, ...]
    target: StoredState
    afresh: bool = False  # their attempts are forgotten


RETRY = Move(("failed", "cancelled"), "pending")
START_OVER = Move(("done", "failed", "cancelled", "waiting"), "pending", afresh=True)
REDO = Move(("done",), "pending")  # their attempts are kept
DISCARD = Move(("done", "failed", "cancelled", "waiting", "stranded"), "cancelled", afresh=True)
CANCEL = Move(UNSTARTED, "cancelled")
BLOCK = Move(("pending", "waiting"), "blocked", afresh=True)
WITHDRAW = Move(("pending", "waiting", "done", "failed", "stranded"), "blocked", afresh=True)
FREE = Move(("done", "failed", "cancelled"), "freed", afresh=True)


class Moved(NamedTuple):
    moved: int
    running: int  # chosen points that are running, and so could not move
    blobs: list[str]  # those that nothing uses any more
    gaps: list[tuple[str, int, int]]  # such stretches of other packs: the name, the start and the size


class Shelved(NamedTuple):
    """A done point's accepted attempt, on its way into the point's history."""

    offset: int
    block: int  # the number of the block that holds it
    number: int  # among the point's attempts
    attempt: Attempt
    log: bytes
    spent: list[str]  # the folders of attempts that were shelved earlier, and are needed no more


class Waiting(NamedTuple):
    """Some points that wait to run again."""

    due: float
    conditions: Conditions
    first: int  # the index of one of them


class Points:
    """`batch` is a batch's id, and `number` a page's."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def page(self, batch: str, number: int, first: int = 0, last: int | None = None, *, owners: bool = True) -> Page:
        """The states from offset `first` to the batch's end, or exactly to `last`.

        Points that Redis lost with the end of its log read as pending. `owners` also reads which blocks hold them.
        """
        key, end = self._connection.key, PAGE - 1 if last is None else last

        def queue(pipe: Any) -> None:
            pipe.get(key(batch))
            pipe.getrange(key(batch, number, "states"), first, end)
            pipe.exists(key(batch, number, "tries"))
            if owners:
                pipe.getrange(key(batch, number, "owners"), 4 * first, 4 * end + 3)

        stored, letters, has_tries, *numbers = self._connection.read_together(queue)
        if not (header := Header.decode(stored)):
            raise BatchGoneError
        size = (min(PAGE, header.total - number * PAGE) if last is None else last + 1) - first
        letters = letters.ljust(size, states.letters("freed" if number < header.freed_pages else "pending").encode())
        if header.stopped:
            letters = letters.translate(states.WHEN_STOPPED)
        blocks = numbers[0].ljust(4 * size, b"\0") if owners else b""
        return Page(
            self._connection, batch, number, first=first, letters=letters, owners=blocks, has_tries=bool(has_tries)
        )

    def contents(self, batch: str, number: int) -> PageContents:
        """A page's outcomes, attempts and logs, for a reader that does not need its states."""
        return PageContents(self._connection, batch, number)

    def move(self, batch: str, number: int, runs: list[int], move: Move, hold: Hold | None = None) -> Moved | None:
        """`runs` is offset, count, offset, count... None if the batch is stopped, and must be resumed first.

        In a stage, points become blocked in place of pending. Raises HoldNeededError.
        """
        change = {"from": states.letters(*move.sources), "to": states.letters(move.target), "afresh": move.afresh}
        reply = self._connection.run("move", batch=batch, page=number, runs=runs, hold=hold, **change)
        if reply.get("unheld"):
            raise HoldNeededError
        if reply.get("gone"):
            raise BatchGoneError
        if reply.get("stopped"):
            return None
        return Moved(reply["moved"], reply["running"], reply["blobs"], reply.get("gaps", []))

    def shelve(self, batch: str, number: int, points: list[Shelved]) -> None:
        """Keep these accepted attempts and their folders, for when their points are no longer done."""
        rows = [
            [*each[:3], archive_name(each.attempt.folder or ""), list(map(archive_name, each.spent))] for each in points
        ]
        records = [data for each in points for data in (each.attempt.encode(), each.log)]
        if self._connection.run("shelve", *records, batch=batch, page=number, points=rows).get("gone"):
            raise BatchGoneError

    def versions(self, batch: str) -> dict[int, int]:
        """By page, how often its points have settled or reopened."""
        stored = self._connection.hash(self._connection.key(batch, "versions"))
        return {int(number): int(count) for number, count in stored.items()}

    def stamps(self, batch: str, count: int) -> list[Hashable]:
        """For each of the first `count` pages, a value that changes whenever it does, even by a claim."""

        def request(redis: Any) -> Any:
            pipe = redis.pipeline(transaction=False)
            pipe.hgetall(self._connection.key(batch, "versions"))
            for number in range(count):
                pipe.get(self._connection.key(batch, number, "states"))
            return pipe.execute()

        versions, *pages = self._connection.read(request)
        return [(versions.get(b"%d" % number), zlib.crc32(letters or b"")) for number, letters in enumerate(pages)]

    def waiting(self, batch: str, most: int) -> list[Waiting]:
        """The first few groups of points that wait, by when they are due."""
        key = self._connection.key(batch, "later")
        found = self._connection.read(lambda redis: redis.zrange(key, 0, most - 1, withscores=True))
        items = [(due, unpack(item)) for item, due in found]
        return [
            Waiting(due, each["conditions"] or Conditions(), each["page"] * PAGE + each["runs"][0])
            for due, each in items
        ]
