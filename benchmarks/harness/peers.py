"""The other engines, each with two worker processes. Each gives a function that runs N calls of D seconds."""

import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from harness.plan import SLOTS, NotInstalledError, check, until
from harness.workloads import spin

# Engines that run programs have no values to give: they check the exit statuses, and return None.
Run = Callable[[int, float], list[Any] | None]

DISTRIBUTIONS = {"dask": "distributed"} | {name: name for name in ("joblib", "parsl", "ray", "hyperqueue", "celery")}


@contextmanager
def pool() -> Iterator[Run]:
    """The ceiling: a chunked process pool that stores nothing and survives nothing."""
    with multiprocessing.Pool(SLOTS) as p:
        yield lambda n, d: p.starmap(spin, [(i, d) for i in range(n)])


@contextmanager
def joblib() -> Iterator[Run]:
    from joblib import Parallel, delayed

    with Parallel(SLOTS) as p:
        yield lambda n, d: p(delayed(spin)(i, d) for i in range(n))


@contextmanager
def dask() -> Iterator[Run]:
    from distributed import Client

    with Client(n_workers=SLOTS, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as c:
        yield lambda n, d: c.gather(c.map(spin, range(n), seconds=d, pure=False))


@contextmanager
def parsl() -> Iterator[Run]:
    import parsl
    from parsl.executors import HighThroughputExecutor

    executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=SLOTS, prefetch_capacity=16)
    with parsl.load(parsl.Config(executors=[executor], initialize_logging=False)):
        app = parsl.python_app(spin)
        yield lambda n, d: [f.result() for f in [app(i, d) for i in range(n)]]


@contextmanager
def ray() -> Iterator[Run]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # stay on loopback
    import ray

    ray.init(num_cpus=SLOTS, include_dashboard=False, _node_ip_address="127.0.0.1", logging_level="ERROR")
    remote = ray.remote(spin)
    try:
        yield lambda n, d: ray.get([remote.remote(i, d) for i in range(n)])
    finally:
        ray.shutdown()


@contextmanager
def hyperqueue() -> Iterator[Run]:
    """One process for each task: `true`, or `sleep D`."""
    from hyperqueue import Job
    from hyperqueue.cluster import LocalCluster, WorkerConfig

    with LocalCluster(worker_config=WorkerConfig(cores=SLOTS)) as cluster:
        client = cluster.client()

        def run(n: int, d: float) -> None:
            job = Job()
            for _ in range(n):
                job.program(["sleep", str(d)] if d else ["true"], stdout=None, stderr=None)
            check(client.wait_for_jobs([client.submit(job)]), "a task failed")

        yield run


@contextmanager
def xargs() -> Iterator[Run]:
    def run(n: int, d: float) -> None:
        argv = ["xargs", f"-P{SLOTS}", "-n1", "sleep" if d else "true"]
        subprocess.run(argv, input=f"{d}\n" * n, text=True, check=True)

    _need_program("xargs")
    yield run


def celery_app() -> Any:
    from celery import Celery

    url = os.environ["PEERS_REDIS"]
    app = Celery("peers", broker=url, backend=url)
    app.task(name="spin")(spin)
    return app


@contextmanager
def celery() -> Iterator[Run]:
    from celery import group

    _need_program("redis-server")
    with socket.socket() as s:
        s.bind(("127.0.0.1", 0))
        port = s.getsockname()[1]
    os.environ["PEERS_REDIS"] = f"redis://127.0.0.1:{port}"
    options = ["worker", f"-c{SLOTS}", "--without-gossip", "--without-mingle"]

    def listening() -> bool:
        with socket.socket() as s:
            return s.connect_ex(("127.0.0.1", port)) == 0

    with ExitStack() as running:
        for argv in (
            ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""],
            [sys.executable, "-c", f"from harness import peers; peers.celery_app().worker_main({options})"],
        ):
            process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            running.enter_context(process)
            running.callback(process.terminate)
            until(listening, "Redis", 30)
        task = celery_app().tasks["spin"]
        yield lambda n, d: group(task.s(i, d) for i in range(n))().get()


def _need_program(name: str) -> None:
    if not shutil.which(name):
        raise NotInstalledError(f"{name} is not on PATH")
