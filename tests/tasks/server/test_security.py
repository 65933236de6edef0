import contextlib
import os
import pwd
import tempfile
from pathlib import Path

import pytest
import redis

from support.needs import need
from support.servers import SERVER_COMMAND, output, record
from sweepery.tasks.errors import InputError, ServerError
from sweepery.tasks.server import dial, route, tenure
from sweepery.tasks.server.endpoint import Endpoint


@pytest.fixture
def nobody():
    need(os.geteuid() == 0, "needs root, to act as a second user")
    return pwd.getpwnam("nobody")


@pytest.fixture
def public_folder():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@contextlib.contextmanager
def acting_as(user):
    """In this process, since the second user may not be able to read the interpreter under test."""
    os.setegid(user.pw_gid)
    os.seteuid(user.pw_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


def test_the_password_is_only_in_private_files(endpoint):
    endpoint.expose()
    holder, password = tenure.holder(endpoint.home), record(endpoint).password.encode()
    public = [
        Path(f"/proc/{process.pid}/{name}").read_bytes()
        for process in (holder.keeper, holder.redis)
        for name in ("cmdline", "environ")
    ]
    public.append(output([*SERVER_COMMAND, "status", "--json"]).encode())
    public.append(f"{endpoint.environment()} {endpoint!r} {record(endpoint)} {endpoint.client()}".encode())
    assert not [text for text in public if password in text]
    paths = list(endpoint.home.path.rglob("*"))
    assert {path.name for path in paths if path.is_file() and password in path.read_bytes()} == {
        "password",
        "address.json",
    }
    assert not [path for path in paths if path.stat().st_mode & 0o077 and path.parent.name != "appendonlydir"]


@pytest.mark.parametrize("name", ["h", "deep" * 30], ids=["socket in the home", "socket in tmp"])
def test_a_second_user_is_kept_out(nobody, public_folder, endpoint_at, name):
    endpoint = endpoint_at(public_folder / name)
    endpoint.expose()
    ours = record(endpoint)
    tls = redis.ConnectionPool(redis.SSLConnection, host="127.0.0.1", port=ours.port, ssl_cert_reqs="none", protocol=2)
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_pool(tls).get("a")
    with pytest.raises(redis.ConnectionError):
        redis.Redis.from_pool(redis.ConnectionPool(host="127.0.0.1", port=ours.port, password=ours.password)).get("a")
    with acting_as(nobody):
        with pytest.raises(PermissionError):
            (endpoint.home.path / "server/password").read_text()
        with pytest.raises(ConnectionError, match="Permission denied"):
            dial.dial(route.Route(socket=ours.socket))
        with pytest.raises(InputError, match="belongs to another user"):
            Endpoint().ensure()


def test_no_connection_goes_where_another_user_could_have_pointed_it(nobody, deep):
    deep.ensure()
    for folder in (deep.home.path, Path(record(deep).socket).parent):
        os.chown(folder, nobody.pw_uid, -1)
        try:
            with pytest.raises(redis.ConnectionError, match="belongs to another user"):
                Endpoint().client().ping()
        finally:
            os.chown(folder, 0, -1)


@pytest.mark.parametrize(
    ("content", "mode", "words"),
    [("{}", 0o644, "chmod 600"), ("{", 0o600, "damaged"), ('{"format": 2}', 0o600, "newer")],
)
def test_a_bad_ticket_is_refused(tmp_path, monkeypatch, content, mode, words):
    (ticket := tmp_path / "ticket").write_text(content)
    ticket.chmod(mode)
    monkeypatch.setenv("SWEEPERY_TICKET", str(ticket))
    with pytest.raises(ServerError, match=words):
        Endpoint().ensure()
