"""What came of points, in the words that the ledger, the tables and the monitor share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

State = Literal["pending", "running", "done", "failed", "cancelled"]
STATES: tuple[State, ...] = ("pending", "running", "done", "failed", "cancelled")
PENDING, RUNNING, DONE, FAILED, CANCELLED = range(5)

# The columns that end every table. They describe one run of a point, not the point.
META = ("_index", "_state", "_error", "_attempts", "_seconds", "_memory", "_host", "_code", "_seed")
# Follows them in a batch that prunes: the step at which a point was ended.
PRUNED = "_pruned"

Ending = Literal["done", "error", "timeout", "memory", "crash", "lost"]


class Wanted(NamedTuple):
    """The columns whose cells a reader needs in full. Dotted names reach into results."""

    names: frozenset[str] = frozenset()
    labels: bool = False  # it shows the others too, with a label for what is large


@dataclass(frozen=True)
class Labels:
    """A column with few distinct values: row `i` holds `values[codes[i]]`."""

    values: "list[Any] | NDArray[Any]"
    codes: "NDArray[np.integer[Any]]"


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a batch or a view, one for each point, as columns of equal length."""

    params: dict[str, Labels]
    values: list[Any]  # None where the point is not done
    index: "NDArray[np.int64]"
    state: "NDArray[np.uint8]"  # positions in STATES
    errors: dict[int, str]  # by row, for failed points: "ValueError: boom"
    attempts: "NDArray[np.int32]"
    seconds: "NDArray[np.float64]"  # NaN where unknown
    memory: "NDArray[np.int64]"  # peak bytes, -1 where unknown
    host: Labels  # None where unknown
    code: Labels  # None where unknown
    seed: "NDArray[np.int64]"
    pruned: list[float | None] | None = None  # the step, if the point was pruned; no list if the batch does not prune
