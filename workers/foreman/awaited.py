"""Whether an idle worker should stay, for a search's trials or for a stage that would have no worker without it."""

from sweepery.tasks.ledger.fleet import Worker
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import Ledger


def is_outgrown(ledger: Ledger, worker: str) -> bool:
    """Whether each search that it could work for is held up by trials that are too large for it."""
    searches = [each for each in ledger.headers() if each.unproposed and not each.awaits_sources]
    if not any(each.varied for each in searches):
        return False
    from sweepery.tasks.batches.fitting import misfits
    from sweepery.tasks.batches.status import Status

    own, now = [each for each in ledger.workers() if each.id == worker], ledger.now()
    served = [each for each in searches if Status.read(ledger, each, own).workers]
    return bool(served) and all(
        each.varied and each.counts()["pending"] > each.unproposed and misfits(ledger, each, own, now)
        for each in served
    )


def is_awaited(ledger: Ledger, worker: str) -> bool:
    """Whether it can run points whose sources are on their way, and no worker that is at work can."""
    if not (
        waiting := [each for each in ledger.headers() if (each.blocked or each.awaits_sources) and not each.settled]
    ):
        return False
    from sweepery.tasks.batches.fitting import misfits, too_large
    from sweepery.tasks.batches.stages import with_all_before
    from sweepery.tasks.batches.status import Status

    workers, now = ledger.workers(), ledger.now()

    def able(header: Header) -> list[Worker]:
        return Status.read(ledger, header, workers).workers

    def can_start(header: Header) -> bool:
        own = able(header) if header.runnable else []
        return bool(own) and not (header.varied and misfits(ledger, header, own, now))

    for stage in waiting:
        if not any(each.counts()["running"] or can_start(each) for each in with_all_before(ledger, [stage])):
            continue
        candidates = able(stage)
        for alike in ledger.sizes.unsettled(stage):
            fit = [each for each in candidates if not too_large(stage, alike.size, each, now)]
            others = [each for each in fit if each.id != worker]
            if alike.pending and len(others) < len(fit) and not any(each.busy for each in others):
                return True
    return False
