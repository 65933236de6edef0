"""The proposer of a search, in a runner. Unlike a point, it reads and changes the ledger itself."""

import contextlib
import os
from pathlib import Path

from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.ledger.header import BatchGoneError
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server.endpoint import Endpoint
from sweepery.tasks.submitting.proposing import Proposer


def propose(batch: str, root: str | None, token: str) -> None:
    ledger = Ledger(Endpoint(may_start=False))
    if header := ledger.header(batch):
        with contextlib.suppress(BatchGoneError):
            stored = StoredBatch(ledger, header, Path(root) if root else None)
            with contextlib.suppress(OSError):
                os.chdir(stored.spec_here().folder)
            Proposer(stored, token).run()
