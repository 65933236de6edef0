"""The proposer of a search, in a runner. Unlike a point, it reads and changes the ledger itself."""

import contextlib
import functools
import gc
import os
from pathlib import Path

from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.ledger.header import BatchGoneError
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server.endpoint import Endpoint


@functools.cache
def _ledger() -> Ledger:
    return Ledger(Endpoint(may_start=False))


def propose(batch: str, root: str | None, token: str) -> bool:
    """Returns whether this process may serve another search."""
    if header := _ledger().header(batch):
        with contextlib.suppress(BatchGoneError):
            stored = StoredBatch(_ledger(), header, Path(root) if root else None)
            with contextlib.suppress(OSError):
                os.chdir(stored.spec_here().folder)
            if header.references:
                from sweepery.tasks.submitting.keeping import keep_promise

                keep_promise(stored, token)
                return False
            from sweepery.tasks.submitting.proposing import Proposer

            if not gc.get_freeze_count():
                gc.freeze()  # a sampler makes many short-lived objects, and each collection would visit all modules
            proposer = Proposer(stored, token)
            proposer.run()
            return proposer.is_plain
    return False
