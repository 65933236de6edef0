"""A redis-py connection that looks up its route each time it connects, and so follows a server that moves."""

import socket
import threading
from collections.abc import Callable
from typing import Any

import redis

from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.server.dial import CONNECT_SECONDS, dial
from sweepery.tasks.server.route import Route

# The route alone says where to go and as whom. Maintenance notices would let a server redirect the client.
_OVERRIDDEN = ("host", "port", "path", "db", "username", "password", "credential_provider", "ssl", "maint", "oss_")
_TURN_SECONDS = 1


class RoutedConnection(redis.Connection):
    find_route: Callable[[], Route]

    def __init__(self, **options: Any) -> None:
        kept = {name: value for name, value in options.items() if not name.startswith(_OVERRIDDEN)}
        # Without driver_info, redis-py reads its own package metadata from disk for every connection.
        super().__init__(**{"socket_timeout": None, **kept, "driver_info": None})  # type: ignore[no-untyped-call]
        self._place = "the server"

    def _connect(self) -> socket.socket:
        # Celery and the ledger wait and try again after redis-py's ConnectionError, and only after that.
        try:
            route = type(self).find_route()
            connection = dial(route)
        except (SweeperyError, OSError) as error:
            raise redis.ConnectionError(str(error)) from None
        self.db, self.username, self.password = route.db, route.username, route.password
        self._place = str(route)
        return connection

    def on_connect_check_health(self, check_health: bool = True) -> None:
        """Greet the server under the connect timeout, so that a frozen one is an error and not a hang."""
        assert self._sock
        self._sock.settimeout(CONNECT_SECONDS)
        try:
            super().on_connect_check_health(check_health)
        except redis.TimeoutError:
            raise redis.ConnectionError(f"{self._place}: connected, but no answer in {CONNECT_SECONDS:g} s") from None
        self._sock.settimeout(self.socket_timeout)

    def _host_error(self) -> str:
        return self._place

    def repr_pieces(self) -> list[tuple[str, Any]]:
        return [("server", self._place)]


def following(route_finder: Callable[[], Route]) -> type[redis.Connection]:
    class Connection(RoutedConnection):
        find_route = staticmethod(route_finder)

    return Connection


class _LeanPool(redis.ConnectionPool):
    """It keeps only the connection that was used last."""

    def release(self, connection: Any) -> None:
        self.disconnect(inuse_connections=False)
        super().release(connection)


class TakingTurns(redis.Redis):
    """A client whose threads share one connection. One that has waited long for its turn opens another."""

    def __init__(self, connection_class: type[redis.Connection]) -> None:
        super().__init__(connection_pool=_LeanPool(connection_class, max_connections=2**20, protocol=2))
        self._turn = threading.Lock()

    def execute_command(self, *args: Any, **options: Any) -> Any:
        has_turn = self._turn.acquire(timeout=_TURN_SECONDS)
        try:
            return super().execute_command(*args, **options)  # type: ignore[no-untyped-call]
        finally:
            if has_turn:
                self._turn.release()


def new_client(connection_class: type[redis.Connection], *, reply_seconds: float | None = None) -> redis.Redis:
    """A client that never sends a command twice. Those that `redis.Redis()` makes by itself do."""
    pool = redis.ConnectionPool(connection_class, max_connections=2**20, protocol=2, socket_timeout=reply_seconds)
    return redis.Redis(connection_pool=pool)
