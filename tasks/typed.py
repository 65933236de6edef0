"""What type checkers and editors see of a task. Nothing here is used while a program runs."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Protocol, TypedDict, TypeVar, Unpack

if TYPE_CHECKING:
    from collections.abc import Iterable

    from sweepery.tasks.batch import Batch
    from sweepery.tasks.streams.stream import Stream

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

_Time = float | str | None
_Names = str | Sequence[str] | None
_Size = float | str | Callable[..., Any] | None  # text with placeholders, or a function, gives each point its own
_Path = str | os.PathLike[str]


class Keywords(TypedDict, total=False):
    """The options of `docs/options.md`."""

    name: str | None
    if_changed: Literal["error", "keep", "rerun"]
    backfill: Mapping[str, Any] | None
    depends_on: _Path | Sequence[_Path] | None
    keep_checkpoints: bool
    after: "str | Batch | Sequence[str | Batch] | None"
    after_failure: Literal["cancel", "run"]
    expire_after: _Time
    first: int | None
    repeat: int | None
    seed: int | None
    seed_by: _Names
    isolate: bool
    prepare: Callable[[], Any] | None
    cores: _Size
    ranks: _Size
    memory: _Size
    max_memory: int | str | None
    gpus: _Size
    time_limit: _Size
    soft_time_limit: _Time
    scratch: bool | _Names
    queue: str
    priority: int
    max_running: int | None
    stack: int | None
    stragglers: bool
    minimize: _Names
    maximize: _Names
    prune: Any
    retries: int
    max_failures: int | None
    diary: Literal["always", "error", "warning", "never"] | None
    parse: Callable[[Path], Any] | None
    before_point: Callable[[dict[str, Any]], Any] | None
    after_point: Callable[[dict[str, Any], Any], Any] | None
    validate: Callable[[Any], Any] | None
    verify: int | None
    quorum: int | None
    max_replicas: int | None
    compare: Any
    homogeneous: bool
    adaptive: bool


class TaskKeywords(Keywords, total=False):
    """With those of Celery's that points honour."""

    autoretry_for: Sequence[type[BaseException]]
    dont_autoretry_for: Sequence[type[BaseException]]
    max_retries: int | None
    default_retry_delay: _Time
    retry_kwargs: Mapping[str, Any]
    retry_backoff: _Time
    retry_backoff_max: _Time
    retry_jitter: bool


class TypedTask(Protocol[P, R_co]):
    """A task of a function with these parameters and this result."""

    name: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co:
        """Call the function in this process."""

    def sweep(self, /, *spaces: Any, **axes: Any) -> "Batch":
        """Submit a point for each combination, and return at once. A list, range or 1-D array is an axis."""

    def stream(self, points: "Iterable[Any]", /, **how: Any) -> "Stream":
        """Run the points of an iterable, which may be endless."""

    def options(self, **options: Unpack[TaskKeywords]) -> "TypedTask[P, R_co]":
        """A variant for one sweep. `name` names the batch."""

    def delay(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        """Send one call as a plain Celery task. Returns its `AsyncResult`."""

    def __getattr__(self, name: str) -> Any:
        """The rest is Celery's, which has no types."""


class Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> TypedTask[P, R]: ...


class BindingDecorator(Protocol):
    def __call__(self, function: Callable[Concatenate[Any, P], R], /) -> TypedTask[P, R]: ...
