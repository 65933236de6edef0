"""The operations of a search: appending its trials, and holding them back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sweepery.tasks.ledger.batches import NewSegment
from sweepery.tasks.ledger.connection import Connection
from sweepery.tasks.ledger.shapes import Shape
from sweepery.tasks.ledger.work import VoidLeaseError


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """One step of a proposer."""

    seen: str  # the batch's layout token before it
    layout: str  # and after
    segments: Sequence[NewSegment]
    data: Mapping[str, bytes]
    unproposed: int  # the points that are still to come. With none, the lease ends.
    uploaded: Sequence[str] = ()  # the blobs that must be whole in Redis
    shape: Shape | None = None  # only of a varied batch
    note: str | None = None  # as in `Header`
    failed: bool = False


class Searches:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def propose(self, token: str, proposal: Proposal) -> None:
        """Raises VoidLeaseError."""
        request = vars(proposal) | {"sizes": [each.size for each in proposal.segments], "data": list(proposal.data)}
        del request["segments"]
        attachments = [*(each.data for each in proposal.segments), *proposal.data.values()]
        if not self._connection.run("propose", *attachments, token=token, **request).get("accepted"):
            raise VoidLeaseError

    def crashed(self, token: str, cause: str) -> None:
        """End a proposer's lease. After five in a row that proposed nothing, the search stops."""
        self._connection.run("propose", token=token, crash=cause)

    def pause(self, batch: str, seconds: float) -> None:
        """Have nothing proposed for this long, so that the batch's layout stays as it is. 0 ends a pause."""
        self._connection.run("steer", batch=batch, seconds=seconds)

    def revive(self, batch: str, unproposed: int) -> None:
        """Go on with a search that has ended. Nothing happens to a batch that is stopped."""
        self._connection.run("steer", batch=batch, seconds=0, unproposed=unproposed)
