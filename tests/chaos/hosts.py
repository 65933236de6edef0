"""Hosts: each has its own network, name and processes, and runs one real worker. A bridge joins them to the server.

The bridge is in the trial's own network namespace, which has no way out.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

from sweepery.workers.base.settings import Settings
from sweepery.workers.launch import WORKER

SERVER_ADDRESS = "10.77.0.1"
LINGER_SECONDS = 45  # what is still there this long after its worker was killed is an orphan

_FIREWALL = """
table ip chaos {
    set mute { type ipv4_addr; }
    set deaf { type ipv4_addr; }
    chain arriving { type filter hook input priority 0; ip saddr @mute drop; }
    chain leaving { type filter hook postrouting priority 0; ip daddr @deaf drop; }
}
"""


def _feed(command, text):
    subprocess.run(command.split(), input=text, text=True, check=True)


def make_network():
    assert list(psutil.net_if_stats()) == ["lo"], "a trial must have a network namespace of its own"
    _feed(
        "ip -batch -",
        "link set lo up\nlink add name switch address 02:00:00:00:77:01 type bridge\n"
        f"address add {SERVER_ADDRESS}/24 dev switch\nlink set switch up\n",
    )
    _feed("nft -f -", _FIREWALL)


def living(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def _child_numbers(parent):
    """It, or any of its threads, may end at any moment."""
    numbers = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{parent.pid}/task"):
            with contextlib.suppress(OSError):
                numbers += map(int, Path(f"/proc/{parent.pid}/task/{thread}/children").read_text().split())
    return numbers


def children(*parents):
    """Oldest first."""
    found = []
    for parent in parents:
        for pid in _child_numbers(parent):
            with contextlib.suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(pid))
    return sorted(living(found), key=lambda process: process.pid)


def descendants(*parents):
    found = children(*parents)
    return found + descendants(*found) if found else []


def send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def command_line(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


class Host:
    """Whoever holds `lock` may harm it, and must leave it with a worker."""

    def __init__(self, number, slots, environment, folder):
        self.name, self.address = f"node{number}", f"10.77.0.{10 + number}"
        self.lock = threading.Lock()
        self.worker = self.main = None
        self._slots, self._environment, self._log = slots, environment, folder / f"{self.name}.log"
        isolate = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self._outer = subprocess.Popen(
            [*isolate, sys.executable, "-I", "-S", Path(__file__).with_name("init.py"), self.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._outer.stdout.readline(), f"{self.name} did not boot"
        (self._init,) = children(self._outer)
        _feed(
            "ip -batch -",
            f"link add name {self.name} type veth peer name eth0 netns {self._init.pid}\n"
            f"link set {self.name} master switch up\n",
        )
        _feed(
            f"nsenter --target {self._init.pid} --net ip -batch -",
            f"link set lo up\naddress add {self.address}/24 dev eth0\nlink set eth0 up\n",
        )

    def _order(self, order):
        print(json.dumps(order), file=self._outer.stdin, flush=True)
        self._outer.stdout.readline()

    def start_worker(self):
        settings = Settings(slots=self._slots, lifeline=True, grace_seconds=5)
        self._order({"argv": WORKER, "env": self._environment | settings.environment(), "log": str(self._log)})
        self.worker, self.main = settings.id, children(self._init)[-1]

    def cut_lifeline(self):
        self._order(None)

    def has_worker(self):
        return bool(living([self.main]))

    def processes(self):
        return descendants(self._init)

    def foreman(self):
        return children(self.main)[:1]

    def pool(self):
        return children(self.main)[1:]

    def wardens(self):
        return [each for each in children(*self.foreman()) if "warden" in command_line(each)]

    def orphans(self, processes=None):
        """Wait for these processes, or all, to end by themselves. Kills those that do not, and names them."""
        deadline = time.monotonic() + LINGER_SECONDS
        while (left := living(self.processes() if processes is None else processes)) and time.monotonic() < deadline:
            time.sleep(0.1)
        names = [f"{self.name}: {command_line(each)}" for each in left]
        send(left, signal.SIGKILL)
        return names

    @contextlib.contextmanager
    def cut_off(self, *ways):
        """`mute` drops what it sends to the server, and `deaf` what the server sends to it."""
        _feed("nft -f -", "".join(f"add element ip chaos {way} {{ {self.address} }}\n" for way in ways))
        try:
            yield
        finally:
            _feed("nft -f -", "".join(f"delete element ip chaos {way} {{ {self.address} }}\n" for way in ways))


def kill_group(leader):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader.pid, signal.SIGKILL)
