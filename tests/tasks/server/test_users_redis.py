import os
import pickle
from urllib.parse import quote

import pytest
import redis

from support.servers import SERVER_COMMAND, free_port, output, python, run, users_redis
from sweepery.tasks.errors import InputError, ServerError
from sweepery.tasks.server import fitness, route
from sweepery.tasks.server.endpoint import SECRET_VARIABLES, Endpoint

PASSWORD = "s3cret/@#?"


def test_a_users_redis_is_used_unchanged_and_handed_to_children_without_its_password(tmp_path, monkeypatch, caplog):
    with users_redis(tmp_path, "--appendonly", "yes", password=PASSWORD) as port:
        monkeypatch.setenv("SWEEPERY_URL", f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/3")
        monkeypatch.setenv("SWEEPERY_NAMESPACE", "lab")
        endpoint = Endpoint()
        endpoint.ensure()
        endpoint.expose()
        endpoint.client().set("a", 1)
        endpoint.sync()
        endpoint.compact()
        assert not (endpoint.embedded or endpoint.shares_home or endpoint.home.exists or caplog.text)
        assert not {"cmdstat_config|set", "cmdstat_bgrewriteaof"} & endpoint.client().info("commandstats").keys()
        assert redis.Redis("127.0.0.1", port, 3, PASSWORD).keys() == [b"a"]

        variables = {name: value for name, value in os.environ.items() if name not in SECRET_VARIABLES}
        variables |= endpoint.environment()
        code = "endpoint.ensure(); print(endpoint.client().get('a'), endpoint.namespace, endpoint.may_start)"
        assert output(python(code), env=variables) == "b'1' lab False"
        status = output([*SERVER_COMMAND, "status"])
        assert "is running" in status
        assert "s3cret" not in f"{variables} {endpoint!r} {endpoint.client()!r} {status}"
        assert "cannot stop it" in run([*SERVER_COMMAND, "stop"]).stderr
        with pytest.raises(TypeError):
            pickle.dumps(endpoint)
        with pytest.raises(ServerError, match=r"Check the user, the password") as refusal:
            Endpoint(f"redis://:s3cret@127.0.0.1:{port}").ensure()
        assert "s3cret" not in str(refusal.value)


def test_a_careless_redis_gets_one_warning_and_an_evicting_one_is_refused(tmp_path, caplog):
    with users_redis(tmp_path) as port:
        for _ in range(2):
            endpoint = Endpoint(f"redis://127.0.0.1:{port}")
            endpoint.ensure()
            endpoint.sync()
        (warning,) = caplog.messages
        assert "no persistence" in warning
        assert "no password" in warning
        endpoint.client().config_set("maxmemory-policy", "allkeys-lru")
        with pytest.raises(ServerError, match="maxmemory-policy noeviction"):
            endpoint.ensure()


def test_plain_traffic_gets_a_warning_only_if_it_may_leave_the_host(tmp_path):
    with users_redis(tmp_path, "--appendonly", "yes") as port, redis.Redis(port=port) as client:

        def warning(url):
            return fitness.caveat(client, client.info(), route.from_url(url), "It")

        for host in ("redis.invalid", "192.0.2.7"):
            assert "without TLS" in warning(f"redis://:pw@{host}")
            assert warning(f"rediss://:pw@{host}") is None
        for url in ("redis://:pw@localhost", "redis://:pw@127.0.0.2", "redis://:pw@[::1]", "unix://:pw@/redis.sock"):
            assert warning(url) is None


def test_cluster_and_old_versions_are_refused(tmp_path):
    with users_redis(tmp_path, "--cluster-enabled", "yes", "--cluster-port", str(free_port())) as port:
        endpoint = Endpoint(f"redis://127.0.0.1:{port}")
        with pytest.raises(ServerError, match="Redis Cluster"):
            endpoint.ensure()
        with pytest.raises(ServerError, match=r"version 6\.2\.14"):
            fitness.refuse_unfit(endpoint.client().info() | {"redis_version": "6.2.14"}, "It")


def test_an_unreachable_redis_is_named_without_its_password():
    port = free_port()
    with pytest.raises(ServerError, match=rf"redis://127.0.0.1:{port}/0.*refused.*SWEEPERY_URL") as refusal:
        Endpoint(f"redis://:s3cret@127.0.0.1:{port}").ensure()
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    [
        "s3cret@host:6379",
        "amqp://:s3cret@host",
        "redis://:s3cret/x@host",
        "redis://user:12/s3cret@host",
        "redis://user:12#s3cret@host",
        "redis://:s3cret@host/one",
        "redis://:s3cret@[::1",
        "redis://host?pasword=s3cret",
        "redis://:s3cret@host?ssl_ca_certs=x",
        "unix://:s3cret@relative/path",
        "unix://:x/s3cret@/path",
        "unix://:/s3cret@/path",
        "unix://:12/s3cret@/path",
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(url):
    with pytest.raises(InputError) as refusal:
        Endpoint(url)
    assert "s3cret" not in str(refusal.value)


def test_celerys_spellings_of_urls_are_understood():
    assert route.from_url("redis+socket:///a%20b?virtual_host=2") == route.Route(socket="/a b", db=2)
    assert route.from_url("rediss://me:pw@[::1]?ssl_cert_reqs=CERT_NONE") == route.Route(
        hosts=("::1",), username="me", password="pw", tls=route.Tls(verify=False)
    )


@pytest.mark.parametrize("name", ["a:b", "a b", "*", "-a", "a\n", "a" * 65])
def test_a_namespace_that_could_match_anothers_keys_is_refused(name, monkeypatch):
    monkeypatch.setenv("SWEEPERY_NAMESPACE", name)
    with pytest.raises(InputError, match="SWEEPERY_NAMESPACE"):
        Endpoint()
