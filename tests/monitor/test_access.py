"""Who gets in, what is never shown, and how the command starts."""

import re
import signal
import socket
import stat
from urllib.parse import urlsplit

import flower.urls
import psutil
import pytest
from monitor.sites import Monitor, Site

from support.waiting import until
from sweepery.monitor import api, metrics, pages

CHANGES = ["/api/sweepery/batches/parked/cancel", "/api/sweepery/batches/parked/points/0/cancel", "/api/task/revoke/x"]


def same(x):
    return x


@pytest.fixture(scope="module")
def parked(site):
    return site.sweep(same, "parked", {"queue": "nobody"}, x=[1, 2])


def example(pattern):
    """An address that the route answers."""
    pattern = pattern.replace("(?:/(.*))?", "").replace("([^/]+)", "parked")
    pattern = pattern.replace("/?", "").replace("\\.", ".").removesuffix("$")
    pattern = re.sub(r"\((\w+)\|.*?\)", r"\1", re.sub(r"\((\[0-9\]|\\d)\+\)", "0", pattern))
    return "/" + re.sub(r"\(.*?\)|\.\*", "parked", pattern).lstrip("/")


def test_every_route_but_static_files_needs_the_login(site, parked):
    ours = [pattern for pattern, *_ in (*pages.routes(""), *api.routes(None), *metrics.routes(None))]
    theirs = [each[0] if isinstance(each, tuple) else each.regex.pattern for each in flower.urls.handlers]
    paths = {example(pattern) for pattern in ours + theirs} - {"/healthcheck", "/static/parked"}
    assert {"/metrics", "/broker", "/api/sweepery/batches/parked/table.csv"} < paths
    assert "/api/sweepery/batches/parked/points/0/retry" in paths
    for path in paths:
        for method, login in (("GET", None), ("POST", None), ("GET", "sweepery:wrong"), ("POST", site.login[:-1])):
            reply = site.ask(path, method, login=login)
            assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, 'Basic realm="Sweepery"'), path
    assert parked.counts()["pending"] == 2
    assert site.ask("/healthcheck", login=None).body == b"OK"


@pytest.mark.parametrize("path", ["/healthcheck", "/static/x", "/assets/common.js", "/assets/plotly-1.js"])
@pytest.mark.parametrize("headers", [{"Content-Length": "99000000"}, {"Transfer-Encoding": "chunked"}])
def test_a_public_route_takes_no_body_from_a_stranger(site, path, headers):
    assert site.ask(path, login=None, headers=headers).status == 401  # though the body is never sent


def test_celerys_variables_make_it_neither_import_your_code_nor_accept_pickles(project):
    project.write("mine.py", "event_serializer = 'pickle'\nraise SystemExit('imported')\n")
    env = {"CELERY_CONFIG_MODULE": "mine", "CELERY_LOADER": "mine:Loader"}
    monitor = Monitor(project, env=env | {"PYTHONPATH": project.folder})
    assert monitor.api("batches") == []


def test_the_login_is_no_token_for_submitters(site):
    assert site.ask("/submit", login=None).status == 200
    assert site.ask("/api/sweepery/submit/me").headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://a.test"},
        {"Origin": "null"},
    ],
)
def test_another_sites_page_cannot_change_anything(site, parked, headers):
    assert [site.ask(path, "POST", headers=headers).status for path in CHANGES] == [403] * 3
    assert parked.counts()["pending"] == 2
    assert "Access-Control-Allow-Origin" not in site.ask("/api/sweepery/batches", headers=headers).headers


def test_the_monitors_own_origin_can(site, parked):
    origin = f"http://{urlsplit(site.url).netloc}"
    assert site.api("batches/parked/retry", "POST", headers={"Origin": origin})["points"] == 0


def test_it_listens_on_loopback_alone_and_says_how_to_get_in(site):
    port = urlsplit(site.url).port
    listening = [each.laddr for each in psutil.Process(site.process.pid).net_connections() if each.status == "LISTEN"]
    assert listening == [("127.0.0.1", port)]
    assert f"ssh -N -L {port}:127.0.0.1:{port} " in site.greeting
    assert re.search(r"Password: +([0-9a-f]{32})\n", site.greeting)[1] == site.login.partition(":")[2]
    assert stat.S_IMODE((site.project.home / "monitor/login").stat().st_mode) == 0o600


@pytest.mark.parametrize("path", ["/batches", "/batches/parked", "/batches/parked/points/0", "/pilots", "/tasks"])
def test_pages_load_only_what_is_below_the_prefix(site, path):
    reply = site.ask(path)
    assert "default-src 'self'" in reply.headers["Content-Security-Policy"]
    loaded = re.findall(r'(?:src|<link[^>]*href|data-plotly)="([^"]*)"', reply.body.decode())
    assert len(loaded) > 8
    for address in loaded:
        assert address.startswith("/a/b/")
        assert site.ask(address.removeprefix("/a/b")).status == 200


def test_a_proxy_may_take_the_prefix_off(site):
    bare = Site(site.url.removesuffix("/a/b"), site.login)
    assert bare.ask("/").headers["Location"] == site.ask("").headers["Location"] == "/a/b/batches"
    assert bare.ask("/api/sweepery/batches").status == 200
    assert bare.ask("/api/sweepery/batches", login=None).status == 401


def test_no_page_holds_a_secret(site):
    (worker,) = site.worker_names()
    site.sweep(same, x=[1]).wait()
    (task, *_) = until(lambda: site.ask("/api/tasks").json(), "a task")
    secrets = (site.project.home / "server/password").read_text().strip(), site.login.partition(":")[2]
    for path in (
        *("/workers", "/workers?json=1", f"/worker/{worker}", "/broker", "/tasks", f"/task/{task}", "/metrics"),
        *("/api/workers?refresh=1", "/api/tasks", "/api/queues/length", "/api/sweepery/batches/same"),
        "/api/sweepery/pilots",
    ):
        reply = site.ask(path)
        assert reply.status == 200, path
        assert not any(secret in reply.body.decode() for secret in secrets), path
    assert not any(secret in site.log.read_text() for secret in secrets)


def test_a_read_only_monitor_changes_nothing(site, parked):
    other = Monitor(site.project, "--read-only", env={"FLOWER_BASIC_AUTH": "ann:own-secret"})
    assert "own-secret" not in other.greeting
    assert other.ask("/metrics", login=site.login).status == 401
    assert [other.ask(path, "POST").status for path in CHANGES] == [403] * 3
    assert other.api("batches/parked")["pending"] == 2
    other.process.send_signal(signal.SIGINT)
    assert other.process.wait(60) == 130


def test_the_password_is_not_written_to_a_log_file(site):
    log = site.project.folder / "nohup.out"
    with log.open("w") as file:
        process = site.project.start("sweepery", "monitor", "--port", "0", stdout=file)
    until(lambda: "Ctrl-C" in log.read_text(), "the greeting")
    process.terminate()
    assert process.wait(60) == 0
    assert "monitor/login" in log.read_text()
    assert site.login.partition(":")[2] not in log.read_text()


@pytest.mark.parametrize(
    ("options", "env", "words"),
    [
        (["--port", "TAKEN"], {}, "is in use"),
        (["--port", "TAKEN", "--address", "0.0.0.0"], {}, "unencrypted"),  # taken, so that it cannot listen anyway
        (["--port", "TAKEN"], {"FLOWER_ADDRESS": "0.0.0.0"}, "unencrypted"),
        (["--port", "TAKEN", "--address", "0.0.0.0", "--plain-http"], {}, "is in use"),
        (["--url-prefix", "a/../b"], {}, "--url-prefix must be"),
        (["--port", "0"], {"FLOWER_BASIC_AUTH": "ann:"}, "USER:PASSWORD"),
        (["--port", "0"], {"FLOWER_PERSISTENT": "1"}, "cannot honour FLOWER_PERSISTENT"),
    ],
)
def test_bad_set_up_is_refused(site, options, env, words):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = [each.replace("TAKEN", str(taken.getsockname()[1])) for each in options]
        said = site.project.run("sweepery", "monitor", *options, env=env, status=2).stderr
    assert words in said
    assert "Traceback" not in said
