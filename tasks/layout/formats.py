"""The version that leads every stored segment, backfill and view."""

from typing import Any

import msgpack

from sweepery.tasks.errors import SweeperyError

FORMAT = 1


def unpack(data: bytes, what: str) -> list[Any]:
    """The fields that follow the version."""
    version, *fields = msgpack.unpackb(data)
    if version != FORMAT:
        raise SweeperyError(
            f"A stored {what} has format {version}, and this Sweepery reads format {FORMAT}. Upgrade Sweepery."
        )
    return list(fields)
