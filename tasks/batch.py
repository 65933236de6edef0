"""A batch, or the part of one that a sweep asked for."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

from sweepery.tasks.base.messages import say
from sweepery.tasks.base.outcomes import DONE, STATES, Chunk, State
from sweepery.tasks.base.units import plural
from sweepery.tasks.batches import changes
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.client.client import Client
from sweepery.tasks.errors import InputError
from sweepery.tasks.layout import View
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.recipes.options import Options

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    import xarray as xr

    from sweepery.tasks.batches.reading import Detail, Indices
    from sweepery.tasks.point import Point

_STEP = 2**20


class Batch:
    """From `sweep()`, the points that it asked for, in its order. From `app.batch(name)`, all that the batch holds."""

    def __init__(self, client: Client, header: Header, view: View | None = None, codes: Collection[str] = ()) -> None:
        """`codes` are the versions whose results the sweep that made this object asked for, or agreed to keep."""
        self._client = client
        self._stored = StoredBatch(client.ledger, header)
        self._chosen = view
        self._codes = {*codes}

    @property
    def name(self) -> str:
        return self._stored.header.name

    @property
    def owner(self) -> str:
        return self._stored.header.owner

    def __len__(self) -> int:
        return self._view().size

    @overload
    def __getitem__(self, position: int) -> "Point": ...
    @overload
    def __getitem__(self, position: slice) -> "list[Point]": ...
    def __getitem__(self, position: int | slice) -> "Point | list[Point]":
        from sweepery.tasks.point import Point

        view = self._view()
        try:
            chosen = range(view.size)[position]
        except TypeError:
            raise TypeError(
                f"A batch is indexed by a point's position, not by {position!r}. For a column, use to_pandas()."
            ) from None
        except IndexError:
            raise IndexError(f"{self.name} has no point {position}: its points are 0 to {view.size - 1}") from None
        if isinstance(chosen, range):
            return [Point(self._stored, view.index(each)) for each in chosen]
        return Point(self._stored, view.index(chosen))

    def __iter__(self) -> "Iterator[Point]":
        from sweepery.tasks.point import Point

        return (Point(self._stored, index) for part in self._parts() for index in part.tolist())

    def __repr__(self) -> str:
        from sweepery.tasks.client.progress import summary

        try:
            return f"<Batch {self.name}: {summary(self.counts())}>"
        except InputError:
            return f"<Batch {self.name}: deleted>"

    def _repr_html_(self) -> str:
        from sweepery.tasks.client.progress import as_html
        from sweepery.tasks.tables.html import preview

        return as_html(self.name, self.counts()) + preview(self._source("brief", stop=10), total=len(self))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Batch cannot be pickled; pass its name, and open it with app.batch(name)")

    def counts(self) -> dict[State, int]:
        """How many points are in each of the five states."""
        if self._view().is_everything(self._stored.header.total):
            return self._stored.header.counts()
        import numpy as np

        from sweepery.tasks.batches.reading import states

        found = np.sum(
            [np.bincount(states(self._stored, part), minlength=len(STATES)) for part in self._parts()], axis=0
        )
        return dict(zip(STATES, found.tolist(), strict=True))

    def wait(self, workers: int | None = None, timeout: float | None = None) -> "Batch":
        """Return when every point is settled, failed ones included. `workers=N` runs N slots here until then.

        With no worker and no pilot it uses this machine's cores, unless a scheduler is installed.
        Raises TimeoutError after `timeout` seconds; the batch stays as it is.
        """
        from sweepery.tasks.client.waiting import wait

        wait(self, workers, timeout)
        return self

    def as_completed(self, workers: int | None = None, timeout: float | None = None) -> "Iterator[Point]":
        """Each point once, as it settles. The arguments are those of `wait`."""
        from sweepery.tasks.client.waiting import as_completed

        return as_completed(self, workers, timeout)

    def values(self, errors: Literal["raise", "ignore"] = "raise") -> list[Any]:
        """The return values in order, once all points are settled.

        Raises the first failure with its remote traceback. With `errors="ignore"`, such a point gives None.
        """
        from sweepery.tasks.batches.reading import outcomes
        from sweepery.tasks.client.waiting import is_settled, wait
        from sweepery.tasks.point import Point

        if errors not in ("raise", "ignore"):
            raise InputError(f"errors must be 'raise' or 'ignore', not {errors!r}.")
        if not is_settled(self.counts()):
            wait(self, None, None, through_collation=False)
        view = self._view()
        self._mention_other_code()
        values: list[Any] = []
        for part in outcomes(self._stored, view.indices, 0, view.size, "objects"):
            if errors == "raise" and len(missing := part.index[part.state != DONE]):
                raise Point(self._stored, int(missing[0]))._exception()
            values += part.values
        return values

    def to_pandas(self) -> "pd.DataFrame":
        """The table as it stands. Arrays and other objects stay what they are."""
        from sweepery.tasks.tables.frames import to_pandas

        return to_pandas(self._source("objects"))

    def to_arrow(self) -> "pa.Table":
        """The table as it stands. An object that Arrow has no type for becomes its preview."""
        from sweepery.tasks.tables.frames import to_arrow

        return to_arrow(self._source("safe"))

    def to_xarray(self) -> "xr.Dataset":
        """A grid's results, with a dimension for each axis."""
        from sweepery.tasks.tables.labelled import to_xarray

        return to_xarray(self._source("objects"))

    def collate(self, function: "Callable[[pd.DataFrame], Any]") -> Any:
        """Have a worker call `function` on the table once the batch settles. Returns a Celery `AsyncResult`."""
        from sweepery.tasks.app import result_for
        from sweepery.tasks.batches.collators import register

        return result_for(self._client, register(self, function))

    @property
    def table_path(self) -> Path | None:
        """The Parquet file of the whole batch. None until it has been collated since it last changed."""
        header = self._stored.refresh()
        current = header.table and header.table_revision == header.revision
        return self._stored.store.path(header.table) if current and header.table else None

    def retry(self, where: str | None = None) -> "Batch":
        """Run the failed and cancelled points again; with `where`, the points that match, done ones too."""
        self._retry(where)
        return self

    def cancel(self, where: str | None = None) -> "Batch":
        """Cancel the points that are not settled, stopping those that run. `retry` takes them up again."""
        self._cancel(where)
        return self

    def delete(self) -> None:
        """Remove the whole batch: its points, results, logs and files."""
        changes.delete(self._client.ledger, self._stored.header)

    def set_priority(self, priority: int) -> None:
        """From 0, which goes first, to 9. It holds from the next claim on."""
        if priority is None:
            raise InputError("priority must be a whole number from 0 to 9, not None.")
        self._adjust(settings={"priority": Options.parse({"priority": priority}).priority}, unset=[])

    def expire_after(self, time: str | float | None) -> None:
        """Delete the batch this long from now, such as `"30d"`. None takes that back."""
        seconds = Options.parse({"expire_after": time}).expire_after
        self._adjust(settings={}, unset=["expires"], expires_in=seconds)

    def _adjust(self, **change: Any) -> None:
        self._stored.refresh()
        self._client.ledger.durably(lambda: self._client.ledger.run("adjust", batch=self._stored.id, **change))

    def _retry(self, where: str | None) -> int:
        from sweepery.tasks.batches.edits import edited_files

        def reopen() -> int:
            parts = self._parts() if where is None else self._matching(where)
            return changes.reopen(self._stored, parts, afresh=where is not None)

        count = self._client.ledger.durably(reopen)
        if count and (edited := edited_files(self._stored)):
            say(
                f"{self.name} runs again with its stored code, which differs from {', '.join(edited)} now. "
                "To use the files as they are, submit the sweep again."
            )
        return count

    def _cancel(self, where: str | None) -> int:
        ledger = self._client.ledger

        def cancel() -> int:
            if where is None and self._view().is_everything(self._stored.header.total):
                return int(ledger.run("stop", batch=self._stored.id, reason="it was cancelled")["cancelled"])
            return changes.cancel(self._stored, self._parts() if where is None else self._matching(where))

        return ledger.durably(cancel)

    def _view(self) -> View:
        total = self._stored.refresh().total
        return self._chosen or View.everything(total)

    def _mention_other_code(self) -> None:
        """Two closures or seeds of one function share a name, so the later sweep takes over the earlier's points."""
        if self._codes and (others := self._stored.done_by_code().keys() - self._codes):
            from sweepery.tasks.batches.reading import done_by

            if count := sum(len(done_by(self._stored, part, others)) for part in self._parts()):
                self._codes |= others
                say(
                    f"{self.name}: warning: the results of {plural(count, 'point')} come from the code of a later "
                    "sweep, and not from this one's. To keep sweeps apart, give each a name: options(name=...)."
                )

    def _parts(self) -> "Iterator[Indices]":
        view = self._view()
        return (view.indices(start, start + _STEP) for start in range(0, view.size, _STEP))

    def _matching(self, where: str) -> "list[Indices]":
        """All are found before any changes, or a change could alter what matches."""
        from sweepery.tasks.tables.query import matching

        if not isinstance(where, str):
            raise InputError(f'where takes a condition as text, such as "depth > 2", not {where!r}.')
        return list(matching(self._source("safe"), where))

    def _source(self, detail: "Detail", start: int = 0, stop: int | None = None) -> Callable[[], Iterator[Chunk]]:
        """The rows from `start` to `stop`, as the functions in `tables` take them."""
        from sweepery.tasks.batches.reading import outcomes

        view = self._view()
        self._mention_other_code()
        end = view.size if stop is None else min(stop, view.size)
        return lambda: (part.chunk() for part in outcomes(self._stored, view.indices, min(start, end), end, detail))
