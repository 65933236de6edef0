"""The line on which a Celery worker's processes talk to their foreman."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable
from typing import Literal, TypedDict

from sweepery.tasks.base import linux
from sweepery.workers.base import wire

# ready, deaf: the worker has begun, or ceased, to take messages. busy, free: a plain task has begun, or ended.
News = Literal["ready", "deaf", "busy", "free"]


class Reply(TypedDict, total=False):
    """What the Celery task of a lease returns, or else the error that it raises."""

    value: str
    error: str
    revoked: bool  # it was cut short, and is shown so


class Terms(TypedDict):
    """What remote control may change of a worker."""

    slots: int
    queues: list[str]
    draining: bool  # it takes no more work, and ends with what it has


class ForemanLine:
    """The Celery worker's end. Each process and thread has a connection of its own."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._local = threading.local()

    def tell(self, news: News) -> None:
        self._ask(news)

    def steer(self, terms: Terms) -> None:
        self._ask("steer", terms)

    def run_lease(self, token: str, shard: int | None = None) -> Reply:
        """Have the foreman run a stack, a shard of a collation or its body, and wait until that has ended."""
        return self._ask("lease", token, shard)

    def _ask(self, *request: object) -> Reply:
        try:
            if getattr(self._local, "pid", None) != os.getpid():
                self._local.peer = socket.socket(socket.AF_UNIX)
                self._local.peer.connect(self._address)
                self._local.pid = os.getpid()
            wire.send(self._local.peer, *request)
            reply: Reply = wire.receive(self._local.peer)[0]
        except BaseException as error:
            self._local.pid = None
            with contextlib.suppress(OSError):
                self._local.peer.close()
            if not isinstance(error, OSError | EOFError):
                raise
            return {"value": "the worker is ending"}
        return reply


def answer_calls(
    listener: socket.socket,
    hear: Callable[[socket.socket, News], None],
    run_lease: Callable[[str, int | None], Reply],
    steer: Callable[[Terms], None],
) -> None:
    """The foreman's end. It never returns, and serves each connection in a thread of its own."""

    def serve(peer: socket.socket) -> None:
        with peer, contextlib.suppress(EOFError, OSError):
            try:
                while True:
                    kind, *request = wire.receive(peer)
                    if kind == "lease":
                        wire.send(peer, run_lease(*request))
                    elif kind == "steer":
                        steer(*request)
                        wire.send(peer, Reply())
                    else:
                        hear(peer, kind)
                        wire.send(peer, Reply())
            finally:
                hear(peer, "free")

    while True:
        peer, _ = listener.accept()
        if linux.peer_user(peer) == os.geteuid():  # an abstract socket has no permissions
            threading.Thread(target=serve, args=(peer,), daemon=True).start()
        else:
            peer.close()
