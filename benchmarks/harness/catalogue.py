"""Every measure by name. The parts of one subject share a process, a home and a warm engine."""

import difflib
import importlib.util
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness.plan import Figures, NotInstalledError, Plan

_CALLERS = ("joblib", "pool", "ray", "parsl", "dask", "celery")
_PEERS = dict.fromkeys(_CALLERS, ("noops", "efficiency")) | {
    "hyperqueue": ("command", "efficiency"),
    "xargs": ("command",),
}
_FLEETS = {
    "10-real": {"workers": 10},
    "100-real": {"workers": 100},
    "delayed": {"workers": 10, "round_trip_seconds": 0.001},
    "wide": {"workers": 1, "slots": 16},
}
LARGE = ("500kB", "500kB-x10", "50kB", "50kB-x10", "dicts", "dicts-x10")
_CROWDS = {
    "minutes": {"slots": 100_000, "width": 32, "point_seconds": 60, "steady_seconds": 30},
    "seconds": {"slots": 5_000, "width": 16, "point_seconds": 1, "steady_seconds": 15},
}
SUBJECTS = {
    "sweepery": ("noops", "efficiency", "stack", "isolate", "command", "spread"),
    **_PEERS,
    **{name: (name,) for name in ("constant", "submit", "startup", "pilot", "scripts", "mpi", "batches")},
    **{name: (name,) for name in ("reports", "verdicts", "asha", "pages")},
    **{name: (name,) for name in ("trials", "quality", "busy")},
    **{name: (name,) for name in ("mixed", "sizes")},
    **dict.fromkeys(("commands", "snakemake", "no-ops", "million"), ("stages",)),
    "100": ("status",),
    "100k": ("growth", "results", "delete"),
    "1m": ("growth", "results", "dataframe", "delete"),
    "10m": ("growth", "results", "status", "delete"),
    **dict.fromkeys((*_FLEETS, "simulated"), ("workers",)),
    **dict.fromkeys(_CROWDS, ("crowd",)),
    **dict.fromkeys(("ours", "beside"), ("traffic",)),
    **dict.fromkeys(LARGE, ("stored", "written", "printed", "moved", "shown")),  # last: they fill the page cache
}


def key(part: str, subject: str) -> str:
    return part if part == subject else f"{part}:{subject}"


MEASURES = {key(part, subject): (part, subject) for subject, parts in SUBJECTS.items() for part in parts}


def select(names: list[str]) -> dict[str, list[str]]:
    """The parts to run, by subject."""
    known = {name for measure, halves in MEASURES.items() for name in (measure, *halves)}
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            raise LookupError(f"there is no measure {name!r}; " + (f"try {near[0]}" if near else "--help lists them"))
    chosen: dict[str, list[str]] = {}
    for measure, (part, subject) in MEASURES.items():
        if not names or {measure, part, subject} & set(names):
            chosen.setdefault(subject, []).append(part)
    return chosen


def _use_harness_of(python: str | None) -> None:
    """Another checkout's own modules know how to start its server and workers. The measure stays this one's."""
    if not python:
        raise NotInstalledError("no other checkout was given with --beside")
    import harness.workloads

    harness.__path__.insert(0, str(Path(python).parents[2] / "benchmarks" / "harness"))
    spec = importlib.util.spec_from_file_location("harness.traffic", Path(__file__).with_name("traffic.py"))
    assert spec and spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def run(subject: str, parts: list[str], plan: Plan, folder: Path) -> Iterator[tuple[str, Figures]]:
    if subject == "beside":
        _use_harness_of(plan.beside)
    from harness.site import Site

    if parts == ["traffic"]:
        from harness.traffic import traffic

        with Site(folder) as site:
            yield "traffic", traffic(site, plan)
        return
    from harness import engines, fleet, footprint, simulation, stages

    if subject == "snakemake":
        yield parts[0], stages.snakemake(folder, plan)
        return
    if subject in _PEERS:
        with engines.peer(subject, plan) as engine:
            yield from ((part, getattr(engine, part)() | {"version": engines.version(subject)}) for part in parts)
        return
    from harness import curves, monitor, scale, searches, sizes
    from harness.crowd import crowd
    from harness.large import SHAPES, Large
    from harness.mpi import mpi
    from harness.scripts import scripts

    whole = {
        "constant": footprint.constant,
        "startup": footprint.startup,
        "pilot": footprint.pilot,
        "scripts": scripts,
        "mixed": sizes.mixed,
        "sizes": sizes.sizes,
        "mpi": mpi,
        "submit": scale.submit,
        "batches": scale.batches,
        "reports": curves.reports,
        "verdicts": curves.verdicts,
        "asha": curves.asha,
        "pages": monitor.pages,
        "trials": searches.rate,
        "quality": searches.quality,
        "busy": searches.busy,
        "commands": stages.chains,
        "no-ops": stages.chained,
        "million": stages.wide,
        "simulated": simulation.simulated,
        **{name: partial(fleet.real, **shape) for name, shape in _FLEETS.items()},
        **{name: partial(crowd, **shape) for name, shape in _CROWDS.items()},
    }
    with Site(folder) as site:
        server = {"redis": site.redis.info("server")["redis_version"]}
        if subject in whole:
            yield parts[0], whole[subject](site, plan) | site.longest_lua() | server
            return
        if subject in LARGE:
            large = Large(site, plan, *SHAPES[subject])
            yield from ((part, getattr(large, part)() | server) for part in parts)
            return
        warm = engines.Ours(site, plan) if subject == "sweepery" else scale.Grid(site, plan, scale.POINTS[subject])
        yield from ((part, getattr(warm, part)() | site.longest_lua() | server) for part in parts)
