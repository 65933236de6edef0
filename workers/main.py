"""`python -m sweepery.workers.main`: a Celery worker that needs no module of the user's. `Settings` say the rest."""

import json
import logging
import os
import socket
import sys
import warnings

from sweepery.tasks.base import collecting
from sweepery.workers.base import standby
from sweepery.workers.base.settings import VARIABLE, Settings

HEARTBEAT_SECONDS = 10  # Celery's, which are only for Flower. It asks for one when it starts.


def main() -> None:
    with collecting.lasting():
        import celery.apps.worker
        import celery.concurrency.prefork
        import celery.worker.consumer  # noqa: F401

        from sweepery.tasks.app import LedgerApp
        from sweepery.workers import bootsteps
    if sys.argv[1:] == [standby.FLAG]:
        standby.await_orders()
    settings = Settings(**json.loads(os.environ[VARIABLE]))
    app = LedgerApp("sweepery")
    for kind, step in bootsteps.STEPS.items():
        app.steps[kind].add(step)
    app.conf.worker_log_format = "%(asctime)s %(message)s"
    logging.getLogger("sweepery").setLevel(logging.WARNING if settings.only else logging.INFO)
    warnings.filterwarnings("ignore", "You're running the worker with superuser")  # as one does in a container
    worker = app.Worker(
        hostname=f"{settings.id}@{settings.host or socket.gethostname()}",
        concurrency=settings.slots,
        queues=settings.queues,
        loglevel="WARNING",
        quiet=True,
        without_gossip=True,  # its traffic grows with the square of the workers
        without_mingle=True,
        heartbeat_interval=HEARTBEAT_SECONDS,
    )
    # Said at every lost connection. Making the worker puts Celery's own filters first, so this one comes after.
    warnings.filterwarnings("ignore", r"\s*In Celery 5.1 we introduced")
    worker.start()
    sys.exit(worker.exitcode)


if __name__ == "__main__":
    main()
