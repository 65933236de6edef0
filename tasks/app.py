"""The App: a Celery app whose broker, backend and tasks are wired to a ledger."""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Unpack, overload

import celery

from sweepery.tasks.batch import Batch
from sweepery.tasks.celery import celery_internals
from sweepery.tasks.celery.wiring import WiredApp
from sweepery.tasks.client.client import Client, Supply
from sweepery.tasks.errors import InputError
from sweepery.tasks.server.endpoint import Endpoint
from sweepery.tasks.task import Program, Task, split

if TYPE_CHECKING:
    from sweepery.tasks.executor import Executor
    from sweepery.tasks.typed import BindingDecorator, Decorator, Keywords, P, R, TaskKeywords, TypedTask


class LedgerApp(WiredApp):
    """Making one touches neither the disk nor the network."""

    supply: ClassVar[Supply | None] = None

    def __init__(
        self,
        main: str | None = None,
        *,
        url: str | None = None,
        home: str | os.PathLike[str] | None = None,
        owner: str | None = None,
        **celery_options: Any,
    ) -> None:
        if clash := {"broker", "backend", "task_cls"} & celery_options.keys():
            raise InputError(
                f"An App sets its own {clash.pop()}. To use your own Redis, pass url= or set SWEEPERY_URL."
            )
        client = celery_options.pop("client", None) or Client(Endpoint(url, home), self.supply, owner)
        self._unshipped: dict[str, Task] = {}
        self._inherited: dict[str, list[str]] = {}
        super().__init__(client, main, **celery_options)

    @overload
    def task(self, function: "Callable[P, R]", /, **options: "Unpack[TaskKeywords]") -> "TypedTask[P, R]": ...
    @overload
    def task(self, **options: "Unpack[TaskKeywords]") -> "Decorator": ...
    @overload
    def task(self, *, bind: Literal[True], **options: Any) -> "BindingDecorator": ...
    @overload
    def task(self, **options: Any) -> "Decorator": ...
    @overload
    def task(self, function: Callable[..., Any], /, **options: Any) -> "TypedTask[..., Any]": ...
    def task(self, *function: Any, **options: Any) -> Any:  # type: ignore[misc]
        """Make a task of a function. It takes Celery's options and those of `docs/options.md`."""
        if not function:
            return lambda later: self.task(later, **options)
        if len(function) > 1 or not callable(function[0]):
            raise InputError(f"task() takes one function, and options by keyword, not {function!r}.")
        if getattr(function[0], "__module__", "").startswith(("celery.", "sweepery.workers.")) and not isinstance(
            function[0], Task
        ):
            return super().task(function[0], **options)
        if isinstance(function[0], Task):
            return self.task(type(function[0]).function, **function[0].given | options)
        named = _as_function(function[0])
        name = options.get("name") or self.gen_task_name(named.__name__, named.__module__)
        return self.make_task(function[0], name, options, register=True)

    def make_task(self, function: Callable[..., Any], name: str, given: dict[str, Any], *, register: bool) -> Task:
        theirs = split(given)[1]
        base = theirs.get("base") or self.Task
        attributes = {"function": staticmethod(function), "given": given, "__module__": Task.__module__}
        # Ours comes first for pickling and sweeping, but leaves the handlers to the user's base class.
        theirs["base"] = type(base.__name__, (base,) if issubclass(base, Task) else (Task, base), attributes)
        routing = {name: theirs.pop(name) for name in ("queue", "priority") if name in theirs}
        displaced = next((task for task in celery_internals.registered(self) if task.name == name), None)
        celery_internals.forget_task(self, name)
        run = _awaited(function, lambda: task) if inspect.iscoroutinefunction(function) else _as_function(function)
        task: Task = super().task(run, **theirs | {"name": name, "shared": False, "lazy": False})
        for option, value in routing.items():  # as attributes of the class, Celery would warn that they are deprecated
            setattr(task, option, value)
        if not register:
            celery_internals.forget_task(self, name)
            if displaced:
                self.tasks[name] = displaced
        elif not self.finalized:
            self._inherited[name] = [
                each for each, _ in base.from_config if each not in theirs and each not in vars(base)
            ]
        return task

    def variant(self, task: Task, given: dict[str, Any]) -> Task:
        return self.make_task(type(task).function, task.name, given, register=False)

    def finalize(self, auto: bool = False) -> None:
        inherited, self._inherited = self._inherited, {}
        for task in celery_internals.registered(self):
            if task.name in inherited:
                celery_internals.rebind(task, self, inherited[task.name])
        super().finalize(auto)

    def command(
        self,
        command: str | Sequence[str],
        *,
        inputs: Any = (),
        templates: Any = (),
        outputs: Any = (),
        shell: bool = False,
        **options: "Unpack[Keywords]",
    ) -> Program:
        """Make a task of a program, such as `"sim --alpha {alpha}"`. See `docs/programs.md`."""
        from sweepery.tasks.programs.command import Command

        program = Command(command, inputs=inputs, templates=templates, outputs=outputs, shell=shell)
        return Program(self.sweepery_client, program, options)

    def script(
        self, target: str | os.PathLike[str], *, interpreter: str | None = None, **options: "Unpack[Keywords]"
    ) -> Program:
        """Make a task of an Octave or R function, such as `"fit.R:fit"`. See `docs/scripts.md`."""
        from sweepery.tasks.scripts.script import ScriptFunction

        return Program(self.sweepery_client, ScriptFunction(target, interpreter), options)

    def executor(self, workers: int | None = None, **options: Any) -> "Executor":
        """A `concurrent.futures.Executor` whose calls are points. `workers` is as for `Batch.wait`."""
        from sweepery.tasks.executor import Executor

        return Executor(self.sweepery_client, workers, options)

    def batch(self, name: str) -> Batch:
        """All that the batch of this name holds. Another owner's is `OWNER/NAME`."""
        return Batch(self.sweepery_client.open(self.sweepery_client.header(name)))

    def batches(self) -> list[Batch]:
        """Every batch, oldest first."""
        return [Batch(self.sweepery_client.open(header)) for header in self.sweepery_client.headers()]

    def mention(self, task: Task) -> None:
        """Note that a plain message may name this task, so that its code is shipped before one is sent."""
        if "is_shipped" not in vars(task) or not vars(task)["is_shipped"]():
            self._unshipped[task.name] = task

    def send_task(self, *args: Any, **kwargs: Any) -> Any:
        if self._unshipped:
            from sweepery.tasks.celery.plain_tasks import ship

            for name, task in list(self._unshipped.items()):
                ship(self.sweepery_client.ledger, task)
                self._unshipped.pop(name, None)  # only now, or another thread's message could arrive before the code
        return super().send_task(*args, **kwargs)

    def _sweepery_parts(self) -> dict[str, Any]:
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        """As a bare reference, which holds no address and no password."""
        return _this_process_app, (type(self),)


def _as_function(function: Any) -> Any:
    """Celery needs a real function, with a name, where users may give a partial, a built-in or a callable object."""
    if inspect.isfunction(function) and function.__name__.isidentifier():
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    named = getattr(function, "func", function)
    name = getattr(named, "__name__", type(named).__name__)
    call.__name__ = call.__qualname__ = name if name.isidentifier() else f"lambda_{id(function):x}"
    call.__module__ = getattr(named, "__module__", None) or "builtins"
    return call


def _awaited(function: Any, task: Callable[[], Task]) -> Any:
    """Celery does not await, and its retries would not see what a coroutine raises."""

    def call(*args: Any, **kwargs: Any) -> Any:
        import asyncio

        coroutine = function(*args, **kwargs)
        return coroutine if task().request.called_directly else asyncio.run(coroutine)

    return functools.update_wrapper(call, _as_function(function))


def _this_process_app(kind: type[LedgerApp]) -> LedgerApp:
    current = celery.current_app._get_current_object()
    if not isinstance(current, LedgerApp):
        (current := kind()).set_default()
    return current
