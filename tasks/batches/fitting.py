"""Why a point is too large for a worker, and which points of a batch fit none."""

from collections.abc import Sequence

from sweepery.tasks.base.units import format_bytes, format_seconds, plural
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.ledger.fleet import Worker
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.ledger.shapes import Needs, Room
from sweepery.tasks.ledger.sizes import PointSize
from sweepery.tasks.stand_ins import describe_params

_MOST_PAGES = 4  # of pending points that a status looks at


def lack(needs: Needs, room: Room, whose: str) -> str | None:
    """Such as `8 cores, and the worker has 4`. None if the point fits."""
    if room.fits(needs):
        return None
    ranks = needs.get("ranks", 1)
    if room.nodes and "ranks" in needs:
        size = PointSize(needs["cores"], ranks, needs["memory"], needs["gpus"])
        return f"{size}, and {whose} has room for {room.places(needs)}"
    own, each = room.nodes[0] if room.nodes else room, f" for its {ranks} ranks" if ranks > 1 else ""
    if ranks * needs["cores"] > own.cores:
        return f"{ranks * needs['cores']} cores{each}, and {whose} has {own.cores}"
    if ranks * needs["memory"] > own.memory:
        return f"{format_bytes(ranks * needs['memory'])} of memory{each}, and {whose} has {format_bytes(own.memory)}"
    return f"{ranks * needs['gpus']:g} GPUs{each}, and {whose} has {own.gpus}"


def too_large(header: Header, size: PointSize, worker: Worker, now: float) -> str | None:
    """Why the worker takes no point of this size, as `claim` judges."""
    if why := lack(size.shape(header.shape), worker.total, "the worker"):
        return f"a point needs {why}"
    need = size.time_limit or (header.longest if worker.points else header.mean)
    if need and worker.deadline and not header.resumable and need > worker.deadline - now:
        basis = "its time_limit is" if size.time_limit else "a point takes about"
        left = format_seconds(max(0, worker.deadline - now))
        return f"{basis} {format_seconds(need)}, and the worker has {left} of walltime left"
    return None


def name_point(ledger: Ledger, header: Header, index: int) -> str:
    return f"point {index} ({describe_params(StoredBatch(ledger, header).layout().previews(index))})"


def misfits(ledger: Ledger, header: Header, workers: Sequence[Worker], now: float) -> list[str]:
    """A note on the pending points of a varied batch that none of these workers can take."""
    latest = {(each.total, bool(each.points)): each for each in sorted(workers, key=lambda w: w.deadline or 1e99)}
    kinds = sorted(latest.values(), key=lambda each: -sum(node.cores for node in each.total.nodes or [each.total]))
    groups = ledger.sizes.unsettled(header, _MOST_PAGES)
    unfit = [each for each in groups if each.pending and all(too_large(header, each.size, w, now) for w in kinds)]
    if not unfit:
        return []
    first, count = min(unfit, key=lambda each: each.first), sum(each.pending for each in unfit)
    is_exact = sum(each.pending for each in groups) >= header.counts()["pending"]
    others = f" or {'' if is_exact else 'at least '}{plural(count - 1, 'other')}" if count > 1 else ""
    why = str(too_large(header, first.size, kinds[0], now)).replace("a point needs", "it needs")
    return [f"No worker can take {name_point(ledger, header, first.first)}{others}: {why}."]
