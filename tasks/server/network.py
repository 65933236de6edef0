"""What listening on the network takes: addresses, a port and the home's certificate."""

import datetime
import ipaddress
import os
import socket
from pathlib import Path

from sweepery.tasks.base.home import write_private
from sweepery.tasks.errors import ServerError

# The certificate names no real host, since the server moves. Clients trust this one certificate and nothing else.
CERTIFICATE_NAME = "sweepery.invalid"
_EVERYWHERE = {"*": ["0.0.0.0", "-::"], "0.0.0.0": ["0.0.0.0"], "::": ["::"]}  # Redis skips a "-" address it lacks.


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def wanted_bind() -> list[str] | None:
    return os.environ.get("SWEEPERY_BIND", "").replace(",", " ").split() or None


def plan(bind: list[str]) -> tuple[list[str], list[str]]:
    """The addresses for Redis to listen on, and those for clients to try, best first."""
    listen: list[str] = []
    advertise: list[str] = []
    for name in bind or ["*"]:
        if name in _EVERYWHERE:
            listen += _EVERYWHERE[name]
            advertise += _own_addresses(ipv4=name != "::", ipv6=name != "0.0.0.0")
        else:
            own = _resolve(name)
            listen += own
            advertise += [*own, name]
    return list(dict.fromkeys(listen)), list(dict.fromkeys(advertise))


def _resolve(name: str) -> list[str]:
    own, problem = [], ""
    try:
        for family, kind, _, _, address in socket.getaddrinfo(name, 0, type=socket.SOCK_STREAM):
            try:
                with socket.socket(family, kind) as probe:
                    probe.bind(address)
                own.append(str(address[0]))
            except OSError as error:
                problem = str(error)
    except (OSError, UnicodeError) as error:
        problem = str(error)
    if not own:
        raise ServerError(
            f"The server was asked to listen on {name!r}, which is no address of {socket.gethostname()} ({problem}). "
            "Set SWEEPERY_BIND to addresses or names of that host, with commas and without ports, or to * for all."
        )
    return own


def _own_addresses(*, ipv4: bool, ipv6: bool) -> list[str]:
    import psutil

    families = [family for family, wanted in ((socket.AF_INET, ipv4), (socket.AF_INET6, ipv6)) if wanted]
    down = {name for name, state in psutil.net_if_stats().items() if not state.isup}
    found = [
        ipaddress.ip_address(entry.address)
        for family in families
        for interface, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == family and interface not in down
    ]
    outward = [str(address) for address in found if not (address.is_loopback or address.is_link_local)]
    return [*outward, socket.gethostname(), *(str(address) for address in found if address.is_loopback)]


def free_port(address: str) -> int:
    address = address.lstrip("-")
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.bind((address, 0))
        return int(probe.getsockname()[1])


def ensure_certificate(certificate: Path, key: Path) -> None:
    if certificate.exists() and key.exists():
        return
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    secret = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, CERTIFICATE_NAME)])
    signed = (
        x509.CertificateBuilder(name, name, secret.public_key(), x509.random_serial_number())
        # Neither a node's wrong clock nor a home's age may lock its owner out.
        .not_valid_before(datetime.datetime(2000, 1, 1))
        .not_valid_after(datetime.datetime(9999, 12, 31))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(CERTIFICATE_NAME)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(secret.public_key()), critical=False)
        .sign(secret, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    certificate.unlink(missing_ok=True)  # So that an interruption cannot leave a pair that does not match.
    write_private(key, secret.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    write_private(certificate, signed.public_bytes(pem))
