"""The public face of a batch, or of the part of one that a sweep asked for."""

import contextlib
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

from sweepery.tasks.base.outcomes import State
from sweepery.tasks.client.client import BatchFace
from sweepery.tasks.errors import InputError
from sweepery.tasks.point import Point

if TYPE_CHECKING:
    import optuna
    import pandas as pd
    import pyarrow as pa
    import xarray as xr

    from sweepery.tasks.batches.stored_point import StoredPoint


class Batch(BatchFace):
    """From `sweep()`, the points that it asked for, in its order. From `app.batch(name)`, all that the batch holds."""

    @property
    def name(self) -> str:
        return self._stored.header.name

    @property
    def owner(self) -> str:
        return self._stored.header.owner

    def __len__(self) -> int:
        return self._opened.view().size

    @overload
    def __getitem__(self, position: int) -> Point: ...
    @overload
    def __getitem__(self, position: slice) -> list[Point]: ...
    def __getitem__(self, position: int | slice) -> Point | list[Point]:
        view = self._opened.view()
        try:
            chosen = range(view.size)[position]
        except TypeError:
            raise TypeError(
                f"A batch is indexed by a point's position, not by {position!r}. For a column, use to_pandas()."
            ) from None
        except IndexError:
            raise IndexError(f"{self.name} has no point {position}: its points are 0 to {view.size - 1}") from None
        if isinstance(chosen, range):
            return [Point(self._opened.point(view.index(each))) for each in chosen]
        return Point(self._opened.point(view.index(chosen)))

    def __iter__(self) -> Iterator[Point]:
        return (Point(each) for each in self._opened)

    def __repr__(self) -> str:
        from sweepery.tasks.client.progress import summary

        try:
            return f"<Batch {self.name}: {summary(self.counts())}>"
        except InputError:
            return f"<Batch {self.name}: deleted>"

    def _repr_html_(self) -> str:
        from sweepery.tasks.client.progress import as_html
        from sweepery.tasks.tables.html import preview

        return as_html(self.name, self.counts()) + preview(self._opened.source("brief", stop=10), total=len(self))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Batch cannot be pickled; pass its name, and open it with app.batch(name)")

    def counts(self) -> dict[State, int]:
        """How many points are in each of the five states."""
        return self._opened.counts()

    def wait(self, workers: int | None = None, timeout: float | None = None) -> "Batch":
        """Return when every point is settled, failed ones included. `workers=N` runs N slots here until then.

        With no worker and no pilot it uses this machine's cores, unless a scheduler is installed.
        Raises TimeoutError after `timeout` seconds; the batch stays as it is.
        """
        from sweepery.tasks.client.waiting import wait

        wait(self._opened, workers, timeout)
        return self

    def as_completed(self, workers: int | None = None, timeout: float | None = None) -> Iterator[Point]:
        """Each point once, as it settles. The arguments are those of `wait`."""
        from sweepery.tasks.client.waiting import as_completed

        return _faces(as_completed(self._opened, workers, timeout))

    def values(self, errors: Literal["raise", "ignore"] = "raise") -> list[Any]:
        """The return values in order, once all points are settled.

        Raises the first failure with its remote traceback. With `errors="ignore"`, such a point gives None.
        """
        from sweepery.tasks.client.waiting import is_settled, wait

        if errors not in ("raise", "ignore"):
            raise InputError(f"errors must be 'raise' or 'ignore', not {errors!r}.")
        if not is_settled(self.counts()):
            wait(self._opened, None, None, through_collation=False)
        self._opened.warn()
        return self._opened.values(must_be_done=errors == "raise")

    def to_pandas(self, columns: str | Sequence[str] | None = None, where: str | None = None) -> "pd.DataFrame":
        """The table as it stands. Arrays and other objects stay what they are, but tensors of one element are numbers.

        `columns` chooses columns, and `where` rows, as in `"loss < 0.1"`. Both reach nested fields: `"cfg.opt.lr"`.
        """
        from sweepery.tasks.tables.frames import to_pandas

        self._opened.warn()
        return to_pandas(self._opened.source("objects"), columns, where)

    def to_arrow(self, columns: str | Sequence[str] | None = None, where: str | None = None) -> "pa.Table":
        """As `to_pandas`, without unpickling. An object that Arrow has no type for becomes its preview."""
        from sweepery.tasks.tables.frames import to_arrow

        self._opened.warn()
        return to_arrow(self._opened.source("safe"), columns, where)

    def to_xarray(self, columns: str | Sequence[str] | None = None, where: str | None = None) -> "xr.Dataset":
        """A grid's results, with a dimension for each axis. `columns` chooses the variables, and `where` the points."""
        from sweepery.tasks.tables.labelled import to_xarray

        self._opened.warn()
        return to_xarray(self._opened.source("objects"), columns, where)

    def best(self, where: str | None = None) -> Any:
        """The best `Point` so far by the option `minimize` or `maximize`, among all or those that match `where`.

        With `repeat` it goes by the mean, and gives the first repeat. With several objectives it gives a list: the
        Pareto front. Failed, pruned and NaN points never count. Raises InputError, with the reason, if none does.
        """
        from sweepery.tasks.batches.best import require_best

        best = require_best(self._opened, where)
        self._opened.warn()
        points = [Point(self._opened.point(winner.indices[0])) for winner in best.winners]
        return points if len(best.objectives) > 1 else points[0]

    def curves(self, columns: str | Sequence[str] | None = None, where: str | None = None) -> "pd.DataFrame":
        """What the points have reported so far: a row for each step, with the parameters, the numbers and `_index`."""
        from sweepery.tasks.batches.curves import curve_source
        from sweepery.tasks.tables.frames import to_pandas

        self._opened.warn()
        return to_pandas(curve_source(self._opened, safe=False), columns, where)

    def to_optuna(self) -> "optuna.Study":
        """A copy in memory as an Optuna study, for its plots and importances. Repeats are one trial, by their mean."""
        from sweepery.tasks.base.extras import require_search

        require_search("to_optuna()")
        from sweepery.tasks.search.exporting import to_optuna

        self._opened.warn()
        return to_optuna(self._opened)

    def collate(self, function: "Callable[[pd.DataFrame], Any]") -> Any:
        """Have a worker call `function` on the table once the batch settles. Returns a Celery `AsyncResult`."""
        from sweepery.tasks.batches.collators import register
        from sweepery.tasks.celery.wiring import WiredApp

        return WiredApp(self._client, set_as_current=False).AsyncResult(register(self._opened, function))

    @property
    def table_path(self) -> Path | None:
        """The Parquet file of the whole batch. None until it has been collated since it last changed."""
        return self._opened.table_path

    def retry(self, where: str | None = None) -> "Batch":
        """Run the failed and cancelled points again; with `where`, the points that match, done ones too."""
        self._opened.retry(where)
        return self

    def cancel(self, where: str | None = None) -> "Batch":
        """Cancel the points that are not settled, stopping those that run. `retry` takes them up again."""
        self._opened.cancel(where)
        return self

    def delete(self) -> None:
        """Remove the whole batch: its points, results, logs and files."""
        self._opened.delete()

    def set_priority(self, priority: int) -> None:
        """From 0, which goes first, to 9. It holds from the next claim on."""
        self._opened.set_priority(priority)

    def expire_after(self, time: str | float | None) -> None:
        """Delete the batch this long from now, such as `"30d"`. None takes that back."""
        self._opened.expire_after(time)


def _faces(points: "Generator[StoredPoint, None, None]") -> Iterator[Point]:
    """Closing it closes `points`, which stops any local workers."""
    with contextlib.closing(points):
        for point in points:
            yield Point(point)
