"""How many slots one Redis serves, worked out from what a worker and a point cost it."""

from harness.figures import AbsentError, Kept, number, seconds, table
from sweepery.tasks.server.instance import MOST_CLIENTS

CORE_SHARE = 0.5  # the rest is for bursts, clients, and rewriting the append-only file
STOCK_CLIENTS = 10_000


def costs(kept: Kept) -> tuple[float, float]:
    """Redis's CPU seconds for a second of one worker, and for one point: the higher of two measures of each."""
    real, simulated = kept["workers:100-real"], kept["workers:simulated"]
    return (
        max(real["idle_cpu_seconds"], simulated["many_beat_cpu_seconds"] / simulated["beat_seconds"]),
        max(real["point_cpu_seconds"], simulated["many_point_cpu_seconds"]),
    )


def derived(kept: Kept) -> str:
    try:
        (worker, point), fleets = costs(kept), (kept["workers:100-real"], kept["workers:wide"])
    except AbsentError as absent:
        return f"The costs that this needs: {absent}."
    rows = []
    for length in (1, 60):
        for fleet in fleets:
            slots = fleet["slots"] // fleet["workers"]
            by_cpu = CORE_SHARE / (worker / slots + point / length)
            own, stock = (most * slots / fleet["connections_a_worker"] for most in (MOST_CLIENTS, STOCK_CLIENTS))
            first = "CPU" if by_cpu <= own else "connections"
            limits = [number(each, 2) for each in (by_cpu, own, stock, min(by_cpu, own))]
            rows.append((f"{length} s", str(slots), *limits[:3], f"**{limits[3]}**", first))
    head = (
        "A point takes",
        "Slots a worker",
        "Limit by CPU",
        f"By {MOST_CLIENTS:,} connections",
        f"By {STOCK_CLIENTS:,}",
        "Slots served",
        "First limit",
    )
    return f"Here *w* is {seconds(worker)} a second, and *p* is {seconds(point)}.\n\n{table(head, rows)}"
