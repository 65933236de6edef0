"""Tells a keeper, by the exit status, whether any work or pilot waits for its home's server."""

import os
import sys

from sweepery.hpc.tracking.pilots import list_pilots
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server.endpoint import Endpoint
from sweepery.tasks.server.idleness import NOT_NEEDED


def is_needed(ledger: Ledger) -> bool:
    return (
        any(not header.settled for header in ledger.headers())
        or ledger.broker.has_waiting_tasks()
        or any(not pilot.over for pilot in list_pilots(ledger))
    )


def main(home: str) -> int:
    for namespace in Ledger(Endpoint(home=home, may_start=False)).namespaces():
        os.environ["SWEEPERY_NAMESPACE"] = namespace
        if is_needed(Ledger(Endpoint(home=home, may_start=False))):
            return 0
    return NOT_NEEDED


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
