"""The tables of docs/performance.md, each between `<!-- NAME -->` and `<!-- /NAME -->`."""

import re
from collections.abc import Callable
from pathlib import Path

from harness import targets
from harness.catalogue import LARGE, MEASURES
from harness.figures import ENGINES, AbsentError, Kept, cell, count, number, percent, seconds, size, table
from harness.plan import Figures
from harness.workloads import LENGTHS

PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
BUSY_SHARE = 0.3

# A label, the name of a figure, and how to show it.
Row = tuple[str, str, Callable[[float], str]]


class PageError(Exception):
    """The page has no place for a table."""


def tables(figures: dict[str, Figures]) -> dict[str, str]:
    kept = Kept(figures)
    return {
        "run": _run(kept),
        "targets": targets.judged(kept),
        "engines": _engines(kept),
        "pilot": _side_by_side(kept, _PILOT, lambda name: [("pilot", name)], head=("An idle one-slot pilot", "PSS")),
        "points": _points(kept),
        "large": _large(kept),
        "submissions": _submissions(kept),
        "batches": _few_and_many(kept, "batches", _BATCHES),
        "lua": _lua(kept),
        "workers": _workers(kept),
        "simulated": _few_and_many(kept, "workers:simulated", _SIMULATED),
        "crowd": _side_by_side(kept, _CROWD, lambda name: [(f"crowd:{each}", name) for each in ("minutes", "seconds")]),
        "traffic": _side_by_side(
            kept,
            _TRAFFIC,
            lambda name: [("traffic:ours", name), ("traffic:beside", name)],
            ("", "This checkout", "The other"),
        ),
    }


def write(path: Path, tables: dict[str, str]) -> None:
    """The text around the tables is always that of the manual's page."""
    text = PAGE.read_text()
    for name, content in tables.items():
        found = re.search(rf"^<!-- {name} -->\n(.*?)^<!-- /{name} -->$", text, re.MULTILINE | re.DOTALL)
        if not found:
            raise PageError(f"{PAGE} needs the lines <!-- {name} --> and <!-- /{name} -->")
        text = f"{text[: found.start(1)]}\n{content}\n\n{text[found.end(1) :]}"
    path.write_text(text)


def _run(kept: Kept) -> str:
    measured = kept.measured.values()
    if not measured:
        return "Nothing has been measured."

    def every(name: str, joint: str) -> str:
        return joint.join(sorted({str(each[name]) for each in measured if name in each}))

    server = f", with Redis {versions}" if (versions := every("redis", " and ")) else ""
    lines = [f"Measured on {every('date', ' and ')}, on {every('machine', '; and on ')}{server}."]
    doubts = {
        "Run at tiny sizes, so no target is judged": lambda each: each["quick"],
        "Begun while the machine was busy": lambda each: each["busy"] > BUSY_SHARE,
        "Run fewer than three times": lambda each: each["repeats"] < 3,
    }
    for doubt, holds in doubts.items():
        if names := [f"`{name}`" for name, each in kept.measured.items() if holds(each)]:
            lines.append(f"{doubt}: {'all' if len(names) == len(measured) else ', '.join(names)}.")
    return "\n".join(lines)


def _shown(kept: Kept, measure: str, name: str, show: Callable[[float], str]) -> str:
    """Empty where there is no such measure."""
    return cell(lambda: show(kept[measure][name])) if measure in MEASURES else ""


def _engines(kept: Kept) -> str:
    def row(label: str, noops: str, engine: str = "") -> list[str]:
        return [
            label,
            _shown(kept, noops, "per_second", number),
            *(_shown(kept, f"efficiency:{engine}", str(length), "{:.3f}".format) for length in LENGTHS),
            _shown(kept, f"command:{engine}", "per_second", number),
        ]

    versions = {MEASURES[name][1]: each.get("version") for name, each in kept.measured.items() if name in MEASURES}
    rows = [
        row(f"{label} {versions.get(name) or ''}".strip(), f"noops:{name}", name) for name, label in ENGINES.items()
    ]
    rows.insert(1, row("Sweepery, `stack=1`", "stack:sweepery"))
    first, *others = map(seconds, LENGTHS)
    return table(("Engine", "No-ops a second", f"Efficiency at {first}", *others, "`true` commands a second"), rows)


def _side_by_side(
    kept: Kept, rows: list[Row], measures: Callable[[str], list[tuple[str, str]]], head: tuple[str, ...] = ()
) -> str:
    """`measures` gives each column's measure and figure for a row's name. Without `head`, the first row is that."""
    body = [[label, *(_shown(kept, *each, show) for each in measures(name))] for label, name, show in rows]
    return table(head or body.pop(0), body)


_PILOT: list[Row] = [
    ("Before any work", "fresh_pss_bytes", size),
    ("10 s after a batch, with its runner still warm", "warm_pss_bytes", size),
    ("After that", "pss_bytes", size),
]
_POINTS: list[Row] = [
    ("Points", "growth points", count),
    ("`sweep()` until `values()` returns", "growth seconds", seconds),
    ("Collation", "growth collation_seconds", seconds),
    ("Largest process of the worker", "growth worker_peak_bytes", size),
    ("Redis memory a point", "growth redis_bytes_a_point", size),
    ("`results -o FILE.csv`", "results csv_seconds", seconds),
    ("Its largest process", "results csv_peak_bytes", size),
    ("`results -o FILE.parquet`", "results parquet_seconds", seconds),
    ("Its largest process", "results parquet_peak_bytes", size),
    ("`delete()`", "delete seconds", seconds),
]
_LARGE: list[Row] = [
    ("Results", "stored points", count),
    ("Their numbers", "stored bytes", size),
    ("The home on disk", "stored disk_bytes", size),
    ("Files in the home", "stored files", count),
    ("Redis's memory", "stored redis_bytes", size),
    ("Largest process: running and collating", "stored worker_peak_bytes", size),
    ("Largest process: `results -o FILE.parquet`", "written parquet_peak_bytes", size),
    ("The same with `--sort`", "written sorted_peak_bytes", size),
    ("The same with `--columns`", "written column_peak_bytes", size),
    ("Largest process: the first rows as text", "printed peak_bytes", size),
    ("Largest process: `export` and `import`", "moved peak_bytes", size),
    ("Largest process: the monitor", "shown peak_bytes", size),
]
_BATCHES: list[Row] = [
    ("Batches in the home", "batches", count),
    ("Submitting one", "submit_seconds", seconds),
    ("Running and collating one", "run_seconds", seconds),
    ("Redis CPU for one", "redis_cpu_seconds", seconds),
    ("Redis memory for one", "redis_bytes", size),
    ("`sweepery status` of all", "listing_seconds", seconds),
]
_WORKERS: list[Row] = [
    ("Real workers", "workers", count),
    ("Slots in all", "slots", count),
    ("Round trip to Redis", "round_trip_seconds", seconds),
    ("Efficiency at 1 s a point", "efficiency", "{:.2f}".format),
    ("Connections a worker", "connections_a_worker", count),
    ("Redis's resident memory a worker", "redis_bytes_a_worker", size),
    ("A second of an idle worker: Redis CPU", "idle_cpu_seconds", seconds),
    ("A second of an idle worker: requests", "idle_requests", count),
    ("A second of an idle worker: commands", "idle_commands", count),
    ("A point: Redis CPU", "point_cpu_seconds", seconds),
    ("A point: requests", "point_requests", count),
    ("A point: commands", "point_commands", count),
]
_TRAFFIC: list[Row] = [
    ("A one-second point on a 16-slot worker: Redis CPU", "point_cpu_seconds", seconds),
    ("Its requests", "point_requests", count),
    ("Its commands", "point_commands", count),
    ("A second of an idle worker: Redis CPU", "idle_cpu_seconds", seconds),
    ("Its requests", "idle_requests", count),
    ("Connections of an idle one-slot worker", "narrow_connections", count),
    ("Connections of a busy 16-slot worker", "wide_connections", count),
    ("A cold `run` of 10 points", "run_seconds", seconds),
]
_CROWD: list[Row] = [
    ("A point takes", "point_seconds", seconds),
    ("Slots", "slots", "{:,}".format),
    ("Workers", "workers", "{:,}".format),
    ("Connections", "connections", "{:,}".format),
    ("Of those that the limit on open files allows", "files", "{:,}".format),
    ("Slots busy", "busy_share", percent),
    ("Leases lost, in the whole run", "lost", "{:,}".format),
    ("Points a request", "points_an_exchange", count),
    ("Redis: share of a core", "redis_cores", percent),
    ("Redis: resident memory", "redis_bytes", size),
    ("The simulation: share of a core", "own_cores", percent),
    ("Workers that start at once", "rush", "{:,}".format),
    ("Until each of their slots has a point", "rush_seconds", seconds),
    ("A restart of Redis takes", "away_seconds", seconds),
    ("From then until all have connected again", "back_seconds", seconds),
    ("Slots busy, from the stop on", "restart_share", percent),
    ("Over", "restart_seconds", seconds),
]
_SIMULATED: list[Row] = [
    ("Simulated one-slot workers", "slots", count),
    ("A heartbeat: Redis CPU", "beat_cpu_seconds", seconds),
    ("A heartbeat: commands", "beat_commands", count),
    ("A point: Redis CPU", "point_cpu_seconds", seconds),
    ("A point: requests", "point_requests", count),
    ("A point: commands", "point_commands", count),
    ("What one more real worker reads as it starts", "newcomer_bytes", size),
    ("`sweepery status BATCH`", "status_seconds", seconds),
]


def _points(kept: Kept) -> str:
    def measures(name: str) -> list[tuple[str, str]]:
        part, figure = name.split()
        return [(f"{part}:{subject}", figure) for subject in ("100k", "1m", "10m")]

    return _side_by_side(kept, _POINTS, measures)


def _large(kept: Kept) -> str:
    def measures(name: str) -> list[tuple[str, str]]:
        part, figure = name.split()
        return [(f"{part}:{subject}", figure) for subject in LARGE]

    return _side_by_side(kept, _LARGE, measures, head=("Results", *LARGE))


def _few_and_many(kept: Kept, measure: str, rows: list[Row]) -> str:
    return _side_by_side(kept, rows, lambda name: [(measure, f"{stage}_{name}") for stage in ("few", "many")])


def _workers(kept: Kept) -> str:
    fleets = ("10-real", "100-real", "delayed", "wide")
    return _side_by_side(kept, _WORKERS, lambda name: [(f"workers:{fleet}", name) for fleet in fleets])


def _submissions(kept: Kept) -> str:
    columns = [
        (f"{step}_{name}", show) for step in ("new", "extend") for name, show in (("seconds", seconds), ("bytes", size))
    ]
    rows = [
        [label, *(_shown(kept, "submit", f"{shape}_{name}", show) for name, show in columns)]
        for shape, label in (("grid", "Two axes"), ("axis", "One long axis"))
    ]
    return table(("10 million points", "Submitting", "Its memory", "Extending", "Its memory"), rows)


def _lua(kept: Kept) -> str:
    try:
        longest, operation, measure = targets.longest_lua(kept)
    except AbsentError:
        return "No call has been timed."
    return f"The longest was {operation}, during `{measure}`." if longest else "None was slow enough to be logged."
