"""Copying a batch out of the ledger and into it in its stored form, for exports and imports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgpack

from sweepery.tasks.ledger import states
from sweepery.tasks.ledger.connection import Connection
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.pages import Page

# The hashes of a batch, and of each of its pages, that a copy carries.
BATCH_PARTS = ("data", "collators", "collated", "findings", "inputs", "written", "reported", "trials")
PAGE_PARTS = ("blocks", "refs", "columns", "tries", "history", "logs", "curves", "pieces")


@dataclass(frozen=True)
class PageCopy:
    """A page at one moment, with its states as an export has them."""

    page: Page
    refs: dict[int, bytes]  # by block
    tries: dict[int, bytes]  # by offset

    @property
    def stored_states(self) -> tuple[bytes, bytes]:
        """What `put_page` takes back."""
        return self.page.letters, self.page.owners


class Copies:
    """A batch that is being restored is in the trash and out of sight, until `finish`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def progress(self, batch: str) -> list[bytes]:
        return list(self._connection.read(lambda redis: redis.lrange(self._connection.key(batch, "progress"), 0, -1)))

    def part(self, batch: str, part: str) -> dict[str, bytes]:
        """All of one of `BATCH_PARTS`."""
        return self._connection.hash(self._connection.key(batch, part))

    def page(self, batch: str, number: int, size: int) -> PageCopy | None:
        """Its first `size` points; None if all are pending and never ran. The batch need not have a header yet."""

        def queue(pipe: Any) -> None:
            for part in ("states", "owners"):
                pipe.get(self._connection.key(batch, number, part))
            for part in ("refs", "tries"):
                pipe.hgetall(self._connection.key(batch, number, part))

        letters, owners, *hashes = self._connection.read_together(queue)
        if not letters:
            return None
        refs, tries = ({int(name): value for name, value in each.items()} for each in hashes)
        letters = letters[:size].translate(states.AS_EXPORTED).ljust(size, states.letters("pending").encode())
        owners = (owners or b"")[: 4 * size]
        page = Page(self._connection, batch, number, first=0, letters=letters, owners=owners, has_tries=bool(tries))
        return PageCopy(page, refs, tries)

    def entries(self, batch: str, number: int, part: str, names: Sequence[int | str]) -> list[bytes | None]:
        """Some of one of `PAGE_PARTS`."""
        return list(self._connection.read(lambda redis: redis.hmget(self._connection.key(batch, number, part), names)))

    def begin(self, batch: str) -> None:
        """Put the new id in the trash, so that whatever a killed import leaves is freed."""
        self._connection.run("restore", batch=batch)

    def put_entries(self, batch: str, number: int | None, part: str, entries: Mapping[str, bytes]) -> None:
        """Add to a part of page `number`, or of the batch if that is None."""
        self._connection.run("restore", *entries.values(), batch=batch, page=number, part=part, names=list(entries))

    def put_done_by_code(self, batch: str, counts: Mapping[str, int]) -> None:
        self.put_entries(batch, None, "codes", {code: b"%d" % count for code, count in counts.items()})

    def put_segment(self, batch: str, start: int, data: bytes) -> None:
        self._connection.run("restore", data, batch=batch, starts=[start])

    def put_page(self, batch: str, number: int, letters: bytes, owners: bytes) -> None:
        self._connection.run("restore", letters, owners, batch=batch, page=number)

    def finish(self, batches: Sequence[tuple[Header, Sequence[bytes]]]) -> str | None:
        """Bring batches into sight, settled and with their progress: all or none. Returns a name that is taken."""
        parts = [part for header, progress in batches for part in (msgpack.packb(header.stored()), *progress)]
        samples = [len(progress) for _, progress in batches]
        taken: str | None = self._connection.run("restore", *parts, batch=batches[0][0].id, finish=samples).get("taken")
        return taken
