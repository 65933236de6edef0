"""Putting a point's call together from its function or program and its options."""

import inspect
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from sweepery.tasks.codec import preview
from sweepery.tasks.recipes.spec import Spec
from sweepery.workers.runner.attempt import RunningAttempt
from sweepery.workers.runner.failures import ResultError

Call = Callable[..., Any]
Now = Callable[[], RunningAttempt]


def build(spec: Spec, objects: dict[str, Any], now: Now, batch: str, host: str) -> Call:
    """A function of a point's parameters. With no option in use, it is the user's function itself."""
    options = spec.options
    call = _base(spec, objects["function"], now, batch, host)
    if "before_point" in objects or "after_point" in objects:
        call = _with_hooks(call, objects.get("before_point"), objects.get("after_point"))
    if options.seeds_generators and spec.kind != "command":
        call = _seeded(call, now)
    if options.soft_time_limit:
        call = _with_soft_limit(call, options.soft_time_limit)
    if "validate" in objects:
        call = _validated(call, objects["validate"])
    return call


def _base(spec: Spec, function: Any, now: Now, batch: str, host: str) -> Call:
    if spec.kind == "command":
        return lambda **params: function.run(params, now())

    def through_celery(**params: Any) -> Any:
        attempt = now()
        args = [params.pop(name) for name in spec.positional if name in params]
        return function.run_point(
            args, params, f"sweepery-{batch}-{attempt.index}", attempt.tries.get("retries", 0), host
        )

    def in_full(**params: Any) -> Any:
        value = function(*[params.pop(name) for name in spec.positional if name in params], **params)
        if inspect.iscoroutine(value):
            import asyncio

            return asyncio.run(value)
        return value

    if spec.kind == "celery":
        return through_celery
    call: Call = in_full if spec.positional or inspect.iscoroutinefunction(function) else function
    return call


def _with_hooks(call: Call, before: Call | None, after: Call | None) -> Call:
    def hooked(**params: Any) -> Any:
        if before:
            before(params)
        value = call(**params)
        replacement = after(params, value) if after else None
        return value if replacement is None else replacement

    return hooked


def _seeded(call: Call, now: Now) -> Call:
    import random

    import numpy

    def seeded(**params: Any) -> Any:
        seed = now().seed
        random.seed(seed)
        numpy.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)
        return call(**params)

    if not any(isinstance(finder, _TorchSeeder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _TorchSeeder(now))
    return seeded


class _TorchSeeder:
    """Seeds PyTorch when a point imports it, or a runner's first point would differ from its later ones."""

    def __init__(self, now: Now) -> None:
        self._now = now

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        found = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if found and found.loader:
            load = found.loader.exec_module

            def load_and_seed(module: Any) -> None:
                load(module)
                if module.__name__ == "torch":
                    module.manual_seed(self._now().seed)

            found.loader.exec_module = load_and_seed  # type: ignore[method-assign]
        return found


def _with_soft_limit(call: Call, seconds: float) -> Call:
    from billiard.exceptions import SoftTimeLimitExceeded

    runner = os.getpid()

    def on_alarm(number: int, frame: Any) -> None:
        if os.getpid() == runner:
            raise SoftTimeLimitExceeded(f"it ran past its soft_time_limit of {seconds:g} s")

    def limited(**params: Any) -> Any:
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
