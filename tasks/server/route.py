"""A route: all that it takes to connect to one Redis. It comes from a URL, from the home's record or from a ticket."""

import json
import os
import socket
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from sweepery.tasks.errors import InputError, ServerError, suggest
from sweepery.tasks.server import processes
from sweepery.tasks.server.files import Record
from sweepery.tasks.server.network import CERTIFICATE_NAME

TICKET_FORMAT = 1
_FORMS = "redis://:PASSWORD@HOST:PORT/DB, rediss://... for TLS, or unix://:PASSWORD@/PATH"
_OPTIONS = ("db", "virtual_host", "username", "password")
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname")


@dataclass(frozen=True)
class Tls:
    authority: str | None = None  # Certificates to trust, as PEM; with neither this nor a file, the system's.
    authority_file: str | None = None
    name: str | None = None  # What the certificate must name, if not the host that was dialled.
    verify: bool = True
    check_name: bool = True
    client_certificate_file: str | None = None
    client_key_file: str | None = None


@dataclass(frozen=True)
class Route:
    socket: str | None = None
    hosts: tuple[str, ...] = ()
    port: int = 6379
    db: int = 0
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: Tls | None = None
    managed: bool = False  # A home's own server, rather than the user's.

    def __str__(self) -> str:
        """The address, without the password."""
        if self.socket:
            return f"unix://{self.socket}"
        return f"{'rediss' if self.tls else 'redis'}://{host_and_port(self.hosts[0], self.port)}/{self.db}"


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_here(record: Record) -> bool:
    return record.boot == processes.boot() and record.host == socket.gethostname()


def from_record(record: Record) -> Route:
    if not record.port:
        return Route(socket=record.socket, password=record.password, managed=True)
    return Route(
        socket=record.socket if is_here(record) else None,
        hosts=tuple(record.addresses),
        port=record.port,
        password=record.password,
        tls=Tls(authority=record.certificate, name=CERTIFICATE_NAME),
        managed=True,
    )


def to_url(record: Record, certificate: Path) -> str:
    """A URL, with the password, that redis-py and SWEEPERY_URL accept."""
    if not record.port:
        return f"unix://:{record.password}@{quote(os.fsencode(record.socket))}"
    # Only this one certificate is trusted, so the host's name would add nothing.
    tls = f"ssl_cert_reqs=required&ssl_check_hostname=false&ssl_ca_certs={quote(os.fsencode(certificate))}"
    return f"rediss://:{record.password}@{host_and_port(record.addresses[0], record.port)}/0?{tls}"


def from_url(url: str) -> Route:
    """Parse a Redis URL.

    No error quotes the URL: in one that is malformed, there is no telling which part is the password.
    """
    malformed = InputError(
        f"The Redis URL (SWEEPERY_URL or url=) is malformed. Write {_FORMS}, and percent-encode any of @ / ? # in the "
        "password. Or leave it unset, and Sweepery runs a server itself."
    )
    try:
        parts = urlsplit(url.strip())
        port = parts.port
    except ValueError:
        raise malformed from None
    local = parts.scheme in ("unix", "redis+socket")
    if local:
        sound = bool(parts.path) and not parts.netloc.rpartition("@")[2]
    else:
        sound = parts.scheme in ("redis", "rediss") and bool(parts.hostname) and "@" not in parts.path + parts.query
    if not sound or parts.fragment:
        raise malformed
    options = dict(parse_qsl(parts.query))
    known = _OPTIONS + (_TLS_OPTIONS if parts.scheme == "rediss" else ())
    for name in options.keys() - known:
        raise InputError(
            f"A {parts.scheme}:// URL cannot have the option {name!r}.{suggest(name, known)} "
            f"It takes {', '.join(known)}."
        )
    db = options.get("db") or options.get("virtual_host") or ("" if local else parts.path.strip("/")) or "0"
    if not db.isdecimal():
        raise malformed
    return Route(
        socket=unquote(parts.path, errors="surrogateescape") if local else None,
        hosts=() if local else (unquote(parts.hostname or ""),),
        port=port or 6379,
        db=int(db),
        username=unquote(parts.username or "") or options.get("username"),
        password=unquote(parts.password or "") or options.get("password"),
        tls=_tls(options) if parts.scheme == "rediss" else None,
    )


def _tls(options: dict[str, str]) -> Tls:
    verify = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if verify not in ("required", "optional", "none"):
        raise InputError(f"ssl_cert_reqs in the Redis URL must be required or none, not {verify!r}.")
    files = {name: os.path.abspath(options[name]) for name in _TLS_OPTIONS[:3] if name in options}
    return Tls(
        authority_file=files.get("ssl_ca_certs"),
        verify=verify != "none",
        check_name=options.get("ssl_check_hostname", "true").lower() not in ("false", "no", "0", "f", "n"),
        client_certificate_file=files.get("ssl_certfile"),
        client_key_file=files.get("ssl_keyfile"),
    )


def to_ticket(route: Route, namespace: str) -> bytes:
    return json.dumps({"format": TICKET_FORMAT, "namespace": namespace, "route": asdict(route)}).encode()


def for_other_hosts(route: Route) -> Route:
    """The route without what only this machine has."""
    if not route.hosts:
        raise ServerError(f"Other machines cannot reach {route}. Give SWEEPERY_URL a host and a port, or unset it.")
    tls = route.tls
    if tls and tls.authority_file:
        try:
            tls = replace(tls, authority=Path(tls.authority_file).read_text(), authority_file=None)
        except OSError as error:
            raise ServerError(f"Cannot read ssl_ca_certs of the Redis URL: {error}.") from None
    return replace(route, socket=None, tls=tls)


def read_ticket(path: Path) -> tuple[Route, str]:
    """The route and the namespace that a ticket file holds."""
    again = "Submit the pilot again."
    try:
        with path.open("rb") as file:
            status, content = os.fstat(file.fileno()), file.read()
    except OSError as error:
        raise ServerError(f"Cannot read {path}, which says where the server is: {error.strerror}. {again}") from None
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise ServerError(f"{path} holds a password, so it must be yours and closed to others (`chmod 600`).")
    try:
        stored = json.loads(content)
        if stored["format"] > TICKET_FORMAT:
            raise ServerError(f"{path} was written by a newer Sweepery. Upgrade the one on this machine.")
        parts = stored["route"]
        parts |= {"hosts": tuple(parts["hosts"]), "tls": parts["tls"] and Tls(**parts["tls"])}
        return Route(**parts), str(stored["namespace"])
    except (ValueError, KeyError, TypeError):
        raise ServerError(f"{path} should say where the server is, but is damaged. {again}") from None
