"""Importing this registers the joblib backend `sweepery`, whose calls an executor runs. See `docs/adapters.md`."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import sweepery

try:
    from joblib import parallel_config, register_parallel_backend
    from joblib.parallel import AutoBatchingMixin, ParallelBackendBase, SequentialBackend
except ImportError as error:
    raise ImportError("sweepery.joblib needs joblib, which is not installed: pip install 'sweepery[joblib]'") from error

__all__: list[str] = []

# What n_jobs=-1 stands for. Pilots come and go, so it cannot be the number of slots that there are now.
_ALL_SLOTS = 500

_Call = tuple[int, list[int], dict[str, int]]  # the places of a function, its arguments and its keywords in a list


class _Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Each `Parallel` gets an executor of its own, and so the user's modules as they are then."""

    supports_retrieve_callback = True
    default_n_jobs = -1

    def __init__(self, nesting_level: int | None = None, app: "sweepery.App | None" = None, **options: Any) -> None:
        super().__init__(nesting_level=nesting_level)
        self._app = app or sweepery.App(set_as_current=False)
        self._app.executor(**options).shutdown()  # refuses a bad option where it is written
        self._options = options
        self._limit: dict[str, Any] = {}
        self._executor: Executor | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if _is_in_point():  # if points waited for other points, they could fill every slot
            return 1
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        return max(2, self._options.get("workers") or _ALL_SLOTS)  # with 1, joblib would run the calls itself

    def configure(self, n_jobs: int = 1, parallel: Any = None, **_: Any) -> int:
        self.parallel = parallel
        self._limit = {"max_running": n_jobs} if n_jobs > 0 else {}
        return self.effective_n_jobs(n_jobs)

    def get_nested_backend(self) -> tuple[Any, int | None]:
        if (cores := self._options.get("cores") or 1) == 1:
            return SequentialBackend(nesting_level=(self.nesting_level or 0) + 1), None
        return super().get_nested_backend()[0], cores

    def submit(self, func: Any, callback: Callable[[Future[Any]], None] | None = None) -> Future[Any]:
        """The calls are taken apart, so that a large argument is a value of its own, which is stored once."""
        self._executor = self._executor or self._app.executor(**self._limit | self._options)
        values: dict[int, tuple[int, Any]] = {}

        def place(value: Any) -> int:
            return values.setdefault(id(value), (len(values), value))[0]

        calls = [
            (place(function), [place(each) for each in args], {name: place(each) for name, each in kwargs.items()})
            for function, args, kwargs in func.items
        ]
        future: Future[Any]
        try:
            future = self._executor.submit(
                _run, calls, [value for _, value in values.values()], *self.get_nested_backend()
            )
        except Exception as error:  # joblib also submits from a callback, where an exception would go unheard
            (future := Future()).set_exception(error)
        if callback:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        executor, self._executor = self._executor, None
        if executor:  # as after Ctrl-C, which also stops the calls that have started
            executor.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)

    def terminate(self) -> None:
        executor, self._executor = self._executor, None
        if executor:
            executor.shutdown()
        self.reset_batch_stats()


def _is_in_point() -> bool:
    try:
        sweepery.current()
    except sweepery.SweeperyError:
        return False
    return True


def _run(calls: list[_Call], values: list[Any], nested: Any, n_jobs: int | None) -> list[Any]:
    with parallel_config(backend=nested, n_jobs=n_jobs):
        return [
            values[function](*[values[at] for at in args], **{name: values[at] for name, at in kwargs.items()})
            for function, args, kwargs in calls
        ]


register_parallel_backend("sweepery", _Backend)
