"""Where a waiting client gets workers: this machine, or a scheduler's pilots."""

from contextlib import AbstractContextManager

from sweepery.tasks.client.client import Client, LocalWorker
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server.endpoint import Endpoint


class Supply:
    def local(self, ledger: Ledger, slots: int | None, batches: list[Header]) -> AbstractContextManager[LocalWorker]:
        from sweepery.workers.local import local_worker

        return local_worker(ledger, slots, batches)

    def pilots_expected(self, ledger: Ledger) -> bool:
        from sweepery.hpc.tracking.pilots import expected

        return expected(ledger)

    def misfit(self, ledger: Ledger, header: Header) -> str | None:
        from sweepery.hpc.launching.misfits import misfit
        from sweepery.hpc.tracking.pilots import last_failure

        return misfit(ledger, header) or last_failure(ledger, header.created)

    def advice(self) -> str | None:
        from sweepery.hpc.schedulers.detection import installed

        if not (found := installed()):
            return None
        return (
            f"This machine has a scheduler, so its own cores are not used unasked. Get workers with "
            f"`hpc-spawn --backend {found[0]} -n 10`, or run here with `-j N` (in Python, wait(workers=N)). Waiting."
        )


def connect() -> Client:
    """The client that the command line uses."""
    return Client(Endpoint(), Supply())
