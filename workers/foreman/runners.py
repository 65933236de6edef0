"""Runners as their foreman sees them: starting them, keeping them warm, and ending them."""

import contextlib
import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from sweepery.tasks.base import linux
from sweepery.workers.base import processes, wire
from sweepery.workers.base.journal import ENDED, Journal
from sweepery.workers.base.resources import Booking
from sweepery.workers.foreman.output import Output
from sweepery.workers.foreman.warmth import Warmth, crowding

_WARDEN_SECONDS = 5  # for a warden to end its runner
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
    """One thread at a time uses it. Any other may call `pid`, `signal` and `interrupt`, which never wait."""

    def __init__(self, key: Hashable, booking: Booking, environment: Mapping[str, str]) -> None:
        self.key, self.booking = key, booking
        self.warmth = Warmth(time.monotonic())
        self.ours = False
        self.first_resident: int | None = None
        self.out_of_memory_kills = linux.out_of_memory_kills()
        self._pid: int | None = None
        self._lock = threading.RLock()  # so that the pid is read once, and nobody uses a closed lifeline
        self._unsent = memoryview(b"")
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
            # It is born in the worker's process group, and would die of a signal that tells the worker to end.
            mask = signal.pthread_sigmask(signal.SIG_SETMASK, (*processes.STOP_SIGNALS, signal.SIGIO))
            theirs.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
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
        """Of the process that runs user code; 0 until its warden has told it, or if it never started."""
        with self._lock:
            if self._pid is None and self._lifeline_speaks(0):
                self._pid = self._word() or 0
            return self._pid or 0

    def _word(self) -> int | None:
        """The warden says two: the runner's pid, and later its wait status."""
        with contextlib.suppress(OSError):
            if data := self._lifeline.recv(4, socket.MSG_WAITALL):
                return int.from_bytes(data)
        return None

    def send(self, *message: Any) -> None:
        """It does not wait for a runner that is slow to read: `receive` sends the rest."""
        self._unsent = memoryview(wire.frame(*message))
        self._send_more()

    def _send_more(self) -> None:
        try:
            self._unsent = self._unsent[self._control.send(self._unsent, socket.MSG_DONTWAIT) :]
        except BlockingIOError:
            pass
        except OSError:  # `receive` will tell how it died
            self._unsent = self._unsent[:0]
        self._waiting.modify(self._control, select.POLLIN | select.POLLOUT if self._unsent else select.POLLIN)

    def receive(self, seconds: float) -> list[Any] | None:
        """Its next message, or None after about `seconds`. Raises RunnerDiedError."""
        if not self._has_started(seconds):
            return None
        while ready := dict(self._waiting.poll(1000 * max(0, seconds))):
            if ready == {self._control.fileno(): select.POLLOUT}:
                self._send_more()
                continue
            if ready.get(self._control.fileno(), 0) & ~select.POLLOUT:
                try:
                    return wire.receive(self._control)
                except EOFError:
                    if not self._lifeline_speaks(_WARDEN_SECONDS):  # user code closed our descriptor
                        self._kill()
            raise RunnerDiedError(self._word())
        return None

    def _has_started(self, seconds: float) -> bool:
        """Wait until the warden has told the pid, or has died without."""
        if self._pid is None:
            self._lifeline_speaks(seconds)
        return bool(self.pid) or self._pid is not None

    def _has_ended(self, seconds: float) -> bool:
        return self._has_started(seconds) and self._lifeline_speaks(seconds)

    def _lifeline_speaks(self, seconds: float) -> bool:
        waiting = select.poll()
        waiting.register(self._lifeline, select.POLLIN)
        return bool(waiting.poll(1000 * max(0, seconds)))

    def is_alive(self) -> bool:
        return bool(self.pid) and not self._waiting.poll(0)

    def signal(self, number: int) -> None:
        """Nothing happens if it has not started, or has ended."""
        with self._lock, contextlib.suppress(ProcessLookupError):
            if self._lifeline.fileno() >= 0 and self.pid and not self._lifeline_speaks(0):
                os.kill(self.pid, number)

    def memory(self, exact_above: float) -> int:
        """Of the runner and all below it. Counting shared pages once is slow, so it is done only when it matters."""
        tree = processes.descendants(self.warden.pid)
        resident = sum(map(linux.resident_bytes, tree))
        if len(tree) > 1 and resident > exact_above:
            return sum(map(linux.proportional_bytes, tree))
        return resident

    def interrupt(self) -> None:
        """Have the warden kill it and all that it started."""
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def _kill(self) -> None:
        self.interrupt()
        if not self._has_ended(_WARDEN_SECONDS):  # the warden is stopped
            self.warden.kill()

    def end(self, gently: bool) -> None:
        """`gently` lets an idle runner flush its files and run its `atexit` functions."""
        if self._control.fileno() < 0:
            return
        self._control.close()
        if not (gently and self._has_ended(1)):
            self._kill()
        self.warden.wait()
        with self._lock:
            self._pid = self.pid
            self._lifeline.close()


class Runners:
    """A runner serves one code snapshot and one resource shape. Up to `spare` idle ones are kept, not counting ours."""

    def __init__(self, environment: Mapping[str, str], spare: int, free_bytes: Callable[[], int]) -> None:
        self._free_bytes = free_bytes  # the memory that no lease has booked
        self._environment = environment
        self.spare = spare
        self._idle: list[Runner] = []
        self._all: set[Runner] = set()
        self._lock = threading.Lock()
        linux.adopt_orphans()

    def take(self, key: Hashable, booking: Booking, variables: Mapping[str, str]) -> Runner:
        with self._lock:
            runner = next((each for each in reversed(self._idle) if each.key == (key, booking)), None)
            others = [each for each in self._idle if each.key != (key, booking)]
            leaving = self._in_the_way(others, booking) if others and (booking.memory or not runner) else []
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

    def _in_the_way(self, idle: list[Runner], booking: Booking) -> list[Runner]:
        """An idle runner keeps its memory and its hold on a device, which a new lease may have been promised."""
        rivals = [each for each in idle if {*booking.devices} & {*each.booking.devices}]
        rest = [each for each in idle if each not in rivals]
        for each in rest:
            each.warmth.resident = each.warmth.resident or each.memory(exact_above=0)
        # What a point needs is unknown unless it is booked, so then half is left for it.
        crowded = crowding([each.warmth for each in rest], self._free_bytes() // (1 if booking.memory else 2))
        return rivals + [each for each in rest if each.warmth in crowded]

    def kept(self) -> list[tuple[str, float]]:
        """The batch of each idle runner, with the seconds that its start took if it ran `prepare`. The dearest first.

        Any start is slow on a busy node, which is no reason to keep other batches waiting.
        """
        idle = [each.warmth for each in list(self._idle)]
        costs = {each.batch: (each.start_seconds or 0) if each.is_prepared else 0 for each in idle if each.batch}
        return sorted(costs.items(), key=lambda pair: -pair[1])

    def keep(self, runner: Runner, batch: str | None = None, *, ours: bool = False) -> None:
        """`ours` says that it runs no user code. Such a one is large, and has nothing to tidy when it ends."""
        journal, is_new = runner.journal, runner.warmth.start_seconds is None
        runner.warmth.rest(time.monotonic(), batch, sum(journal.seconds[: journal.head[ENDED]]) if is_new else 0)
        runner.ours = ours
        with self._lock:
            # Ours count apart, or each stage's collation would put out a runner that the next stage is about to need.
            others = sorted((each for each in self._idle if each.ours == ours), key=lambda each: each.warmth.worth)
            surplus = others[: max(0, len(others) + 1 - self.spare)]
            self._idle = [*(each for each in self._idle if each not in surplus), runner]
        for each in surplus:
            self.discard(each, gently=True)

    def discard(self, runner: Runner, *, gently: bool = False) -> None:
        runner.end(gently and not runner.ours)
        with self._lock:
            self._all.discard(runner)
            if runner.warden.returncode:  # it was killed, and what it should have ended has come to us
                processes.kill_children(frozenset(each.warden.pid for each in self._all))

    def tidy(self, *, every: bool = False) -> list[threading.Thread]:
        """Start to end those that have been idle for long, and what is left of those whose warden was killed."""
        with self._lock:
            now = math.inf if every else time.monotonic()
            old = [each for each in self._idle if now >= each.warmth.until or each.warden.poll() is not None]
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
