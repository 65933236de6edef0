"""A `concurrent.futures.Executor` whose calls are the points of a transient batch."""

import atexit
import concurrent.futures as futures
import contextlib
import itertools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from types import TracebackType
from typing import Any, Literal, ParamSpec, TypeVar

from sweepery.tasks.client.client import Client
from sweepery.tasks.errors import InputError, SweeperyError
from sweepery.tasks.layout.reader import INDEX
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.recipes.options import NAMES, Options
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.spaces.columns import unpicklable
from sweepery.tasks.streams import calls, feed
from sweepery.tasks.streams.outcome import Outcome
from sweepery.tasks.streams.rows import Frozen, Row
from sweepery.tasks.streams.samples import Samples
from sweepery.tasks.task import IN_RUNNER, Program, Task

P = ParamSpec("P")
T = TypeVar("T")

_RECHECK_SECONDS = 0.5  # an executor that has been idle this long looks at the user's modules again


class _Future(futures.Future[Any]):
    """Whether it has started is the ledger's to say, and is asked only when someone wants to know."""

    def __init__(self, source: feed.Feed) -> None:
        super().__init__()
        self._feed = source
        self._row: Row | None = None

    def cancel(self) -> bool:
        row = self._row
        if self.done() or row is None or not self._feed.withdraw(row):
            return self.cancelled()
        self._settle_cancelled()
        return True

    def running(self) -> bool:
        row = self._row
        with contextlib.suppress(SweeperyError):
            return row is not None and self._feed.has_started(row) and not self.done()
        return False

    def _settle_cancelled(self) -> None:
        self._row = None
        if not self.done() and super().cancel():
            with contextlib.suppress(RuntimeError):  # another thread cancelled it at the same moment
                self.set_running_or_notify_cancel()  # without this, `wait` and `as_completed` would not hear of it

    def _settle(self, value: Any, error: BaseException | None) -> None:
        self._row = None
        with contextlib.suppress(futures.InvalidStateError):
            self.set_result(value) if error is None else self.set_exception(error)


class Executor(futures.Executor):
    """What `app.executor()` gives. See `docs/streams.md`."""

    def __init__(self, client: Client, workers: int | None, options: Mapping[str, Any]) -> None:
        if "max_workers" in options:
            raise InputError("Write workers=N for N slots on this machine. Without it, any workers take the calls.")
        self._options = Options.parse(options)
        feed.check(self._options, workers, "An executor")
        if self._options.seed_by not in (None, [INDEX]):
            raise InputError(
                "An executor cannot honour seed_by, as its calls have no named parameters. "
                f"Only seed_by=[{INDEX!r}] suits it, which gives each call a seed of its own."
            )
        self._samples, self._positions = Samples(self._options, "executor"), itertools.count()
        self._client, self._workers = client, workers
        self._process = os.getpid()
        self._lock = threading.RLock()  # on submitting
        self._feed: feed.Feed | None = None
        self._unsettled: set[_Future] = set()
        self._named: dict[int, Any] = {}
        self._last: tuple[bytes, Frozen] | None = None
        self._active = 0.0
        self._broken: BaseException | None = None
        self._shut = False
        self._drained = threading.Event()
        self._closer: threading.Thread | None = None

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> futures.Future[T]:
        """The function and its arguments are copied now."""
        return self._submit(self._function(fn), args, kwargs)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Results in order. Short calls share stacks by themselves, so `chunksize` has nothing to add."""
        for name, number in (("chunksize", chunksize), ("buffersize", 1 if buffersize is None else buffersize)):
            if not isinstance(number, int) or number < 1:
                raise InputError(f"{name} must be a whole number of 1 or more, not {number!r}.")
        end = None if timeout is None else time.monotonic() + timeout
        function = self._function(fn)
        submitted = (self._submit(function, args, {}) for args in zip(*iterables, strict=False))
        ahead = deque(itertools.islice(submitted, buffersize))

        def results() -> Iterator[T]:
            try:
                while ahead:
                    ahead[0].exception(None if end is None else end - time.monotonic())
                    ahead.extend(itertools.islice(submitted, 1))
                    yield ahead.popleft().result()
            finally:
                while ahead:
                    ahead.pop().cancel()

        return results()

    def _function(self, fn: Any) -> calls.Function:
        if isinstance(fn, Program):
            raise InputError("An executor calls functions. For a command, use its stream() or sweep().")
        if not callable(fn):
            raise TypeError(f"{type(fn).__name__!r} object is not callable")
        if isinstance(fn, Task):
            fn = self._of_task(fn)
        try:
            return calls.Function(fn)
        except Exception as error:
            raise unpicklable("function", fn, error) from error

    def _of_task(self, task: Task) -> Any:
        for name, value in task.given.items():
            if name in NAMES and name != "name":
                if value is not None and getattr(task.recipe().options, name) != getattr(self._options, name):
                    raise InputError(
                        f"{task.name} has {name}={value!r}, and all calls of an executor share its options. "
                        f"Make it with app.executor({name}={value!r})."
                    )
            elif value and name in IN_RUNNER and name not in ("bind", "base"):
                raise InputError(
                    f"An executor cannot honour {task.name}'s {name}. Use its stream(), or app.executor(retries=N)."
                )
        return task if task.given.get("bind") or task.given.get("base") else type(task).function

    def _submit(self, function: calls.Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Future:
        with self._lock:
            source = self._open()
            self._check_code(source, function.named)
            packing = source.packing
            if not self._last or self._last[0] != function.data:
                frozen = packing.freeze("function", function)
                packing.release(self._last[1].blobs if self._last else ())
                self._last = function.data, frozen
            given = {"args": args, "kwargs": kwargs} if kwargs else {"args": args}
            cells = {"function": self._last[1]} | {name: packing.freeze(name, value) for name, value in given.items()}
            packing.hold(self._last[1].blobs)
            future = _Future(source)
            future._row = row = packing.row(cells, future)
            self._samples.take(row, next(self._positions))
            self._unsettled.add(future)
            future.add_done_callback(self._forget)
            source.add(row)
        if self._broken:  # meanwhile
            future._settle(None, self._broken)
        return future

    def _open(self) -> feed.Feed:
        if os.getpid() != self._process:
            raise RuntimeError("an executor cannot be used in a forked process; make a new one there")
        if self._broken:
            raise self._broken
        if self._shut:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self._feed is None:
            options = replace(self._options, name=self._options.name or f"executor-{new_id()[:8]}")
            self._feed = feed.Feed(self._client, Recipe(calls.call, options), self._workers, self._deliver, self._fail)
            self._closer = threading.Thread(target=self._close, args=(self._feed,), daemon=True)
            self._closer.start()
            self._active = time.monotonic()
            atexit.register(self._at_exit)
        return self._feed

    def _check_code(self, source: feed.Feed, named: list[Any]) -> None:
        """Functions of a script travel with each call. Those of a module are in the snapshot, which must keep up."""
        new = {id(each): each for each in named if id(each) not in self._named}
        if new or (self._named and not self._unsettled and time.monotonic() - self._active > _RECHECK_SECONDS):
            current = {key: each for key, each in self._named.items() if _is_current(each)} | new
            source.update_code(list(current.values()))
            self._named, self._active = current, time.monotonic()

    def _deliver(self, found: list[tuple[Row, Outcome]]) -> None:
        self._active = time.monotonic()
        for row, outcome in found:
            if outcome.dir and self._feed:
                self._feed.folders_in_use.discard(outcome.dir)
            if outcome.log:  # as a process pool's calls would print
                with contextlib.suppress(OSError, ValueError):
                    sys.stdout.write(outcome.log)
            if outcome.state == "cancelled":
                row.tag._settle_cancelled()
            else:
                row.tag._settle(outcome.value, outcome.exception)

    def _fail(self, error: BaseException) -> None:
        broken = futures.BrokenExecutor(str(error))
        broken.__cause__ = error
        self._broken = broken
        for future in self._unsettled.copy():
            future._settle(None, broken)
        self._drained.set()

    def _forget(self, future: Any) -> None:
        self._unsettled.discard(future)
        if self._shut and not self._unsettled:
            self._drained.set()

    def _close(self, source: feed.Feed) -> None:
        self._drained.wait()
        source.close()
        for future in self._unsettled.copy():
            future._settle_cancelled()
        atexit.unregister(self._at_exit)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """The batch is deleted once its last call has ended. Ctrl-C while waiting stops the calls."""
        with self._lock:
            self._shut = True
        try:
            if cancel_futures:
                # From the last, so that slots that come free meanwhile take no more than they must.
                for future in sorted(self._unsettled.copy(), key=_order, reverse=True):
                    future.cancel()
            if not self._unsettled:
                self._drained.set()
            if wait and self._closer and not (self._feed and self._feed.is_own_thread()):
                self._closer.join()
        except KeyboardInterrupt:
            self._abort()
            raise

    def _abort(self) -> None:
        self._shut = True
        self._drained.set()
        if self._feed:
            self._feed.close()
        for future in self._unsettled.copy():
            future._settle_cancelled()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> Literal[False]:
        self._abort() if isinstance(error, KeyboardInterrupt) else self.shutdown()
        return False

    def _at_exit(self) -> None:
        if os.getpid() == self._process:
            self.__exit__(None, getattr(sys, "last_value", None), None)


def _order(future: _Future) -> int:
    row = future._row
    return sys.maxsize if row is None or row.index is None else row.index


def _is_current(thing: Any) -> bool:
    """False of a function or class that a reload has replaced."""
    if not hasattr(thing, "__qualname__"):
        return sys.modules.get(thing.__name__) is thing
    found: Any = sys.modules.get(thing.__module__)
    for word in thing.__qualname__.split("."):
        found = getattr(found, word, None)
    return found is thing
