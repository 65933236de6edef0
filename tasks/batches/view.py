"""The points of a stored batch that a view chooses: counting, reading and changing them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweepery.tasks.base import collecting
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.outcomes import DONE, META, PENDING, STATES, Chunk, State, Wanted
from sweepery.tasks.base.units import plural
from sweepery.tasks.batches import changes, searches, stages
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.errors import InputError
from sweepery.tasks.layout import View
from sweepery.tasks.ledger.wiring import rows_digest
from sweepery.tasks.recipes.options import Options

if TYPE_CHECKING:
    from sweepery.tasks.batches.reading import Detail, Indices
    from sweepery.tasks.batches.stored_point import StoredPoint

_STEP = 2**20


def in_parts(view: View) -> "Iterator[Indices]":
    """The view's indices, in arrays of bounded size."""
    return (view.indices(start, start + _STEP) for start in range(0, view.size, _STEP))


@dataclass(frozen=True)
class ViewSource:
    """Calling it reads the rows from `start` to `stop` of a view."""

    stored: StoredBatch
    view: View
    start: int
    stop: int
    detail: "Detail"
    wanted: Wanted | None = None

    def __call__(self) -> Iterator[Chunk]:
        from sweepery.tasks.batches.reading import outcomes

        for part in outcomes(self.stored, self.view.indices, self.start, self.stop, self.detail, self.wanted):
            yield stages.with_reasons(self.stored, part.chunk())

    def narrowed(self, wanted: Wanted) -> "ViewSource":
        return replace(self, wanted=wanted)


class BatchView:
    """The points that `chosen` names, in its order, or without it all that the batch holds at the moment.

    `codes` are the versions of the code whose results the sweep that chose them asked for, or agreed to keep.
    """

    def __init__(self, stored: StoredBatch, chosen: View | None = None, codes: Collection[str] = ()) -> None:
        self.stored = stored
        self.ledger = stored.ledger
        self.chosen = chosen
        self.asked: searches.Asked | None = None  # in place of `chosen`: searches, whose trials it has as they come
        self.rows = ""  # of a stage: the `rows_digest` that its sweep gave its points
        self.given: list[BatchView] = []  # of a stage: what its references stand for
        self._codes = {*codes}
        self._compared: object = None  # the references whose rows were last held against `rows`

    @property
    def name(self) -> str:
        return self.stored.header.name

    def view(self) -> View:
        """Also reads the header again."""
        total = self.stored.refresh().total
        if self.asked:
            return searches.view_of(searches.chosen(self.stored, self.asked))
        return self.chosen or View.everything(total)

    def to_come(self) -> int:
        """How many of its points a search has yet to propose, as of the last `view`."""
        if self.asked and self.stored.header.unproposed:
            return searches.to_come(self.stored, self.asked)
        return 0 if self.chosen else self.stored.header.unproposed

    def ended_early(self) -> dict[str, int]:
        """By key, how many points each of its searches that have ended early did not get to."""
        if self.chosen:
            return {}
        own = searches.chosen(self.stored, self.asked) if self.asked else searches.read(self.stored)
        return {each.key: each.lacking + each.forgone for each in own if searches.has_ended_early(self.stored, each)}

    def __len__(self) -> int:
        return self.view().size

    def __iter__(self) -> "Iterator[StoredPoint]":
        self._mention_later_sweeps()
        return (self.point(index) for part in self.parts() for index in part.tolist())

    def point(self, index: int) -> "StoredPoint":
        """By its index in the batch, whatever the view."""
        from sweepery.tasks.batches.stored_point import StoredPoint

        return StoredPoint(self.stored, index)

    def parts(self) -> "Iterator[Indices]":
        return in_parts(self.view())

    def counts(self) -> dict[State, int]:
        view, header, to_come = self.view(), self.stored.header, self.to_come()
        if view.is_everything(header.total):
            return header.counts() | {"pending": header.counts()["pending"] - header.unproposed + to_come}
        import numpy as np

        from sweepery.tasks.batches.reading import states

        found = np.zeros(len(STATES), np.int64)
        found[PENDING] = to_come
        for part in in_parts(view):
            found += np.bincount(states(self.stored, part), minlength=len(STATES))
        return dict(zip(STATES, found.tolist(), strict=True))

    def values(self, *, must_be_done: bool) -> list[Any]:
        """The return values as they stand. A point that is not done gives None, or raises why it is not."""
        from sweepery.tasks.batches.reading import outcomes

        view = self.view()
        self._mention_later_sweeps()
        if must_be_done and (count := self.to_come()):
            raise InputError(
                f"The search of {self.name} has {plural(count, 'point')} still to propose. Call wait() first."
            )
        values: list[Any] = []
        with collecting.paused():
            for part in outcomes(self.stored, view.indices, 0, view.size, "objects"):
                if must_be_done and len(missing := part.index[part.state != DONE]):
                    raise self.point(int(missing[0])).exception()
                values += part.values
        return values

    def source(self, detail: "Detail", start: int = 0, stop: int | None = None) -> ViewSource:
        """The rows from `start` to `stop`, as the functions in `tables` take them."""
        view = self.view()
        self._mention_later_sweeps()
        end = view.size if stop is None else min(stop, view.size)
        return ViewSource(self.stored, view, min(start, end), end, detail)

    def matching(self, where: str) -> "list[Indices]":
        """The points for which a condition holds. A list, since changing some could alter which others match."""
        from sweepery.tasks.tables.query import matching
        from sweepery.tasks.tables.where import Where

        if not isinstance(where, str):
            raise InputError(f'where takes a condition as text, such as "depth > 2", not {where!r}.')
        source = self.source("safe")
        # Reading no value is quicker, and lets points whose values are damaged be chosen.
        if where.strip() and {*META, *self.stored.layout().names}.issuperset(Where(where).names):
            source = replace(source, detail="none")
        return list(matching(source, where))

    @property
    def table_path(self) -> Path | None:
        header = self.stored.refresh()
        current = header.table and header.table_revision == header.revision
        return self.stored.store.path(header.table) if current and header.table else None

    def retry(self, where: str | None = None) -> int:
        """Reopen the failed and cancelled points, or all that match. Returns how many."""
        from sweepery.tasks.batches.edits import edited_files

        def reopen() -> int:
            parts = self.parts() if where is None else self.matching(where)
            count = changes.reopen(self.stored, parts, afresh=where is not None)
            return count + (searches.revive(self.stored, self.asked) if where is None and not self.chosen else 0)

        count = self.ledger.durably(reopen)
        if count and (edited := edited_files(self.stored)):
            say(
                f"{self.name} runs again with its stored code, which differs from {', '.join(edited)} now. "
                "To use the files as they are, submit the sweep again."
            )
        return count

    def cancel(self, where: str | None = None) -> int:
        """Cancel the points that are not settled. Returns how many."""
        ledger = self.ledger

        def cancel() -> int:
            is_all = self.view().is_everything(self.stored.header.total)
            if where is None and is_all and self.to_come() == self.stored.header.unproposed:
                return ledger.batches.stop(self.stored.id, "it was cancelled")
            dropped = searches.cut_short(self.stored, self.asked) if self.asked and where is None else 0
            return dropped + changes.cancel(self.stored, self.parts() if where is None else self.matching(where))

        count = ledger.durably(cancel)
        if self.stored.header.feeds:
            ledger.stages.review()
        return count

    def delete(self) -> None:
        changes.delete(self.ledger, self.stored.header)

    def set_priority(self, priority: int) -> None:
        if priority is None:
            raise InputError("priority must be a whole number from 0 to 9, not None.")
        checked = Options.parse({"priority": priority}).priority
        self.stored.refresh()
        self.ledger.durably(lambda: self.ledger.batches.set_priority(self.stored.id, checked))

    def set_max_running(self, count: int | None) -> None:
        self.stored.refresh()
        self.ledger.durably(lambda: self.ledger.batches.set_max_running(self.stored.id, count))

    def expire_after(self, time: str | float | None) -> None:
        seconds = Options.parse({"expire_after": time}).expire_after
        self.stored.refresh()
        self.ledger.durably(lambda: self.ledger.batches.set_expiry(self.stored.id, seconds))

    def _mention_later_sweeps(self) -> None:
        """Warn if one has replaced the results of this sweep, or of a sweep that it draws on."""
        views: list[BatchView] = [self]
        for view in views:
            views += [each for each in view.given if each not in views]
            view._mention_other_code()
            view._mention_other_rows()

    def _mention_other_rows(self) -> None:
        """A table's point is known by its columns, so a later sweep over other upstream points takes it over."""
        if not (self.rows or self.asked) or not self.stored.header.references:
            return
        if (references := self.stored.refresh().references) == self._compared:
            return
        kept = searches.chosen(self.stored, self.asked) if self.asked else []
        if not (rows := kept[0].rows if kept else self.rows) or self.to_come() or self.ended_early():
            return
        view, self._compared = self.view(), references
        if rows != rows_digest([each.wiring for each in stages.links(self.stored)], view.indices(0, view.size)):
            say(
                f"{self.name}: warning: a later sweep has given its points other rows than this one did, and the "
                "results are those of the later. To keep sweeps apart, group by what differs between them with "
                "table_of(..., by=[...]), or give each a name: options(name=...)."
            )

    def _mention_other_code(self) -> None:
        """Warn if a later sweep of the same name, such as another closure or seed, computed some of these points."""
        if self._codes and (others := self.stored.done_by_code().keys() - self._codes):
            from sweepery.tasks.batches.reading import done_by

            if count := sum(len(done_by(self.stored, part, others)) for part in self.parts()):
                self._codes |= others
                say(
                    f"{self.name}: warning: the results of {plural(count, 'point')} come from the code of a later "
                    "sweep, and not from this one's. To keep sweeps apart, give each a name: options(name=...)."
                )
