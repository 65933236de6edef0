"""Tasks: Celery's, which can also be swept."""

import contextlib
import datetime
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import celery
from celery.exceptions import Retry

from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import parse_seconds
from sweepery.tasks.batch import Batch
from sweepery.tasks.client.client import Client
from sweepery.tasks.context import RetryRequest
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.recipes.options import NAMES, Options

if TYPE_CHECKING:
    from sweepery.tasks.recipes.recipe import Recipe
    from sweepery.tasks.streams.stream import Stream

# What the ledger hands to Celery's own code in the runner. Any of these makes the Task travel with the function.
IN_RUNNER = (
    *("bind", "base", "autoretry_for", "dont_autoretry_for", "max_retries", "default_retry_delay", "retry_kwargs"),
    *("retry_backoff", "retry_backoff_max", "retry_jitter", "pydantic", "pydantic_strict", "pydantic_context"),
    *("before_start", "on_success", "on_failure", "on_retry", "after_return"),
)
# They concern messages and result keys. The ledger gives points the same or more without them.
_BESIDE_THE_POINT = {
    "acks_late",
    "reject_on_worker_lost",
    "track_started",
    "serializer",
    "typing",
    "throws",
    "shared",
    "lazy",
}
_SHARED_WITH_CELERY = ("name", "queue", "priority", "time_limit", "soft_time_limit")
# These shape or judge a result, and only a sweep, a stream or the executor applies them.
_OF_POINTS = (
    *("before_point", "after_point", "prepare", "isolate", "validate", "verify", "retries"),
    *("seed", "seed_by", "repeat"),
)
# Celery waits three minutes, which suits a web service's mail and not a sweep.
_RETRY_DELAY_SECONDS = 1


def split(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options of the sweep, and those of the Celery task. Some are both."""
    ours = {name: value for name, value in given.items() if name in NAMES}
    theirs = {name: value for name, value in given.items() if name not in NAMES or name in _SHARED_WITH_CELERY}
    parsed = Options.parse({name: value for name, value in ours.items() if name != "name"})
    for name in ("autoretry_for", "dont_autoretry_for"):
        kinds = theirs.get(name, ())
        if not isinstance(kinds, Collection) or not all(isinstance(each, type) for each in kinds):
            raise InputError(f"{name} must be a tuple of exception classes, such as (OSError,), not {kinds!r}.")
    for name in ("retry_backoff", "retry_backoff_max", "default_retry_delay"):
        if isinstance(theirs.get(name), str):
            theirs[name] = parse_seconds(theirs[name], name)
    return ours, theirs | {name: getattr(parsed, name) for name in ("time_limit", "soft_time_limit") if name in theirs}


class Sweepable:
    """A function or a program, with options."""

    sweepery_client: Client

    def recipe(self) -> "Recipe":
        raise NotImplementedError

    def sweep(self, /, *spaces: Any, **axes: Any) -> Batch:
        """Submit a point for each combination, and return at once. Every keyword is a parameter.

        A list, range or 1-D array is an axis, the last varying fastest; anything else is one value.
        Points that the batch has done are reused, and those that failed run again.
        """
        from sweepery.tasks.submitting.submission import submit

        return Batch(submit(self.sweepery_client, self.recipe(), spaces, axes))

    def stream(self, points: Iterable[Any], /, **how: Any) -> "Stream":
        """Run the points of an iterable, which may be endless, keeping only a bounded number in Redis."""
        from sweepery.tasks.streams.stream import Stream

        return Stream(self.sweepery_client, self.recipe(), points, **how)


class Program(Sweepable):
    """What `app.command` and `app.script` give."""

    def __init__(self, client: Client, command: Any, given: Mapping[str, Any]) -> None:
        self.sweepery_client = client
        self._command = command
        self._given = dict(given)
        for name in given:
            if name in IN_RUNNER:
                raise InputError(f"{name} applies to Python functions. For a program, retries=N retries any failure.")
        self._options = Options.parse(given)

    def options(self, **options: Any) -> "Program":
        """A variant with other options."""
        return Program(self.sweepery_client, self._command, self._given | options)

    def recipe(self) -> "Recipe":
        from sweepery.tasks.recipes.recipe import Recipe
        from sweepery.tasks.scripts.script import ScriptFunction

        return Recipe(
            self._command.current() if isinstance(self._command, ScriptFunction) else self._command, self._options
        )


class Task(Sweepable, celery.Task):  # type: ignore[misc]
    """What `app.task` gives. `function` and `given` are what it was made from."""

    function: ClassVar[Callable[..., Any]]
    given: ClassVar[dict[str, Any]]
    default_retry_delay: float
    _warned = False

    @property
    def sweepery_client(self) -> Client:  # type: ignore[override]
        client: Client = self.app.sweepery_client
        return client

    def options(self, **options: Any) -> "Task":
        """A variant for one sweep. It takes the decorator's options too; `name` names the batch."""
        _refuse_unknown(options, self.given.get("base"), lenient=False)
        Options.parse({"name": options.get("name")})
        variant: Task = self.app.variant(self, self.given | options)
        return variant

    def recipe(self) -> "Recipe":
        from sweepery.tasks.recipes.recipe import Recipe

        given = self.given
        _refuse_unknown(given, given.get("base"), lenient=bool(given.get("bind")))
        # These may also come from a base class or from the app's settings.
        inherited = {name: getattr(self, name, None) for name in _SHARED_WITH_CELERY if name != "name"}
        inherited["queue"] = inherited["queue"] or self.app.amqp.router.route({}, self.name)["queue"].name
        for name in ("time_limit", "soft_time_limit"):
            inherited[name] = inherited[name] or self.app.conf.get(f"task_{name}")
        options = Options.parse(inherited | split(given)[0])
        needs_celery = any(given.get(name) for name in IN_RUNNER)
        return Recipe(type(self).function, options, self if needs_celery else None, bool(given.get("bind")))

    def _before_message(self) -> None:
        self.app.mention(self)
        if not self._warned and (unused := [name for name in _OF_POINTS if self.given.get(name) is not None]):
            say(f"warning: {self.name} is sent as a plain Celery task, so without {', '.join(unused)}. Use sweep().")
        self._warned = True

    def apply_async(self, *args: Any, **kwargs: Any) -> Any:
        self._before_message()
        return super().apply_async(*args, **kwargs)

    def signature(self, *args: Any, **kwargs: Any) -> Any:
        self._before_message()
        return super().signature(*args, **kwargs)

    subtask = signature

    def _sweepery_parts(self) -> dict[str, Any]:
        return {"function": type(self).function} | {name: self.given[name] for name in ("base",) if name in self.given}

    def __reduce__(self) -> tuple[Any, ...]:
        """By value, since the worker may never have imported it."""
        given = {name: value for name, value in self.given.items() if name not in NAMES or name in _SHARED_WITH_CELERY}
        return _rebuild, (self.app, type(self).function, self.name, given)

    def run_point(self, args: list[Any], kwargs: dict[str, Any], point_id: str, retries: int, host: str) -> Any:
        """Call the function as a worker would. An eager request makes `retry` raise without sending anything."""
        if "default_retry_delay" not in self.given and self.default_retry_delay == celery.Task.default_retry_delay:
            self.default_retry_delay = _RETRY_DELAY_SECONDS
        with self.as_running(id=point_id, args=args, kwargs=kwargs, retries=retries, hostname=host, is_eager=True):
            try:
                return self.call_with_handlers(point_id, args, kwargs)
            except Retry as retry:
                raise _request_for(retry, kwargs) from None

    @contextlib.contextmanager
    def as_running(self, **request: Any) -> Iterator[None]:
        self.push_request(**{**request, "called_directly": False})
        try:
            yield
        finally:
            self.pop_request()

    def call_with_handlers(self, task_id: str, args: Any, kwargs: Any) -> Any:
        from billiard.einfo import ExceptionInfo

        try:
            self.before_start(task_id, args, kwargs)
            value = self(*args, **kwargs)  # a base class may wrap `__call__`
        except Retry as retry:
            self.on_retry(retry.exc, task_id, args, kwargs, ExceptionInfo())
            raise
        except Exception as error:
            info = ExceptionInfo()
            self.on_failure(error, task_id, args, kwargs, info)
            self.after_return("FAILURE", error, task_id, args, kwargs, info)
            raise
        self.on_success(value, task_id, args, kwargs)
        self.after_return("SUCCESS", value, task_id, args, kwargs, None)
        return value


def _request_for(retry: Any, kwargs: Mapping[str, Any]) -> RetryRequest:
    sent = retry.sig.kwargs if retry.sig is not None else kwargs
    if sent.keys() != kwargs.keys() or any(sent[name] is not kwargs[name] for name in kwargs):
        raise InputError("retry() cannot change a point's arguments: they are what identifies the point.")
    when = retry.when or 0
    seconds = when.timestamp() - time.time() if isinstance(when, datetime.datetime) else float(when)
    return RetryRequest(retry.exc or retry, max(0.0, seconds))


def _refuse_unknown(given: Mapping[str, Any], base: type | None, *, lenient: bool) -> None:
    """Celery makes any keyword an attribute of the task. Only a bound function or a base class could be using it."""
    for name, value in given.items():
        if name in NAMES or name in IN_RUNNER or name in _BESIDE_THE_POINT:
            continue
        if hasattr(celery.Task, name):
            if value:
                raise InputError(f"Celery's option {name} cannot be honoured for the points of a sweep. Leave it out.")
        elif not hasattr(base, name) and ((hint := suggest(name, [*NAMES, *IN_RUNNER])) or not (lenient or base)):
            raise InputError(f"There is no option {name!r}.{hint} Options: {', '.join((*NAMES, *IN_RUNNER[:10]))}.")


def _rebuild(app: Any, function: Callable[..., Any], name: str, given: dict[str, Any]) -> Task:
    # Unpickling may not have filled in the function's defaults yet, so its signature cannot be checked against.
    task: Task = app.make_task(function, name, given | {"typing": False}, register=name not in app.tasks)
    return task
