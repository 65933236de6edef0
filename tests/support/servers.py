"""Servers, and other hosts, for the tests of the home's server."""

import contextlib
import functools
import os
import shlex
import socket
import subprocess
import sys

import redis

from support.needs import need
from support.waiting import until
from sweepery.tasks.server import control
from sweepery.tasks.server.program import find_program

SERVER_COMMAND = [sys.executable, "-c", "from sweepery.cli.server import server; server()"]
UNSHARE = ["unshare", *(["--map-root-user"] if os.geteuid() else [])]


def python(code):
    """A command that runs `code` with `endpoint` defined from the environment."""
    return [sys.executable, "-c", f"from sweepery.tasks.server.endpoint import *\nendpoint = Endpoint()\n{code}"]


def run(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def output(command, **options):
    done = run(command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@functools.cache
def _has_namespaces():
    try:
        return run([*UNSHARE, "--uts", "--net", "--pid", "--fork", "--mount-proc", "true"]).returncode == 0
    except FileNotFoundError:
        return False


def need_namespaces():
    need(_has_namespaces(), "needs root or user namespaces")


def on_another_host(command, hide=None):
    """With its own name and processes, and without the folder `hide`; but with the same files and loopback."""
    need_namespaces()
    script = "hostname login2" + (f" && mount -t tmpfs none {shlex.quote(str(hide))}" if hide else "")
    isolate = ["--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return [*UNSHARE, *isolate, "sh", "-c", f'{script} && exec "$@"', "sh", *command]


def record(endpoint):
    return control.status(endpoint.home).record


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(command, **options):
    process = subprocess.Popen(command, **options)
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


@contextlib.contextmanager
def users_redis(folder, *settings, password=None):
    """A Redis that Sweepery did not start. Yields its port."""
    port = free_port()
    command = [find_program(), "--port", str(port), "--bind", "127.0.0.1", "--save", "", *settings]
    if password:
        command += ["--requirepass", password]

    def answers():
        with contextlib.suppress(redis.ConnectionError):
            pool = redis.ConnectionPool(host="127.0.0.1", port=port, password=password)
            return redis.Redis.from_pool(pool).ping()

    with running(command, cwd=folder, stdout=subprocess.DEVNULL):
        until(answers, "Redis to answer")
        yield port


def occupy(port):
    """Listen on a killed server's port, which stays taken until the last of its threads has ended."""

    def attempt():
        with contextlib.suppress(OSError):
            return socket.create_server(("127.0.0.1", port))

    return until(attempt, "the port to be free")
