"""A batch's failures by cause, as the API describes them."""

from dataclasses import asdict

from sweepery.tasks.batches.causes import causes
from sweepery.tasks.client.client import OpenBatch

MOST_READ = 5000
_MOST_CAUSES = 50
_MOST_INDICES = 20


def grouped(batch: OpenBatch) -> dict[str, object]:
    found = [] if batch.stored.header.transient else causes(batch, MOST_READ)
    return {
        "failed": batch.stored.header.failed,
        "read": sum(cause.count for cause in found),
        "more_causes": max(0, len(found) - _MOST_CAUSES),
        "causes": [
            {"count": cause.count, **asdict(cause), "indices": cause.indices[:_MOST_INDICES].tolist()}
            for cause in found[:_MOST_CAUSES]
        ],
    }
