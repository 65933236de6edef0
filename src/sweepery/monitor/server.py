"""Putting the monitor together, and serving it."""

import asyncio
import contextlib
import errno
import logging
import re
import signal
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets

from sweepery.monitor import api, controls, metrics, pages
from sweepery.monitor.cache import Tables
from sweepery.monitor.celery_app import MonitorApp
from sweepery.monitor.flower_internals import Flower
from sweepery.monitor.handlers import Context
from sweepery.monitor.login import Login
from sweepery.monitor.pilots import Pilots
from sweepery.pool import web as submitters
from sweepery.tasks.client.client import Client
from sweepery.tasks.errors import InputError

USUAL_PORTS = range(5555, 5575)


@dataclass(frozen=True, kw_only=True)
class Site:
    """Where and how the monitor is served."""

    address: str
    port: int | None  # None for the first usual one that is free
    url_prefix: str  # empty, or with a slash before and none after
    read_only: bool
    tls: ssl.SSLContext | None


def checked_prefix(text: str) -> str:
    if not (path := text.strip("/")):
        return ""
    if not all(re.fullmatch(r"[\w@~-][\w.@~-]*", part, re.ASCII) for part in path.split("/")):
        raise InputError(f"--url-prefix must be a path of letters, digits and . _ - @ ~, such as /a/b, not {text!r}.")
    return f"/{path}"


def tls_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if not certificate and not key:
        return None
    if not certificate or not key:
        raise InputError("HTTPS needs both --certfile and --keyfile.")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        raise InputError(f"{certificate} and {key} are not a certificate and its key, as PEM: {error}.") from None
    return context


async def serve(client: Client, login: Login, site: Site, announce: Callable[[int], None]) -> int:
    """Serve until a signal comes.

    Returns the signal that ended it. `announce` is given the port, once requests are answered.
    """
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(each) for each in _bind(site)]
        context = Context(client, Tables(client), Pilots(client.ledger))
        flower = Flower(
            MonitorApp(client),
            login,
            [*pages.routes(site.url_prefix), *api.routes(context), *metrics.routes(context), *controls.routes()],
            [*pages.assets(), *submitters.routes(client)],
            url_prefix=site.url_prefix,
            read_only=site.read_only,
            compress_response=True,
            **pages.settings(site.url_prefix),
        )
        client.ledger.open()
        # From here on a stopped server stays stopped, and the pages say so at once.
        client.ledger.endpoint.may_start = False
        client.ledger.patience = 1
        _quieten()

        ending: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, ending.put_nowait, number)
        server = HTTPServer(flower, ssl_options=site.tls)
        server.add_sockets(sockets)
        stack.callback(server.stop)
        flower.listen_to_workers()
        context.tables.keep_warm()
        announce(sockets[0].getsockname()[1])
        return await ending.get()


def _bind(site: Site) -> list[socket.socket]:
    for port in (*USUAL_PORTS, 0) if site.port is None else (site.port,):
        try:
            return bind_sockets(port, site.address)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise InputError(
                    f"Cannot listen on {site.address}, port {port}: {error.strerror}. Check --address and --port."
                ) from None
    raise InputError(f"Port {site.port} is in use on {site.address}. Choose another, or leave --port out.")


def _quieten() -> None:
    """Stop Flower from logging every second that there is no worker or no server. The pages explain both."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    for name in ("tornado.access", "flower.events", "flower.inspector", "kombu"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
