"""Noticing that a batch which another comes `after` has run again, so that the later one's results may be stale."""

import math
import shlex
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sweepery.tasks.base.units import plural
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.view import in_parts
from sweepery.tasks.layout import View

if TYPE_CHECKING:
    from sweepery.tasks.batches.reading import Indices

KEPT_AT = "kept_at"  # a batch's value: when a submission last said that its finished points stand


@dataclass(frozen=True)
class Overtaken:
    """Done points that are older than results of the batches that they came after."""

    names: list[str]  # of those batches
    parts: "list[Indices]"

    def warning(self, name: str) -> str:
        count = sum(map(len, self.parts))
        return (
            f"{', '.join(self.names)} ran again after {plural(count, 'point')} of this batch had finished. To compute "
            f"them again, submit the sweep with --if-changed rerun, or use `sweepery retry {shlex.quote(name)} "
            "--where True` for all. With --if-changed keep they stand."
        )


def overtaken(batch: StoredBatch, view: View) -> Overtaken | None:
    """Among the view's points. Outcomes are read only if an earlier batch did run again."""
    header = batch.header
    if not header.after or not header.done:
        return None
    since = max(header.created, batch.value(KEPT_AT, 0))
    # One that is younger than this batch was deleted and made again.
    earlier = [(each, each.started_over or each.created) for each in map(batch.ledger.header, header.after) if each]
    again = [(each, began) for each, began in earlier if began > since]
    if not again:
        return None
    import numpy as np

    from sweepery.tasks.batches.reading import done_at

    ends = [(part, done_at(batch, part)) for part in in_parts(view)]
    first = min(np.min(times, initial=math.inf) for _, times in ends)
    if not (culprits := [each for each, began in again if first < began]):
        return None
    # Points that ended while it was running again may have read some of each.
    until = max(each.settled or math.inf for each in culprits)
    return Overtaken([each.name for each in culprits], [part[times < until] for part, times in ends])
