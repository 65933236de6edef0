"""What casts doubt on a batch's results, in sentences: findings, changed inputs, an earlier batch that ran again.

A stage also inherits the doubts about what it draws on.
"""

from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import plural
from sweepery.tasks.batches import observed
from sweepery.tasks.batches.earlier import overtaken
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.upstream import Sources
from sweepery.tasks.layout import View

_NAMED = 5  # inputs, in one sentence


class Doubts:
    """`chosen` is the view whose points are held against the batches that they came `after`."""

    def __init__(self, batch: StoredBatch, chosen: View | None = None) -> None:
        self._batch, self._chosen = batch, chosen
        self._said: set[str] = set()
        self._progress: list[tuple[int, int, float, str, str]] = []
        self._observed: list[str] = []

    def lines(self, name: str) -> list[str]:
        """`name` is the batch's, as the user types it. Files are not looked at again until the batch has changed."""
        header = self._batch.refresh()
        view = self._chosen or View.everything(header.total)
        sources = Sources(self._batch, view)
        headers = [header, *(each.header for each in sources.batches)]
        progress = [(each.revision, each.done, each.seconds, each.layout, each.spec) for each in headers]
        if progress != self._progress:
            self._progress = progress
            self._observed = [each.text for each in observed.findings(self._batch)]
            if changed := observed.changed_inputs(self._batch):
                self._observed.append(_about(changed))
            self._observed += dict.fromkeys(sources.doubts())
        found = overtaken(self._batch, view)
        return self._observed + ([found.warning(name)] if found else [])

    def say(self, name: str) -> None:
        """Each line once."""
        for line in self.lines(name):
            if line not in self._said:
                self._said.add(line)
                say(f"{name}: warning: {line}")


def mixed_code(batch: StoredBatch) -> str | None:
    count = len(batch.done_by_code())
    return f"its results come from {count} versions of the code; _code tells them apart." if count > 1 else None


def _about(changed: list[observed.ChangedInput]) -> str:
    named = [f"{each.label}, used by {plural(each.points, 'finished point')}" for each in changed[:_NAMED]]
    if len(changed) > _NAMED:
        named.append(f"and {len(changed) - _NAMED:,} more")
    return (
        f"an input has changed: {'; '.join(named)}. "
        "Submit with if_changed='rerun' (--if-changed rerun) to compute just those points again."
    )
