"""Marking where each point's output ends in the stream that the foreman reads."""

import fcntl
import os
import termios
import time
import warnings
from array import array

from sweepery.workers.base.journal import BYTES_READ, MARKS, READS, Journal


class Output:
    def __init__(self, journal: Journal) -> None:
        self.descriptor = os.dup(1)
        self.unread = array("i", [0])  # where FIONREAD puts the bytes that wait in the pipe
        self._journal = journal
        self._printed = 0

    def mark(self, position: int) -> int:
        """The end is what the foreman has read, plus what waits in the pipe. Returns the journal's `READS`."""
        head, marks = self._journal.head, self._journal.marks
        while True:
            reads, printed = head[READS], head[BYTES_READ]
            fcntl.ioctl(self.descriptor, termios.FIONREAD, self.unread)
            if reads % 2 == 0 and head[READS] == reads:
                break
            time.sleep(0.0001)
        if (printed := printed + self.unread[0]) > self._printed:
            count, self._printed = head[MARKS], printed
            marks[2 * count], marks[2 * count + 1] = position, printed
            head[MARKS] = count + 1
            with warnings.catch_warnings():  # makes Python forget what it has warned of: the next log is another
                pass
        return reads
