"""References: arguments that come from the points of another batch, which make a sweep a stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from sweepery.tasks.errors import InputError

if TYPE_CHECKING:
    from sweepery.tasks.ledger.wiring import Kind


@dataclass(frozen=True, eq=False)
class Reference:
    kind: "Kind"
    batch: Any  # a `Batch`, or the name of one
    by: tuple[str, ...] = ()

    def __repr__(self) -> str:
        by = f", by={list(self.by)}" if self.by else ""
        return f"{self.kind}_of({getattr(self.batch, 'name', self.batch)!r}{by})"

    def __reduce__(self) -> NoReturn:
        raise InputError(f"{self!r} has a meaning only as a keyword of sweep() itself, as in sweep(x={self!r}).")


def result_of(batch: Any) -> Reference:
    """A point for each of a batch's, which gets that one's return value. `batch` is a `Batch` or a name."""
    return Reference("result", batch)


def folder_of(batch: Any) -> Reference:
    """A point for each of a batch's, which gets the path of that one's folder, to read."""
    return Reference("folder", batch)


def table_of(batch: Any, by: str | Sequence[str] | None = None) -> Reference:
    """A point for each group of a batch's points that agree in the parameters `by`, or one for all of them.

    A function gets the group's rows as a DataFrame, and a program as the path of a CSV file.
    """
    names = [] if by is None else [by] if isinstance(by, str) else by
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f'by takes a list of parameter names, such as ["lr", "data"], not {by!r}.')
    return Reference("table", batch, tuple(dict.fromkeys(names)))
