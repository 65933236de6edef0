"""Points that each have a size: how full they keep a worker, and what many sizes cost a claim."""

import os
import shutil
import statistics
import time

from harness import mpi, workloads
from harness.plan import Figures, NotInstalledError, Plan, check
from harness.site import Site
from sweepery.tasks.base.version import PYTHON
from sweepery.tasks.ledger.fleet import Worker
from sweepery.tasks.ledger.leases import Claim, Offer
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.ledger.shapes import Room

CORES = 12  # the ranks sleep, so the machine need not have them


def mixed(site: Site, plan: Plan) -> Figures:
    """The share of a worker's cores that MPI jobs of 1 to 8 ranks have booked, while others wait."""
    if not shutil.which("mpirun"):
        raise NotInstalledError("mpirun")
    os.environ.update(mpi.VARIABLES)
    site.start_workers(slots=CORES)

    def booked() -> float:
        task = site.app.command("sleep {seconds}", name=site.name(), ranks="{n}")
        batch = task.sweep(seconds=plan.size([2 + step / 4 for step in range(8)], [0.2]), n=range(1, 9))
        shares = []
        while batch.counts()["pending"]:
            shares.append(sum(lease.cores for lease in site.ledger.work.leases(batch._stored.id)) / CORES)
            time.sleep(0.02)
        check(batch.wait().counts()["done"] == len(batch), "some MPI points failed")
        site.await_table(batch)
        return statistics.mean(shares)

    return {"booked": plan.median(booked)}


def sizes(site: Site, plan: Plan) -> Figures:
    """Redis's CPU time for a claim that most of the waiting points are too large for."""
    points, room = plan.size(8000, 400), Room(cores=1, memory=2**30, gpus=0)

    def seconds_a_claim(distinct: int) -> float:
        def memory(x: int) -> str:
            return f"{(1 + x % distinct) * 4 * 2**30 // distinct}B"

        batch = site.task(workloads.nap, memory=memory, stack=1).sweep(x=range(points), seconds=0)
        worker = Worker(
            id=new_id(), name="w", host="h", python=PYTHON, machine="m", speed=1, slots=1, total=room, queues=["celery"]
        )
        site.ledger.fleet.heartbeat(worker, held=[], resumable=[], patience=600, lease_seconds=600)
        terms = {"busy": [], "warm": None, "seconds_left": None, "fresh": False, "apart": False, "beat_seconds": 4}
        before = site.counters()
        for _ in range(points // 4):
            offer = Offer(worker=worker, token=new_id(), free=room, **terms)
            check(isinstance(site.ledger.work.claim(offer), Claim), "a point that fits was not granted")
        seconds = site.since(before)["cpu_seconds"] / (points // 4)
        batch.delete()
        site.ledger.fleet.leave(worker.id)
        return seconds

    return plan.medians(lambda: {"few_seconds": seconds_a_claim(4), "many_seconds": seconds_a_claim(points)})
