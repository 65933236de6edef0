"""The pilot: it owns the job's signals and its deadline, and keeps one worker running."""

import contextlib
import json
import math
import os
import select
import shutil
import signal
import sys
import tempfile
import time
import traceback
from dataclasses import replace

from sweepery.hpc.base.orders import Orders, walltime_reserve
from sweepery.hpc.base.records import PilotRecord
from sweepery.hpc.pilot import checks
from sweepery.hpc.pilot.followers import UNREACHED, Followers, Post, follow
from sweepery.hpc.pilot.progress import read_json
from sweepery.hpc.pilot.reporter import FollowerReporter, Reporter
from sweepery.hpc.schedulers.allocation import STOP_SIGNALS, allocation
from sweepery.hpc.schedulers.base.nodes import granted
from sweepery.tasks.base import linux
from sweepery.tasks.base.units import format_bytes, format_seconds, plural
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.workers.base import processes
from sweepery.workers.base.settings import SHUT_DOWN, Settings
from sweepery.workers.launch import WORKER, WorkerProcess

_GRACE_SECONDS = 25.0  # without a walltime: just within the commonest gap between a scheduler's TERM and KILL
_FINAL = ("idle", "walltime", "the server is gone", "set aside", SHUT_DOWN)
_STARTS, _SOUND_SECONDS = 3, 10
_RESTARTS = 20  # in a row, of a worker that is killed at once
_LEAVING_SECONDS = 30
_EARLY_WARNING_SECONDS = 90  # Slurm's warning of the time limit may come a minute before it was asked for
_READY_SECONDS = 300  # imports can be very slow when many pilots start on a shared file system


def log(message: str) -> None:
    with contextlib.suppress(OSError):  # a full disk is no reason to stop
        os.write(2, os.fsencode(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n"))


class Supervisor:
    """With a `post`, it is a follower: see `followers`."""

    def __init__(self, orders: Orders, post: Post | None = None) -> None:
        self._orders = orders
        nodes = [] if post or "SWEEPERY_JOB_NODES" not in os.environ else granted(orders.backend, os.environ)
        self._job = job = follow(post, orders.backend) if post else allocation(orders.backend, os.environ, *nodes[:1])
        self._followers = Followers(orders, job, nodes)
        self._is_follower = bool(post)
        alias = post.node if post else job.id.rpartition(":")[0]
        threads, speed = orders.nodes.get(alias, (1, 1))
        reserve: tuple[float, float] = walltime_reserve(job.ends - job.started) if job.ends else (_GRACE_SECONDS, 4)
        self._grace, self._margin = reserve
        slots = max(1, job.slots // threads)
        self._settings = Settings(
            slots=slots,
            cores=job.cores,
            memory=job.memory_bytes,
            gpus=list(job.gpus),
            queues=orders.queues,
            host=alias.rpartition("@")[2] if alias in orders.nodes else job.node,
            speed=speed,
            pilot=job.name,
            nodes=post.nodes if post else len(nodes) or 1,
            shared=post.shared if post else self._followers.shared,
            deadline=job.ends and job.ends - self._grace - self._margin,
            grace_seconds=self._grace,
            idle_seconds=orders.idle_seconds,
            replaceable=orders.replaceable,
            server_seconds=orders.server_seconds,
        )
        self._signalled: str | None = None
        self._woken, self._wake_end = os.pipe()
        self._ledger = Ledger(checks.find_endpoint(orders), patience=0)
        facts = PilotRecord(
            id=job.id,
            backend=orders.backend,
            home=orders.home,
            app=orders.app,
            node=self._settings.host or job.node,
            started=job.started,
            deadline=job.ends,
            cores=job.cores,
            slots=slots,
            memory=job.memory_bytes,
            gpus=len(job.gpus),
        )
        if len(nodes) > 1:
            facts |= {"nodes": [node.host for node in nodes], "cores": sum(node.cores for node in nodes)}
        facts["warnings"] = self._warnings = (*job.warnings, *self._followers.warnings())
        self._reporter = (FollowerReporter if post else Reporter)(self._ledger, job.name, facts, self._wake)

    def run(self) -> int:
        """Returns the exit status, which is never one of those to which Grid Engine gives a meaning."""
        self._take_signals()
        self._introduce()
        failed = unfit = False
        try:
            reason = self._work()
            if reason.startswith(UNREACHED):
                raise SweeperyError(reason)
        except SweeperyError as error:
            reason, failed, unfit = str(error), True, isinstance(error, checks.UnfitNodeError)
        except Exception as error:
            traceback.print_exc()
            reason, failed = f"{type(error).__name__}: {error}", True
        self._followers.close(self._grace + self._margin / 2 if self._reporter.healthy and not failed else 1)
        processes.kill_children()
        reason = "cancelled" if self._reporter.cancelled else reason
        if failed or not self._is_follower:
            where = f" on {self._settings.host}" if self._is_follower else ""
            log(f"The pilot {'failed' if failed else 'is leaving'}{where}: {reason}")
        unfit = unfit or reason.startswith("set aside")
        state = "failed" if failed else "ended"
        unheard = self._reporter.close(state, reason, gone=not self._signalled, unfit=unfit)
        if unheard and not self._is_follower:
            print("exit record:", json.dumps(unheard), flush=True)
        return int(failed)

    def _take_signals(self) -> None:
        def note(number: int, _frame: object) -> None:
            if not self._confirms_deadline(number):
                self._signalled = self._signalled or f"signal {signal.Signals(number).name}"

        os.set_blocking(self._wake_end, False)
        signal.set_wakeup_fd(self._wake_end, warn_on_full_buffer=False)
        for number in STOP_SIGNALS:
            signal.signal(number, note)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        linux.adopt_orphans()

    def _confirms_deadline(self, number: int) -> bool:
        """Whether this is Slurm's warning of the limit that the pilot already keeps: no reason to stop sooner."""
        left = (self._settings.deadline or math.inf) - time.time()
        return self._orders.backend == "slurm" and number == signal.SIGUSR2 and left < _EARLY_WARNING_SECONDS

    def _introduce(self) -> None:
        job = self._job
        has = [plural(job.cores, "core")]
        has += [format_bytes(job.memory_bytes)] if job.memory_bytes else []
        has += [f"GPU {','.join(job.gpus)}"] if job.gpus else []
        has += [format_seconds(job.ends - job.started) if job.ends else "no time limit"]
        log(f"Pilot {job.id} on {self._settings.host}: {', '.join(has)}.")
        for warning in self._warnings:
            log(warning)

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake_end, b"\0")

    def _sleep_until(self, moment: float) -> None:
        if select.select([self._woken], [], [], max(0, min(moment - time.time(), 60)))[0]:
            os.read(self._woken, 4096)

    def _reason_to_stop(self) -> str | None:
        if time.time() >= (self._settings.deadline or math.inf):
            return "walltime"
        return self._signalled or ("cancelled" if self._reporter.cancelled else self._followers.loss())

    def _work(self) -> str:
        checks.check_versions(self._orders)
        checks.check_node(self._orders, self._settings.slots or 1)
        if self._orders.secrets:
            os.environ.update(read_json(self._orders.secrets))
        if self._reason_to_stop() == "walltime":
            raise SweeperyError("Its walltime was over before it could take work. Ask for more --time.")
        self._followers.start()
        failures = deaths = 0
        while not (reason := self._reason_to_stop()):
            if not (self._orders.app or self._await_server()):
                continue
            begun = time.monotonic()
            status, reason = self._run_worker()
            if reason:
                return reason
            brief = time.monotonic() - begun < _SOUND_SECONDS or not self._reporter.healthy
            failures, deaths = (failures + (status > 0), deaths + 1) if brief else (0, 0)
            ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            if failures >= _STARTS or deaths >= _RESTARTS:
                raise SweeperyError(f"Its worker cannot run: it {ending} {deaths} times. See `hpc-spawn logs`.")
            log(f"The worker {ending}. Starting another.")
        if reason == "walltime" and not (self._reporter.reached or self._orders.app):
            raise SweeperyError(f"{self._reporter.problem} `hpc-spawn doctor` says more.")
        return reason

    def _await_server(self) -> bool:
        give_up = time.time() + self._orders.server_seconds
        told = time.time() + 5
        while not self._reporter.reached and not self._reason_to_stop():
            if time.time() >= give_up or "Upgrade" in self._reporter.problem:
                raise SweeperyError(f"{self._reporter.problem} `hpc-spawn doctor` says more.")
            if time.time() >= told:
                log(f"Waiting up to {format_seconds(give_up - time.time())} for the server: {self._reporter.problem}")
                told = math.inf
            self._sleep_until(time.time() + 1)
        return not self._reason_to_stop()

    def _run_worker(self) -> tuple[int, str | None]:
        """Run one worker. Returns its exit status, and the reason to leave, if there is one."""
        folder = tempfile.mkdtemp(prefix="sweepery-pilot-")
        settings = replace(self._settings, id=Settings().id, report=f"{folder}/report")
        argv = (sys.executable, "-m", "sweepery.hpc.pilot.stock", self._orders.app) if self._orders.app else WORKER
        try:
            self._reporter.follow(settings)
            worker = WorkerProcess(self._ledger, settings, argv=argv)
            stop = self._attend(worker)
            # Handing back its points needs the server, which may never answer.
            signal.signal(signal.SIGALRM, _time_out)
            signal.alarm(_LEAVING_SECONDS)
            with contextlib.suppress(_TimeOut):
                worker.end()
                signal.alarm(0)
            processes.kill_children(self._followers.pids)
            self._reporter.worker_ended(report := read_json(f"{folder}/report"))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        own = report.get("reason") or ""
        reason = own if own.startswith(_FINAL) else stop or self._reason_to_stop()
        if own and self._settings.nodes > 1:  # the other nodes' workers have ended with this one
            reason = reason or own
        return worker.process.returncode or 0, reason

    def _attend(self, worker: WorkerProcess) -> str | None:
        """Wait until the worker has ended or its grace is over. Returns why it was told to stop, if it was."""
        patience = max(_READY_SECONDS, self._orders.server_seconds)
        stop, kill_at, give_up = None, math.inf, time.time() + patience
        while worker.process.poll() is None and time.time() < kill_at:
            if not stop and (stop := self._reason_to_stop()):
                log(f"Stopping: {stop}. Running points have {format_seconds(self._grace)} to end.")
                self._reporter.note(state="ending", reason=stop)
                kill_at = time.time() + self._grace + self._margin / 2
                # A foreman keeps the deadline itself, and would take a signal for preemption.
                if stop != "walltime" or not self._reporter.healthy:
                    worker.stop()
            if not (stop or self._reporter.healthy) and time.time() >= give_up:
                raise SweeperyError(f"Its worker was not ready after {format_seconds(patience)}. See `hpc-spawn logs`.")
            checkup = math.inf if self._reporter.healthy else give_up
            self._sleep_until(kill_at if stop else min(self._settings.deadline or math.inf, checkup))
        return stop


class _TimeOut(BaseException):
    """Breaks off a wait for the server. It is no Exception, so that no handler on the way catches it."""


def _time_out(*_: object) -> None:
    raise _TimeOut
