"""Process 1 of a host. It starts what it is told to, and reaps; it kills nothing, so an orphan stays to be seen."""

import contextlib
import json
import os
import signal
import socket
import sys


def reap(*_):
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def main():
    socket.sethostname(sys.argv[1])
    signal.signal(signal.SIGCHLD, reap)
    lifeline = None
    print(flush=True)
    for line in sys.stdin:
        if lifeline is not None:  # as when the pilot or client that started the worker is killed
            os.close(lifeline)
            lifeline = None
        if order := json.loads(line):
            theirs, lifeline = os.pipe()
            streams = [
                (os.POSIX_SPAWN_DUP2, theirs, 0),
                (os.POSIX_SPAWN_OPEN, 1, order["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ]
            os.posix_spawn(order["argv"][0], order["argv"], order["env"], file_actions=streams, setpgroup=0)
            os.close(theirs)
        print(flush=True)


if __name__ == "__main__":
    main()
