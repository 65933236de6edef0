"""What a pool keeps in the ledger: its owners' shares and its published tasks."""

from dataclasses import dataclass

from sweepery.tasks.ledger.connection import Connection, unpack

PUBLISHED = "published"  # the kind of record that `publish` writes


@dataclass(frozen=True)
class Share:
    """An owner's part of the pool's slot time. `claim` enforces it."""

    owner: str
    weight: float = 1
    cap: int | None = None  # on points in progress
    running: int = 0  # points that workers hold
    seconds: float = 0  # of slot time so far; what is running counts by its estimate


class Pool:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def shares(self) -> dict[str, Share]:
        """Of every owner that has a share set, or has submitted."""
        stored = {
            owner: unpack(data) for owner, data in self._connection.hash(f"{self._connection.prefix}shares").items()
        }
        return {
            owner: Share(owner, each["weight"], each.get("cap"), each["running"], max(0, each["seconds"]))
            for owner, each in sorted(stored.items())
        }

    def set_share(self, owner: str, weight: float, cap: int | None) -> None:
        self._connection.run("share", owner=owner, weight=weight, cap=cap)

    def publish(self, name: str, record: bytes, holder: str) -> str | None:
        """`holder` holds the task's blobs. Returns the holder of the version before, which is to be purged."""
        return self._connection.run("publish", record, name=name, holder=holder).get("replaced")

    def unpublish(self, name: str) -> str | None:
        """Returns the holder of the task's blobs, which is to be purged."""
        return self._connection.run("publish", b"", name=name).get("replaced")
