"""Two login nodes that share a home."""

import os
import signal
import subprocess
from pathlib import Path

import psutil

from support.servers import SERVER_COMMAND, on_another_host, output, python, record, running
from support.waiting import until
from sweepery.tasks.server import control, tenure
from sweepery.tasks.server.endpoint import Endpoint
from sweepery.tasks.server.processes import Process

TAKE_OVER = """
from sweepery.tasks.server import keeper, program
keeper.serve(endpoint.home, program.find_program(), tell=print, ready=lambda: None, take_over=True)
"""


def test_a_second_host_reaches_a_server_that_had_only_its_socket_and_can_stop_it(deep):
    deep.ensure()
    first, holder = record(deep), tenure.holder(deep.home)
    code = "endpoint.ensure(); print(endpoint.client().info()['process_id'], control.stop(endpoint.home))"
    assert output(on_another_host(python(code), hide=Path(first.socket).parent)) == f"{first.pid} True"
    assert not holder.redis.alive
    assert tenure.holder(deep.home).number == holder.number


def test_a_successor_on_another_host_takes_over_without_a_gap_and_clients_follow(endpoint):
    endpoint.expose()
    endpoint.client().set("kept", 1)
    first = tenure.holder(endpoint.home)
    with running(on_another_host(python(TAKE_OVER))):

        def moved():
            assert tenure.holder(endpoint.home).alive
            return (now := record(endpoint)) and now.host == "login2"

        until(moved)
        assert not first.redis.alive
        assert endpoint.client().get("kept") == b"1"
        assert "U" not in endpoint.client().client_info()["flags"]
        assert control.stop(endpoint.home)


def test_a_silent_host_is_taken_over_only_once_out_of_reach_and_cannot_write_afterwards(endpoint):
    command = on_another_host([*SERVER_COMMAND, "start", "--foreground"])
    with running(command, stderr=subprocess.DEVNULL) as host:
        old = until(lambda: record(endpoint))
        keeper = Process.of(psutil.Process(host.pid).children()[0].pid)
        keeper.send(signal.SIGSTOP)
        until(lambda: psutil.Process(keeper.pid).status() == psutil.STATUS_STOPPED)
        os.utime(tenure.holder(endpoint.home).path, (1, 1))
        endpoint.ensure()
        assert record(endpoint) == old
        stale = endpoint.client()
        stale.set("kept", 1)
        endpoint.sync()

        os.unlink(old.socket)
        fresh = Endpoint()
        fresh.ensure()
        assert record(fresh).claim == old.claim + 1
        stale.set("stale", 1)
        keeper.send(signal.SIGCONT)
        assert host.wait() == 0
    control.stop(fresh.home)
    fresh.ensure()
    assert fresh.client().keys() == [b"kept"]
