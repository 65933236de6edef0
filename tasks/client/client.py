"""A client: one user's way into a ledger, without Celery."""

import getpass
import os
from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Protocol

from sweepery.tasks.batches.changes import expire
from sweepery.tasks.batches.doubts import Doubts
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.layout import View
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.recipes.options import check_name
from sweepery.tasks.server.endpoint import Endpoint

DEFAULT_OWNER = "default"


class LocalWorker(Protocol):
    def check(self) -> None:
        """Start it again if it was killed. Raises if it cannot run."""


class Supply(Protocol):
    """Where workers come from. The layers above provide it."""

    def local(self, ledger: Ledger, slots: int | None, batches: list[Header]) -> AbstractContextManager[LocalWorker]:
        """A worker on this machine for these batches alone. InputError if their points do not fit here."""

    def pilots_expected(self, ledger: Ledger) -> bool:
        """Whether a pilot is queued or starting."""

    def misfit(self, ledger: Ledger, header: Header) -> str | None:
        """Why the pilots that were asked for cannot take this batch's points, or failed."""

    def advice(self) -> str | None:
        """How to get workers, if this machine is a cluster's login node."""


class Client:
    def __init__(self, endpoint: Endpoint, supply: Supply | None = None, owner: str | None = None) -> None:
        self.ledger = Ledger(endpoint)
        self.supply = supply
        # A home has one user, and may move between accounts. A Redis named by URL may be a group's.
        usual = DEFAULT_OWNER if endpoint.embedded else _login()
        self.owner = check_name(owner or os.environ.get("SWEEPERY_OWNER") or usual, "owner")

    def header(self, name: str) -> Header:
        """By `NAME` or `OWNER/NAME`."""
        if not isinstance(name, str):
            raise InputError(f"A batch is found by its name, which is text, not by {name!r}.")
        owner, _, short = name.rpartition("/")
        if self.has_ledger() and (header := self.ledger.find(owner or self.owner, short)) and self._unexpired([header]):
            return header
        known = [self.full_name(header) for header in self.headers()]
        hint = suggest(name, known) or suggest(name, [each for each in known if each.endswith(f"/{name}")])
        listing = f"There are: {', '.join(known[-20:])}." if known else "There is none yet; `sweepery run` makes one."
        raise InputError(f"There is no batch {name!r} in {self.ledger.endpoint.describe()}.{hint} {listing}")

    def headers(self) -> list[Header]:
        return self._unexpired(self.ledger.headers()) if self.has_ledger() else []

    def _unexpired(self, headers: list[Header]) -> list[Header]:
        """Workers delete what has expired, but there may be none."""
        now = self.ledger.now() if any(header.expires for header in headers) else 0
        kept = [header for header in headers if not header.expires or header.expires > now or header.feeds]
        if len(kept) < len(headers):
            expire(self.ledger)
        return kept

    def full_name(self, header: Header) -> str:
        """The name by which this client finds a batch."""
        return header.name if header.owner == self.owner else f"{header.owner}/{header.name}"

    def batch(self, batch: "str | BatchFace | OpenBatch") -> "OpenBatch":
        """All of the batch of this name, or what a `Batch` stands for."""
        if isinstance(batch, BatchFace):
            return batch._opened
        return batch if isinstance(batch, OpenBatch) else self.open(self.header(batch))

    def open(self, header: Header, chosen: View | None = None, codes: Collection[str] = ()) -> "OpenBatch":
        return OpenBatch(self, StoredBatch(self.ledger, header), chosen, codes)

    def earlier(self, batch: object) -> Header:
        """The current header of a batch that the option `after` names."""
        if not isinstance(batch, str | BatchFace | OpenBatch):
            raise InputError(f"after takes batches or their names, not {batch!r}.")
        return self.batch(batch).stored.refresh()

    def has_ledger(self) -> bool:
        """Looking for a batch in the wrong folder should not leave a home and a server there."""
        return not self.ledger.endpoint.embedded or self.ledger.endpoint.home.exists


class OpenBatch(BatchView):
    """A view of a batch, with the client that opened it. The command line, the monitor and the pool work on these."""

    def __init__(
        self, client: Client, stored: StoredBatch, chosen: View | None = None, codes: Collection[str] = ()
    ) -> None:
        super().__init__(stored, chosen, codes)
        self.client = client
        self.doubts = Doubts(stored, chosen)

    @property
    def full_name(self) -> str:
        return self.client.full_name(self.stored.header)

    def warn(self) -> None:
        """Say once what casts doubt on the results."""
        self.doubts.say(self.full_name)

    def retry(self, where: str | None = None) -> int:
        count = super().retry(where)
        self.warn()
        return count


class BatchFace:
    """The base of the public `Batch`, by which lower floors recognise one that a user passes as an option."""

    def __init__(self, opened: OpenBatch) -> None:
        self._opened = opened
        self._client = opened.client
        self._stored = opened.stored


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return DEFAULT_OWNER
