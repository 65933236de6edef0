"""The hatch: how a foreman's messages reach its own Celery worker without going through Redis."""

import contextlib
import socket
from collections.abc import Iterator

LISTEN = b"listen"  # a message has been put in the worker's queue in Redis
FINISH = b"finish"  # the worker is about to be killed, so it should send its last events and then answer
_MOST_BYTES, _PATIENCE_SECONDS = 65_536, 1


class Hatch:
    """Made before the foreman is forked. A message may be lost, as one in Redis may."""

    def __init__(self) -> None:
        self.worker_end, self._foreman_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.worker_end.setblocking(False)
        self._foreman_end.settimeout(_PATIENCE_SECONDS)

    def put(self, message: bytes) -> None:
        """Raises OSError if the worker is far behind."""
        self._foreman_end.send(message)

    def take(self) -> Iterator[bytes]:
        """What has been put, without waiting."""
        with contextlib.suppress(BlockingIOError):
            while True:
                yield self.worker_end.recv(_MOST_BYTES)

    def finish(self, seconds: float) -> None:
        """Wait so long at most for the worker to send its last events."""
        self._foreman_end.settimeout(seconds)
        with contextlib.suppress(OSError):
            self._foreman_end.send(FINISH)
            self._foreman_end.recv(1)

    def confirm_finish(self) -> None:
        with contextlib.suppress(OSError):
            self.worker_end.send(b"\0")
