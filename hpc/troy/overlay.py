"""Overlays: where the slots for a workload come from, and the `spawn` call that gets them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from sweepery.hpc.base.hosts import MAX_CPUS
from sweepery.hpc.schedulers.detection import installed
from sweepery.hpc.troy.documents import count, items, table, text, within
from sweepery.hpc.troy.units import Unit
from sweepery.tasks.errors import InputError, suggest
from sweepery.workers.base.resources import machine_cores

# Nobody asked for a derived overlay, so it stays modest however many units there are.
MOST_DERIVED_CORES, SHARED_CORES = 64, 8

_BACKENDS = {name: name for name in ("slurm", "sge", "lsf", "pbs", "torque", "condor")}
_BACKENDS |= {"fork": "local", "pbspro": "pbs"}
_URL = re.compile(r"([a-z+]+)://((?:\w[\w.-]*@)?\w[\w.-]*)?/?", re.IGNORECASE | re.ASCII)


class SpawnOptions(TypedDict, total=False):
    """The keywords of `spawn` that an overlay decides. The others are left to the profile."""

    backend: str
    via: str
    n: int
    cores: int
    queue: str
    account: str
    time: str


@dataclass(frozen=True)
class OverlayEntry:
    """One entry of an overlay. It may become several of Sweepery's pilots, each of which lives on one node."""

    id: str
    url: str
    size: int  # cores
    queue: str | None = None
    account: str | None = None
    minutes: int | None = None

    def describe(self) -> dict[str, object]:
        """As an overlay description has it."""
        described = {"id": self.id, "backend": self.url, "size": self.size, "dependencies": []}
        optional = {"queue": self.queue, "project": self.account, "walltime": self.minutes}
        return described | {key: value for key, value in optional.items() if value}

    def request(self, units: Sequence[Unit]) -> SpawnOptions:
        """On a cluster each pilot holds the widest unit, and the scheduler packs them."""
        backend, host = _place(self.url)
        widest = min(self.size, max((unit.cores for unit in units), default=1))
        cores = self.size if backend == "local" else widest
        options = SpawnOptions(backend=backend, n=self.size // cores, cores=cores)
        if host:
            options["via"] = host
        if self.queue:
            options["queue"] = self.queue
        if self.account:
            options["account"] = self.account
        if self.minutes:
            options["time"] = f"{self.minutes}m"
        return options


def read_overlay(body: Any) -> list[OverlayEntry]:
    pilots = []
    for position, given in enumerate(items(body), 1):
        with within(f"pilot {given.get('id', position) if isinstance(given, dict) else position!r}"):
            keys = ("id", "backend", "size", "dependencies", "queue", "project", "walltime")
            found = table(given, keys, "it", required=("backend", "size"))
            if dependencies := items(found.get("dependencies")):
                raise InputError(
                    f"dependencies {dependencies} cannot be honoured: any pilot may run any unit. "
                    "Order the work with relations in the workload."
                )
            _place(url := text(found["backend"], "backend"))
            queue, account = (text(found[key], key) if key in found else None for key in ("queue", "project"))
            minutes = count(found["walltime"], "walltime (in minutes)", 10**7) if "walltime" in found else None
            name = text(found.get("id", f"pilot.{position}"), "id")
            pilots.append(OverlayEntry(name, url, count(found["size"], "size", MAX_CPUS), queue, account, minutes))
    if not pilots:
        raise InputError("the overlay has no pilots. List one, or leave the overlay out to have one derived.")
    return pilots


def derive(name: str, rounds: Sequence[Sequence[Unit]], url: str | None) -> OverlayEntry:
    """Room for the busiest round: all its concurrent units at once, and a few cores for the others to share."""
    url = url or next((f"{scheduler}://" for scheduler in installed()), "fork://localhost")
    shared = machine_cores() if _place(url)[0] == "local" else SHARED_CORES
    size = max(
        sum(unit.cores for unit in units if unit.concurrent)
        + min(shared, sum(unit.cores for unit in units if not unit.concurrent))
        for units in rounds
    )
    widest = max(unit.cores for units in rounds for unit in units)
    return OverlayEntry(f"worker_pilot.{name}", url, max(widest, min(size, MOST_DERIVED_CORES)))


def _place(url: str) -> tuple[str, str | None]:
    """The back end, and the host to submit through."""
    if not (match := _URL.fullmatch(url)):
        raise InputError(
            f"the backend {url!r} cannot be honoured. Write it like slurm://, ssh+pbs://user@host/ or "
            "fork://localhost, with no port, path or query; a port belongs in ~/.ssh/config."
        )
    schemes, host = match[1].lower().split("+"), match[2]
    others = [scheme for scheme in schemes if scheme != "ssh"] or ["fork"]
    for scheme in others:
        if scheme not in _BACKENDS or len(others) > 1:
            unknown = next((each for each in others if each not in _BACKENDS), match[1])
            raise InputError(
                f"{unknown!r} in the backend {url!r} cannot be honoured.{suggest(unknown, _BACKENDS)} "
                f"There are {', '.join(_BACKENDS)}, each with or without ssh+."
            )
    if "ssh" in schemes and not host:
        raise InputError(f"the backend {url!r} names no host for ssh. Write it like {match[1]}://host/.")
    if "ssh" not in schemes and host not in (None, "localhost"):
        raise InputError(f"the backend {url!r} does not say how to reach {host}. Write ssh+{match[1]}://{host}/.")
    return _BACKENDS[others[0]], host if "ssh" in schemes else None
