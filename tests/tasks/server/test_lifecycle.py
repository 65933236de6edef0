import json
import os
import resource
import shlex
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis
from click.testing import CliRunner

from support.servers import SERVER_COMMAND, output, python, record, run, running
from support.waiting import until
from sweepery.cli.server import server
from sweepery.tasks.errors import ServerError
from sweepery.tasks.server import control, tenure
from sweepery.tasks.server.endpoint import Endpoint
from sweepery.tasks.server.program import find_program


def command(*words):
    return CliRunner().invoke(server, words, catch_exceptions=False).stdout


def test_racing_commands_start_one_server(endpoint):
    def start(_):
        racer = Endpoint()
        racer.ensure()
        return racer.client().info()["process_id"]

    with ThreadPoolExecutor(5) as pool:
        assert len(set(pool.map(start, range(5)))) == 1
    assert (endpoint.home.path / "server/server.log").read_text().count("Redis is starting") == 1


def test_of_many_takers_of_a_released_claim_one_wins(endpoint):
    with ThreadPoolExecutor(8) as pool:
        for _ in range(10):
            (winner,) = filter(None, pool.map(lambda _: tenure.Tenure.take(endpoint.home), range(8)))
            winner.forget_predecessors()
            winner.release()


def test_the_server_outlives_its_starters_process_group_and_holds_none_of_its_pipes(endpoint):
    reader, writer = os.pipe()
    code = "import signal; endpoint.ensure(); os.killpg(0, signal.SIGKILL)"
    assert run(python(code), start_new_session=True, pass_fds=[writer]).returncode == -signal.SIGKILL
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read() == b""
    assert endpoint.client().ping()


def test_start_status_url_and_stop_keep_the_data(endpoint):
    assert json.loads(command("status", "--json"))["pid"] is None
    command("stop")
    assert not endpoint.home.exists
    command("start")
    client = redis.Redis.from_url(command("url").strip())
    client.set("kept", 1)
    assert json.loads(command("status", "--json"))["pid"] == client.info()["process_id"]
    assert client.config_get("*port")["port"] == "0" == client.config_get("*port")["tls-port"]
    holder = tenure.holder(endpoint.home)
    command("stop")
    assert not holder.keeper.alive
    assert not holder.redis.alive
    assert "not running" in command("status")
    command("start", "--network")
    url = command("url").strip()
    assert url.startswith("rediss://")
    assert redis.Redis.from_url(url).get("kept") == b"1" == Endpoint(url).client().get("kept")


@pytest.mark.parametrize("victim", ["redis", "keeper"])
def test_a_killed_server_is_started_again_with_its_data(endpoint, victim):
    endpoint.ensure()
    endpoint.client().set("kept", 1)
    endpoint.sync()
    before = tenure.holder(endpoint.home)
    process = getattr(before, victim)
    process.send(signal.SIGKILL)
    until(lambda: not process.alive)
    endpoint.ensure()
    assert endpoint.client().get("kept") == b"1"
    assert not before.redis.alive
    sockets = {str(path) for path in endpoint.home.path.glob("server/*.sock")}
    assert sockets <= {record(endpoint).socket}  # a long path puts it elsewhere
    assert os.path.exists(record(endpoint).socket)


def test_a_recycled_pid_is_neither_taken_for_the_server_nor_signalled(endpoint):
    endpoint.ensure()
    path = tenure.holder(endpoint.home).path
    control.stop(endpoint.home)
    with running(["sleep", "100"]) as bystander:
        with path.open("a") as file:
            print(json.dumps({"keeper": [bystander.pid, "1"], "redis": [bystander.pid, "1"]}), file=file)
        assert not control.stop(endpoint.home)
        endpoint.ensure()
        assert endpoint.client().ping()
        assert bystander.poll() is None


def test_a_server_whose_home_is_deleted_ends_without_harming_the_next(deep):
    deep.ensure()
    deep.client().set("old", 1)
    old, socket_folder = tenure.holder(deep.home), Path(record(deep).socket).parent
    shutil.rmtree(deep.home.path)
    fresh = Endpoint()
    fresh.ensure()
    until(lambda: not old.keeper.alive)
    assert not old.redis.alive
    assert not socket_folder.exists()
    assert fresh.client().get("old") is None
    last = tenure.holder(deep.home)
    shutil.rmtree(deep.home.path)
    until(lambda: not last.keeper.alive)
    assert not deep.home.exists


def test_a_copy_of_a_running_home_gets_a_server_of_its_own(endpoint, endpoint_at, tmp_path):
    endpoint.ensure()
    endpoint.client().set("n", 1)
    output(["cp", "-a", endpoint.home.path, tmp_path / "copy"])
    copy = endpoint_at(tmp_path / "copy")
    copy.ensure()
    assert copy.client().incr("n") == 2
    assert Endpoint(home=endpoint.home.path).client().get("n") == b"1"


@pytest.mark.parametrize("name", ["a \"b' \\$#%é\n", "long é'\" " * 20])
def test_awkward_home_paths_work(endpoint_at, tmp_path_factory, name):
    endpoint = endpoint_at(tmp_path_factory.mktemp("a") / name)
    assert redis.Redis.from_url(command("url").strip()).set("a", 1)
    endpoint.expose()
    assert redis.Redis.from_url(command("url").strip()).get("a") == b"1"


def test_a_child_does_not_start_the_server(endpoint, monkeypatch):
    for name, value in endpoint.environment().items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ServerError, match="sweepery server start"):
        Endpoint().ensure()
    assert not endpoint.home.exists
    assert Endpoint(home="another").may_start


@pytest.mark.parametrize(("victim", "number", "fails"), [("keeper", signal.SIGTERM, 0), ("redis", signal.SIGKILL, 1)])
def test_a_foreground_server_tells_its_supervisor_how_it_ended(endpoint, victim, number, fails):
    with running([*SERVER_COMMAND, "start", "--foreground"], stderr=subprocess.PIPE) as supervised:
        until(lambda: record(endpoint))
        with pytest.raises(ServerError, match="already running"):
            command("start", "--foreground")
        getattr(tenure.holder(endpoint.home), victim).send(number)
        assert bool(supervised.wait()) == fails
    assert control.status(endpoint.home).state == "stopped"


def test_a_low_file_limit_is_raised_as_far_as_it_goes_and_reported(endpoint):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 512))

    assert "480 connections, enough for about 96 workers" in run(python("endpoint.ensure()"), preexec_fn=limit).stderr
    assert endpoint.client().info()["maxclients"] == 480
    endpoint.client().config_set("maxclients", 1)
    with pytest.raises(ServerError, match="ulimit -n"):
        endpoint.ensure()


def test_a_frozen_server_is_an_error_and_can_be_stopped(endpoint, monkeypatch):
    monkeypatch.setattr("sweepery.tasks.server.connection.CONNECT_SECONDS", 0.2)
    control.start(endpoint.home)
    frozen = tenure.holder(endpoint.home).redis
    frozen.send(signal.SIGSTOP)
    with pytest.raises(ServerError, match=r"no answer.*sweepery server stop"):
        endpoint.ensure()
    assert control.stop(endpoint.home)
    assert not frozen.alive


def test_a_server_killed_while_starting_is_tried_again_and_old_drafts_go(endpoint, tmp_path, monkeypatch):
    wrapper = tmp_path / "redis-server"
    wrapper.write_text(f'#!/bin/sh\nmkdir "$0.tried" && kill -9 $$\nexec {shlex.quote(str(find_program()))} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setattr(control, "find_program", lambda: wrapper)
    (draft := endpoint.home.folder("server") / ".draft-1").touch()
    os.utime(draft, (1, 1))
    endpoint.ensure()
    assert wrapper.with_suffix(".tried").exists()
    assert endpoint.client().ping()
    assert not draft.exists()
