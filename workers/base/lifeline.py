"""A worker's lifeline: its standard input, a pipe that closes when whoever started the worker ends or lets go.

The foreman then ends the worker in good order. Should anything hang on the way, a timer in the kernel ends it.
"""

import fcntl
import os
import select
import signal

LIFELINE = 0
END_SECONDS = 8


def end_within_bound() -> None:
    """Have the kernel kill this process in `END_SECONDS`, whatever its threads do. For the main thread."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    if 0 < (sooner := signal.alarm(END_SECONDS)) < END_SECONDS:
        signal.alarm(sooner)


def hold() -> bool:
    """Have this process and its forks end within the bound once the lifeline closes. False if it has already.

    The news comes as a signal, since that reaches a process that waits for a lock or a socket.
    """
    signal.signal(signal.SIGIO, lambda *_: end_within_bound())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGIO])
    pid = os.getpid()
    fcntl.fcntl(LIFELINE, fcntl.F_SETOWN, -pid if os.getpgrp() == pid else pid)  # its group, if that is its own
    fcntl.fcntl(LIFELINE, fcntl.F_SETFL, fcntl.fcntl(LIFELINE, fcntl.F_GETFL) | os.O_ASYNC)
    return not select.select([LIFELINE], [], [], 0)[0]
