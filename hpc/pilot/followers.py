"""A pilot of several nodes. The job's script runs on the first, which starts a *follower* on each of the others.

A follower is a pilot in all but its record. When one of them ends, all do.
"""

import contextlib
import json
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from sweepery.hpc.base.orders import Orders
from sweepery.hpc.schedulers.allocation import Allocation, allocation
from sweepery.hpc.schedulers.base.nodes import REACH, GrantedNode
from sweepery.tasks.base import linux
from sweepery.tasks.programs.mpi import variables
from sweepery.workers.base import devices

UNREACHED = "It could not start on"
_ARRIVED = "arrived-"  # and a node's name: the file that its follower makes
_REACH = """# Usage: reach NODE COMMAND. Runs a line of bash on another node of the job, with the pilot's variables.
shared=$(dirname "$0")
export PATH={path}
node=$1
case $node in {aliases} esac
file=$(mktemp "$shared/command.XXXXXX") && printf -v quoted %q "$file" || exit
printf '. %q && rm -f %q || exit\\n%s\\n' "$shared/variables" "$file" "$2" >"$file"
{reach}
"""


@dataclass(frozen=True)
class Post:
    """What a follower is told of the job, which the scheduler tells only to the first node."""

    node: str
    cores: int
    memory_bytes: int | None
    nodes: int
    shared: str

    @staticmethod
    def decode(text: str) -> "Post":
        return Post(**json.loads(text))


class Followers:
    def __init__(self, orders: Orders, job: Allocation, nodes: list[GrantedNode]) -> None:
        self._orders, self._job, self._nodes = orders, job, nodes
        own = f"{job.name}-{os.urandom(4).hex()}"
        self.shared = f"{os.environ['SWEEPERY_HOME']}/nodes/{own}" if len(nodes) > 1 else None
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    @property
    def pids(self) -> frozenset[int]:
        return frozenset(process.pid for process in self._processes.values())

    def warnings(self) -> list[str]:
        asked, count = int(os.environ.get("SWEEPERY_JOB_NODES", 0)), len(self._nodes)
        return [f"The job asked for {asked} nodes and was granted {count}."] if count and count != asked else []

    def start(self) -> None:
        if not self.shared:
            return
        shared, job = Path(self.shared), self._job
        for earlier in shared.parent.glob(f"{job.name}-*"):  # of a job that was killed and requeued
            shutil.rmtree(earlier, ignore_errors=True)
        shared.mkdir(mode=0o700, parents=True)
        carried = variables.for_other_nodes(os.environ) | {"SWEEPERY_JOB_ENDS": str(int(job.ends or 0) or "")}
        (shared / "variables").write_bytes(os.fsencode(variables.exports(carried)))
        aliases = " ".join(f"{shlex.quote(each.host)}) node={shlex.quote(each.name)};;" for each in self._nodes)
        path = shlex.quote(os.environ.get("PATH", os.defpath))  # a launcher puts its own folder first
        reach = _REACH.format(path=path, aliases=aliases, reach=REACH[self._orders.backend])
        (shared / "reach").write_bytes(os.fsencode(reach))
        for node in self._nodes[1:]:
            # A scheduler that grants unequal nodes counts memory by the core.
            memory = job.memory_bytes
            if memory and (self._orders.backend == "sge" or "SLURM_MEM_PER_CPU" in os.environ):
                memory = memory * node.cores // job.cores
            post = Post(node.name, node.cores, memory, len(self._nodes), self.shared)
            argv = [sys.executable, "-P", "-m", "sweepery.hpc.pilot", self._orders.encode(), json.dumps(asdict(post))]
            gpus = variables.exports(devices.confine(node.devices.split(","), os.environ)) if node.devices else ""
            line = f"{gpus}cd {shlex.quote(os.getcwd())} && exec {shlex.join(argv)}"
            self._processes[node.host] = subprocess.Popen(
                ["/bin/bash", f"{shared}/reach", node.host, line],
                stdin=subprocess.PIPE if self._orders.backend == "ssh" else subprocess.DEVNULL,
                process_group=0,
            )

    def loss(self) -> str | None:
        """Why the pilot must end, if a follower has."""
        for node, process in self._processes.items():
            if (status := process.poll()) is None:
                continue
            if not status:
                return f"its node {node} has left"
            if os.path.exists(f"{self.shared}/{_ARRIVED}{node}"):
                return f"it lost its node {node}"
            return (
                f"{UNREACHED} {node} (status {status}): the nodes must share the home, and be able to run commands on "
                "each other. `hpc-spawn logs` says more"
            )
        return None

    def close(self, patience_seconds: float) -> None:
        """Wait for them to end, as their workers do when this node's has."""
        give_up = time.monotonic() + patience_seconds
        for process in self._processes.values():
            if process.stdin:
                process.stdin.close()
        for process in self._processes.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0, give_up - time.monotonic()))
        if self.shared:
            shutil.rmtree(self.shared, ignore_errors=True)


def follow(post: Post, backend: str) -> Allocation:
    """In a follower: its node's part of the job."""
    job = allocation(backend, os.environ, GrantedNode(post.node, post.cores))
    Path(post.shared, _ARRIVED + job.node).touch()
    if backend == "ssh":  # which has no scheduler to end what a job leaves, or to know that this host is taken
        threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
        identity = f"{os.getpid()}.{linux.birth(os.getpid())}{linux.boot_id()[:4]}"
        taken = Path(os.environ["SWEEPERY_HOME"], "logs", "pilots", f"{job.name}.{post.node}.pid")
        taken.write_text(f"{identity} {post.cores} {','.join(job.gpus)}\n")
    return replace(job, memory_bytes=post.memory_bytes)


def _stop_at_end_of_input() -> None:
    select.select([0], [], [])
    os.kill(os.getpid(), signal.SIGTERM)
