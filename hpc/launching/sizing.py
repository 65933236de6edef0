"""What the waiting batches ask of a pilot, and whether a pilot of a given size can serve them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sweepery.hpc.base.orders import PYTHON, walltime_reserve
from sweepery.hpc.base.profiles import Profile
from sweepery.tasks.base.units import format_bytes, format_seconds, plural
from sweepery.tasks.ledger.conditions import Conditions
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.ledger.sizes import PointSize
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
    nodes: int | None = None  # the other amounts are for each

    def __str__(self) -> str:
        parts = [plural(self.cores, "core")] if self.cores else []
        parts += [format_bytes(self.memory)] if self.memory else []
        parts += [plural(self.gpus, "GPU")] if self.gpus else []
        parts += [format_seconds(self.seconds)] if self.seconds else []
        text = ", ".join(parts)
        if (self.nodes or 1) == 1:
            return text
        return f"{self.nodes} nodes of {text}" if self.cores else ", ".join([f"{self.nodes} nodes", *parts])


@dataclass(frozen=True)
class Demand:
    """The unsettled points of one batch that have one size. The amounts are for each rank."""

    header: Header
    cores: int
    ranks: int
    memory: int
    gpus: float
    seconds: float | None  # that a point must have in one piece
    points: int  # that could run at once
    startable: int  # those of them that are not running

    def at_once(self, size: Size) -> int:
        """How many of its points such a pilot runs together."""
        limits = [(size.cores or 1) // self.cores]
        limits += [size.memory // self.memory] if size.memory and self.memory else []
        limits += [int(size.gpus / self.gpus + 1e-9)] if self.gpus else []
        places, nodes = min(limits), size.nodes or 1
        return nodes * (places // self.ranks) or nodes * places // self.ranks

    def ranks_a_node(self, nodes: int | None) -> int:
        return math.ceil(self.ranks / (nodes or 1))


def demands(ledger: Ledger, headers: Sequence[Header], *, blocked: bool = True) -> list[Demand]:
    """Without `blocked`, only of points that wait for no other point."""
    unsettled = [header for header in headers if not header.settled]
    return [each for header in unsettled for each in _within_limit(_demands(ledger, header, blocked))]


def _demands(ledger: Ledger, header: Header, blocked: bool) -> list[Demand]:
    # Points that outgrew their memory, or were cut off by a walltime, wait with conditions of their own.
    waiting: dict[PointSize, list[Conditions]] = {}
    for each in ledger.points.waiting(header.id, 32):
        waiting.setdefault(ledger.sizes.of_point(header, each.first), []).append(each.conditions)
    found = []
    for size, pending, running, _ in ledger.sizes.unsettled(header, blocked=blocked):
        if header.blocked and not pending + running:
            continue
        conditions, seconds = waiting.get(size, []), size.time_limit or header.mean
        if not running and len(conditions) >= pending:
            seconds = max(seconds or 0, min((each.get("need", 0) for each in conditions), default=0))
        found.append(
            Demand(
                header,
                cores=size.cores,
                ranks=size.ranks or 1,
                memory=max([size.memory or 0, *(each.get("memory", 0) for each in conditions)]),
                gpus=size.gpus,
                seconds=None if header.resumable else seconds,
                points=pending + running,
                startable=pending,
            )
        )
    return found


def _within_limit(batch: list[Demand]) -> Iterator[Demand]:
    """One batch's demands, with only the points that max_running lets start. The largest start first."""
    if not batch or not (limit := batch[0].header.max_running):
        yield from batch
        return
    free = max(0, limit - sum(each.points - each.startable for each in batch))
    for each in sorted(batch, key=lambda each: (-each.gpus, -each.cores * each.ranks)):
        starting = min(free, each.startable)
        free -= starting
        yield replace(each, points=min(limit, each.points - each.startable + starting), startable=starting)


def most_pilots(waiting: Sequence[Demand], size: Size) -> int | None:
    """How many such pilots max_running lets these points keep busy. None if that does not bound them all."""
    if not waiting or not all(each.header.max_running for each in waiting):
        return None
    shares = []
    for header in {each.header.id: each.header for each in waiting}.values():
        fitting = [count for each in waiting if each.header is header and (count := each.at_once(size))]
        shares.append((header.max_running or 0) / min(fitting, default=1))
    return max(math.ceil(sum(shares) - 1e-9), *(each.header.replicas or 1 for each in waiting))


def serves(options: Profile, header: Header) -> bool:
    """Whether such pilots have the batch's queue and Python. An app given by -A is taken to serve any queue."""
    queues = options.celery_queues or ([header.shape["queue"]] if options.app else [DEFAULT_QUEUE])
    return header.shape["queue"] in queues and header.shape["python"] == PYTHON


def _given(options: Profile) -> Size:
    return Size(options.cores, options.memory_bytes, options.gpus or 0, options.seconds, options.nodes)


def size_for(options: Profile, backend: str, waiting: Sequence[Demand]) -> Size:
    """What the options say, and where they are silent, enough for any waiting point that such a pilot can serve."""
    given = _given(options)
    waiting = [each for each in waiting if serves(options, each.header) and not _beyond(options, each)]
    nodes, gpus = given.nodes, options.gpus
    if gpus is None:
        gpus = math.ceil(max((each.gpus * each.ranks_a_node(nodes) for each in waiting), default=0) - 1e-9)
    given = replace(given, gpus=gpus)
    if options.hosts:  # a pilot takes its whole node
        return given
    cores = given.cores or max((each.cores * _ranks_to_hold(each, given) for each in waiting), default=1)
    if backend == "local":
        return replace(given, cores=cores)
    memory = _memory_for(waiting, replace(given, cores=cores, memory=None), fill=bool(given.cores))
    memory = memory and max(memory + _OWN_BYTES, _LEAST_ADDRESS_SPACE if backend == "sge" else 0)
    longest = max((each.seconds or 0 for each in waiting), default=0)
    seconds = 1.25 * longest + 900 if longest > _USUAL_SECONDS and backend != "condor" else None
    return replace(
        given,
        cores=given.cores or (cores if cores > 1 else None),
        memory=given.memory or memory or None,
        seconds=given.seconds or seconds,
    )


def _ranks_to_hold(demand: Demand, size: Size) -> int:
    """On one node. GPUs cost most, so there are to be cores enough to keep them all busy."""
    return max(demand.ranks_a_node(size.nodes), int(size.gpus / demand.gpus + 1e-9) if demand.gpus else 0)


def _memory_for(waiting: Sequence[Demand], size: Size, *, fill: bool) -> int:
    """For one node. A batch of one size can fill it. A varied one gets room for its largest point, and if the node is
    to be filled, for a usual mix: a node full of its largest points might not exist."""
    node, amounts = replace(size, nodes=None), [0]
    mixes: dict[str, list[Demand]] = {}
    for each in waiting:
        amounts.append(each.memory * each.ranks_a_node(size.nodes))
        if each.header.varied:
            mixes.setdefault(each.header.id, []).append(each)
        else:
            together = min(each.at_once(node), each.header.max_running or math.inf)
            amounts.append(int(each.memory * each.ranks * together))
    for mix in mixes.values() if fill else ():
        cores = sum(each.points * each.ranks * each.cores for each in mix)
        memory = sum(each.points * each.ranks * each.memory for each in mix)
        amounts.append(memory * min(cores, size.cores or 1) // max(1, cores))
    return max(amounts)


def _beyond(options: Profile, demand: Demand) -> str | None:
    """Why the options themselves rule out its points."""
    ranks = demand.ranks_a_node(_given(options).nodes)
    point = f"a point of {demand.ranks} ranks" if demand.ranks > 1 else "a point"
    if options.cores and (cores := ranks * demand.cores) > options.cores:
        more = f", or --nodes {math.ceil(demand.ranks / each)}" if (each := options.cores // demand.cores) else ""
        return f"{point} needs {demand.ranks * demand.cores} cores, so give --cores {cores}{more}"
    if options.memory_bytes and ranks * demand.memory > options.memory_bytes:
        return f"{point} needs {format_bytes(demand.ranks * demand.memory)}, so give more --memory"
    if options.gpus is not None and (gpus := ranks * demand.gpus - 1e-9) > options.gpus:
        return f"{point} needs {demand.ranks * demand.gpus:g} GPUs, so give --gpus {math.ceil(gpus)}"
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


def misfits(options: Profile, waiting: Sequence[Demand]) -> list[str]:
    """For each batch that has points which such pilots cannot run: `NAME: why`, or if only some, `all of NAME: why`."""
    batches: dict[str, list[tuple[Demand, str | None]]] = {}
    for each in waiting:
        batches.setdefault(each.header.id, []).append((each, misfit(options, each)))
    found = []
    for batch in batches.values():
        if unfit := [(each, why) for each, why in batch if why]:
            widest, why = max(unfit, key=lambda pair: pair[0].cores * pair[0].ranks)
            extent = "all of " if len(unfit) < len(batch) else ""
            found.append(f"{extent}{widest.header.name}: {why}")
    return found


def warnings(options: Profile, waiting: Sequence[Demand]) -> list[str]:
    found = [f"These pilots cannot run {each}." for each in misfits(options, waiting)[:5]]
    if options.gpus and waiting and not any(each.gpus for each in waiting):
        found.append("No waiting batch asks for a GPU, so its points will see none. Give the task gpus=1, or --gpus 1.")
    return found
