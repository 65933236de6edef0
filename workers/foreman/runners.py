"""Runners as their foreman sees them: starting them, keeping them warm, and ending them."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Hashable, Mapping
from typing import Any

from sweepery.tasks.base import linux
from sweepery.workers.base import processes, wire
from sweepery.workers.base.journal import Journal
from sweepery.workers.base.resources import Booking
from sweepery.workers.foreman.output import Output

WARM_SECONDS, OURS_WARM_SECONDS = 30, 3
_START = "from sweepery.workers.runner.warden import main; main()"
# Unbuffered, so that a log is live and a crash loses none of it.
_ENVIRONMENT = {"PYTHONUNBUFFERED": "1", "GFORTRAN_UNBUFFERED_PRECONNECTED": "y"}


class RunnerDiedError(Exception):
    """`status` is the runner's wait status, or None if its warden was killed."""

    def __init__(self, status: int | None) -> None:
        self.status = status
        code = None if status is None else os.waitstatus_to_exitcode(status)
        self.signal = signal.SIGKILL if code is None else -code if code < 0 else None
        if self.signal is None:
            super().__init__(f"its process exited with status {code} without returning")
        else:
            name = signal.Signals(self.signal).name if self.signal in list(signal.Signals) else f"signal {self.signal}"
            super().__init__(f"its process was killed by {name} ({signal.strsignal(self.signal)})")


class Runner:
    def __init__(self, key: Hashable, booking: Booking, environment: Mapping[str, str]) -> None:
        self.key, self.booking = key, booking
        self.warm_until = 0.0
        self.ours = False
        self.first_resident: int | None = None
        self.out_of_memory_kills = linux.out_of_memory_kills()
        self._pid: int | None = None
        with contextlib.ExitStack() as theirs:
            self._lifeline, lifeline = socket.socketpair()
            self._control, control = socket.socketpair()
            theirs.enter_context(lifeline)
            theirs.enter_context(control)
            theirs.callback(os.close, journal := Journal.create())
            reading, writing = os.pipe()
            theirs.callback(os.close, writing)
            self.journal = Journal(journal)
            self.output = Output(reading, self.journal)
            descriptors = lifeline.fileno(), control.fileno(), journal
            self.warden = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=writing,
                stderr=writing,
                pass_fds=descriptors,
                env={**environment, **_ENVIRONMENT},
                process_group=0,
            )
        self._waiting = select.poll()
        self._waiting.register(self._lifeline, select.POLLIN)
        self._waiting.register(self._control, select.POLLIN)

    @property
    def pid(self) -> int:
        """Of the process that runs user code; 0 if it never started."""
        if self._pid is None:
            self._pid = self._word() or 0
        return self._pid

    def _word(self) -> int | None:
        with contextlib.suppress(OSError):
            if data := self._lifeline.recv(4, socket.MSG_WAITALL):
                return int.from_bytes(data)
        return None

    def send(self, *message: Any) -> None:
        with contextlib.suppress(OSError):  # `receive` will tell how it died
            wire.send(self._control, *message)

    def receive(self, seconds: float) -> list[Any] | None:
        """Its next message, or None after `seconds`. Raises RunnerDiedError."""
        ready = dict(self._waiting.poll(1000 * max(0, seconds))) if self.pid else {self._lifeline.fileno(): 0}
        if self._control.fileno() in ready:
            try:
                return wire.receive(self._control)
            except EOFError:
                if not self._lifeline_speaks(5):  # user code closed our descriptor
                    self.interrupt()
        elif not ready:
            return None
        raise RunnerDiedError(self._word())

    def _lifeline_speaks(self, seconds: float) -> bool:
        waiting = select.poll()
        waiting.register(self._lifeline, select.POLLIN)
        return bool(waiting.poll(1000 * seconds))

    def is_alive(self) -> bool:
        return bool(self.pid) and not self._waiting.poll(0)

    def signal(self, number: int) -> None:
        if self.pid and not self._lifeline_speaks(0):
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def memory(self, exact_above: float) -> int:
        """Of the runner and all below it. Counting shared pages once is slow, so it is done only when it matters."""
        tree = processes.descendants(self.warden.pid)
        resident = sum(map(linux.resident_bytes, tree))
        if len(tree) > 1 and resident > exact_above:
            return sum(map(linux.proportional_bytes, tree))
        return resident

    def interrupt(self) -> None:
        """Have the warden kill it and all that it started. Any thread may call this."""
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def end(self, gently: bool) -> None:
        """`gently` lets an idle runner flush its files and run its `atexit` functions."""
        self._control.close()
        if not (gently and self.pid and self._lifeline_speaks(1)):
            self.interrupt()
        if self.pid and not self._lifeline_speaks(5):  # the warden is stopped
            self.warden.kill()
        self.warden.wait()
        self._lifeline.close()


class Runners:
    """A runner serves one code snapshot and one resource shape. Up to `spare` idle ones are kept."""

    def __init__(self, environment: Mapping[str, str], spare: int) -> None:
        self._environment = environment
        self._spare = spare
        self._idle: list[Runner] = []
        self._all: set[Runner] = set()
        self._lock = threading.Lock()
        linux.adopt_orphans()

    def take(self, key: Hashable, booking: Booking, variables: Mapping[str, str]) -> Runner:
        with self._lock:
            runner = next((each for each in reversed(self._idle) if each.key == (key, booking)), None)
            # An idle runner keeps its memory and its hold on a device, which this point has been promised.
            rivals = [
                each
                for each in self._idle
                if each.key != (key, booking)
                and (booking.memory or each.booking.memory or {*booking.devices} & {*each.booking.devices})
            ]
            leaving = [] if runner else rivals
            self._idle = [each for each in self._idle if each is not runner and each not in leaving]
        for each in leaving:
            self.discard(each, gently=True)
        if runner and runner.is_alive():
            return runner
        if runner:
            self.discard(runner)
        with self._lock:
            runner = Runner((key, booking), booking, {**self._environment, **variables})
            self._all.add(runner)
        return runner

    def keep(self, runner: Runner, *, ours: bool = False) -> None:
        """`ours` says that it runs no user code. Such a one is large, and has nothing to tidy when it ends."""
        runner.warm_until = time.monotonic() + (OURS_WARM_SECONDS if ours else WARM_SECONDS)
        runner.ours = ours
        with self._lock:
            self._idle.append(runner)
            surplus, self._idle = self._idle[: -self._spare], self._idle[-self._spare :]
        for each in surplus:
            self.discard(each, gently=True)

    def discard(self, runner: Runner, *, gently: bool = False) -> None:
        runner.end(gently and not runner.ours)
        with self._lock:
            self._all.discard(runner)
            if runner.warden.returncode:  # it was killed, and what it should have ended has come to us
                processes.kill_children(frozenset(each.warden.pid for each in self._all))

    def tidy(self, *, every: bool = False) -> list[threading.Thread]:
        """Start to end those that have been idle for long."""
        with self._lock:
            old = [each for each in self._idle if every or time.monotonic() >= each.warm_until]
            self._idle = [each for each in self._idle if each not in old]
        threads = [
            threading.Thread(target=self.discard, args=(each,), kwargs={"gently": True}, daemon=True) for each in old
        ]
        for thread in threads:
            thread.start()
        return threads

    def close(self) -> None:
        for thread in self.tidy(every=True):
            thread.join()
        with self._lock:
            processes.kill_children()
