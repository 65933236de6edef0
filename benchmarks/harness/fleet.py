"""What real workers cost Redis, idle and for each point. They connect as pilots on other machines do, with TLS."""

import contextlib
import statistics
import time
from dataclasses import replace

from harness import proxy
from harness.plan import Figures, Plan, check, timed
from harness.site import Site
from harness.workloads import nap
from sweepery.tasks.server import connection
from sweepery.tasks.server.route import Route
from sweepery.workers.foreman.heartbeat import BEAT_SECONDS

_COSTS = ("cpu_seconds", "commands", "requests")


def real(site: Site, plan: Plan, workers: int, slots: int = 1, round_trip_seconds: float = 0) -> Figures:
    workers, slots = plan.size((workers, slots), (max(1, workers // 40), min(slots, 2)))
    rounds, length = plan.size((2, 1.0), (2, 0.1))
    points = workers * slots * rounds
    with contextlib.ExitStack() as running:
        route = site.network_route()
        if round_trip_seconds:
            route = replace(route, port=running.enter_context(proxy.delaying(route.port, round_trip_seconds)))
        round_trip = _round_trip(route)
        running.callback(site.end_workers)
        resident = site.redis.info("memory")["used_memory_rss"]
        site.start_workers(workers, slots, through=route)

        def run() -> Figures:
            task, before = site.task(nap), site.counters()
            seconds, (batch, values) = timed(
                lambda: (made := task.sweep(x=range(points), seconds=length), made.values())
            )
            used = site.since(before)
            check(values == [2 * x for x in range(points)], "the values are not those of the points")
            site.await_table(batch)
            return used | {"seconds": seconds}

        # Until every slot has a runner, the warm ones take the points of those that are still starting.
        warming = site.task(nap).sweep(x=range(workers * slots), seconds=length * 2)
        site.await_table(warming.wait())
        busy = plan.medians(run)
        connections = sum(not client["addr"].startswith("/") for client in site.redis.client_list())
        resident = site.redis.info("memory")["used_memory_rss"] - resident
        window, before = plan.size(BEAT_SECONDS, 0.2), site.counters()
        time.sleep(window)
        idle = {name: value / window for name, value in site.since(before).items()}
        check(len(site.ledger.workers()) == workers, "a worker was lost")
    return {
        "workers": workers,
        "slots": workers * slots,
        "round_trip_seconds": round_trip,
        "connections_a_worker": connections / workers,
        "redis_bytes_a_worker": resident / workers,
        "efficiency": rounds * length / busy["seconds"],
        **{f"idle_{name}": idle[name] / workers for name in _COSTS},
        **{f"point_{name}": (busy[name] - idle[name] * busy["seconds"]) / points for name in _COSTS},
    }


def _round_trip(route: Route) -> float:
    client = connection.new_client(connection.following(lambda: route))
    try:
        return statistics.median(timed(client.ping)[0] for _ in range(51))
    finally:
        client.connection_pool.disconnect()
