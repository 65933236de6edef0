"""What real workers cost Redis in the steady state. It also runs under an earlier release, so it uses little."""

import time

from harness import footprint
from harness.plan import Figures, Plan, check, until
from harness.site import Site
from harness.workloads import nap

_COSTS = ("cpu_seconds", "commands", "requests")


def traffic(site: Site, plan: Plan) -> Figures:
    slots, length, rounds, idlers = plan.size((16, 1.0, 24, 30), (2, 0.1, 4, 1))
    route = site.network_route()

    def rates(seconds: float) -> Figures:
        before = site.counters()
        time.sleep(plan.size(seconds, 0.2))
        return {name: value / plan.size(seconds, 0.2) for name, value in site.since(before).items()}

    def connections() -> int:
        return sum(not client["addr"].startswith("/") for client in site.redis.client_list())

    alone = rates(16)  # as much as a dozen idle workers cost, so it must be known well
    site.start_workers(idlers, 1, through=route)
    until(lambda: site.redis.info("clients")["blocked_clients"] == idlers, "the workers to be idle")
    time.sleep(plan.size(1, 0))
    idle, narrow = rates(24), connections() / idlers
    site.end_workers()

    site.start_workers(1, slots, through=route)
    task = site.task(nap)
    site.await_table(task.sweep(x=range(slots), seconds=2 * length).wait())  # until every slot has a runner
    batch = site.task(nap).sweep(x=range(100 * slots * rounds), seconds=length)
    time.sleep(1.5 * length)
    done, before, began = batch.counts()["done"], site.counters(), time.monotonic()
    time.sleep(rounds * length)
    used, seconds, points = site.since(before), time.monotonic() - began, batch.counts()["done"] - done
    check(points, "no point was done")
    wide = connections()
    site.end_workers()
    return {
        "narrow_connections": narrow,
        "wide_connections": wide,
        **{f"idle_{name}": (idle[name] - alone[name]) / idlers for name in _COSTS},
        **{f"point_{name}": (used[name] - alone[name] * seconds) / points for name in _COSTS},
        "run_seconds": footprint.startup(site, plan)["run_seconds"],
    }
