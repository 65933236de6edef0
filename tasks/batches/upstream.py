"""What casts doubt on a stage's results because it casts doubt on the points that they were computed from."""

import functools
import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from sweepery.tasks.base.units import plural
from sweepery.tasks.batches import observed, stages
from sweepery.tasks.batches.earlier import overtaken
from sweepery.tasks.batches.edits import edited_code, edited_data
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.layout import View

if TYPE_CHECKING:
    from sweepery.tasks.batches.reading import Indices

LATEST_SIZE = "latest_size"  # a batch's value: how many points its latest sweep asked for; absent if it had only one
# A stage's value: for each reference to a whole batch, how many points this had then. See `pack_sizes`.
DREW_ON_ALL = "drew_on_all"

_NAMED = 5  # inputs, in one sentence


def pack_sizes(sizes: "Indices") -> int | bytes:
    """`sizes` has that count for each point of the stage, or 0 if its sweep drew on only a part of the batch."""
    return int(sizes[0]) if sizes.min() == sizes.max() else zlib.compress(sizes.astype("<u4").tobytes(), 1)


def unpack_sizes(packed: int | bytes, total: int) -> "Indices":
    """For the stage's first `total` points."""
    import numpy as np

    if isinstance(packed, int):
        return np.full(total, packed, np.int64)
    sizes = np.frombuffer(zlib.decompress(packed), "<u4")[:total].astype(np.int64)
    return np.pad(sizes, (0, total - len(sizes)))


def about_edit(upstream: str, files: list[str]) -> str:
    return (
        f"it draws on {upstream}, which has its code from before the edit of {', '.join(files[:3])}. "
        f"Submit {upstream} again, and later stages follow."
    )


class Sources:
    """The batches that a view of a stage draws on, through any number of stages."""

    def __init__(self, stage: StoredBatch, view: View) -> None:
        self._view = view
        headers = stages.with_all_upstream(stage.ledger, stage.header)
        # Each comes before those that it draws on.
        self._study = [stage, *(StoredBatch(stage.ledger, each, stage.store.root) for each in headers[1:])]
        self.batches = self._study[1:]

    @functools.cached_property
    def _drawn(self) -> "dict[str, Indices]":
        """The points of each batch that the view draws on. It is worked out only once something is amiss."""
        import numpy as np

        found = {self._study[0].id: self._view.indices(0, self._view.size)}
        for stage in self._study:
            for link in stages.links(stage):
                own = np.unique(link.wiring.sources[found[stage.id]]).astype(np.int64)
                if groups := link.wiring.groups:
                    own = groups.take(own).members.astype(np.int64)
                found[link.upstream.id] = np.union1d(found.get(link.upstream.id, own), own)
        return found

    def _count(self, batch: StoredBatch, parts: "Iterable[Indices]") -> int:
        import numpy as np

        return sum(int(np.isin(part, self._drawn[batch.id]).sum()) for part in parts)

    def doubts(self) -> list[str]:
        return [*(line for batch in self.batches for line in self._about(batch)), *self._outgrown()]

    def _about(self, batch: StoredBatch) -> Iterator[str]:
        name = batch.header.name
        inputs = observed.changed_inputs(batch)
        seen = {each.label for each in inputs}  # a runner that imports a module sees what that loads
        if edited := edited_code(batch) + [path for path in edited_data(batch) if path not in seen]:
            yield about_edit(name, edited)
        changed = [
            f"{each.label}, used by {count:,} of those points"
            for each in inputs[: 20 * _NAMED]
            if (count := self._count(batch, [observed.points_with(batch, each.sets)]))
        ]
        if changed:
            yield (
                f"it draws on {name}, of which an input has changed: {'; '.join(changed[:_NAMED])}"
                f"{'; and more' if changed[_NAMED:] else ''}. Submit {name} with if_changed='rerun' "
                "(--if-changed rerun), and later stages follow."
            )
        for finding in observed.findings(batch):
            if self._count(batch, [observed.points_with(batch, [finding.id])]):
                yield f"it draws on {name}, in which {finding.text}"
        if (found := overtaken(batch, View.everything(batch.header.total))) and self._count(batch, found.parts):
            yield f"it draws on {name}, about which there is a warning: {found.warning(name)}"
        if (codes := batch.done_by_code().keys()) - {batch.header.code}:
            from sweepery.tasks.batches.reading import done_by

            used = {code for code in codes if len(done_by(batch, self._drawn[batch.id], {code}))}
            if len(used) > 1:
                yield f"it draws on results of {len(used)} versions of the code of {name}; its _code tells them apart."
            elif used - {batch.header.code, *batch.value("kept", [])}:
                yield f"it draws on results of an earlier version of the code of {name}, which were not computed again."

    def _gained(self, stage: StoredBatch, had: int | bytes, total: int) -> int:
        """The most upstream points that one of the stage's has not been given."""
        if isinstance(had, int):
            return total - had if had else 0
        sizes = unpack_sizes(had, stage.header.total)[self._drawn[stage.id]]
        return total - int(sizes[sizes > 0].min(initial=total))

    def _outgrown(self) -> Iterator[str]:
        """A stage that lags only lacks rows, which shows. A table over those rows is wrong, which does not."""
        totals = {each.id: each.header for each in self._study}
        tabled: set[str] = set()
        for stage in self._study:
            had = stage.value(DREW_ON_ALL, {}) if stage.header.references and not stage.header.unproposed else {}
            for reference in stage.header.references or ():
                if reference["kind"] == "table" or stage.id in tabled:
                    tabled.add((upstream := totals[reference["batch"]]).id)
                    if (added := self._gained(stage, had.get(reference["name"], 0), upstream.total)) > 0:
                        later = " and the stages after it" if stage is not self._study[0] else ""
                        yield (
                            f"it leaves out {plural(added, 'point')} that {upstream.name} has gained. To take "
                            f"{'it' if added == 1 else 'them'} in, submit {stage.header.name}{later} again."
                        )
