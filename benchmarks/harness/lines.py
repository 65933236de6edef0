"""A TLS connection to Redis for asyncio, light enough that one process can hold many thousands."""

import asyncio
import contextlib
import socket
import ssl
from collections import deque
from collections.abc import Callable
from typing import Any

import hiredis

from harness.recording import Command
from sweepery.tasks.server.dial import CONNECT_SECONDS, CURVE
from sweepery.tasks.server.route import Route

# The server does the same work whether or not its certificate is checked.
_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_CONTEXT.check_hostname, _CONTEXT.verify_mode = False, ssl.CERT_NONE
_CONTEXT.set_ecdh_curve(CURVE)


class Line:
    """Every failure is an OSError. `on_message` is called for what comes unasked, and `on_close` once."""

    def __init__(self, on_message: Callable[[], object], on_close: Callable[[], object]) -> None:
        self._loop, self._on_message, self._on_close = asyncio.get_running_loop(), on_message, on_close
        self._socket, self._reader = socket.socket(), hiredis.Reader()
        self._awaited: deque[asyncio.Future[Any] | None] = deque()
        self.is_closed = False

    async def open(self, route: Route) -> None:
        """Each step has as long as a worker gives it."""
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        async with asyncio.timeout(CONNECT_SECONDS):
            await self._loop.sock_connect(self._socket, (route.hosts[0], route.port))
        self._socket = secure = _CONTEXT.wrap_socket(self._socket, do_handshake_on_connect=False)
        readable = asyncio.Event()
        self._loop.add_reader(secure.fileno(), readable.set)
        async with asyncio.timeout(CONNECT_SECONDS):
            while True:
                with contextlib.suppress(ssl.SSLWantReadError):
                    secure.do_handshake()
                    break
                readable.clear()
                await readable.wait()
        self._loop.add_reader(secure.fileno(), self._read)
        async with asyncio.timeout(CONNECT_SECONDS):
            await self.ask([b"AUTH", str(route.password).encode()])

    def tell(self, command: Command, reply: "asyncio.Future[Any] | None" = None) -> None:
        """Send without waiting. One that fails closes the line."""
        self._awaited.append(reply)
        try:
            self._socket.sendall(hiredis.pack_command(tuple(command)))
        except OSError:
            self.close()

    async def ask(self, command: Command) -> Any:
        """An error that Redis answers with is returned, unless it says that the server is still starting."""
        self.tell(command, future := self._loop.create_future())
        if isinstance(reply := await future, hiredis.ReplyError) and str(reply).startswith("LOADING"):
            raise ConnectionError(reply)
        return reply

    def _read(self) -> None:
        try:
            data = self._socket.recv(16_384)  # a whole TLS record
        except ssl.SSLWantReadError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
            return
        self._reader.feed(data)
        while (reply := self._reader.gets()) is not False:
            if not self._awaited:
                self._on_message()
            elif (future := self._awaited.popleft()) and not future.done():
                future.set_result(reply)

    def close(self) -> None:
        while self._awaited:
            if (future := self._awaited.popleft()) and not future.done():
                future.set_exception(ConnectionError("the connection is closed"))
        if not self.is_closed:
            self.is_closed = True
            if self._socket.fileno() >= 0:
                self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
            self._on_close()
