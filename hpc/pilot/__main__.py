"""`python -m sweepery.hpc.pilot ORDERS`, and on the other nodes of a job that has several, `... ORDERS POST`"""

import os
import signal
import sys

from sweepery.hpc.schedulers.allocation import STOP_SIGNALS


def main() -> None:
    # A signal that comes during the imports is kept for the supervisor.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    from sweepery.hpc.base.orders import Orders
    from sweepery.hpc.pilot.followers import Post
    from sweepery.hpc.pilot.supervisor import Supervisor

    # Not sys.exit: the reporter's thread may be stuck on a dead connection.
    os._exit(Supervisor(Orders.decode(sys.argv[1]), *map(Post.decode, sys.argv[2:])).run())


if __name__ == "__main__":
    main()
