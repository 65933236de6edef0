"""The best points of a batch, for `sweepery results --best` and `sweepery status`."""

from sweepery.cli.shared import hint, name_of
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import plural
from sweepery.tasks.batches.best import Best, Winner, find_best, require_best
from sweepery.tasks.batches.reading import Indices
from sweepery.tasks.client.client import OpenBatch
from sweepery.tasks.errors import InputError
from sweepery.tasks.stand_ins import describe_params

MOST_IN_STATUS = 100_000  # points; finding the best reads every result
_LISTED = 5


def best_points(batch: OpenBatch, where: str | None) -> Indices:
    """Among the points that match. With repeats, their means are said on standard error."""
    best = require_best(batch, where)
    for winner in best.winners[:_LISTED]:
        if len(winner.indices) > 1:
            say(f"{name_of(batch)}: {_describe(batch, best, winner)}")
    return best.indices


class BestSoFar:
    """What `status` says. It is read again only when the batch has changed."""

    def __init__(self, batch: OpenBatch) -> None:
        self._batch = batch
        self._seen: object = None
        self._best: Best | str = ""  # or why it is not known

    def lines(self) -> list[str]:
        best = self._read()
        if isinstance(best, str):
            return [best]
        lines = [_describe(self._batch, best, winner) for winner in best.winners[:_LISTED]]
        if more := len(best.winners[_LISTED:]):
            lines.append(f"and {more:,} more on the Pareto front: {hint('results', self._batch, '--best')}")
        pruned = f"{plural(best.pruned, 'done point')} pruned" if best.pruned and best.winners else None
        return [*lines, *filter(None, [best.problem, best.warning and f"warning: {best.warning}", pruned])]

    def as_json(self) -> list[dict[str, object]] | None:
        """Infinite values are text, since JSON has no such numbers."""
        if isinstance(best := self._read(), str):
            return None
        columns = [each.column for each in best.objectives]
        return [
            {
                "indices": winner.indices,
                "values": {c: v if v - v == 0 else str(v) for c, v in zip(columns, winner.values, strict=True)},
            }
            for winner in best.winners
        ]

    def _read(self) -> Best | str:
        header = self._batch.stored.header
        if header.total > MOST_IN_STATUS:
            return f"{hint('results', self._batch, '--best')} finds it."
        if self._seen != (seen := (header.counts(), header.spec, header.revision, header.started_over)):
            self._seen = seen
            try:
                self._best = find_best(self._batch.stored, self._batch.view().indices(0, header.total))
            except InputError as error:
                self._best = str(error)
        return self._best


def _describe(batch: OpenBatch, best: Best, winner: Winner) -> str:
    values = ", ".join(f"{each.column}={value:.6g}" for each, value in zip(best.objectives, winner.values, strict=True))
    repeats = f" (mean of {len(winner.indices):,} repeats)" if len(winner.indices) > 1 else ""
    index = winner.indices[0]
    return f"{values}{repeats} at point {index}: {describe_params(batch.stored.layout().previews(index))}"
