"""`python -m sweepery.hpc.scaling`: the detached process of `--auto`. Its settings come on standard input."""

import os
import pickle
import sys

from sweepery.hpc.launching.launcher import Launcher
from sweepery.hpc.scaling.daemon import Daemon
from sweepery.hpc.scaling.scaler import Scaler
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server.endpoint import Endpoint
from sweepery.tasks.server.processes import Process


def _main() -> None:
    options, most, since, token, had_work = pickle.load(sys.stdin.buffer)
    ledger = Ledger(Endpoint(may_start=False), patience=5)
    scaler = Scaler(Launcher(ledger, options), most, since)
    told, tell = os.pipe()
    if os.fork():  # the starter reaps this one, once the other is in the record
        os.close(tell)
        os._exit(0 if os.read(told, 1) else 1)
    daemon = Daemon(ledger, scaler, token)
    daemon.update(process=Process.of(os.getpid()))
    os.write(tell, b"\0")
    daemon.run(had_work)


if __name__ == "__main__":
    _main()
