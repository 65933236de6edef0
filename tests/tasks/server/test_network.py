import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from subprocess import PIPE

import pytest
import redis

from support.needs import need
from support.servers import UNSHARE, need_namespaces, occupy, output, python, record, running
from support.waiting import until
from sweepery.tasks.base.home import write_private
from sweepery.tasks.errors import ServerError
from sweepery.tasks.server import control, dial, route
from sweepery.tasks.server.endpoint import Endpoint


def holder_of(ticket, path, monkeypatch):
    write_private(path, ticket)
    with monkeypatch.context() as patch:
        patch.setenv("SWEEPERY_TICKET", str(path))
        patch.setenv("SWEEPERY_HOME", str(path.with_name("unseen")))
        patch.delenv("SWEEPERY_NAMESPACE", raising=False)
        return Endpoint()


def test_exposing_drops_no_client_and_a_ticket_is_enough_across_restarts(endpoint, tmp_path, monkeypatch):
    endpoint.ensure()
    connection = endpoint.client().client_id()
    monkeypatch.setenv("SWEEPERY_NAMESPACE", "lab")
    remote = holder_of(Endpoint().ticket(), tmp_path / "ticket", monkeypatch)
    assert endpoint.client().client_id() == connection
    assert record(endpoint).addresses == ["127.0.0.1"]
    remote.ensure()
    remote.client().set("a", 1)
    remote.sync()
    assert (remote.namespace, remote.shares_home, remote.may_start) == ("lab", False, False)
    control.stop(endpoint.home)
    with pytest.raises(ServerError, match="refused"):
        remote.ensure()
    monkeypatch.delenv("SWEEPERY_BIND")
    endpoint.ensure()
    assert remote.client().get("a") == b"1"
    assert remote.client().config_get("bind") == {"bind": "127.0.0.1"}
    assert "U" in endpoint.client().client_info()["flags"]
    assert not remote.home.exists


def test_addresses_can_change_under_a_connected_client_and_a_wrong_one_is_refused(endpoint, tmp_path, monkeypatch):
    remote = holder_of(endpoint.ticket(), tmp_path / "ticket", monkeypatch)
    connection, port = remote.client().client_id(), record(endpoint).port
    monkeypatch.setenv("SWEEPERY_BIND", "127.0.0.1, 127.0.0.2")
    endpoint.expose()
    monkeypatch.setenv("SWEEPERY_BIND", "203.0.113.1")
    with pytest.raises(ServerError, match=r"203\.0\.113\.1.*SWEEPERY_BIND"):
        endpoint.expose()
    assert (record(endpoint).addresses, record(endpoint).port) == (["127.0.0.1", "127.0.0.2"], port)
    assert remote.client().client_id() == connection


def test_each_address_is_tried_past_silent_closed_and_foreign_ones(endpoint, endpoint_at, tmp_path, monkeypatch):
    endpoint.expose()
    good = route.for_other_hosts(route.from_record(record(endpoint)))
    monkeypatch.setenv("SWEEPERY_BIND", "127.0.0.2")
    stranger = endpoint_at(tmp_path / "stranger")
    (stranger.home.folder("server") / "port").write_text(str(good.port))
    stranger.expose()
    # A listener whose backlog is full drops attempts, as a firewall does.
    with socket.create_server(("127.0.0.4", good.port), backlog=0), socket.create_connection(("127.0.0.4", good.port)):
        with dial.dial(replace(good, hosts=("127.0.0.4", "127.0.0.3", "127.0.0.2", "127.0.0.1"))) as connection:
            assert connection.getpeername()[0] == "127.0.0.1"
        monkeypatch.setattr(dial, "CONNECT_SECONDS", 1)
        with pytest.raises(ConnectionError, match=r"0\.3:\d+: Connection refused.*not the one expected.*no answer"):
            dial.dial(replace(good, hosts=("127.0.0.4", "127.0.0.3", "127.0.0.2")))


def test_a_command_is_never_sent_twice_and_a_fork_leaves_the_parent_connected(endpoint, tmp_path, monkeypatch):
    remote = holder_of(endpoint.ticket(), tmp_path / "ticket", monkeypatch)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(remote.client().blpop, "nothing", 20)
        (blocked,) = until(lambda: [each for each in endpoint.client().client_list() if each["cmd"] == "blpop"])
        endpoint.client().client_kill_filter(_id=blocked["id"])
        with pytest.raises(redis.ConnectionError):
            waiting.result()
    code = """
import sys
first = endpoint.client().client_id()
if not os.fork():
    sys.exit(endpoint.client().client_id() == first)
print(os.wait()[1], endpoint.client().client_id() == first)
"""
    assert output(python(code), env=os.environ | remote.environment()) == "0 True"


CUT_OFF = """
import json, socket, subprocess, redis
from concurrent.futures import ThreadPoolExecutor
from sweepery.tasks.server.dial import _TCP_OPTIONS
for name in ("TCP_KEEPIDLE", "TCP_KEEPINTVL", "TCP_USER_TIMEOUT"):
    _TCP_OPTIONS[name] = max(1, _TCP_OPTIONS[name] // 6)
def ip(words):
    subprocess.run(["ip", *words.split()], check=True)
ip("link set lo up")
ip("link add left type veth peer name right")
ip("address add 10.9.8.7/24 dev left")
ip("link set left up")
ip("link set right up")
del os.environ["SWEEPERY_BIND"]
write_private(endpoint.home.path / "ticket", endpoint.ticket())
os.environ["SWEEPERY_TICKET"] = str(endpoint.home.path / "ticket")
idle, busy = Endpoint().client(), Endpoint().client()
busy.ping()
with ThreadPoolExecutor() as pool:
    calls = [pool.submit(idle.blpop, "nothing", 0)]
    while not endpoint.client().info()["blocked_clients"]:
        pass
    ip("link set lo down")
    calls.append(pool.submit(busy.ping))
errors = [isinstance(call.exception(), redis.ConnectionError | redis.TimeoutError) for call in calls]
print(json.dumps([Record.read(endpoint.home).addresses, errors]))
"""


def test_every_interface_is_advertised_and_a_partition_raises():
    need_namespaces()
    need(any(os.path.exists(f"{folder}/ip") for folder in os.get_exec_path()), "needs iproute2")
    isolate = [*UNSHARE, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    addresses, errors = json.loads(output([*isolate, *python(CUT_OFF)]))
    assert addresses[:3] == ["10.9.8.7", socket.gethostname(), "127.0.0.1"]
    assert errors == [True, True]


CELERY_APP = """
import celery, socket, kombu.transport.redis as transport
from celery.backends.redis import RedisBackend
from sweepery.tasks.server.endpoint import Endpoint

socket.gethostname = lambda: "node7"  # Away from the server's host, only TLS is tried.
routed = Endpoint().connection_class()
class Channel(transport.Channel):
    connection_class = routed
class Transport(transport.Transport):
    Channel = Channel
class Backend(RedisBackend):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.connparams["connection_class"] = routed

app = celery.Celery(broker="redis://:wrong@127.0.0.1:1/9", backend="routed_app:Backend")
app.conf.broker_transport = "routed_app:Transport"

@app.task
def double(text):
    return text * 2
"""

CELERY_CLIENT = """
import redis
from routed_app import app, double
def pinged():
    try:
        return app.control.ping(limit=1, timeout=1)
    except redis.ConnectionError:  # Kombu does not retry a read on a pooled connection that has died.
        return False
def check():
    assert double.delay("x" * 300_000).get(60) == "x" * 600_000
    while not pinged():
        pass
    assert not [each for each in endpoint.client().client_list() if "U" in each["flags"]]
check()
print("checked", flush=True)
input()
check()
"""


def test_a_celery_worker_and_client_follow_a_restart_on_another_port_under_tls(endpoint, tmp_path):
    (tmp_path / "routed_app.py").write_text(CELERY_APP)
    endpoint.expose()
    first = record(endpoint).port
    worker = [sys.executable, "-m", "celery", "-A", "routed_app", "worker", "-c1", "--without-mingle"]
    options = {"cwd": tmp_path, "env": os.environ | endpoint.environment()}
    with (
        running(worker, **options) as celery,
        running(python(CELERY_CLIENT), stdin=PIPE, stdout=PIPE, **options) as client,
    ):
        try:
            assert client.stdout.readline() == b"checked\n"
            control.stop(endpoint.home)
            with occupy(first):
                endpoint.ensure()
            assert record(endpoint).port != first
            os.write(client.stdin.fileno(), b"\n")
            assert client.wait(120) == 0
        finally:
            celery.terminate()
            celery.wait(60)
