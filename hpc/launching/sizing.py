"""What the waiting batches ask of a pilot, and whether a pilot of a given size can serve them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sweepery.hpc.base.orders import PYTHON, walltime_reserve
from sweepery.hpc.base.profiles import Profile
from sweepery.tasks.base.units import format_bytes, format_seconds, plural
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.recipes.options import DEFAULT_QUEUE

_OWN_BYTES = 512 * 2**20  # for the pilot and its worker
_LEAST_ADDRESS_SPACE = 2 * 2**30  # Grid Engine limits that, and an interpreter with threads reserves much
_USUAL_SECONDS = 1800  # a site's default walltime is taken to be at least twice this


@dataclass(frozen=True)
class Size:
    """What one pilot asks for. None leaves an amount to the scheduler."""

    cores: int | None = None
    memory: int | None = None
    gpus: int = 0
    seconds: float | None = None

    def __str__(self) -> str:
        parts = [plural(self.cores, "core")] if self.cores else []
        parts += [format_bytes(self.memory)] if self.memory else []
        parts += [plural(self.gpus, "GPU")] if self.gpus else []
        parts += [format_seconds(self.seconds)] if self.seconds else []
        return ", ".join(parts)


@dataclass(frozen=True)
class Demand:
    """One unsettled batch, with what one of its points takes."""

    header: Header
    cores: int
    memory: int
    gpus: float
    seconds: float | None  # that a point must have in one piece

    def at_once(self, size: Size) -> int:
        """How many of its points such a pilot runs together."""
        limits = [(size.cores or 1) // self.cores]
        limits += [size.memory // self.memory] if size.memory and self.memory else []
        limits += [int(size.gpus / self.gpus + 1e-9)] if self.gpus else []
        return min(limits)


def demands(ledger: Ledger, headers: Sequence[Header]) -> list[Demand]:
    return [_demand(ledger, header) for header in headers if not header.settled]


def _demand(ledger: Ledger, header: Header) -> Demand:
    # Points that outgrew their memory, or were cut off by a walltime, wait with conditions of their own.
    conditions = [each.conditions for each in ledger.points.waiting(header.id, 32)]
    memory = max([header.shape["memory"], *(each.get("memory", 0) for each in conditions)])
    seconds = header.time_limit or header.mean
    if not header.counts()["running"] and len(conditions) >= header.counts()["pending"]:
        seconds = max(seconds or 0, min((each.get("need", 0) for each in conditions), default=0))
    return Demand(header, header.shape["cores"], memory, header.shape["gpus"], None if header.resumable else seconds)


def serves(options: Profile, header: Header) -> bool:
    """Whether such pilots have the batch's queue and Python. An app given by -A is taken to serve any queue."""
    queues = options.celery_queues or ([header.shape["queue"]] if options.app else [DEFAULT_QUEUE])
    return header.shape["queue"] in queues and header.shape["python"] == PYTHON


def size_for(options: Profile, backend: str, waiting: Sequence[Demand]) -> Size:
    """What the options say, and where they are silent, enough for a point of any batch that such a pilot can serve."""
    given = Size(options.cores, options.memory_bytes, options.gpus or 0, options.seconds)
    waiting = [each for each in waiting if serves(options, each.header) and not _beyond(options, each)]
    gpus = options.gpus if options.gpus is not None else math.ceil(max((each.gpus for each in waiting), default=0))
    if options.hosts:  # a pilot takes its whole node
        return Size(given.cores, given.memory, gpus, given.seconds)
    # GPUs cost most, so ask for cores enough to keep them all busy.
    cores = given.cores or max(
        (each.cores * (int(gpus / each.gpus + 1e-9) if each.gpus else 1) for each in waiting), default=1
    )
    if backend == "local":
        return Size(cores, given.memory, gpus, given.seconds)
    memory = max((each.memory * each.at_once(Size(cores, None, gpus)) for each in waiting), default=0)
    memory = memory and max(memory + _OWN_BYTES, _LEAST_ADDRESS_SPACE if backend == "sge" else 0)
    longest = max((each.seconds or 0 for each in waiting), default=0)
    seconds = 1.25 * longest + 900 if longest > _USUAL_SECONDS and backend != "condor" else None
    return Size(
        given.cores or (cores if cores > 1 else None), given.memory or memory or None, gpus, given.seconds or seconds
    )


def _beyond(options: Profile, demand: Demand) -> str | None:
    """Why the options themselves rule out its points."""
    if options.cores and demand.cores > options.cores:
        return f"a point needs {demand.cores} cores, so give --cores {demand.cores}"
    if options.memory_bytes and demand.memory > options.memory_bytes:
        return f"a point needs {format_bytes(demand.memory)}, so give more --memory"
    if options.gpus is not None and demand.gpus > options.gpus:
        return f"a point needs {demand.gpus:g} GPUs, so give --gpus {math.ceil(demand.gpus)}"
    if options.seconds and demand.seconds and demand.seconds > options.seconds - sum(walltime_reserve(options.seconds)):
        return f"a point needs {format_seconds(demand.seconds)}, and a pilot some time to end, so give more --time"
    return None


def misfit(options: Profile, demand: Demand) -> str | None:
    """Why pilots with these options would take none of its points."""
    shape = demand.header.shape
    if shape["python"] != PYTHON:
        return f"it was submitted with Python {shape['python']}, and this is {PYTHON}"
    if not serves(options, demand.header):
        return f"it is on the queue {shape['queue']}, so give -Q {shape['queue']}"
    return _beyond(options, demand)


def warnings(options: Profile, waiting: Sequence[Demand]) -> list[str]:
    found = [
        f"These pilots cannot run {each.header.name}: {why}." for each in waiting if (why := misfit(options, each))
    ][:5]
    if options.gpus and waiting and not any(each.gpus for each in waiting):
        found.append("No waiting batch asks for a GPU, so its points will see none. Give the task gpus=1, or --gpus 1.")
    return found
