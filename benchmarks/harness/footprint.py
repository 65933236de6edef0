"""Fixed costs: starting a command, an idle pilot, and a large constant."""

import json
import time

import numpy as np
import psutil

import sweepery
from harness import processes
from harness.plan import Figures, Plan, check, until
from harness.site import Site, run_command
from harness.workloads import nap, pick
from sweepery.tasks.base.home import Home
from sweepery.tasks.server import control

_MOST_BYTES = 1e9


def startup(site: Site, plan: Plan) -> Figures:
    def usage() -> float:
        seconds, output = site.command("sweepery", "--help")
        check("Usage" in output, f"--help prints {output!r}")
        return seconds

    def cold_run() -> float:
        """There is no home, server or worker yet."""
        (folder := site.folder / site.name()).mkdir()
        (folder / "model.py").write_text("def double(x):\n    return 2 * x\n")
        try:
            seconds, output = run_command(
                folder, "sweepery", "run", "model.py:double", "x=1..10", "-j2", "--format=json"
            )
        finally:
            if (home := Home.find(folder / ".sweepery")).exists:
                control.stop(home)
        check([row["result"] for row in json.loads(output)] == list(range(2, 21, 2)), f"run prints {output}")
        return seconds

    return {"help_seconds": plan.median(usage), "run_seconds": plan.median(cold_run)}


def pilot(site: Site, plan: Plan) -> Figures:
    """Memory before any work, just after a batch, and once it has let its warm runners go."""
    older = set(psutil.pids())
    site.command("hpc-spawn", "--backend", "local", "-n", 1, "--cores", 1, "--idle", "10m")
    try:
        (worker,) = until(site.ledger.workers, "the pilot", 120)
        head = psutil.Process(int(worker.process.split("/")[1]))
        while head.ppid() not in older:
            head = psutil.Process(head.ppid())
        until(site.ledger.fleet.idle, "the pilot to ask for work", 120)
        fresh = processes.pss_bytes(fresh_family := processes.family(head.pid))
        batch = site.task(nap).sweep(x=[1, 2], seconds=0)
        check(batch.values() == [2, 4], "the values are not those of the points")
        site.await_table(batch)
        time.sleep(plan.size(10, 0.1))
        warm = processes.pss_bytes(processes.family(head.pid))
        if not plan.quick:
            until(lambda: len(processes.family(head.pid)) <= len(fresh_family), "the runners to end", 120, pause=0.5)
        family = processes.family(head.pid)
        window, before = plan.size(12, 0.2), processes.cpu_seconds(family)
        time.sleep(window)
        cores, rested = (processes.cpu_seconds(family) - before) / window, processes.pss_bytes(family)
        return {"cores": cores, "fresh_pss_bytes": fresh, "warm_pss_bytes": warm, "pss_bytes": rested}
    finally:
        site.command("hpc-spawn", "cancel")
        until(lambda: not site.ledger.workers(), "the pilot to end", 60)


def constant(site: Site, plan: Plan) -> Figures:
    """Workers that do not share the home have to fetch it. All that Redis sends to anyone counts as fetched."""
    size, points, workers = plan.size((100_000_000, 1000, 2), (4_000_000, 20, 1))
    data = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
    site.start_workers(workers, through=site.network_route())
    site.await_table(site.task(pick).sweep(x=range(100), data=sweepery.fixed(data[:100])).wait())
    held, before = _stored_bytes(site), site.counters()
    batch = site.task(pick).sweep(x=range(points), data=sweepery.fixed(data))
    with processes.peaks(lambda: [each for one in site.workers for each in processes.family(one.process.pid)]) as peaks:
        check(batch.values() == [data[-x] for x in range(points)], "the values are not those of the points")
        # A table that held the constant in every row would fill the machine.
        until(
            lambda: max(list(peaks.values()), default=0) > _MOST_BYTES or batch._stored.refresh().is_collated,
            "the table",
        )
    site.end_workers()
    check(not batch._stored.header.collation_error, batch._stored.header.collation_error)
    used, stored = site.since(before), _stored_bytes(site) - held
    took_part = len({point.history[-1].worker for point in batch})
    return {
        "bytes": size,
        "workers": took_part,
        "stored_bytes": stored,
        "worker_peak_bytes": max(peaks.values()),
        "redis_bytes": used["memory_bytes"],
        "fetches_a_worker": used["sent_bytes"] / size / took_part,
    }


def _stored_bytes(site: Site) -> int:
    """Of blobs, in Redis and in the home."""
    keys = site.redis.scan_iter(f"{site.ledger._connection.prefix}blob:*", _type="hash")
    in_redis = sum(site.redis.hstrlen(key, piece) for key in keys for piece in site.redis.hkeys(key))
    return in_redis + sum(path.stat().st_size for path in site.home.glob("batches/*/blobs/*"))
