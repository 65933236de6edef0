"""Putting a point's call together from its function or program and its options."""

import inspect
import os
import signal
from collections.abc import Callable
from typing import Any

from sweepery.tasks.base.places import Move
from sweepery.tasks.codec import File
from sweepery.tasks.recipes.spec import Spec
from sweepery.tasks.stand_ins import preview
from sweepery.workers.runner import seeding
from sweepery.workers.runner.attempt import RunningAttempt
from sweepery.workers.runner.failures import ResultError

Call = Callable[..., Any]
Now = Callable[[], RunningAttempt]


def prepare(spec: Spec, objects: dict[str, Any]) -> Any:
    """Call the option `prepare`, if there is one, with the same random numbers in every runner."""
    if "prepare" not in objects:
        return None
    with seeding.seeded_alike(spec.options.seed or 0):
        return _awaited(objects["prepare"]())


def _awaited(value: Any) -> Any:
    if inspect.iscoroutine(value):
        import asyncio

        return asyncio.run(value)
    return value


def build(
    spec: Spec, objects: dict[str, Any], now: Now, batch: str, host: str, draw: Callable[[Call], Call] | None = None
) -> Call:
    """A function of a point's parameters. With no option in use, it is the user's function itself.

    `draw` adds the arguments that a stage's point draws on: see `Drawing.around`.
    """
    options = spec.options
    call = _base(spec, objects["function"], now, batch, host)
    if "parser" in objects:
        from sweepery.workers.runner.parsing import parsed

        objects["function"].is_parsed = True
        call = parsed(call, objects["parser"], spec, now)
    if spec.withheld:
        call = _without(call, frozenset(spec.withheld))
    if "before_point" in objects or "after_point" in objects:
        call = _with_hooks(call, objects.get("before_point"), objects.get("after_point"))
    if draw:
        call = draw(call)
    if spec.files_move:
        call = _with_moved_files(call, Move(*spec.files_move))
    if options.seeds_generators and spec.kind != "command":
        call = _seeded(call, now)
    if options.soft_time_limit:
        call = _with_soft_limit(call, options.soft_time_limit)
    if "validate" in objects:
        call = _validated(call, objects["validate"])
    return call


def _base(spec: Spec, function: Any, now: Now, batch: str, host: str) -> Call:
    if spec.kind == "command":
        function.working_folder = spec.folder
        return lambda **params: function.run(params, now())

    if spec.origin.endswith((".m", ".R", ".r")):
        from sweepery.workers.runner import scripting

        scripting.start(function, spec.options)

    def through_celery(**params: Any) -> Any:
        attempt = now()
        args = [params.pop(name) for name in spec.positional if name in params]
        return function.run_point(
            args, params, f"sweepery-{batch}-{attempt.index}", attempt.tries.get("retries", 0), host
        )

    def in_full(**params: Any) -> Any:
        return _awaited(function(*[params.pop(name) for name in spec.positional if name in params], **params))

    if spec.kind == "celery":
        return through_celery
    call: Call = in_full if spec.positional or inspect.iscoroutinefunction(function) else function
    return call


def _without(call: Call, withheld: frozenset[str]) -> Call:
    return lambda **params: call(**{name: value for name, value in params.items() if name not in withheld})


def _with_hooks(call: Call, before: Call | None, after: Call | None) -> Call:
    def hooked(**params: Any) -> Any:
        if before:
            before(params)
        value = call(**params)
        replacement = after(params, value) if after else None
        return value if replacement is None else replacement

    return hooked


def _with_moved_files(call: Call, move: Move) -> Call:
    """Marked files that are named by absolute paths have moved with the project."""

    def follow(value: Any) -> Any:
        if type(value) is File:
            return File(move(value))
        if type(value) in (list, tuple):
            return type(value)(map(follow, value))
        return {key: follow(item) for key, item in value.items()} if type(value) is dict else value

    return lambda **params: call(**follow(params))


def _seeded(call: Call, now: Now) -> Call:
    import numpy.random  # noqa: F401  (now, so that no point's time includes it)

    def seeded(**params: Any) -> Any:
        seeding.seed_generators(now().seed)
        return call(**params)

    seeding.seed_torch_on_import(lambda: now().seed)
    return seeded


def _with_soft_limit(call: Call, seconds: float) -> Call:
    from billiard.exceptions import SoftTimeLimitExceeded

    def limited(**params: Any) -> Any:
        process = os.getpid()

        def on_alarm(number: int, frame: Any) -> None:
            if os.getpid() == process:
                raise SoftTimeLimitExceeded(f"it ran past its soft_time_limit of {seconds:g} s")

        signal.signal(signal.SIGALRM, on_alarm)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            return call(**params)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    return limited


def _validated(call: Call, validate: Call) -> Call:
    def validated(**params: Any) -> Any:
        value = call(**params)
        verdict = validate(value)
        if verdict is not None and not verdict:  # one that only asserts returns None
            raise ResultError(f"validate rejected the result {preview(value)}")
        return value

    return validated
