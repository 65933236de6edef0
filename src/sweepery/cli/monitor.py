"""`sweepery monitor`."""

import getpass
import os
import signal
import socket
import stat
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sweepery.cli.running import INTERRUPTED
from sweepery.tasks.errors import InputError
from sweepery.tasks.server.network import is_loopback

if TYPE_CHECKING:
    from sweepery.monitor.login import Login
    from sweepery.monitor.server import Site

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
# Every Celery app in the process would import what these name. That code could also allow pickled events.
_USERS_CODE = ("CELERY_CONFIG_MODULE", "CELERY_LOADER", "DJANGO_SETTINGS_MODULE")


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    envvar="FLOWER_PORT",
    metavar="P",
    help="By default 5555, or the next that is free. 0 takes any.",
)
@click.option("--address", default="127.0.0.1", envvar="FLOWER_ADDRESS", help="Where to listen; by default loopback.")
@click.option("--url-prefix", default="", envvar="FLOWER_URL_PREFIX", metavar="PATH", help="For use behind a proxy.")
@click.option("--read-only", is_flag=True, envvar="FLOWER_READ_ONLY", help="Refuse retry, cancel and worker control.")
@click.option("--certfile", type=_FILE, envvar="FLOWER_CERTFILE", help="Serve HTTPS with this certificate,")
@click.option("--keyfile", type=_FILE, envvar="FLOWER_KEYFILE", help="and this key.")
@click.option("--plain-http", is_flag=True, help="Allow an --address beyond loopback without HTTPS.")
def monitor(
    port: int | None,
    address: str,
    url_prefix: str,
    read_only: bool,
    certfile: Path | None,
    keyfile: Path | None,
    plain_http: bool,
) -> None:
    """Serve Flower, with pages for batches, points and pilots, until stopped.

    It prints the address, the login and the ssh line for a tunnel. The login is generated once and kept in
    .sweepery/monitor/login; FLOWER_BASIC_AUTH=USER:PASSWORD sets your own.

    \b
    Examples:
      sweepery monitor
      sweepery monitor --port 8080 --url-prefix /sweeps
      curl -K - http://127.0.0.1:5555/api/sweepery/batches <<< "user = $(< .sweepery/monitor/login)"
    """
    for name in _USERS_CODE:
        os.environ.pop(name, None)

    import asyncio

    from sweepery.monitor.login import Login
    from sweepery.monitor.server import Site, checked_prefix, serve, tls_context
    from sweepery.supply import connect

    if not address.strip():
        raise click.BadParameter("it is empty. For every interface, write 0.0.0.0.", param_hint="--address")
    prefix, tls = checked_prefix(url_prefix), tls_context(certfile, keyfile)
    if tls and plain_http:
        raise InputError("--certfile serves HTTPS, which --plain-http contradicts. Give one of them.")
    if not (tls or plain_http or is_loopback(address)):
        raise InputError(
            f"On {address} the login would cross the network unencrypted, and it can run code as you. Leave --address "
            "out and use an ssh tunnel, or give --certfile and --keyfile. In a container or behind a proxy that "
            "protects it, add --plain-http."
        )
    site = Site(address=address, port=port, url_prefix=prefix, read_only=read_only, tls=tls)
    client = connect()
    login = Login.find(client.ledger.endpoint.home)
    loop = asyncio.new_event_loop()
    ending = loop.run_until_complete(serve(client, login, site, lambda port: click.echo(_greeting(site, port, login))))
    sys.stdout.flush()
    # A usual exit would wait for threads that may be waiting for Redis. Every change is one operation there.
    os._exit(INTERRUPTED if ending == signal.SIGINT else 0)


def _greeting(site: "Site", port: int, login: "Login") -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(site.address, site.address)
    host = f"[{host}]" if ":" in host else host
    scheme = "https" if site.tls else "http"
    lines = [f"Monitor:   {scheme}://{host}:{port}{site.url_prefix}/"]
    if login.file and stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):  # such as nohup.out, which others may read
        lines += [f"Log in with the USER:PASSWORD in {login.file}"]
    elif login.file:
        user, _, password = login.pairs[0].partition(":")
        lines += [f"User:      {user}", f"Password:  {password}", f"           (kept in {login.file})"]
    else:
        lines += ["Log in as FLOWER_BASIC_AUTH says."]
    lines += [
        "From another machine, run this there and open the same address:"
        if host == "127.0.0.1"
        else f"From another machine, run this there and open port {port} of localhost:",
        f"  ssh -N -L {port}:{host}:{port} {_account()}{socket.gethostname()}",
    ]
    if not site.tls and not is_loopback(site.address):
        lines += [f"Warning: on {site.address} the login crosses the network unencrypted. --certfile gives HTTPS."]
    return "\n".join([*lines, "Ctrl-C stops the monitor; batches go on."])


def _account() -> str:
    try:
        return f"{getpass.getuser()}@"
    except (KeyError, OSError):  # a container's user may have no name
        return ""
