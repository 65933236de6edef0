"""`sweepery errors`."""

import json
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from sweepery.cli import shared
from sweepery.tasks.base.units import plural

if TYPE_CHECKING:
    from sweepery.tasks.batches.causes import Cause
    from sweepery.tasks.batches.origins import Origin
    from sweepery.tasks.client.client import OpenBatch

_USUAL_CAUSES = 10
_LISTED_RUNS = 8


@click.command()
@shared.batch_argument
@click.option(
    "--limit", type=shared.Count(1), metavar="N", help="Show this many causes; by default 10, or all as JSON."
)
@click.option("--json", "as_json", is_flag=True, help="Print a list with an object for each cause.")
def errors(name: str, limit: int | None, as_json: bool) -> None:
    """Group a batch's failures by cause, the commonest first.

    Each has a count, one traceback, and the region of parameters in which it lies, where that is clear. For a stage,
    it also shows the failures in earlier batches that have cancelled its points.

    \b
    Examples:
      sweepery errors train
      sweepery errors train --json
    """
    from sweepery.tasks.batches.causes import causes
    from sweepery.tasks.batches.origins import first_causes
    from sweepery.tasks.client.progress import summary

    batch = shared.open_batch(name)
    found, origins = causes(batch), first_causes(batch)
    if as_json:
        earlier = [each for origin in origins for each in _origin_as_json(batch, origin)]
        shared.show(json.dumps([*map(_as_json, found), *earlier][:limit]))
        return
    if found:
        _show(batch, name, found, limit)
    else:
        shared.show(f"{name}: no point has failed ({summary(batch.counts())}).")
    for origin in origins:
        _show_origin(batch, origin, limit)


def _show_origin(batch: "OpenBatch", origin: "Origin", limit: int | None) -> None:
    upstream = batch.client.open(origin.batch.header)
    parts = [f"{plural(len(origin.failed), 'failed point')}"] if len(origin.failed) else []
    parts += [f"{plural(len(origin.cancelled), 'cancelled point')}"] if len(origin.cancelled) else []
    shared.show(
        f"\n{shared.name_of(batch)}: {plural(origin.count, 'point')} cancelled by {' and '.join(parts)} of "
        f"{shared.name_of(upstream)}. {shared.hint('retry', upstream)} runs those again, and then these.\n"
        f"  {origin.example}."
    )
    if found := origin.causes():
        shared.show()
        _show(upstream, shared.name_of(upstream), found, limit)


def _origin_as_json(batch: "OpenBatch", origin: "Origin") -> list[dict[str, object]]:
    """`batch` says whose points the indices are."""
    found = [_as_json(cause) for cause in origin.causes()]
    if count := len(origin.cancelled):
        facts = {"ending": "cancelled", "message": "cancelled", "wordings": 1, "indices": origin.cancelled.tolist()}
        found.append({"count": count, **facts, **dict.fromkeys(("place", "region", "example"))})
    return [{"batch": batch.client.full_name(origin.batch.header)} | each for each in found]


def _show(batch: "OpenBatch", name: str, found: "list[Cause]", limit: int | None) -> None:
    failed, limit = sum(cause.count for cause in found), limit or _USUAL_CAUSES
    shared.show(f"{name}: {failed:,} of {plural(len(batch), 'point')} failed, with {plural(len(found), 'cause')}.")
    if stopped := batch.stored.header.stopped:
        shared.show(f"It was stopped: {stopped}.")
    for cause in found[:limit]:
        shared.show("\n" + "\n".join(_lines(batch, cause)))
    if rest := found[limit:]:
        points = plural(sum(cause.count for cause in rest), "point")
        shared.show(f"\n{plural(len(rest), 'more cause')}, for {points}: --limit {len(found)} shows all.")


def _as_json(cause: "Cause") -> dict[str, object]:
    return {"count": cause.count, **asdict(cause), "indices": cause.indices.tolist()}


def _lines(batch: "OpenBatch", cause: "Cause") -> list[str]:
    example = cause.example
    others = f" (and {plural(cause.wordings - 1, 'other wording')})" if cause.wordings > 1 else ""
    lines = [f"{plural(cause.count, 'point')}: {cause.message}{others}"]
    if cause.place:
        lines.append(f"  at {shared.short_path(cause.place)}")
    if cause.region:
        these = f"all {cause.count:,} have" if cause.count > 1 else "it has"
        lines.append(f"  {these} {cause.region}, and no other finished point does")
    if cause.count > 1:
        lines.append(f"  indices {_runs(cause)}")
    lines.append(f"  point {example.index} ({example.params}) on {example.host}:")
    lines.append(textwrap.indent((example.traceback or example.error).rstrip(), "    "))
    if example.log and example.log not in example.error:
        lines += ["  its output ends:", textwrap.indent(example.log, "    ")]
    # Running it here would meet no limit, and no lost worker.
    if cause.ending in ("error", "crash"):
        lines.append(f"  {shared.hint('debug', batch, example.index)} runs it here.")
    elif cause.ending == "lost":
        lines.append(f"  {shared.hint('retry', batch)} runs the failed points again.")
    return lines


def _runs(cause: "Cause") -> str:
    """The failed points' indices as ranges, such as `3, 7-9, 12`."""
    import numpy as np

    indices = np.sort(cause.indices)
    breaks = np.flatnonzero(np.diff(indices) != 1)[:_LISTED_RUNS]
    firsts, lasts = indices[np.append(0, breaks + 1)], indices[np.append(breaks, -1)]
    runs = [str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True)]
    return ", ".join([*runs[:_LISTED_RUNS], "..."] if len(runs) > _LISTED_RUNS else runs)
