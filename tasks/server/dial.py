"""Opening a socket along a route."""

import errno
import functools
import os
import selectors
import socket
import ssl
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from sweepery.tasks.server.route import Route, Tls, host_and_port

CONNECT_SECONDS = 10.0
# That of a home's certificate. Redis may prefer a larger one, whose handshake costs it over four times as much.
CURVE = "prime256v1"
_HEAD_START_SECONDS = 0.25
# A peer that is cut off is noticed after about 12 s, whether the connection is idle or has data in flight.
_TCP_OPTIONS = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 6, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 12_000}

_last_good: dict[tuple[str, ...], str] = {}


def dial(route: Route) -> socket.socket:
    """A connected socket, verified if TLS. The ConnectionError says what happened at each address."""
    failures: list[str] = []
    if route.socket:
        try:
            return _dial_unix(route.socket, private=route.managed)
        except OSError as error:
            failures.append(f"{route.socket}: {_words(error)}")
    if route.hosts:
        context = _context(route.tls) if route.tls else None
        with closing(_answers(route, failures)) as answers:
            for host, connection in answers:
                try:
                    connection.settimeout(CONNECT_SECONDS)
                    if context and route.tls:
                        connection = context.wrap_socket(connection, server_hostname=route.tls.name or host)
                except OSError as error:
                    connection.close()
                    failures.append(f"{host_and_port(host, route.port)}: {_words(error)}")
                else:
                    _last_good[route.hosts] = host
                    return connection
    raise ConnectionError("; ".join(failures))


def _dial_unix(path: str, *, private: bool) -> socket.socket:
    # Once a temporary folder is gone, anyone can make one of that name and wait there for the password.
    if private and os.lstat(os.path.dirname(path)).st_uid != os.geteuid():
        raise PermissionError("its folder belongs to another user")
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(CONNECT_SECONDS)
        connection.connect(path)
    except BaseException:
        connection.close()
        raise
    return connection


def _answers(route: Route, failures: list[str]) -> Generator[tuple[str, socket.socket], None, None]:
    """Connections in the order in which they come up. Attempts overlap, since a firewall may drop them in silence."""
    targets = _targets(route, failures)
    deadline = 0.0
    with selectors.DefaultSelector() as pending:
        try:
            while True:
                if target := next(targets, None):
                    host, family, address = target
                    try:
                        pending.register(_begin(family, address), selectors.EVENT_WRITE, host)
                    except OSError as error:
                        failures.append(f"{host_and_port(host, route.port)}: {_words(error)}")
                        continue
                    deadline = time.monotonic() + CONNECT_SECONDS
                elif not pending.get_map() or time.monotonic() > deadline:
                    return
                for key, _ in pending.select(_HEAD_START_SECONDS):
                    connection = pending.unregister(key.fileobj).fileobj
                    assert isinstance(connection, socket.socket)
                    if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                        connection.close()
                        failures.append(f"{host_and_port(key.data, route.port)}: {os.strerror(code)}")
                    else:
                        yield key.data, connection
        finally:
            for key in list(pending.get_map().values()):
                assert isinstance(key.fileobj, socket.socket)
                key.fileobj.close()
                failures.append(f"{host_and_port(key.data, route.port)}: no answer in {CONNECT_SECONDS:g} s")


def _targets(route: Route, failures: list[str]) -> Iterator[tuple[str, int, Any]]:
    seen = set()
    for host in sorted(route.hosts, key=lambda host: host != _last_good.get(route.hosts)):
        try:
            found = socket.getaddrinfo(host, route.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            failures.append(f"{host}: {_words(error)}")
            continue
        for family, _, _, _, address in found:
            if address not in seen:
                seen.add(address)
                yield host, family, address


def _begin(family: int, address: Any) -> socket.socket:
    connection = socket.socket(family)
    try:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _TCP_OPTIONS.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        connection.setblocking(False)
        if (code := connection.connect_ex(address)) not in (0, errno.EINPROGRESS):
            raise OSError(code, os.strerror(code))
    except BaseException:
        connection.close()
        raise
    return connection


@functools.lru_cache(maxsize=16)
def _context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if tls.authority or tls.authority_file:
            context.load_verify_locations(cafile=tls.authority_file, cadata=tls.authority)
        else:
            context.load_default_certs()
        if tls.client_certificate_file:
            context.load_cert_chain(tls.client_certificate_file, tls.client_key_file)
    except OSError as error:
        files = ", ".join(filter(None, (tls.authority_file, tls.client_certificate_file, tls.client_key_file)))
        raise ConnectionError(f"cannot load {files or 'the certificate'}: {_words(error)}") from None
    if tls.authority:  # a home's own server
        context.set_ecdh_curve(CURVE)
    context.check_hostname = tls.verify and tls.check_name
    if not tls.verify:
        context.verify_mode = ssl.CERT_NONE
    return context


def _words(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not the one expected ({error.verify_message})"
    return getattr(error, "strerror", None) or str(error)
