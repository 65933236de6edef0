"""A worker's answers to `celery control` and to Flower. They run in its main process, and tell the foreman."""

from collections.abc import Callable, Mapping
from typing import Any

from sweepery.tasks.base.units import plural
from sweepery.tasks.celery import celery_internals
from sweepery.tasks.celery.celery_internals import INBOX_PREFIX
from sweepery.tasks.celery.control import NO_REVOKING, Answer
from sweepery.tasks.errors import InputError, SweeperyError
from sweepery.workers.base.resources import MOST_SLOTS, allow_files
from sweepery.workers.base.settings import Settings
from sweepery.workers.foreman.celery_tasks import COLLATE, SHARD, STACK
from sweepery.workers.foreman.line import ForemanLine, Terms

Stock = Callable[..., Answer]  # Celery's own answer to the command

_FOR_POINTS = {
    "rate_limit": "To limit points, use `sweepery set BATCH --max-running N`.",
    "time_limit": "To limit points, submit them with the option time_limit.",
}


class Controls:
    """Each command that `install` names is a method, which takes Celery's own answer and the command's arguments."""

    def __init__(self, worker: Any, settings: Settings, queues: list[str], line: ForemanLine) -> None:
        self._worker, self._settings, self._line = worker, settings, line
        self._terms = Terms(slots=celery_internals.concurrency(worker), queues=queues, draining=False)

    def install(self) -> None:
        commands = ("shutdown", "pool_grow", "pool_shrink", "autoscale", "pool_restart", "add_consumer")
        for name in (*commands, "cancel_consumer", "rate_limit", "time_limit", "revoke", "terminate"):
            celery_internals.take_command(self._worker.app, name, self._answer)

    def refusals(self) -> dict[str, str]:
        """The commands that this worker never obeys, with the reasons."""
        worker, refused = self._worker, {}
        if self._settings.only:
            whose = "This worker belongs to a command that waits for its own batches (-j)."
            refused["shutdown"] = f"{whose} Press Ctrl-C there, or use `sweepery cancel`."
            refused["add_consumer"] = refused["cancel_consumer"] = f"{whose} For queues, use `sweepery worker -Q`."
        if celery_internals.has_autoscaler(worker):
            refused["pool_grow"] = refused["pool_shrink"] = "This worker autoscales. Change its range instead."
        else:
            refused["autoscale"] = "Grow or shrink the pool instead. `hpc-spawn --auto` fits pilots to the backlog."
            if not celery_internals.is_resizable(worker):
                refused["pool_grow"] = refused["pool_shrink"] = "Only a prefork pool can be resized. Start another."
        if not worker.app.conf.worker_pool_restarts:
            refused["pool_restart"] = "Points do not run in the pool. To run changed code, submit the sweep again."
        return refused

    def _answer(self, command: str, stock: Stock, arguments: Mapping[str, object]) -> Answer:
        if why := self.refusals().get(command):
            return Answer(error=why)
        if self._terms["draining"] and command in ("pool_grow", "autoscale", "add_consumer"):
            return Answer(error="This worker is shutting down.")
        try:
            answer: Answer = getattr(self, command)(stock, **arguments)
        except SweeperyError as error:
            return Answer(error=str(error))
        return answer

    def shutdown(self, stock: Stock, **_: Any) -> Answer:
        for queue in self._terms["queues"]:
            celery_internals.stop_consuming(self._worker, queue)
        self._terms["queues"], self._terms["draining"] = [], True
        self._line.steer(self._terms)
        who = "Its pilot" if self._settings.pilot else "It"
        return Answer(ok=f"The worker takes no more work. {who} ends when what is running has ended.")

    def pool_grow(self, stock: Stock, n: object = 1, **_: Any) -> Answer:
        return self._resize(self._terms["slots"] + _count(n))

    def pool_shrink(self, stock: Stock, n: object = 1, **_: Any) -> Answer:
        return self._resize(self._terms["slots"] - _count(n))

    def _resize(self, slots: int) -> Answer:
        self._check_slots(slots)
        celery_internals.resize_pool(self._worker, slots)
        return self._set_slots(slots)

    def autoscale(self, stock: Stock, max: object = None, min: object = None) -> Answer:
        slots = self._terms["slots"] if max is None else _count(max)
        if min is not None and not (isinstance(min, int) and 0 <= min <= slots):
            raise InputError(f"The minimum must be from 0 to the maximum, {slots}, not {min!r}.")
        self._check_slots(slots)
        celery_internals.limit_tasks(self._worker, slots)
        stock(max=slots, min=min)
        return self._set_slots(slots)

    def _check_slots(self, slots: int) -> None:
        has, cores = f"The worker has {plural(self._terms['slots'], 'slot')}", self._settings.granted_cores
        if slots < 1:
            raise InputError(f"{has}, and must keep one. Shut it down instead, or cancel its queues.")
        if slots > max(self._terms["slots"], cores or slots):
            raise InputError(
                f"{has} and was granted {plural(cores or 0, 'core')}, so it cannot have {slots}. "
                "Start another with `hpc-spawn` or `sweepery worker`."
            )
        if slots > MOST_SLOTS:
            raise InputError(f"A worker has at most {MOST_SLOTS} slots, not {slots}. Start another.")
        allow_files(slots)

    def _set_slots(self, slots: int) -> Answer:
        later = " What is running goes on." if slots < self._terms["slots"] else ""
        self._terms["slots"] = slots
        self._line.steer(self._terms)
        return Answer(ok=f"The worker now has {plural(slots, 'slot')}.{later}")

    def pool_restart(self, stock: Stock, **arguments: Any) -> Answer:
        return stock(**arguments)

    def add_consumer(self, stock: Stock, queue: object = None, **options: Any) -> Answer:
        name = _shared_queue(queue)
        stock(queue=name, **options)
        return self._set_queues(list(dict.fromkeys([*self._terms["queues"], name])))

    def cancel_consumer(self, stock: Stock, queue: object = None, **_: Any) -> Answer:
        if (name := _shared_queue(queue)) not in self._terms["queues"]:
            raise InputError(f"The worker does not serve {name}. It serves {_listed(self._terms['queues'])}.")
        stock(queue=name)
        return self._set_queues([each for each in self._terms["queues"] if each != name])

    def _set_queues(self, queues: list[str]) -> Answer:
        self._terms["queues"] = queues
        self._line.steer(self._terms)
        return Answer(ok=f"The worker now serves {_listed(queues)}.")

    def rate_limit(self, stock: Stock, **arguments: Any) -> Answer:
        return self._limit(stock, arguments, _FOR_POINTS["rate_limit"])

    def time_limit(self, stock: Stock, **arguments: Any) -> Answer:
        answer = self._limit(stock, arguments, _FOR_POINTS["time_limit"])
        if "ok" in answer:
            celery_internals.reread_limits(self._worker, arguments["task_name"])
        return answer

    def _limit(self, stock: Stock, arguments: Mapping[str, object], pointer: str) -> Answer:
        name = arguments.get("task_name")
        if not isinstance(name, str) or _carries_leases(name) or not celery_internals.knows(self._worker.app, name):
            raise InputError(f"This limits only plain Celery tasks, and the worker has none named {name}. {pointer}")
        answer = stock(**arguments)
        return Answer(ok=f"{answer['ok']}, for plain calls only. {pointer}") if "ok" in answer else answer

    def revoke(self, stock: Stock, task_id: str | list[str] | None = None, **options: Any) -> Answer:
        """The sender has dealt with points and stacks. To kill a lease's task would stop nothing."""
        ids = [task_id] if isinstance(task_id, str) else task_id or []
        own = {each: name for each in ids if _carries_leases(name := celery_internals.held_task_name(each))}
        plain = [each for each in ids if each not in own]
        answer = stock(task_id=plain, **options) if plain or not own else Answer(ok="The stack has ended already.")
        return Answer(error=NO_REVOKING) if set(own.values()) - {STACK} else answer

    terminate = revoke


def _carries_leases(task_name: str) -> bool:
    return task_name in (STACK, SHARD, COLLATE)


def _count(given: object) -> int:
    if not isinstance(given, int) or given < 1:
        raise InputError(f"Give a number of slots that is 1 or more, not {given!r}.")
    return given


def _shared_queue(given: object) -> str:
    if not isinstance(given, str) or not given.strip():
        raise InputError("Give a queue's name.")
    if given.startswith(INBOX_PREFIX):
        raise InputError(
            f"{given} is a worker's own queue, which carries its points. "
            "To have it take no more, cancel its other queues, or shut it down."
        )
    return given


def _listed(queues: list[str]) -> str:
    return ", ".join(queues) or "no queue"
