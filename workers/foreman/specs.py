"""The spec that a stack runs with: its batch's, in the folder that its points were submitted from."""

from typing import NamedTuple

from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.working_folders import WorkingFolders
from sweepery.tasks.ledger.header import BatchGoneError
from sweepery.tasks.ledger.leases import Claim
from sweepery.tasks.recipes.spec import Spec
from sweepery.workers.foreman.held import LeaseEndedError
from sweepery.workers.foreman.shift import Shift


class StackSpec(NamedTuple):
    spec: Spec
    encoded: bytes
    size: int  # how many of the lease's first points it is for. The others have another folder, and are handed back.


def spec_for(shift: Shift, claim: Claim) -> StackSpec:
    batch = claim.lease.batch

    def open_batch() -> StoredBatch:
        if not (header := shift.ledger.header(batch)):
            raise LeaseEndedError
        return StoredBatch(shift.ledger, header, shift.scratch)

    def load() -> tuple[Spec, bytes]:
        return (spec := folders.spec(entry)), spec.encode()

    stored = shift.cached(("stored", batch), open_batch)
    layout = None if stored.header.transient else claim.layout  # a stream keeps its one folder as it grows
    folders = shift.cached(("folders", batch, claim.spec, layout), lambda: WorkingFolders(stored, claim.spec))
    entry, size = folders.division.leading(claim.lease.index_runs())
    try:
        return StackSpec(*shift.cached(("spec", batch, claim.spec, entry), load), size)
    except BatchGoneError:
        raise LeaseEndedError from None
