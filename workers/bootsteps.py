"""What makes any Celery worker of a Sweepery app drain sweeps: a foreman beside it, and a queue of its own."""

import contextlib
import os
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, NoReturn

from celery import bootsteps, signals

from sweepery.tasks.base import linux
from sweepery.tasks.celery import celery_internals, plain_tasks
from sweepery.tasks.celery.hatch import Hatch
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server.endpoint import SECRET_VARIABLES, Endpoint
from sweepery.workers.base import lifeline, processes
from sweepery.workers.base.resources import Resources, allow_files
from sweepery.workers.base.settings import Settings
from sweepery.workers.controls import Controls
from sweepery.workers.foreman import celery_tasks
from sweepery.workers.foreman.anchor import Anchor
from sweepery.workers.foreman.foreman import END_NOW, Foreman
from sweepery.workers.foreman.line import ForemanLine
from sweepery.workers.foreman.runners import Runners
from sweepery.workers.foreman.shift import Shift

STEPS = {"worker": f"{__name__}:ForemanStep", "consumer": f"{__name__}:ConsumerStep"}
_LAST_EVENTS_SECONDS = 0.2


class ForemanStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Forks the foreman while the worker still has one thread and no pool."""

    def __init__(self, worker: Any, **options: Any) -> None:
        app, settings = worker.app, Settings.take()
        if settings.lifeline and not lifeline.hold():
            raise SystemExit
        ledger: Ledger = app.sweepery_client.ledger
        try:
            allow_files(settings.slots or celery_internals.concurrency(worker))
            ledger.open()
        except SweeperyError as error:
            raise SystemExit(f"sweepery: {error}") from None
        ledger.endpoint.may_start = False  # a worker follows the server; it must not undo `server stop`
        queues = celery_internals.consumed_queues(app)
        inbox = celery_internals.INBOX_PREFIX + settings.id
        celery_internals.add_queue(app, inbox, alone=bool(settings.only))
        app.conf.accept_content = list({*app.conf.accept_content, "json"})  # leases travel as JSON
        app.sweepery_inbox, app.sweepery_hatch = inbox, Hatch() if worker.use_eventloop else None
        app.tasks.resolve = plain_tasks.resolver(app)

        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address := linux.abstract_address())
            listener.listen(1024)
            app.sweepery_line = self._line = ForemanLine(address)
            celery_tasks.register(app, self._line)
            self._main = os.getpid()
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, (*processes.STOP_SIGNALS, END_NOW))
            self._pid = os.fork()
            if not self._pid:
                self._be_foreman(worker, settings, queues, inbox, listener)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._ending = False
        self._controls = Controls(worker, settings, queues, self._line)
        self._controls.install()
        signals.worker_process_init.connect(self._bind_to_main)
        signals.task_prerun.connect(self._before_task)
        signals.task_postrun.connect(self._after_task)
        signals.worker_shutting_down.connect(self._on_signal)

    def _be_foreman(
        self, worker: Any, settings: Settings, queues: list[str], inbox: str, listener: socket.socket
    ) -> NoReturn:
        scratch, status, foreman = None, 1, None
        try:
            linux.signal_on_parent_death(END_NOW, self._main)
            endpoint = worker.app.sweepery_client.ledger.endpoint
            endpoint.share_one_connection()
            worker.app.sweepery_awaits_results = False
            scratch = None if endpoint.shares_home else Path(tempfile.mkdtemp(prefix="sweepery-", dir=settings.shared))
            resources = Resources(settings, celery_internals.concurrency(worker))
            shift = Shift(
                app=worker.app,
                settings=settings,
                ledger=Ledger(endpoint, patience=0),
                resources=resources,
                runners=Runners(_runner_environment(endpoint), resources.slots + 2, lambda: resources.free().memory),
                host=settings.host or socket.gethostname(),
                inbox=inbox,
                scratch=scratch,
                anchor=Anchor(endpoint.home if endpoint.shares_home else None),
                hatch=worker.app.sweepery_hatch,
            )
            foreman = Foreman(shift, worker.hostname, queues, listener)
            foreman.run()
            status = 0
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        finally:
            if scratch:
                shutil.rmtree(scratch, ignore_errors=True)
            # A worker for chosen batches holds no plain task, so only its last events need be waited for.
            if os.getppid() == self._main and ((foreman and foreman.orphaned) or settings.only):
                if hatch := worker.app.sweepery_hatch:
                    hatch.finish(_LAST_EVENTS_SECONDS)
                celery_internals.announce_offline(worker)
                os.kill(self._main, signal.SIGKILL)
            elif os.getppid() == self._main and foreman and foreman.left_by_itself:
                os.kill(self._main, signal.SIGTERM)
            os._exit(status)

    def _bind_to_main(self, **_: Any) -> None:
        """End a pool process with the worker. Celery's own way misses a worker that died just after the fork."""
        if os.getpid() != self._main:
            linux.signal_on_parent_death(signal.SIGKILL, self._main)

    def _before_task(self, task: Any, **_: Any) -> None:
        if not task.name.startswith("sweepery.") and not task.request.is_eager:
            self._line.tell("busy")

    def _after_task(self, task: Any, **_: Any) -> None:
        if not task.name.startswith("sweepery.") and not task.request.is_eager:
            self._line.tell("free")
        elif task.name in (celery_tasks.SHARD, celery_tasks.COLLATE) and os.getpid() != self._main:
            celery_internals.hang_up(task.app)  # or in time every pool process would hold a connection

    def _on_signal(self, how: str, **_: Any) -> None:
        self._ending = True
        celery_internals.hush_lost_processes()
        self._signal(signal.SIGTERM if how == "Warm" else END_NOW)

    def _signal(self, number: int) -> None:
        if self._pid and os.getpid() == self._main:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, number)

    def _reap(self, flags: int) -> None:
        with contextlib.suppress(ChildProcessError):
            if self._pid and not os.waitpid(self._pid, flags)[0]:
                return
        self._pid = 0

    def start(self, worker: Any) -> None:
        def watch() -> None:
            alive = self._pid
            self._reap(os.WNOHANG)
            if alive and not self._pid and not self._ending:
                os.kill(self._main, signal.SIGTERM)

        worker.timer.call_repeatedly(1, watch)

    def info(self, worker: Any) -> dict[str, list[str]]:
        """For `celery inspect stats`. Flower hides these controls."""
        return {"refused_controls": sorted(self._controls.refusals())}

    def close(self, worker: Any) -> None:
        self._signal(signal.SIGTERM)

    def stop(self, worker: Any) -> None:
        self._signal(signal.SIGTERM)
        self._reap(0)

    def terminate(self, worker: Any) -> None:
        self._signal(END_NOW)
        self._reap(0)

    requires = ("celery.worker.components:Timer",)


class ConsumerStep(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.consumer:Tasks",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        celery_internals.accept_unknown_tasks(consumer)
        celery_internals.gather_events(consumer)

    def start(self, consumer: Any) -> None:
        if hatch := consumer.app.sweepery_hatch:
            celery_internals.open_hatch(consumer, hatch, consumer.app.sweepery_inbox)
        consumer.app.sweepery_line.tell("ready")

    def stop(self, consumer: Any) -> None:
        consumer.app.sweepery_line.tell("deaf")
        if hatch := consumer.app.sweepery_hatch:
            celery_internals.close_hatch(consumer, hatch)
        celery_internals.flush_events(consumer)


def _runner_environment(endpoint: Endpoint) -> dict[str, str]:
    """Runners find the same server, without its password in their environment if that can be arranged."""
    try:
        return {
            name: value for name, value in os.environ.items() if name not in SECRET_VARIABLES
        } | endpoint.environment()
    except SweeperyError:  # there is nowhere to make a home
        return dict(os.environ)
